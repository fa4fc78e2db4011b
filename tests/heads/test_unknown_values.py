"""Intervals widen for what held-out rows could not show."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sktorch_tab import TabularRegressor, load, save, to_onnx

pytestmark = [pytest.mark.quality, pytest.mark.filterwarnings("ignore:In these")]


def shops(loss, n_shops):
    """Return rows of known shops and then 1,000 rows of new ones, and their targets."""
    rng = np.random.default_rng(0)
    shop = np.r_[rng.integers(n_shops, size=2500), n_shops + rng.integers(200, size=1000)]
    X = pd.DataFrame({"shop": [f"shop{i}" for i in shop], "x": rng.normal(size=3500)})
    X["idle"] = rng.choice(list("abc"), 3500)
    signal = rng.normal(size=n_shops + 200)[shop] + 0.7 * X["x"] + 0.1 * rng.normal(size=3500)
    return X, np.exp(signal) if loss == "gamma" else signal


def covered(model, X, y):
    low, high = model.predict_interval(X).T
    return np.mean((low <= y) & (y <= high))


@pytest.mark.parametrize(
    ("loss", "n_shops"), [("squared_error", 12), ("absolute_error", 55), ("gamma", 40)]
)
def test_new_categories_and_first_missing_values(loss, n_shops):
    X, y = shops(loss, n_shops)
    model = TabularRegressor(loss=loss, random_state=0).fit(X[:1500], y[:1500])
    known, truth = X[1500:2500], y[1500:2500]
    assert 0.85 < covered(model, known, truth) < 0.95
    assert 0.75 < covered(model, X[2500:], y[2500:]) < 0.98
    assert 0.8 < covered(model, known.assign(x=np.nan), truth) < 0.97
    usual, idle = (
        np.diff(model.predict_interval(r)).mean() for r in (known, known.assign(idle="z"))
    )
    assert idle < 1.15 * usual


@pytest.mark.parametrize("n_heavy", [1, 5])
def test_a_few_huge_weights(n_heavy):
    X, y = shops("squared_error", 12)
    weights = np.where(np.arange(1500) < n_heavy, 1e7, 1)
    model = TabularRegressor(random_state=0).fit(X[:1500], y[:1500], weights)
    assert covered(model, X[1500:2500], y[1500:2500]) > 0.8


def test_files_and_graphs_widen_alike(tmp_path):
    X, y = shops("gamma", 12)
    model = TabularRegressor(loss="gamma", n_members=2, random_state=0).fit(X[:500], y[:500])
    rows = X[2490:2510].assign(x=lambda rows: rows["x"].mask(rows.index % 3 == 0))
    expected = model.predict_interval(rows)
    save(model, tmp_path / "model")
    assert_allclose(load(tmp_path / "model").predict_interval(rows), expected)
    to_onnx(model, tmp_path / "graph", coverage=0.9)
    feed = {name: rows[name].to_numpy(float if name == "x" else object) for name in rows}
    (bounds,) = onnxruntime.InferenceSession(tmp_path / "graph").run(["interval"], feed)
    assert_allclose(bounds, expected, rtol=1e-3)
