"""Copies of rows, and entities with several rows, must not leak into the validation."""

import numpy as np
import pandas as pd
import pytest
from helpers import classifier, every_estimator, mixed_frame, regressor, two_classes, watched
from scipy import sparse
from sklearn.metrics import recall_score
from sklearn.model_selection import KFold

from sktorch_tab import TabularClassifier, TabularRegressor


def noisy_frame(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 4)), columns=list("abcd"))
    X["shop"] = [f"s{i}" for i in rng.integers(150, size=n_rows)]
    return X, X["a"].to_numpy() + rng.normal(size=n_rows)


def folds_of(model, X, y):
    (_, held), *_ = watched(model, X, y)
    folds = np.full(len(y), -1)
    for fold, part in enumerate(held.parts):
        folds[part.positions] = fold
    return folds


@pytest.mark.quality
@pytest.mark.parametrize("jitter", [0, 0.05])
def test_copies_cost_no_accuracy_and_no_coverage(jitter):
    (X, y), (X_new, y_new) = noisy_frame(400, 0), noisy_frame(2000, 1)
    rows = np.repeat(np.arange(400), 5)
    copied = X.iloc[rows].assign(id=np.arange(2000), code=[f"k{i}" for i in range(2000)])
    model = TabularRegressor(random_state=0).fit(copied, y[rows] + jitter * np.sin(copied["id"]))
    X_new = X_new.assign(id=0, code="new")
    low, high = model.predict_interval(X_new).T
    plain = TabularRegressor(random_state=0).fit(X, y).score(X_new[list(X)], y_new)
    assert model.score(X_new, y_new) > plain - 0.04
    assert np.mean((low < y_new) & (y_new < high)) == pytest.approx(0.9, abs=0.05)


@pytest.mark.quality
def test_oversampled_names_are_no_evidence():
    (X, y), (X_new, y_new) = noisy_frame(1500, 0), noisy_frame(3000, 1)
    rows = np.r_[:1500, np.tile(np.flatnonzero(y > 2.3), 17)]
    X = X.assign(name=[f"n{i}" for i in range(1500)])
    model = TabularClassifier(random_state=0).fit(X.iloc[rows], y[rows] > 2.3)
    assert model.column_kinds_.loc["name", "encoding"] == "unused"
    assert recall_score(y_new > 2.3, model.predict(X_new.assign(name="new"))) > 0.65


@every_estimator
def test_copies_are_held_out_together(make):
    X, y = two_classes(make, 60)
    folds = folds_of(make(early_stopping=True), np.concatenate([X] * 3), np.tile(y, 3))
    assert (folds.reshape(3, 60) == folds[:60]).all()
    assert len(set(folds)) > 1


@pytest.mark.slow
def test_copies_in_a_sparse_matrix():
    X = sparse.random_array((60, 400), density=0.03, rng=0, format="csr")
    folds = folds_of(classifier(), sparse.vstack([X] * 3), np.arange(180) % 2)
    assert (folds.reshape(3, 60) == folds[:60]).all()


@pytest.mark.quality
@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize("sizes", [(2, 2), (3, 4), (200,), (15, 15)])
def test_the_rows_of_a_cell_are_no_copies(sizes, noise):
    rng = np.random.default_rng(0)
    codes = rng.integers(sizes, size=(4000, len(sizes)))
    truth = rng.normal(size=sizes)[tuple(codes.T)]
    X = "c" + pd.DataFrame(codes).astype(str)
    model = TabularRegressor(random_state=0).fit(X, truth + noise * rng.normal(size=4000))
    assert model.score(X, truth) > 0.85


@pytest.mark.slow
def test_copies_within_cells_show_by_their_targets():
    X, signal = mixed_frame(100)
    y = signal + np.random.default_rng(0).normal(size=100)
    folds = folds_of(regressor(), pd.concat([X[["color"]]] * 3), np.tile(y, 3))
    assert (folds.reshape(3, 100) == folds[:100]).all()
    assert pd.Series(folds[:100]).groupby(X["color"]).nunique().min() == 3


