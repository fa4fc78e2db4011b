"""Rows after the last training time, on made-up series with one mechanism each."""

from copy import deepcopy

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import TimeSeriesSplit

from sktorch_tab import TabularClassifier, TabularRegressor, load, save, to_onnx

N_DAYS, N_LATER = 900, 90
DAY = np.arange(N_DAYS + N_LATER)
DATES = pd.DataFrame({"date": pd.Timestamp("2020-01-01") + pd.to_timedelta(DAY, "D")})
WEEK = 3.0 * (DATES["date"].dt.day_of_week >= 5).to_numpy()
NOISE = np.random.default_rng(0).normal(size=len(DAY))


def fitted(y, X=DATES, **parameters):
    return TabularRegressor(random_state=0, **parameters).fit(X[:N_DAYS], y[:N_DAYS])


def miss(model, truth, X=DATES):
    return root_mean_squared_error(truth[N_DAYS:], model.predict(X[N_DAYS:]))


@pytest.fixture(scope="module")
def growing():
    return fitted(50 + 0.04 * DAY + WEEK + NOISE)


@pytest.mark.quality
def test_growth_goes_on(growing):
    assert miss(growing, 50 + 0.04 * DAY + WEEK) < 1.2  # Staying level would miss by 2.1.


@pytest.mark.quality
def test_a_time_split_forecasts_as_well():
    model = fitted(50 + 0.04 * DAY + WEEK + NOISE, cv=TimeSeriesSplit())
    assert miss(model, 50 + 0.04 * DAY + WEEK) < 1.2


def test_centuries_ahead_stay_bounded(growing):
    far = pd.DataFrame({"date": np.array(["2400-01-03", "2800-01-03"], "M8[s]")})
    assert_allclose(growing.predict(far), 95, atol=15)
    assert np.isfinite(growing.predict_interval(far)).all()


@pytest.mark.quality
def test_a_shift_in_level_is_kept():
    truth = 50 + 10 * (DAY > 820) + WEEK
    assert miss(fitted(truth + NOISE), truth) < 2


@pytest.mark.quality
def test_no_trend_is_made_up_from_the_last_days():
    quirk = 4 * ((DAY >= N_DAYS - 2) & (DAY < N_DAYS))
    assert miss(fitted(50 + WEEK + NOISE + quirk), 50 + WEEK) < 0.7


@pytest.mark.quality
@pytest.mark.parametrize("n_days", [300, N_DAYS])
def test_a_payday_is_forecast(n_days):
    truth = 50 + WEEK + 10 * DATES["date"].dt.day.eq(25).to_numpy()
    known = slice(N_DAYS - n_days, N_DAYS)
    model = TabularRegressor(random_state=0).fit(DATES[known], (truth + NOISE)[known])
    assert miss(model, truth) < 1.2  # Without the payday it would miss by 1.8.


@pytest.mark.quality
def test_row_order_does_not_matter():
    order, truth = np.random.default_rng(0).permutation(N_DAYS), 50 + 0.04 * DAY + WEEK
    model = TabularRegressor(random_state=0).fit(DATES.iloc[order], (truth + NOISE)[order])
    assert miss(model, truth) < 1.2


@pytest.mark.quality
@pytest.mark.parametrize("shops", [list("abcdef"), list(range(6))])
def test_each_series_of_a_panel_has_its_own_trend(shops):
    day, shop = DAY[::5].repeat(6), np.tile(np.arange(6), len(DAY[::5]))
    born = pd.Timestamp("1960") + pd.to_timedelta(np.arange(len(day)) * 7919 % 9000, "D")
    X = DATES.iloc[day].assign(shop=np.array(shops)[shop], born=born)
    truth, known = 100 + (shop - 2.5) * 0.02 * day, day < N_DAYS
    y = truth + np.random.default_rng(0).normal(size=len(day))
    model = TabularRegressor(random_state=0).fit(X[known], y[known])
    assert root_mean_squared_error(truth[~known], model.predict(X[~known])) < 1.2  # Level: 1.8.


