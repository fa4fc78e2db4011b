"""Several recipes in one net, and what they add to a single one."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from helpers import mixed_frame, regressor
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import TimeSeriesSplit

from sktorch_tab import TabularClassifier, TabularEmbedder, TabularRegressor, load, save, to_onnx
from sktorch_tab.nn import EmbeddingMLP

X, y = mixed_frame()


@pytest.mark.quality
def test_the_sum_of_many_columns():
    rows = np.random.default_rng(0).normal(size=(1500, 200))
    model = TabularRegressor(random_state=0).fit(rows[:500], rows[:500].sum(1))
    assert model.score(rows[500:], rows[500:].sum(1)) > 0.98
    assert model.feature_importances_.min() > 0.001


@pytest.mark.quality
def test_parity():
    bits = np.random.default_rng(0).integers(2, size=(3000, 10))
    odd = bits[:, 3:7].sum(1) % 2
    model = TabularClassifier(random_state=0).fit(bits[:2000], odd[:2000])
    assert model.score(bits[2000:], odd[2000:]) > 0.95


@pytest.mark.quality
def test_a_small_difference_between_correlated_columns():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(3000, 1)) + 0.1 * rng.normal(size=(3000, 8))
    target = np.abs(rows[:, 2] - rows[:, 5])
    model = TabularRegressor(random_state=0).fit(rows[:600], target[:600])
    assert model.score(rows[600:], target[600:]) > 0.9
    assert model.feature_importances_[[2, 5]].sum() > 0.8


@pytest.mark.slow
def test_a_recipe_with_no_weight_is_dropped():
    rows = np.random.default_rng(0).uniform(size=(3000, 2))
    module = TabularRegressor(random_state=0).fit(rows, np.sin(60 * rows[:, 0])).net_.module_
    assert module.mixing_weights.tolist() == [1.0]
    assert module.sub_models[0].bins.sources.count(0) == 32


@pytest.mark.parametrize("effort", ["normal", "high"])
def test_explicit_parameters_hold_for_every_member(effort):
    explicit = {"hidden_layer_sizes": (7,), "dropout": 0.1, "activation": "tanh", "max_epochs": 2}
    model = TabularRegressor(effort=effort, numeric_encoding="standard", **explicit).fit(X, y)
    assert model.n_iter_ == 2
    for path in model.net_.module_.sub_models:
        assert [layer.weight.shape[:2] for layer in path.dense.hidden] == [(8, 7)]
        assert (path.dropout_rate, path.dense.activation) == (0.1, "tanh")
        assert (path.bins, path.whitening, path.dense.multiplies) == (None, None, False)


@pytest.mark.parametrize("parameters", [{"n_members": 1}, {"optimizer": torch.optim.Adam}])
def test_one_plain_network(parameters):
    assert type(regressor(effort="high", **parameters).fit(X, y).net_.module_) is EmbeddingMLP


def test_effort_is_checked_and_not_the_embedders():
    with pytest.raises(ValueError, match="effort must be 'normal' or 'high'"):
        regressor(effort="low").fit(X, y)
    assert "effort" not in TabularEmbedder().get_params()


@pytest.mark.slow
def test_high_effort_shows_progress_repeats_saves_and_exports(tmp_path, capsys):
    rows, target = X[:100], y[:100] + np.sin(X["count"][:100])
    high = TabularRegressor(effort="high", n_members=2, random_state=0, verbose=True)
    expected = high.fit(rows, target).predict(X)
    assert capsys.readouterr().out.count("valid_loss") == high.n_iter_ > 6
    assert len(high.net_.module_.sub_models) > 2
    assert_array_equal(high.fit(rows, target).predict(X), expected)
    save(high, tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").predict(X), expected)
    to_onnx(high, tmp_path / "graph")
    feed = {name: X[name].to_numpy(object if name == "color" else float) for name in X}
    (served,) = onnxruntime.InferenceSession(tmp_path / "graph").run(None, feed)
    assert_allclose(served, expected, atol=1e-4)


@pytest.mark.quality
def test_the_epochs_follow_the_held_out_loss():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1000, 3))
    precise, noise = (
        TabularRegressor(random_state=0).fit(rows, target)
        for target in (np.sin(2 * rows[:, 0]) * rows[:, 1], rng.normal(size=1000))
    )
    assert precise.n_iter_ > precise.resolved_params_["max_epochs"] >= noise.n_iter_
    assert precise.history_["lr"].iloc[-1] < 0.01 * precise.history_["lr"].max()


@pytest.mark.quality
def test_a_refit_keeps_the_mixture():
    rows = np.random.default_rng(0).normal(size=(900, 60))
    model = TabularRegressor(cv=TimeSeriesSplit(3), random_state=0).fit(
        rows[:400], rows[:400].sum(1)
    )
    assert model.score(rows[400:], rows[400:].sum(1)) > 0.95


@pytest.mark.quality
def test_flags_and_means_of_thin_levels_do_not_give_held_out_targets_away():
    covered = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        shop, x = rng.integers(55, size=2500), rng.normal(size=2500)
        X = pd.DataFrame({"shop": [f"g{code}x" for code in shop], "x": x})
        y = 0.7 * shop + 3 * x + 3 * rng.normal(size=2500)
        model = TabularRegressor(random_state=0).fit(X[:500], y[:500])
        low, high = model.predict_interval(X[500:]).T
        covered.append(np.mean((low < y[500:]) & (y[500:] < high)))
    assert np.mean(covered) > 0.85
