import json
import os
import pickle
import subprocess
import sys
import zipfile

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
import torch
from category_encoders import CountEncoder
from helpers import (
    ROOT,
    Spy,
    classifier,
    default_classifier,
    image_classifier,
    mixed_frame,
    regressor,
    sequence_classifier,
    two_classes,
)
from numpy.testing import assert_array_equal
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    KFold,
    TunedThresholdClassifierCV,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer
from stored_models import CASES, FIXTURES, FRAME, LABEL, NUMBER, answers

from sktorch_tab import load, save

pytestmark = pytest.mark.filterwarnings("ignore:.*born.*century is a guess")


class Unchanged(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return X


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.skops"


def stored(model, path, **options):
    save(model, path)
    return load(path, **options)


@pytest.mark.slow
def test_another_process_predicts_exactly_the_same(tmp_path):
    expected = {}
    for name, (model, X, y) in CASES.items():
        model = clone(model).fit(X, y)
        save(model, tmp_path / name)
        expected[name] = answers(model, X)
    code = (
        "import json, sys; from sktorch_tab import load; from stored_models import CASES, answers;"
        "models = {name: load(f'{sys.argv[1]}/{name}') for name in CASES};"
        "print(json.dumps({name: answers(models[name], CASES[name][1]) for name in CASES}))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path], cwd=ROOT / "tests")
    assert json.loads(printed) == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", list(CASES)[:5])
def test_our_files_name_no_other_library(name, path):
    model, X, y = CASES[name]
    save(clone(model).fit(X, y), path)
    assert skops.io.get_untrusted_types(file=path) == []
    with zipfile.ZipFile(path) as archive:
        assert b"sklearn" not in archive.read("schema.json")
        assert b"sktorch_tab._" not in archive.read("schema.json")
        for item in archive.namelist():
            assert item == "schema.json" or np.load(archive.open(item)).dtype != object


@pytest.mark.slow
def test_columns_named_by_dates(path):
    X = pd.DataFrame(np.c_[NUMBER, NUMBER**2], columns=pd.date_range("2020", periods=2))
    model = regressor().fit(X, NUMBER)
    assert_array_equal(stored(model, path).predict(X), model.predict(X))


def test_a_loaded_model_is_whole(path):
    model = regressor(
        optimizer=torch.optim.Adam, categorical_features=["shop"], precision="float64"
    ).fit(FRAME, NUMBER)
    loaded = stored(model, path)
    assert loaded.get_params() == model.get_params()
    assert vars(loaded).keys() == vars(model).keys()
    assert_array_equal(loaded.feature_importances_, model.feature_importances_)
    for name in ("history_", "column_kinds_"):
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(model, name))
    pd.testing.assert_frame_equal(loaded.level_vectors_["shop"], model.level_vectors_["shop"])
    assert loaded.partial_fit(FRAME, NUMBER).score(FRAME, NUMBER) > model.score(FRAME, NUMBER)


@pytest.mark.slow
@pytest.mark.parametrize(
    "wrapper",
    [
        *(
            CalibratedClassifierCV(classifier(), cv=KFold(2), method=m)
            for m in ("sigmoid", "isotonic", "temperature")
        ),
        TunedThresholdClassifierCV(CASES["Pipeline"][0], cv=2),
        FixedThresholdClassifier(classifier(class_weight={"high": 2}), threshold=0.3),
        TransformedTargetRegressor(regressor(), func=np.sqrt, inverse_func=np.square),
        TransformedTargetRegressor(regressor(), transformer=QuantileTransformer(n_quantiles=20)),
    ],
    ids=lambda wrapper: type(wrapper).__name__,
)
def test_wrappers(wrapper, path):
    wrapper.fit(FRAME, NUMBER + 2 if isinstance(wrapper, TransformedTargetRegressor) else LABEL)
    assert answers(stored(wrapper, path), FRAME) == answers(wrapper, FRAME)


def test_a_frozen_model_in_a_wrapper(path):
    wrapper = CalibratedClassifierCV(FrozenEstimator(classifier().fit(FRAME, LABEL))).fit(
        FRAME, LABEL
    )
    assert answers(stored(wrapper, path), FRAME) == answers(wrapper, FRAME)


@pytest.mark.slow
def test_a_search_gives_its_best_estimator(path):
    search = GridSearchCV(classifier(), {"learning_rate": [1e-7, 0.02]}, cv=2).fit(FRAME, LABEL)
    loaded = stored(search, path)
    assert loaded.learning_rate == 0.02
    assert answers(loaded, FRAME) == answers(search, FRAME)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make", [classifier, regressor, default_classifier, sequence_classifier, image_classifier]
)
def test_the_size_does_not_follow_the_rows(make, path):
    sizes = []
    for n_rows in (4000, 16_000):
        X, y = two_classes(make, n_rows)
        model = make(max_epochs=1, batch_size=200, cv=list(KFold(3).split(X)), callbacks=[Spy()])
        loaded = stored(model.fit(X, y), path)
        sizes.append(path.stat().st_size)
    assert (loaded.cv, loaded.callbacks) == ("auto", None)
    assert sizes[1] < 1.1 * sizes[0]


def test_a_foreign_type_must_be_named(path):
    X, y = mixed_frame()
    pipeline = make_pipeline(Unchanged(), regressor()).fit(X, y)
    with pytest.raises(TypeError, match=r"Unchanged.*trusted"):
        stored(pipeline, path)
    assert_array_equal(load(path, trusted=[Unchanged]).predict(X), pipeline.predict(X))
    skops.io.dump({"sktorch_tab_format": 1, "model": os.getcwd}, path)
    with pytest.raises(TypeError, match="getcwd"):
        load(path)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[: len(data) // 2], "damaged"),
        (lambda data: data[:200] + bytes([data[200] ^ 1]) + data[201:], "damaged"),
        (lambda data: b"", "damaged"),
        (lambda data: pickle.dumps(classifier()), "is a pickle"),
        (lambda data: skops.io.dumps([1]), "not written by save"),
        (lambda data: skops.io.dumps({"sktorch_tab_format": 99}), "format version 99.*Upgrade"),
    ],
)
def test_files_that_are_refused(path, spoil, message):
    path.write_bytes(spoil((FIXTURES / "v1/TabularClassifier.skops").read_bytes()))
    with pytest.raises(ValueError, match=message):
        load(path)


@pytest.mark.slow
def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    X, y = mixed_frame()
    path.write_bytes(b"old")
    with pytest.raises(NotFittedError):
        save(regressor(), path)
    with pytest.raises(TypeError, match="cannot be stored without pickle"):
        save(make_pipeline(CountEncoder(), regressor()).fit(X, y), path)

    def full_disk(descriptor):
        raise OSError("No space left")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        save(regressor().fit(X, y), path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_joblib_still_works(name, path):
    model, X, y = CASES[name]
    model = clone(model).fit(X, y)
    expected = answers(model, X)
    joblib.dump(model, path)
    assert answers(joblib.load(path), X) == expected
