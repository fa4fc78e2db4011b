"""A fit never ends worse than a constant or its own linear sub-model."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import mixed_frame, regressor
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.metrics import log_loss, root_mean_squared_error
from skorch.callbacks import Callback, Checkpoint

from sktorch_tab import TabularClassifier, TabularEmbedder, TabularRegressor, load, save


def curved(n_rows=600):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 4))
    return X, X[:, 0] + np.sin(2 * X[:, 1]) + 0.3 * rng.normal(size=n_rows)


class Ruin(Callback):
    """Leaves the networks with answers that have nothing to do with the target."""

    def on_train_end(self, net, **kwargs):
        for path in net.module_.sub_models:
            weight = path.dense.output.weight.detach()
            weight.normal_(std=5, generator=torch.Generator().manual_seed(0))


@settings(max_examples=6)
@given(
    seed=st.integers(0, 1000),
    n_rows=st.sampled_from([30, 60, 150]),
    width=st.sampled_from([2, 20, 100]),
    task=st.sampled_from(["rare class", "squared_error", "poisson", "gamma"]),
    strength=st.sampled_from([0, 1, 3]),
)
def test_never_much_worse_than_a_constant(seed, n_rows, width, task, strength):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows + 1000, width))
    signal, known, new = strength * X[:, 0].clip(-2, 2), np.s_[:n_rows], np.s_[n_rows:]
    if task == "rare class":
        score = signal + 0.5 * rng.normal(size=len(X))
        y = score > np.quantile(score[known], 0.9)
        models = TabularClassifier(random_state=0), DummyClassifier()
        ours, constant = (
            log_loss(y[new], model.fit(X[known], y[known]).predict_proba(X[new]))
            for model in models
        )
    else:
        y = np.exp(signal) * rng.gamma(4, 1 / 4, len(X))
        models = TabularRegressor(loss=task, random_state=0), DummyRegressor()
        ours, constant = (
            root_mean_squared_error(y[new], model.fit(X[known], y[known]).predict(X[new]))
            for model in models
        )
    assert ours < 1.3 * constant


@pytest.mark.parametrize("loss", ["poisson", "tweedie", "gamma"])
@pytest.mark.quality
def test_means_over_four_orders_of_magnitude(loss):
    rng, means = np.random.default_rng(1), [2, 30, 500, 20_000]
    X = pd.DataFrame({"shop": np.repeat(list("abcd"), 150), "x": rng.normal(size=600)})
    y = rng.gamma(np.repeat(means, 150))
    found = TabularRegressor(loss=loss, random_state=0).fit(X, y).predict(X)
    assert_allclose(found.reshape(4, -1).mean(1), means, rtol=0.3)


def test_a_few_rows_that_separate_give_no_certainty():
    X = np.r_[np.linspace(-2, 0, 55), np.linspace(2, 3, 5)][:, None]
    chances = TabularClassifier(random_state=0).fit(X, X[:, 0] > 1).predict_proba(X)
    assert chances.min() > 1e-4
    assert_array_equal(chances.argmax(1), X[:, 0] > 1)


@pytest.mark.quality
def test_more_columns_than_rows_are_solved_and_not_whitened():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 1200)) + rng.normal(size=(600, 1))
    y = X.mean(1)
    model = TabularRegressor(random_state=0).fit(X[:80], y[:80])
    assert model.score(X[80:], y[80:]) > 0.95
    assert all(path.whitening is None for path in model.net_.module_.sub_models)


@pytest.mark.quality
def test_a_boosters_rate_is_named_and_the_linear_model_stands_in(tmp_path):
    X, y = curved()
    with pytest.warns(UserWarning, match=r"linear model.*learning_rate=0\.3"):
        model = TabularRegressor(learning_rate=0.3, random_state=0).fit(X[:400], y[:400])
    assert model.resolved_params_["fallback"] == "linear"
    assert model.score(X[400:], y[400:]) > 0.55
    low, high = model.predict_interval(X[400:]).T
    assert 0.82 < np.mean((low < y[400:]) & (y[400:] < high)) < 0.97
    save(model, tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").predict(X), model.predict(X))


def test_under_constraints_only_a_constant_stands_in():
    X, y = curved()
    model = TabularRegressor(monotonic_cst={0: 1}, callbacks=[Ruin()], max_epochs=2, random_state=0)
    with pytest.warns(UserWarning, match="constant model"):
        model.fit(X, y)
    assert model.resolved_params_["fallback"] == "constant"
    assert_allclose(model.predict(X), y.mean(), atol=1e-6)


def test_a_good_fit_reports_no_fallback():
    assert regressor().fit(*mixed_frame()).resolved_params_["fallback"] is None


@pytest.mark.parametrize("model", [TabularEmbedder(), TabularRegressor(cv=None)])
def test_no_check_without_held_out_answers(model):
    with warnings.catch_warnings(action="error"):
        model.set_params(callbacks=[Ruin()], max_epochs=2).fit(*curved())
    assert "fallback" not in model.resolved_params_


@pytest.mark.parametrize(
    "parameters",
    [
        {"learning_rate": 0.01},
        {"dropout": 0.1, "weight_decay": 0.1},
        {"max_epochs": 5, "embedding_dim": 4},
        {"numeric_encoding": "standard"},
        {
            "callbacks": [
                Checkpoint(f_params=None, f_optimizer=None, f_criterion=None, f_history=None)
            ]
        },
    ],
    ids=lambda parameters: next(iter(parameters)),
)
@pytest.mark.quality
def test_a_setting_of_the_training_keeps_the_linear_model(parameters):
    X = np.random.default_rng(0).normal(size=(400, 60))
    y = X.sum(1)
    model = TabularRegressor(random_state=0, **parameters).fit(X[:200], y[:200])
    assert model.resolved_params_["sub_models"] == ("network", "network", "linear")
    assert model.score(X[200:], y[200:]) > 0.98


@pytest.mark.parametrize("parameters", [{"n_members": 1}, {"optimizer": torch.optim.Adam}])
@pytest.mark.quality
def test_one_plain_network_still_forecasts(parameters):
    X = pd.DataFrame({"day": pd.date_range("2020", periods=430)})
    y = np.arange(430) + np.random.default_rng(0).normal(size=430)
    model = TabularRegressor(random_state=0, **parameters).fit(X[:400], y[:400])
    assert model.resolved_params_["sub_models"] == ("network",)
    assert model.predict(X[-1:]).item() > 405