def patients(n_patients, n_visits, seed, decimals):
    rng = np.random.default_rng(seed)
    who = np.arange(n_patients).repeat(n_visits)
    traits, own = rng.normal(size=(n_patients, 3)).round(decimals), rng.normal(size=n_patients)
    X = pd.DataFrame(traits[who], columns=["height", "mass", "age"])
    X["dose"] = rng.normal(size=len(who))
    return X, (X["mass"] + X["dose"]).to_numpy() + 0.7 * own[who], who


@pytest.mark.quality
@pytest.mark.parametrize("decimals", [1, 6])
def test_entities_are_named_and_not_memorised_by_intervals(decimals):
    X, y, who = patients(200, 8, 0, decimals)
    with pytest.warns(UserWarning, match="'mass'.*pass groups"):
        model = TabularRegressor(random_state=0).fit(X, y)
    assert set(model.column_kinds_["encoding"]) == {"scaled value"}
    assert model.score(*patients(2000, 1, 1, decimals)[:2]) > 0.7
    regressor().fit(X, y, groups=who)
    regressor(cv=KFold(3, shuffle=True)).fit(X, y)


@pytest.mark.slow
def test_one_trait_earns_no_means_from_its_own_entity():
    X, y, _ = patients(300, 10, 0, 6)
    assert "target" not in regressor().fit(X[["age"]], y).column_kinds_["encoding"].iloc[0]


@pytest.mark.quality
def test_groups_of_near_copies_leave_intervals_honest():
    rng, who = np.random.default_rng(0), np.arange(240) % 40
    X, y = rng.normal(rng.normal(size=(40, 5))[who], 0.01), rng.normal(size=40)[who]
    model = TabularRegressor(random_state=0).fit(X, y, groups=who)
    (low, high), new = model.predict_interval(rng.normal(size=(300, 5))).T, rng.normal(size=300)
    assert np.mean((low < new) & (new < high)) > 0.8


def held_out_apart(X, y):
    """Return the share of the sets of equal rows that lie in several folds."""
    folds = pd.Series(folds_of(regressor(max_epochs=1), X, y))
    sets = folds.groupby(X.groupby(list(X)).ngroup().to_numpy())
    return (sets.nunique() > 1)[sets.size() > 3].mean()


@pytest.mark.parametrize("noise", [0, 0.02, 1])
@pytest.mark.parametrize("form", ["c{}".format, int], ids=["text", "numbers"])
def test_nested_columns_make_no_duplicates(form, noise):
    rng = np.random.default_rng(0)
    city, item = rng.integers(10, size=(2, 600))
    X = pd.DataFrame({"city": city, "item": item, "state": city // 2, "family": item // 2})
    y = rng.normal(size=(10, 10))[city, item] + noise * rng.normal(size=600)
    assert held_out_apart(X.map(form), y) > 0.8


def test_columns_that_follow_from_two_others_make_no_duplicates():
    rng = np.random.default_rng(0)
    a, b = rng.integers(10, size=(2, 600))
    X = pd.DataFrame({"a": a, "b": b, "sum": a + b, "difference": a - b})
    assert held_out_apart(X, rng.normal(size=(10, 10))[a, b] + rng.normal(size=600)) > 0.8


def sales(n_rows):
    rng = np.random.default_rng(0)
    products = pd.DataFrame(rng.uniform(1, 100, (100, 2)), columns=["price", "weight"])
    products["sku"] = [f"p{i}" for i in range(100)]
    sold = rng.integers(100, size=n_rows)
    return products.iloc[sold], 3 * rng.normal(size=100)[sold], rng.normal(size=n_rows)


@pytest.mark.parametrize("noise", [0, 0.02, 1])
def test_attributes_of_a_category_make_no_duplicates(noise):
    X, effect, errors = sales(1500)
    assert held_out_apart(X, effect + noise * errors) > 0.8


def test_a_category_with_attributes_is_no_entity():
    X, effect, discount = sales(2500)
    X, y = X.assign(discount=discount), effect + discount
    assert TabularRegressor(random_state=0).fit(X[:1500], y[:1500]).score(X[1500:], y[1500:]) > 0.97


def test_a_name_does_not_excuse_duplicates():
    X, y = noisy_frame(100, 0)
    X = pd.concat([X.assign(name=[f"n{i}" for i in range(100)])] * 4)
    assert held_out_apart(X, np.tile(y, 4)) == 0
