import numpy as np
import pandas as pd
import pytest
from helpers import mixed_frame, regressor
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import TimeSeriesSplit

from sktorch_tab import TabularRegressor

LINEAR = {"hidden_layer_sizes": (), "numeric_encoding": "standard", "random_state": 0}


@pytest.mark.quality
def test_reduced_precision_sets_no_floor():
    X = np.random.default_rng(0).uniform(-1, 1, (6000, 3))
    y = np.sin(3 * X[:, 0]) + X[:, 1] * X[:, 2] + X[:, 2] ** 2
    assert (
        TabularRegressor(random_state=0).fit(X[:5000], y[:5000]).score(X[5000:], y[5000:]) >= 0.999
    )


def test_a_linear_model_is_least_squares():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(500, 2)) * [1000, 0.01] + [5000, 0.02], np.ones(500)]
    y = X @ [[0.002, 0.001], [-300, 100], [7, 20]] + rng.normal(size=(500, 2)) / 3
    model, exact = TabularRegressor(**LINEAR).fit(X, y), LinearRegression().fit(X, y)
    assert_allclose(model.coef_, exact.coef_, rtol=0.01, atol=1e-9)
    assert_allclose(model.intercept_, exact.intercept_, rtol=0.01)
    assert_allclose(X @ model.coef_.T + model.intercept_, model.predict(X), atol=1e-5)


def test_old_faithful_line(data_folder):
    table = pd.read_csv(data_folder / "faithful.csv")
    model = TabularRegressor(**LINEAR).fit(table[["eruptions"]], table["waiting"])
    assert_allclose([*model.coef_, model.intercept_], [10.730, 33.474], rtol=0.01)


def test_coefficients_under_a_log_link():
    X = np.random.default_rng(0).normal(size=(500, 1))
    model = TabularRegressor(**LINEAR, loss="gamma").fit(X, np.exp(0.5 * X[:, 0] + 3))
    assert_allclose([*model.coef_, model.intercept_], [0.5, 3], rtol=0.01)


def test_other_models_have_no_coefficients():
    X, y = mixed_frame()
    assert not hasattr(regressor().fit(X[["size"]], y), "coef_")
    assert not hasattr(regressor(**LINEAR).fit(X, y), "coef_")


@pytest.mark.quality
@pytest.mark.parametrize(
    ("parameters", "draw", "metric"),
    [
        (
            {"loss": "absolute_error"},
            lambda rng, s: s + rng.lognormal(0, 1.5, len(s)),
            metrics.mean_absolute_error,
        ),
        (
            {"loss": "poisson"},
            lambda rng, s: rng.poisson(np.exp(2 * s - 1)),
            metrics.mean_poisson_deviance,
        ),
        (
            {"loss": "gamma"},
            lambda rng, s: rng.gamma(2, np.exp(2 * s)),
            metrics.mean_gamma_deviance,
        ),
        (
            {"loss": "quantile", "quantile": 0.9},
            lambda rng, s: rng.normal(s),
            lambda y, p: metrics.mean_pinball_loss(y, p, alpha=0.9),
        ),
    ],
    ids=["absolute_error", "poisson", "gamma", "quantile"],
)
def test_each_loss_wins_on_its_own_metric(parameters, draw, metric):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 2))
    y = draw(rng, X[:, 0])
    own, squared = (
        TabularRegressor(**chosen, random_state=0).fit(X[:2000], y[:2000]).predict(X[2000:])
        for chosen in (parameters, {})
    )
    if parameters["loss"] in ("poisson", "gamma"):
        assert own.min() > 0
        squared = squared.clip(0.01)
    if parameters["loss"] == "quantile":
        assert np.mean(y[2000:] < own) == pytest.approx(0.9, abs=0.03)
    assert metric(y[2000:], own) < metric(y[2000:], squared)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"loss": "poisson"}, "zero or more"),
        ({"loss": "gamma"}, "positive"),
        ({"quantile": 0.9}, "needs loss='quantile'"),
    ],
)
def test_what_a_loss_cannot_take(parameters, message):
    with pytest.raises(ValueError, match=message):
        regressor(**parameters).fit(*mixed_frame())


def coverage(bounds, y):
    return np.mean((bounds[:, 0] <= y) & (y <= bounds[:, 1]))


@pytest.mark.quality
def test_intervals_cover_and_follow_the_noise():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(6000, 3))
    y = 5 * X[:, 0] + rng.normal(size=6000) * (0.2 + 2 * X[:, 1])
    model = regressor().fit(X[:3000], y[:3000])
    X, y = X[3000:], y[3000:]
    bounds, quiet, noisy = model.predict_interval(X), X[:, 1] < 0.25, X[:, 1] > 0.75
    assert bounds.shape == (3000, 2)
    assert coverage(model.predict_interval(X, coverage=0.5), y) == pytest.approx(0.5, abs=0.04)
    for rows in (quiet, noisy):
        assert coverage(bounds[rows], y[rows]) == pytest.approx(0.9, abs=0.05)
    assert np.diff(bounds[noisy]).mean() > 3 * np.diff(bounds[quiet]).mean()


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_intervals_stay_in_the_range_of_the_loss(loss):
    X, signal = mixed_frame(2000)
    y = np.random.default_rng(0).exponential(np.exp(signal))
    bounds = regressor(loss=loss).fit(X[:1000], y[:1000]).predict_interval(X[1000:], 0.98)
    assert bounds.min() >= 0
    assert coverage(bounds, y[1000:]) == pytest.approx(0.98, abs=0.02)


@pytest.mark.quality
def test_intervals_of_a_forecast_come_from_later_rows():
    rng = np.random.default_rng(0)
    X, y = np.arange(1200.0)[:, None], rng.normal(size=1200).cumsum()
    shuffled, timed, later = (
        np.diff(model.predict_interval(X[1000:])).mean()
        for model in (
            regressor().fit(X[:1000], y[:1000]),
            regressor(cv=TimeSeriesSplit(3)).fit(X[:1000], y[:1000]),
            regressor().fit(X[:500], y[:500], X_val=X[500:1000], y_val=y[500:1000]),
        )
    )
    assert min(timed, later) > 2 * shuffled


@pytest.mark.quality
def test_intervals_for_several_targets_and_for_none_held_out():
    X, y = mixed_frame()
    model = regressor().fit(X, np.c_[y, 100 * y])
    bounds = model.predict_interval(X)
    assert coverage(bounds[:, 0], y) > 0.8 < coverage(bounds[:, 1], 100 * y)
    with pytest.raises(ValueError, match="coverage must be"):
        model.predict_interval(X, 90)
    for unchecked in (regressor(cv=None).fit(X, y), model.partial_fit(X, np.c_[y, y])):
        with pytest.raises(ValueError, match="need held-out rows"):
            unchecked.predict_interval(X)
