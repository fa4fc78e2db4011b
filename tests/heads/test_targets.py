"""Targets and weights, on every estimator that they can reach."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import (
    classifier,
    every_classifier,
    every_estimator,
    mixed_frame,
    outputs,
    regressor,
    two_classes,
)
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import DataConversionWarning
from sklearn.metrics import roc_auc_score

from sktorch_tab import TabularClassifier


@pytest.mark.slow
@every_classifier
@pytest.mark.parametrize(
    "labels",
    [
        pd.Series([7, 5]),
        pd.Series(["yes", "no"]),
        pd.Series([True, False]),
        pd.Series(["b", "a"], dtype=pd.CategoricalDtype(["z", "b", "a"])),
        pd.Series([2, 1], dtype="Int64"),
    ],
)
def test_labels_come_back_as_given(make, labels):
    X, index = two_classes(make)
    y = labels[index]
    model = make(max_epochs=12).fit(X, y)
    assert model.classes_.tolist() == sorted(labels)
    assert {type(label) for label in model.predict(X).tolist()} == {type(labels.tolist()[0])}
    assert model.score(X, y) > 0.95
    assert_array_equal(model.classes_[model.predict_proba(X).argmax(1)], model.predict(X))


@pytest.mark.slow
@every_classifier
@pytest.mark.parametrize("y", [[0, 1], [0, 0, 1], [0] * 20 + [1] * 20 + [2]])
def test_tiny_and_sorted_classes(make, y):
    X = np.array([two_classes(make, 1, seed)[0][0] + 5 * label for seed, label in enumerate(y)])
    model = make(max_epochs=60, early_stopping=True).fit(X, y)
    assert model.classes_.tolist() == sorted(set(y))
    assert model.predict_proba(X)[:, -1].argmax() == len(y) - 1


@pytest.mark.quality
def test_one_positive_in_a_hundred():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(16_000, 3))
    rates = 1 / (1 + np.exp(5.6 - 1.5 * X[:, 0]))
    y = rng.random(16_000) < rates
    predicted = (
        TabularClassifier(random_state=0).fit(X[:6000], y[:6000]).predict_proba(X[6000:])[:, 1]
    )
    assert predicted.mean() == pytest.approx(y[:6000].mean(), rel=0.25)
    assert roc_auc_score(y[6000:], predicted) > roc_auc_score(y[6000:], rates[6000:]) - 0.03


@every_estimator
@pytest.mark.parametrize("gap", [None, np.nan, pd.NA])
def test_a_missing_target(make, gap):
    X, y = two_classes(make)
    with pytest.raises(ValueError, match="missing at position 119"):
        make().fit(X, [*y[:-1], gap])


@every_classifier
def test_targets_that_are_no_classes(make):
    X, y = two_classes(make)
    with pytest.raises(ValueError, match="continuous"):
        make().fit(X, y + 0.5)
    with pytest.raises(ValueError, match=r"y_val holds labels.*\[2\]"):
        make().fit(X, y, X_val=X, y_val=2 * y)
    with pytest.raises(ValueError, match="X has 120 rows and y has 119"):
        make().fit(X, y[1:])


def test_a_million_labels_are_refused():
    with pytest.raises(ValueError, match="1,000,000 distinct labels; the limit is 10,000"):
        classifier().fit(np.zeros((10**6, 1)), np.arange(10**6))


@pytest.mark.parametrize(
    ("offset", "unit"), [(1e9, 1), (0, 1e9), (0, 1e-9), (0, 1e200), (0, 1e-200)]
)
def test_any_scale_of_target(offset, unit):
    X, y = mixed_frame()
    model = regressor(precision="float64").fit(X, offset + unit * y)
    expected = regressor(precision="float64").fit(X, y).predict(X)
    assert_allclose((model.predict(X) - offset) / unit, expected, atol=1e-3)


def test_a_constant_target():
    X, _ = mixed_frame()
    assert_array_equal(regressor().fit(X, np.full(300, 0.1)).predict(X), 0.1)


@pytest.mark.slow
@every_classifier
def test_a_column_of_labels(make):
    X, y = two_classes(make)
    with pytest.warns(DataConversionWarning):
        model = make().fit(X, y[:, None])
    assert_array_equal(model.predict_proba(X), make().fit(X, pl.Series(y)).predict_proba(X))


@pytest.mark.quality
def test_several_regression_targets():
    X, y = mixed_frame()
    targets = pd.DataFrame({"small": y / 1000, "large": X["count"] * 1e6})
    model = regressor(max_epochs=12).fit(X, targets)
    assert model.predict(X).shape == (300, 2)
    assert model.score(X, targets) > 0.97
    assert regressor().fit(X, y[:, None]).predict(X).shape == (300,)


@every_classifier
def test_multilabel(make):
    X, y = two_classes(make)
    labels = np.c_[y, 1 - y, np.ones_like(y)]
    model = make(max_epochs=12).fit(X, labels)
    assert model.score(X, labels) > 0.95
    assert model.predict_proba(X).sum(1).mean() == pytest.approx(2, abs=0.2)


@pytest.mark.slow
@every_estimator
def test_a_zero_weight_removes_the_row(make):
    X, y = two_classes(make)
    weights = np.r_[np.ones(100), np.zeros(20)]
    spoilt = make().fit(np.r_[X[:100], 1000 * X[100:]], np.r_[y[:100], [9] * 20], weights)
    assert_array_equal(outputs(spoilt, X), outputs(make().fit(X[:100], y[:100], weights[:100]), X))


@every_estimator
@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (-np.ones(120), "Negative"),
        (np.zeros(120), "zero in every row"),
        (np.ones(3), "shape"),
        (np.full(120, np.nan), "NaN"),
    ],
)
def test_bad_weights(make, weights, message):
    with pytest.raises(ValueError, match=message):
        make().fit(*two_classes(make), weights)


@pytest.mark.slow
@every_estimator
def test_weights_shift_the_prediction(make):
    X, y = two_classes(make, 400)
    X = np.repeat(X[::2], 2, axis=0)  # Each row has both labels, so only the weights decide.
    predicted = outputs(make().fit(X, y, 1 + 3 * y), X)
    assert predicted.reshape(400, -1)[:, -1].mean() == pytest.approx(0.8, abs=0.06)


@pytest.mark.slow
@every_classifier
def test_class_weight_is_a_weight_for_each_row(make):
    X, y = two_classes(make)
    y[:60] = 0
    for class_weight, weights in [({1: 4}, 1 + 3.0 * y), ("balanced", np.where(y, 2, 2 / 3))]:
        expected = make().fit(X, y, weights).predict_proba(X)
        assert_allclose(
            make(class_weight=class_weight).fit(X, y).predict_proba(X), expected, atol=1e-4
        )
    with pytest.raises(ValueError, match="Negative values in class_weight"):
        make(class_weight={0: -1}).fit(X, y)
