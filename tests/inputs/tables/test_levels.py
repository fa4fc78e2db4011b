import numpy as np
import pandas as pd
import pytest
from helpers import classifier, mixed_frame, regressor
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss

from sktorch_tab import TabularClassifier, TabularRegressor

X, y = mixed_frame()


def frame_of(values):
    return pd.DataFrame({"c": values})


@pytest.mark.slow
def test_an_unseen_level_is_a_rare_one():
    levels = frame_of(["a", "b"] * 200 + [f"rare{i}" for i in range(100)])
    model = TabularRegressor(random_state=0).fit(levels, [0, 1] * 200 + [5] * 100)
    assert_allclose(model.predict(frame_of(["a", "b", "new", "other"])), [0, 1, 5, 5], atol=0.1)


def test_seven_is_seven():
    model = regressor(categorical_features=["count"]).fit(X, y)
    assert_array_equal(model.predict(X.astype({"count": float})), model.predict(X))
    assert_array_equal(model.predict(X.astype({"count": str})), model.predict(X))


@pytest.mark.slow
def test_categories_match_by_value():
    model = regressor().fit(
        X.astype({"color": pd.CategoricalDtype(["x", "red", "green", "blue"])}), y
    )
    other = X.astype({"color": pd.CategoricalDtype(["blue", "green", "red"], ordered=True)})
    assert_array_equal(model.predict(other), regressor().fit(X, y).predict(X))


@pytest.mark.parametrize("values", [["a", 1, 2.5, None], [True, False, None], [("x", 1), "y"]])
def test_mixed_levels(values):
    levels, target = frame_of(values * 60), list(range(len(values))) * 60
    assert classifier().fit(levels, target).score(levels, target) == 1


def test_containers_are_not_levels():
    with pytest.raises(TypeError, match="'c' holds lists"):
        regressor().fit(frame_of([[1]] * 300), y)


@pytest.mark.slow
@pytest.mark.parametrize("ids", [np.arange(1200), [f"u{i:x}z" for i in range(1200)]])
def test_a_row_id_neither_leaks_nor_hurts(ids):
    frame, signal = mixed_frame(1200)
    target = signal + np.random.default_rng(1).normal(size=1200) > 1
    order = np.r_[np.argsort(target[:800]), 800:1200]  # Numbered after sorting by class.
    frame, target = frame.iloc[order], target[order]
    losses = []
    for table in (frame, frame.assign(id=ids)):
        model = classifier().fit(table[:800], target[:800])
        losses.append(log_loss(target[800:], model.predict_proba(table[800:])))
    assert model.column_kinds_.loc["id", "encoding"] == "unused"
    assert losses[1] == pytest.approx(losses[0])


@pytest.mark.quality
def test_many_levels_are_learnt_without_a_leak():
    rng = np.random.default_rng(0)
    useful, noise = rng.integers(0, 300, 4000), rng.integers(0, 1500, 4000)
    frame = pd.DataFrame({"useful": useful, "noise": noise}).map("k{}".format)
    target = np.sort(rng.random(4000) < 0.5)
    assert classifier().fit(frame, target).history_["valid_loss"].min() > 0.68
    model = classifier().fit(frame[:3000], useful[:3000] % 2)
    assert model.score(frame[3000:], useful[3000:] % 2) > 0.98
    assert model.column_kinds_.loc["useful", "encoding"].startswith("count, target encoding")


def test_a_pair_of_columns_that_matters_only_together():
    rng = np.random.default_rng(0)
    first, second = rng.integers(0, 70, 6000), rng.integers(0, 5, 6000)
    target = rng.integers(0, 2, (70, 5))[first, second]
    frame = pd.DataFrame({"first": first, "second": second}).map("k{}".format)
    assert classifier().fit(frame[:5000], target[:5000]).score(frame[5000:], target[5000:]) > 0.98


@pytest.mark.parametrize("pattern", ["{:05}", "9{:04}", "PC {}"])
def test_codes_are_levels(pattern):
    codes = frame_of([pattern.format(i % 60) for i in range(300)])
    target = np.arange(300) % 2
    model = classifier().fit(codes, target)
    assert model.column_kinds_.loc["c", "kind"] == "levels"
    assert model.score(codes, target) == 1


@pytest.mark.parametrize("chosen", [["count"], [1], [False, True, False], "count", np.array([-2])])
def test_categorical_features_adds_to_what_is_detected(chosen):
    kinds = regressor(categorical_features=chosen).fit(X, y).column_kinds_["kind"]
    assert kinds.tolist() == ["number", "levels", "levels"]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"categorical_features": ["weight"]}, "names 'weight', which is not a column"),
        ({"text_features": [3]}, "names 3, which is not a column"),
        ({"categorical_features": [True]}, "1 values for 3 columns"),
        ({"categorical_features": [2], "text_features": ["color"]}, "in both"),
    ],
)
def test_badly_chosen_columns(parameters, message):
    with pytest.raises(ValueError, match=message):
        regressor(**parameters).fit(X, y)


@pytest.mark.quality
@pytest.mark.parametrize(
    ("alphabet", "space"),
    [([f"w{i}" for i in range(200)], " "), ([chr(0x4E00 + i) for i in range(200)], "")],
)
def test_free_text(alphabet, space):
    rng = np.random.default_rng(0)
    words = rng.choice(alphabet[2:], (600, 6))
    target = rng.integers(0, 2, 600)
    words[np.arange(600), rng.integers(0, 6, 600)] = np.array(alphabet)[target]
    texts = frame_of([space.join(row) for row in words])
    model = TabularClassifier(random_state=0).fit(texts[:450], target[:450])
    assert model.column_kinds_.loc["c", "kind"] == "text"
    assert model.score(texts[450:], target[450:]) > 0.97
    assert np.isfinite(model.predict_proba(frame_of([None, "", "unheard of"]))).all()


def test_text_can_be_named_and_overruled():
    slugs = frame_of([f"{word}-{i}" for i, word in enumerate(["good", "bad"] * 150)])
    model = classifier(text_features=["c"]).fit(slugs, [1, 0] * 150)
    assert model.predict(frame_of(["bad-x", "GOOD-y"])).tolist() == [0, 1]
    titles = frame_of(["a long title of words", "another long title here"] * 150)
    model = classifier(categorical_features=["c"]).fit(titles, [1, 0] * 150)
    assert model.column_kinds_.loc["c"].tolist() == ["levels", "2 categories"]


@pytest.mark.quality
@pytest.mark.parametrize(("n_levels", "most_error"), [(16, 0.2), (40, 0.22)])
def test_new_rows_of_thin_levels_do_as_well_as_the_held_out_ones(n_levels, most_error):
    errors, covered, n_rows = [], [], round(2.5 * n_levels)
    for seed in range(3):
        rng = np.random.default_rng(seed)
        shop, x = rng.integers(n_levels, size=n_rows + 2000), rng.normal(size=n_rows + 2000)
        X = pd.DataFrame({"shop": [f"g{code}x" for code in shop], "x": x})
        y = shop * 40 / n_levels + 3 * x + 3 * rng.normal(size=len(X))
        model = TabularRegressor(random_state=0).fit(X[:n_rows], y[:n_rows])
        X, y = X[n_rows:], y[n_rows:]
        low, high = model.predict_interval(X).T
        errors.append(1 - model.score(X, y))
        covered.append(np.mean((low < y) & (y < high)))
    assert np.mean(errors) < most_error
    assert np.mean(covered) > 0.88
