"""Which rows are held out, and what is done with them."""

import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from helpers import (
    classifier,
    every_estimator,
    mixed_frame,
    outputs,
    regressor,
    two_classes,
    watched,
)
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import f1_score, make_scorer, mean_absolute_error
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, TimeSeriesSplit

from sktorch_tab import TabularClassifier, make_tabular_pipeline

X, y = mixed_frame()


def test_each_member_holds_out_its_own_fold():
    ((training, held),) = watched(classifier(n_members=5), X, y > 1)
    assert sorted(held.positions) == list(range(300))
    for member, part in enumerate(held.parts):
        assert_array_equal(np.flatnonzero(~training.trains[:, member]), part.positions)
        assert (y > 1)[part.positions].mean() == pytest.approx((y > 1).mean(), abs=0.02)


def test_a_member_learns_nothing_from_its_fold():
    splits = list(KFold(2).split(X))
    settings = {
        "n_members": 2,
        "cv": splits,
        "early_stopping": False,
        "dropout": 0.0,
        "optimizer": torch.optim.Adam,
    }
    labels = np.arange(300) % 2
    other = np.r_[1 - labels[:150], labels[150:]]
    first, second = (
        classifier(**settings).fit(X, target).net_.module_.dense.output.weight
        for target in (labels, other)
    )
    assert first[0].equal(second[0])
    assert not first[1].equal(second[1])


def test_one_member_holds_out_a_fifth():
    ((training, held),) = watched(regressor(n_members=1), X, y)
    assert (len(training), len(held)) == (240, 60)


def test_a_class_with_one_row_is_never_held_out():
    ((training, held),) = watched(classifier(), X, np.r_[2, y[1:] > 1])
    assert 0 not in held.positions
    assert training.trains[0].all()


def test_members_take_the_splits_in_turn():
    ((training, _),) = watched(regressor(n_members=5, cv=KFold(2)), X, y)
    assert training.trains[0].tolist() == [False, True, False, True, False]


@every_estimator
def test_without_cv_every_row_trains(make):
    ((training, held),) = watched(make(cv=None), *two_classes(make))
    assert (len(training), held) == (120, None)
    with pytest.raises(ValueError, match="need held-out rows"):
        make(cv=None, early_stopping=True).fit(*two_classes(make))


@every_estimator
def test_a_time_split_finds_the_epochs_and_then_every_row_trains(make):
    model = make(cv=TimeSeriesSplit(3))
    if "augment" in model.get_params():  # Checking that guess may take a training of its own.
        model.set_params(augment=True)
    (_, held), (everything, nothing) = watched(model, *two_classes(make))
    assert held.parts[0].positions.min() == 30
    assert (len(everything), everything.trains, nothing) == (120, None, None)
    assert len(model.net_.history) == model.n_iter_


def test_a_time_split_takes_no_target_means():
    model = regressor(cv=TimeSeriesSplit(3), categorical_features=["count"]).fit(X, y)
    assert model.column_kinds_.loc["count", "encoding"].endswith("categories, count")


@pytest.mark.slow
def test_a_time_split_on_unsorted_rows_warns():
    days = pd.date_range("2020", periods=300)
    regressor(cv=TimeSeriesSplit(3)).fit(X.assign(day=days), y)
    with pytest.warns(UserWarning, match=r"not sorted by \['day'\]"):
        regressor(cv=TimeSeriesSplit(3)).fit(X.assign(day=days[::-1]), y)


@pytest.mark.quality
@pytest.mark.parametrize("cv", ["auto", 4, GroupKFold(4)])
def test_labels_that_are_constant_within_groups_stay_at_chance(cv):
    rng = np.random.default_rng(0)
    groups = rng.integers(0, 100, 1500)
    frame = pd.DataFrame({"group": [f"g{g}" for g in groups], "noise": rng.normal(size=1500)})
    labels = rng.permutation(np.arange(100) % 2)[groups]
    model = TabularClassifier(cv=cv, random_state=0).fit(frame, labels, groups=frame["group"])
    assert model.history_["valid_loss"].min() > 0.66
    assert classifier().fit(frame, labels).history_["valid_loss"].min() < 0.1


@every_estimator
def test_groups_are_held_out_whole(make):
    groups = np.arange(120) // 6
    (_, held), *_ = watched(make(early_stopping=True), *two_classes(make), groups=groups)
    assert all(set(np.bincount(groups[rows])) == {0, 6} for rows, _ in held.parts)


