"""A target that was never negative gets no negative prediction or bound."""

import numpy as np
import onnxruntime
import pytest
from helpers import regressor, sequence_classifier, two_classes
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from sktorch_tab import SequenceRegressor, load, save, to_onnx

rng = np.random.default_rng(0)
X = rng.normal(size=(300, 2))
y = np.maximum(3 * X[:, 0] - 1, 0)
FAR = 3 * rng.normal(size=(200, 2))


@settings(max_examples=10)
@given(
    seed=st.integers(0, 1000),
    zeros=st.floats(0, 0.95),
    scale=st.sampled_from([1e-9, 1, 1e9]),
    options=st.sampled_from(
        [{}, {"loss": "absolute_error"}, {"loss": "quantile", "quantile": [0.05, 0.5]}]
    ),
)
def test_nothing_is_negative_and_totals_match(seed, zeros, scale, options):
    score = X[:, 0] + 0.3 * np.random.default_rng(seed).normal(size=len(X))
    target = scale * np.maximum(score - np.quantile(score, zeros), 0)
    model = regressor(**options).fit(X, target)
    assert model.predict(FAR).min() >= 0
    assert model.predict_interval(FAR, coverage=0.99).min() >= 0
    if not options:
        assert_allclose(model.predict(X).sum(), target.sum(), rtol=1e-3)


def test_the_parameter_overrules_the_guess():
    assert regressor(non_negative=False).fit(X, y).predict_interval(FAR).min() < 0
    forced = regressor(non_negative=True).fit(X, X[:, 0])
    assert forced.predict(FAR).min() == 0
    assert forced.partial_fit(X, X[:, 0]).resolved_params_["non_negative"] is True


def test_a_plain_linear_model_stays_a_line():
    line = regressor(hidden_layer_sizes=(), numeric_encoding="standard").fit(X, y)
    assert line.predict(FAR).min() < 0
    assert_allclose(line.predict(FAR), FAR @ line.coef_ + line.intercept_, atol=1e-5)


def test_each_target_has_its_own_floor():
    model = regressor().fit(X, np.c_[y, X[:, 1]])
    assert model.resolved_params_["non_negative"] == [True, False]
    assert (model.predict(FAR).min(0) >= 0).tolist() == [True, False]


def test_a_negative_target_lifts_the_floor():
    model = regressor().fit(X, y).partial_fit(X, y)
    assert model.resolved_params_["non_negative"] is True
    for _ in range(8):
        model.partial_fit(X, y - 2)
    assert model.predict(X).min() < 0
    assert model.partial_fit(X, y).resolved_params_["non_negative"] is False


def test_sequences_have_a_floor_too():
    rows, labels = two_classes(sequence_classifier)
    assert SequenceRegressor(random_state=0).fit(rows, labels).predict(rows).min() == 0


@pytest.mark.slow
def test_contributions_files_and_graphs_agree(tmp_path):
    model = regressor().fit(X, y)
    expected = model.predict(FAR)
    assert (expected == 0).any()
    assert_allclose(model.predict_contributions(FAR).sum(axis=1), expected, atol=1e-8)
    save(model, tmp_path / "model")
    assert_allclose(load(tmp_path / "model").predict(FAR), expected)
    to_onnx(model, tmp_path / "graph", coverage=0.9)
    feed = {"x0": FAR[:, 0].copy(), "x1": FAR[:, 1].copy()}
    served, bounds = onnxruntime.InferenceSession(tmp_path / "graph").run(None, feed)
    assert_allclose(served, expected, atol=1e-4)
    assert_allclose(bounds, model.predict_interval(FAR), atol=1e-3)
