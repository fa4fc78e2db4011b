"""The same level in another form, and the ranks of ordered levels."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from helpers import regressor
from numpy.testing import assert_array_equal

from sktorch_tab import RareLevelLumper, TabularRegressor, load, make_tabular_pipeline, save
from sktorch_tab._io.legacy import format2

THIRDS = np.array([1 / 3, 0.1, 2.5])


def frame_of(values):
    return pd.DataFrame({"c": pd.Series(values, dtype=object)})


def fitted(levels):
    X = frame_of(list(levels) * 40)
    return regressor(max_epochs=1, categorical_features=["c"]).fit(X, [*range(len(levels))] * 40)


@pytest.mark.parametrize(
    ("levels", "later"),
    [
        (["Yes", "No", "Straße"], ["yES", "NO", "STRASSE"]),
        (["TRUE", "FALSE"], [True, False]),
        ([True, False], ["1", 0]),
        ([1, 0], [True, "false"]),
        (["02134", "1.50", "-0.5", "1e3"], [2134, 1.5, "-.50", 1000]),
        ([2134, 1.5, 2**60 + 1], ["02134", "+1.500", f"0{2**60 + 1}"]),
        (THIRDS, THIRDS.astype(np.float32).tolist()),
        (THIRDS.astype(np.float32).tolist(), THIRDS),
        (THIRDS, THIRDS.astype(np.float16).tolist()),
        (["é".encode(), b"b"], ["é", "B"]),
        (["é", "7"], ["é".encode(), b"07"]),
    ],
)
def test_another_form_is_the_same_level(levels, later):
    model = fitted(levels)
    expected = model.predict(frame_of(levels))
    assert len(set(expected)) == len(levels)
    assert_array_equal(model.predict(frame_of(later)), expected)


@pytest.mark.parametrize(
    ("levels", "other"),
    [
        (["us", "US"], "Us"),
        (["1.1", "1.10"], "1.100"),
        ([2**60, 1], 2**60 + 1),
        ([123456792, 1], 123456789),
        ([0.123456789, 1], 0.123456788),
        ([2.5, 1], 2.5001),
    ],
)
def test_what_is_in_doubt_or_only_near_stays_unseen(levels, other):
    *known, found, unseen = fitted(levels).predict(frame_of([*levels, other, "never seen"]))
    assert len({*known, unseen}) == 3
    assert found == pytest.approx(unseen, abs=1e-9)


def test_a_dropped_level_stays_apart_from_its_lookalike():
    X = frame_of(["AB", "CD"] * 20 + ["ab", *(f"id{i}" for i in range(99))])
    reading = regressor(max_epochs=1).fit(X, np.arange(140))._encoder.column_encoders[0]
    assert reading.read(pd.Series(["AB", "ab", "cd"])).tolist() == [1, 0, 2]


def test_an_older_model_matches_as_it_did():
    column = format2.build("levels column", position=0, name="c", levels=["a", "b'c'"], exact=None)
    assert column.read(pd.Series(["a", "A", b"a", b"c"])).tolist() == [1, 0, 0, 2]


LUMPED = frame_of(["Red", "Blue", "02134"] * 40 + ["blue"])
LATER = frame_of(["RED", "blue", 2134, b"Blue", "green"])


def test_the_lumper_knows_other_forms():
    lumped = RareLevelLumper(n_levels=3).fit(LUMPED).transform(LATER)
    assert lumped["c"].tolist() == ["Red", "other", "02134", "Blue", "other"]


def test_a_saved_lumper_knows_other_forms(tmp_path):
    pipeline = make_tabular_pipeline(regressor(max_epochs=1), lump=["c"])
    pipeline.set_params(preprocess__lump__n_levels=3).fit(LUMPED, np.arange(121) % 3)
    save(pipeline, tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").predict(LATER), pipeline.predict(LATER))


def test_polars_as_the_global_output():
    pytest.importorskip("polars")
    X, y = frame_of([f"s{int(i**0.6)}" for i in range(600)]), np.arange(600)
    with sklearn.config_context(transform_output="polars"):
        model = regressor(max_epochs=1).fit(X, y)
    assert "count" in model.column_kinds_.loc["c", "encoding"]
    assert_array_equal(model.predict(X), regressor(max_epochs=1).fit(X, y).predict(X))


def grades(codes, ordered=True):
    names = [f"g{i * 7 % 200}" for i in range(200)]
    return pd.DataFrame({"c": pd.Categorical.from_codes(codes, names, ordered)})


@pytest.mark.quality
@pytest.mark.parametrize("seed", range(3))
def test_a_level_of_one_row_is_placed_as_well_as_the_others(seed):
    rng = np.random.default_rng(seed)
    codes = rng.integers(40, size=100)
    model = TabularRegressor(random_state=0).fit(grades(codes), codes + 3 * rng.normal(size=100))
    singles = np.flatnonzero(np.bincount(codes) == 1)
    assert np.abs(model.predict(grades(singles)) - singles).mean() < 3


def test_a_rank_places_levels_that_fit_never_saw(tmp_path):
    seen, unseen = np.random.default_rng(0).integers(0, 100, 100) * 2, np.arange(1, 200, 8)
    save(TabularRegressor(random_state=0).fit(grades(seen), seen), tmp_path / "model")
    model, later = load(tmp_path / "model"), grades(unseen)
    assert model.score(later, unseen) > 0.9
    backwards = later["c"].cat.reorder_categories(later["c"].cat.categories[::-1])
    for column in (backwards, later["c"].astype(str).str.upper()):
        assert_array_equal(model.predict(column.to_frame()), model.predict(later))
    assert np.isfinite(model.predict(frame_of([None, "new"]))).all()


@pytest.mark.filterwarnings("ignore:.*none of its columns")
@pytest.mark.parametrize("declared", [None, ["c"]])
@pytest.mark.parametrize(
    ("X", "has_rank"),
    [
        (grades(np.arange(200) % 5), True),
        (grades(np.arange(200) % 5, ordered=False), False),
        (grades(np.arange(200)), False),
    ],
)
def test_only_ordered_levels_that_repeat_have_a_rank(X, has_rank, declared):
    model = regressor(max_epochs=1, categorical_features=declared).fit(X, np.arange(200))
    kind, encoding = model.column_kinds_.loc["c"]
    assert (kind, "rank" in encoding) == ("levels", has_rank)