@pytest.mark.parametrize(
    ("cv", "keywords", "message"),
    [
        (KFold(3), {"groups": np.arange(300) % 10}, "one group on both sides"),
        ("auto", {"groups": [1, 2]}, "one group for each of the 300 rows"),
        ([(np.arange(200), np.arange(100, 300))], {}, "trains on rows that it also holds out"),
        ([([0], [999])], {}, "positions among the 300 rows"),
        ([], {}, "no splits"),
        (3, {"X_val": X, "y_val": y}, "X_val and cv both"),
        ("auto", {"X_val": X}, "given together"),
    ],
)
def test_contradictions(cv, keywords, message):
    with pytest.raises(ValueError, match=message):
        regressor(cv=cv).fit(X, y, **keywords)


@every_estimator
def test_nothing_is_fitted_on_validation_rows(make):
    rows, labels = two_classes(make)
    model = make(early_stopping=False)
    if "n_members" in model.get_params():  # Held-out rows do weigh several sub-models.
        model.set_params(n_members=1)
    first, second = (
        clone(model).fit(rows, labels, X_val=other, y_val=labels).predict(rows)
        for other in (rows, 1.2 * rows)
    )
    assert_array_equal(first, second)


def test_validation_rows_reach_no_vocabulary():
    with pytest.warns(UserWarning, match="100% unseen"):
        model = regressor().fit(X, y, X_val=X.assign(color="pink"), y_val=y)
    assert set(model.level_vectors_["color"].index) == {"red", "green", "blue"}


def before_balancing(model, target):
    """Return the predictions that the validation saw, before their total was set."""
    return model.predict(X) - model._head.shift * target.std()


def test_stopping_goes_back_to_the_best_epoch():
    # The more a network learns of y, the worse it soon does on a target that follows y faintly.
    faint = y.mean() + 0.3 * (y - y.mean())
    settings = {"max_epochs": 100, "patience": 2, "precision": "float32"}
    model = regressor(**settings).fit(X, y, X_val=X, y_val=faint)
    losses = model.history_["valid_loss"]
    assert model.n_iter_ == model.best_epoch_ + 2 < 100
    assert np.mean((before_balancing(model, y) - faint) ** 2) / y.var() == pytest.approx(
        losses.min(), rel=1e-4
    )
    with pytest.warns(UserWarning, match="worse than a constant"):
        unstopped = regressor(early_stopping=False, patience=1).fit(X, y, X_val=X, y_val=-y)
    assert unstopped.n_iter_ == 6


def test_the_score_is_in_the_users_units_and_weights():
    weights = np.arange(300.0)
    model = regressor(scoring="neg_mean_absolute_error", precision="float32")
    model.fit(X, 1000 * y, X_val=X, y_val=1000 * y, sample_weight_val=weights)
    error = mean_absolute_error(1000 * y, before_balancing(model, 1000 * y), sample_weight=weights)
    assert model.history_["valid_score"].max() == pytest.approx(-error, rel=1e-4)


@pytest.mark.parametrize(
    "scoring", ["roc_auc", "neg_log_loss", make_scorer(f1_score, pos_label="high")]
)
def test_scorers_see_the_users_labels(scoring):
    model = classifier(scoring=scoring).fit(X, np.where(y > 1, "high", "low"))
    scores = model.history_["valid_score"]
    tied = model.history_[scores == scores.max()]
    assert tied["valid_loss"].idxmin() + 1 == model.best_epoch_
    assert scores.max() > (-0.2 if scoring == "neg_log_loss" else 0.9)


def test_a_scorer_that_predicts_other_rows():
    with pytest.raises(ValueError, match="the very rows"):
        regressor(scoring=lambda model, X, y: model.score(X[::-1], y[::-1])).fit(X, y)


def test_a_scorer_that_gives_nan():
    with pytest.raises(ValueError, match="scoring gave NaN"):
        regressor(scoring=lambda model, X, y: np.nan).fit(X, y)


@pytest.mark.quality
def test_probabilities_are_calibrated_on_held_out_rows():
    noise = np.random.default_rng(0).integers(0, 2, 600)
    rows = np.random.default_rng(1).normal(size=(600, 10))
    overfit = {"max_epochs": 40, "early_stopping": False, "dropout": 0.0, "weight_decay": 0.0}
    spreads = [
        classifier(cv=cv, **overfit).fit(rows[:300], noise[:300]).predict_proba(rows[300:]).std()
        for cv in ("auto", None)
    ]
    assert spreads[0] < spreads[1] / 2


def test_a_routed_search_passes_groups_and_weights_on():
    groups, weights = np.arange(300) // 10, 1.0 + np.arange(300) % 3
    with sklearn.config_context(enable_metadata_routing=True):
        model = (
            regressor().set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        )
        search = GridSearchCV(
            make_tabular_pipeline(model), {"model__dropout": [0.1]}, cv=GroupKFold(2)
        )
        search.fit(X, y, groups=groups, sample_weight=weights)
    assert_allclose(
        search.predict(X), outputs(regressor(dropout=0.1).fit(X, y, weights, groups=groups), X)
    )
