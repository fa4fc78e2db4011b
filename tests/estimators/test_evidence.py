"""Totals that add up, and decisions that heed how little some rows can tell."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss
from sklearn.model_selection import TimeSeriesSplit

from sktorch_tab import TabularClassifier, TabularRegressor


def skewed(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 5))
    means = np.exp(0.5 * X[:, 0] + 0.3 * X[:, 1])
    return X, means * rng.lognormal(-0.72, 1.2, n_rows), means


@pytest.mark.quality
@pytest.mark.parametrize("cv", ["auto", None, TimeSeriesSplit(2)], ids=str)
@pytest.mark.parametrize("loss", ["squared_error", "poisson", "gamma"])
def test_weighted_totals_hold(loss, cv):
    X, y, _ = skewed(1000)
    weights = np.random.default_rng(1).uniform(0.1, 1, 1000)
    model = TabularRegressor(loss=loss, cv=cv, random_state=0).fit(X, y, weights)
    assert weights @ model.predict(X) == pytest.approx(weights @ y, rel=0.002)


@pytest.mark.quality
@pytest.mark.parametrize("loss", ["squared_error", "poisson", "gamma"])
def test_cheap_and_dear_rows_are_priced_right(loss):
    (X, y, _), (X_new, _, means) = skewed(12_000), skewed(20_000, 1)
    predicted = TabularRegressor(loss=loss, random_state=0).fit(X, y).predict(X_new)
    fifth = pd.qcut(predicted, 5, labels=False)
    fifths = pd.DataFrame({"p": predicted, "true": means}).groupby(fifth).sum()
    assert (fifths["p"] / fifths["true"]).between(0.88, 1.12).all()


@pytest.mark.quality
def test_a_streams_total_holds():
    X, y, _ = skewed(20_000)
    model = TabularRegressor(loss="poisson", random_state=0)
    for rows in np.split(np.arange(20_000), 20):
        model.partial_fit(X[rows], y[rows])
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.06)


@pytest.mark.quality
def test_each_classes_rate_holds():
    X, y, _ = skewed(3000)
    labels = np.digitize(y, [3, 8])
    rates = TabularClassifier(random_state=0).fit(X, labels).predict_proba(X).mean(0)
    assert rates == pytest.approx(np.bincount(labels) / 3000, rel=0.02)


@pytest.mark.quality
def test_a_dozen_rows_are_learnt():
    scores = []
    for seed in range(5):
        X = np.random.default_rng(seed).uniform(size=(212, 3))
        y = 3 * X[:, 0] - X[:, 1]
        scores.append(TabularRegressor(random_state=0).fit(X[:12], y[:12]).score(X[12:], y[12:]))
    assert min(scores) > 0.6


@pytest.mark.quality
def test_a_few_heavy_rows_do_not_end_the_training():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 4))
    y = X[:, 0] * X[:, 1] + X[:, 2] + 0.2 * rng.normal(size=4000)
    model = TabularRegressor(random_state=0).fit(X[:2000], y[:2000], 10 ** rng.normal(0, 1.5, 2000))
    assert model.score(X[2000:], y[2000:]) > 0.75


@pytest.mark.slow
def test_a_score_that_stays_zero_leaves_the_choice_to_the_loss():
    X, y, _ = skewed(3000)
    scored, plain = (
        TabularClassifier(scoring=scoring, random_state=0).fit(X, y > 6)
        for scoring in ("recall", None)
    )
    assert scored.history_["valid_score"].max() == 0
    assert log_loss(y > 6, scored.predict_proba(X)) == log_loss(y > 6, plain.predict_proba(X))


@pytest.mark.quality
@pytest.mark.parametrize("n_levels", [30, 50, 300])
def test_noise_levels_get_no_means_and_no_credit(n_levels):
    X, y, _ = skewed(5000)
    X = pd.DataFrame(X).rename(columns=str)
    X["noise"] = np.random.default_rng(2).integers(n_levels, size=5000).astype(str)
    for seed in range(2):
        model = TabularClassifier(random_state=seed).fit(X, y > 4)
        assert "target" not in model.column_kinds_.loc["noise", "encoding"]
        assert model.feature_importances_[-1] < 0.02
