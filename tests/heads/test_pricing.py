"""Tweedie, several quantiles, the shape of intervals, and all of them in ONNX."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from helpers import classifier, mixed_frame, regressor
from numpy.testing import assert_allclose
from sklearn.metrics import d2_pinball_score, mean_tweedie_deviance

from sktorch_tab import TabularRegressor, to_onnx
from sktorch_tab._heads.intervals import ErrorModel
from sktorch_tab._heads.means import Tweedie
from sktorch_tab._utils.weights import SampleWeights

LEVELS = [0.9, 0.1, 0.5, 0.51]


def served(model, X, path, **options):
    to_onnx(model, path / "model.onnx", **options)
    feed = {
        name: (column - pd.Timestamp(0)).dt.total_seconds().to_numpy()
        if column.dtype.kind == "M"
        else column.to_numpy(float if column.dtype.kind in "if" else object)
        for name, column in X.items()
    }
    runtime = onnxruntime.InferenceSession(path / "model.onnx")
    names = [output.name for output in runtime.get_outputs()]
    return dict(zip(names, runtime.run(None, feed), strict=True))


def shops(n_rows=900):
    """Return daily sales that rise, and that are noisier for one color and for large sizes."""
    X, signal = mixed_frame(n_rows)
    noise = np.random.default_rng(1).exponential(size=n_rows)
    noise *= np.exp(X["size"] / 2) * (1 + 3 * (X["color"] == "blue"))
    X["day"] = pd.date_range("2020", periods=n_rows)
    return X, (5 + signal + np.arange(n_rows) / 100 + noise).to_numpy()


def assert_ordered(predictions):
    assert predictions.shape[1] == len(LEVELS)
    assert (np.diff(predictions[:, np.argsort(LEVELS)]) >= 0).all()


@pytest.mark.parametrize("power", [1, 1.0001, 1.5, 1.9, 2, 3])
def test_the_tweedie_loss_is_half_the_deviance(power):
    y, means = np.array([0.0 if power < 2 else 0.1, 0.5, 7]), np.array([0.3, 0.5, 2])
    head = Tweedie.learn(y, None, power=power)
    losses = head.row_losses(torch.tensor(means).float().log(), torch.tensor(y).float())
    assert 2 * losses.mean() == pytest.approx(mean_tweedie_deviance(y, means, power=power), 1e-4)


def test_tweedie_finds_the_rate_and_keeps_the_total():
    rng = np.random.default_rng(0)
    X, exposure = rng.normal(size=(3000, 2)), rng.uniform(0.2, 1, 3000)
    frequency = np.exp(X[:, 0] - 1)
    amounts = rng.gamma(2 * rng.poisson(frequency * exposure), 500)
    rates = regressor(loss="tweedie").fit(X, amounts / exposure, exposure).predict(X)
    assert rates @ exposure == pytest.approx(amounts.sum(), rel=1e-3)
    assert np.corrcoef(np.log(rates), np.log(frequency))[0, 1] > 0.95


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"power": 1.5}, "needs loss='tweedie'"),
        ({"loss": "tweedie", "power": 0.5}, "power must be"),
        ({"loss": "tweedie", "power": 2}, "'tweedie' needs y to be positive"),
        *(({"loss": "quantile", "quantile": q}, "quantile must") for q in ([], [1], [0.5, 0.5])),
        ({"loss": "quantile", "quantile": LEVELS}, "quantile needs one target"),
    ],
)
def test_what_is_refused(parameters, message):
    X, y = mixed_frame()
    with pytest.raises(ValueError, match=message):
        regressor(**parameters).fit(X, np.c_[y, y].clip(0))


@pytest.mark.quality
def test_each_quantile_has_its_share_below_it():
    X, y = shops(4000)
    X, y = X.drop(columns="day"), y - np.arange(4000) / 100
    model = TabularRegressor(loss="quantile", quantile=LEVELS, random_state=0).fit(
        X[:2000], y[:2000]
    )
    X, y = X[2000:], y[2000:]
    predictions, (low, high) = model.predict(X), model.predict_interval(X).T
    assert_ordered(predictions)
    assert_allclose((y[:, None] < predictions).mean(0), LEVELS, atol=0.05)
    assert np.mean((low <= y) & (y <= high)) == pytest.approx(0.9, abs=0.03)
    each = [d2_pinball_score(y, predictions[:, k], alpha=q) for k, q in enumerate(LEVELS)]
    assert model.score(X, y) == pytest.approx(np.mean(each))


def test_a_list_of_one_quantile_gives_a_column():
    X, y = mixed_frame()
    assert regressor(loss="quantile", quantile=[0.3]).fit(X, y).predict(X).shape == (300, 1)


@pytest.mark.slow
def test_forecast_quantiles_never_cross(tmp_path):
    X, y = shops()
    model = regressor(loss="quantile", quantile=LEVELS).fit(X[:600], y[:600])
    assert model._fitted.forecast
    found = served(model, X, tmp_path, coverage=0.9)
    assert_ordered(found["prediction"])
    assert_allclose(found["prediction"], model.predict(X), atol=1e-3)
    assert_allclose(found["interval"], model.predict_interval(X), rtol=1e-3, atol=1e-3)
    assert_ordered(model.partial_fit(X[600:700], y[600:700]).predict(X))


def test_intervals_lean_as_the_errors_do():
    rng = np.random.default_rng(0)
    side, draws = rng.choice([-1.0, 1.0], 8000), rng.exponential(size=8000) - np.log(2)
    model = ErrorModel.learn([side], 0, side * draws, SampleWeights.of(8000, None, None))
    left, right = model.bounds([np.array([-1.0, 1.0])], 0.9)
    for low, high in (right, -left[::-1]):
        assert high > -2.5 * low > 0
        assert np.mean((low <= draws) & (draws <= high)) == pytest.approx(0.9, abs=0.025)


@pytest.mark.parametrize("n_rows", [60, 200, 800])
def test_useless_clues_cost_no_coverage(n_rows):
    covered = []
    for seed in range(15):
        *covariates, errors = np.random.default_rng(seed).normal(size=(11, n_rows + 1000))
        known, new = zip(*(np.split(values, [n_rows]) for values in covariates), strict=True)
        model = ErrorModel.learn(
            list(known), 0, errors[:n_rows], SampleWeights.of(n_rows, None, None)
        )
        low, high = model.bounds(list(new), 0.9).T
        covered.append((low <= errors[n_rows:]) & (errors[n_rows:] <= high))
    assert np.mean(covered) == pytest.approx(0.9, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(("loss", "n_targets"), [("tweedie", 1), ("squared_error", 2)])
def test_the_graph_gives_the_intervals(loss, n_targets, tmp_path):
    X, y = shops()
    y = y if n_targets == 1 else np.c_[y, -3 * y]
    model = regressor(loss=loss).fit(X[:600], y[:600])
    assert model._fitted.forecast
    X.loc[::7, "size"], X.loc[1::7, "size"], X.loc[2::7, "count"] = np.nan, 40.0, -500
    X.loc[3::50, "day"], X.loc[4::50, "color"] = pd.NaT, "mauve"
    expected = model.predict_interval(X, 0.8)
    assert_allclose(served(model, X, tmp_path, coverage=0.8)["interval"], expected, 1e-3, 1e-3)


@pytest.mark.slow
def test_a_graph_without_intervals_refuses_a_coverage(tmp_path):
    X, y = mixed_frame()
    for model, coverage, message in [
        (classifier(max_epochs=1).fit(X, y > 0), 0.9, "needs a regressor"),
        (unchecked := regressor(max_epochs=1, cv=None).fit(X, y), 90, "coverage must be"),
        (unchecked, 0.9, "need held-out rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            to_onnx(model, tmp_path / "model.onnx", coverage=coverage)


@pytest.mark.slow
def test_totals_agree_beside_target_means():
    rng = np.random.default_rng(0)
    region = rng.integers(300, size=3000)
    X = pd.DataFrame({"region": [f"R{code}" for code in region], "age": rng.uniform(size=3000)})
    y = rng.gamma(rng.poisson(0.3 * np.exp(np.sin(region))), 1000)
    model = TabularRegressor(loss="tweedie", random_state=0).fit(X, y)
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=1e-3)


@pytest.mark.quality
def test_the_dearest_rows_are_not_overpriced():
    """The gamma loss hardly minds too high a price, and a network overshoots where costs level."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 3))
    mean = np.exp(3 * (X.sum(1) / 3**0.5).clip(-2, 2))
    y = mean * rng.gamma(6, 1 / 6, 5000)
    found = TabularRegressor(loss="gamma", random_state=0).fit(X[:2000], y[:2000]).predict(X[2000:])
    assert np.sqrt(np.mean((found - mean[2000:]) ** 2)) < 0.6 * mean.std()