@pytest.mark.quality
def test_a_birthday_does_no_harm():
    rng = np.random.default_rng(1)
    X = DATES.assign(size=rng.normal(size=len(DAY))).rename(columns={"date": "born"})
    truth = X["size"].to_numpy() - DAY / 500
    assert miss(fitted(truth + NOISE / 2, X), truth, X) < 0.25


@pytest.mark.quality
def test_a_classifier_gets_the_level():
    day = DAY.repeat(6)
    rates = 1 / (1 + np.exp(2 - 3 * (day > 800) - WEEK[day] / 3))
    y, known = np.random.default_rng(0).random(len(day)) < rates, day < N_DAYS
    model = TabularClassifier(random_state=0).fit(DATES.iloc[day[known]], y[known])
    assert np.abs(model.predict_proba(DATES.iloc[day[~known]])[:, 1] - rates[~known]).mean() < 0.1


@pytest.mark.quality
def test_intervals_cover_a_random_walk_and_widen():
    covered, growth = [], []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        walk = rng.normal(size=len(DAY)).cumsum()
        low, high = fitted(walk + NOISE).predict_interval(DATES[N_DAYS:]).T
        # One future lies mostly inside or mostly outside, so many are drawn.
        steps, noise = rng.normal(size=(2, 500, N_LATER))
        futures = walk[N_DAYS - 1] + steps.cumsum(1) + noise
        covered.append(np.mean((low < futures) & (futures < high)))
        growth.append((high - low)[-7:].mean() / (high - low)[:7].mean())
    assert np.mean(covered) > 0.8
    assert min(growth) > 1
    assert np.mean(growth) > 1.2


@pytest.mark.quality
def test_intervals_widen_beyond_a_numbers_range():
    x = np.random.default_rng(0).uniform(size=(600, 1))
    model = TabularRegressor(random_state=0).fit(x, 10 * x[:, 0] + NOISE[:600])
    (inside, edge, far) = model.predict_interval([[0.5], [1.0], [3.0]])
    assert np.ptp(edge) < 1.5 * np.ptp(inside)
    assert far[0] < 30 < far[1]


def test_a_refresh_moves_the_forecast_on(growing):
    truth = 50 + 0.04 * DAY + WEEK + 8 * (DAY >= N_DAYS)
    new = slice(N_DAYS, N_DAYS + 60)
    model = deepcopy(growing).partial_fit(DATES[new], (truth + NOISE)[new])
    assert root_mean_squared_error(truth[-30:], model.predict(DATES[-30:])) < 3


@pytest.mark.slow
@pytest.mark.parametrize("has_own_network", [True, False])
def test_a_forecast_is_saved_and_exported(has_own_network, tmp_path, monkeypatch):
    if not has_own_network:
        monkeypatch.setattr(
            "sktorch_tab._tabular.forecasting.training.MAX_ROWS_FOR_A_NETWORK", 1500
        )
    day, shop = DAY.repeat(2), np.tile([0, 1], len(DAY))
    X = DATES.iloc[day].assign(shop=np.array(["a", "b"])[shop])
    truth = 50 + (0.01 + 0.03 * shop) * day
    model = TabularRegressor(n_members=3, random_state=0).fit(X[:1800], (truth + NOISE[day])[:1800])
    assert root_mean_squared_error(truth[1800:], model.predict(X[1800:])) < 1.3
    X = pd.concat([X[1780:], X[-1:].assign(shop="new"), X[-1:].assign(date=pd.NaT)])
    save(model, tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").predict_interval(X), model.predict_interval(X))
    assert_allclose(model.predict(X[-3:-2]), model.predict(X)[-3], atol=1e-4)
    to_onnx(model, tmp_path / "graph")
    seconds = (pd.to_datetime(X["date"]) - pd.Timestamp(0)).dt.total_seconds().to_numpy()
    feed = {"date": seconds, "shop": X["shop"].to_numpy(object)}
    (served,) = onnxruntime.InferenceSession(tmp_path / "graph").run(None, feed)
    assert_allclose(served, model.predict(X), atol=1e-3)
