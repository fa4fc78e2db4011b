"""NumPy's `StringDType`, polars' 128-bit integers and mappings that are no dicts."""

import builtins
from collections import UserDict
from types import MappingProxyType

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import classifier, regressor
from numpy.dtypes import StringDType
from numpy.testing import assert_array_equal
from sklearn.calibration import CalibratedClassifierCV

from sktorch_tab import ColorNormalizer, RareLevelLumper, load, save

NUMBERS = np.arange(120) % 7
COLORS = np.array(["Red", "blue", "dark green"], object)[NUMBERS % 3]
LABELS = np.where(NUMBERS > 3, "yes", "no").astype(object)
X = pd.DataFrame({"n": NUMBERS, "color": COLORS})
MAPPINGS = [UserDict, getattr(builtins, "frozendict", MappingProxyType)]
wide_integers = pytest.mark.parametrize("dtype", [pl.Int128, pl.UInt128])


def reopened(model, folder):
    save(model, folder / "model")
    return load(folder / "model")


def strings(values, **options):
    return np.array(values, StringDType(**options))


def test_strings_as_labels_groups_and_names(tmp_path):
    groups = (np.arange(120) // 4).astype(str)
    expected = classifier(categorical_features=["n"]).fit(X, LABELS, groups=groups)
    model = classifier(categorical_features=strings(["n"]))
    model = reopened(model.fit(X, strings(LABELS), groups=strings(groups)), tmp_path)
    assert_array_equal(model.predict_proba(X), expected.predict_proba(X))
    assert model.score(X, strings(LABELS)) == expected.score(X, LABELS)
    model.partial_fit(X, strings(LABELS), classes=strings(["no", "yes"]))
    streamed = classifier().partial_fit(X, LABELS, classes=strings(["no", "yes"]))
    assert reopened(streamed, tmp_path).classes_.tolist() == ["no", "yes"]
    wrapper = CalibratedClassifierCV(classifier(), cv=2).fit(X, strings(LABELS))
    assert reopened(wrapper, tmp_path).predict(X).tolist() == wrapper.predict(X).tolist()


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
def test_missing_strings(missing):
    plain = np.array([None, *COLORS[1:]], object)[:, None]
    colors = strings([missing, *COLORS[1:]], na_object=missing)
    expected = classifier().fit(plain, LABELS).predict_proba(plain)
    for table in (colors[:, None], {"color": colors}):
        assert_array_equal(classifier().fit(table, LABELS).predict_proba(table), expected)
    for step in (ColorNormalizer(), RareLevelLumper(n_levels=1)):
        results = [pd.DataFrame(step.fit_transform(own)) for own in (colors[:, None], plain)]
        pd.testing.assert_frame_equal(*results)
    with pytest.raises(ValueError, match="missing at position 0"):
        classifier().fit(X, colors)
    with pytest.raises(ValueError, match="one group for each"):
        classifier().fit(X, LABELS, groups=colors)


@wide_integers
@pytest.mark.parametrize("make", [classifier, regressor])
def test_wide_integers_everywhere(make, dtype):
    def answers(dtype):
        table = pl.DataFrame({"n": pl.Series([None, *NUMBERS[1:].tolist()], dtype=dtype)})
        y = pl.Series(NUMBERS % 2).cast(dtype)
        groups = pl.Series(np.arange(120) // 4).cast(dtype)
        model = make().fit(table, y, pl.Series(NUMBERS + 1).cast(dtype), groups=groups)
        return model.predict(table), model.predict({"n": table["n"]})

    assert_array_equal(answers(dtype), answers(pl.Int64))


@wide_integers
def test_wide_identifiers_keep_every_digit(dtype, tmp_path):
    keys = [None, *(2**100 + int(number) for number in NUMBERS[1:])]
    table = pl.DataFrame({"key": pl.Series(keys, dtype=dtype)})
    assert sorted(RareLevelLumper(n_levels=7).fit(table).levels_[0]) == [
        str(2**100 + number) for number in range(7)
    ]
    for chosen in (None, ["key"]):
        model = classifier(categorical_features=chosen).fit(table, LABELS)
        assert_array_equal(reopened(model, tmp_path).predict(table), model.predict(table))
    assert len(model.level_vectors_["key"]) >= 7


@pytest.mark.parametrize("mapping", MAPPINGS)
def test_any_mapping(mapping, tmp_path):
    given = {"class_weight": {"yes": 2}, "monotonic_cst": {"n": 1}}
    expected = classifier(**given).fit(X, LABELS).predict_proba(X)
    model = classifier(**{name: mapping(value) for name, value in given.items()})
    model = reopened(model.fit(mapping(X.to_dict("list")), LABELS), tmp_path)
    assert model.monotonic_cst == {"n": 1}
    records = X.to_dict("records")
    assert_array_equal(model.predict_proba([mapping(row) for row in records]), expected)
    assert model.predict(mapping(records[0])) == model.predict(records[0])
    model.partial_fit(X, LABELS)

    labels = np.c_[NUMBERS > 3, NUMBERS % 2].astype(int)
    model = classifier(class_weight=[mapping({0: 1, 1: 2})] * 2).fit(X, labels)
    reopened(model, tmp_path).partial_fit(X, labels)

    step = ColorNormalizer(synonyms=mapping({"red": "blue"})).fit(X)
    assert reopened(step, tmp_path).synonyms == {"red": "blue"}
