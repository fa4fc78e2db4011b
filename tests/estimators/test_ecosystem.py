"""The estimators inside scikit-learn's own tools."""

import joblib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from distributed import Client, LocalCluster
from helpers import classifier, every_classifier, may_fall_back, mixed_frame, regressor, two_classes
from numpy.testing import assert_allclose
from scipy.stats import loguniform
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import (
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.inspection import PartialDependenceDisplay, permutation_importance
from sklearn.model_selection import (
    GridSearchCV,
    HalvingGridSearchCV,
    RandomizedSearchCV,
    TunedThresholdClassifierCV,
    cross_val_predict,
    cross_validate,
)
from sklearn.pipeline import make_pipeline
from skrub import TableVectorizer

X, y = mixed_frame()
LABELS = np.where(y > 1, "high", "low")
RATES = {"learning_rate": [1e-7, 0.02]}


@pytest.mark.slow
@every_classifier
@may_fall_back
def test_pipeline_cross_validation_and_search(make):
    rows, labels = two_classes(make)
    model = make(max_epochs=20)
    assert cross_validate(make_pipeline(model), rows, labels, cv=2)["test_score"].min() > 0.9
    search = GridSearchCV(model, RATES, cv=2, scoring="neg_log_loss").fit(rows, labels)
    assert search.best_params_ == {"learning_rate": 0.02}


@pytest.mark.quality
@pytest.mark.parametrize(
    "search",
    [
        RandomizedSearchCV(
            regressor(), {"learning_rate": loguniform(1e-4, 0.05)}, n_iter=4, cv=2, random_state=0
        ),
        HalvingGridSearchCV(regressor(), RATES, cv=2, random_state=0),
        HalvingGridSearchCV(
            regressor(), RATES, cv=2, resource="max_epochs", max_resources=6, factor=2
        ),
    ],
)
def test_searches_find_a_rate_that_learns(search):
    assert search.fit(X, y).score(X, y) > 0.9


@pytest.mark.quality
def test_cross_val_predict():
    probabilities = cross_val_predict(classifier(), X, LABELS, cv=3, method="predict_proba")
    assert np.mean((probabilities[:, 0] > 0.5) == (y > 1)) > 0.9


@pytest.mark.parametrize(
    "wrapper",
    [
        CalibratedClassifierCV(classifier(), cv=2),
        TunedThresholdClassifierCV(classifier(), cv=2),
        StackingClassifier([("net", classifier()), ("prior", DummyClassifier())], cv=2),
        VotingClassifier([("net", classifier()), ("prior", DummyClassifier())], voting="soft"),
        make_pipeline(TableVectorizer(), classifier()),
    ],
    ids=lambda wrapper: type(wrapper).__name__,
)
def test_around_the_classifier(wrapper):
    assert wrapper.fit(X[:220], LABELS[:220]).score(X[220:], LABELS[220:]) > 0.88


@pytest.mark.slow
@pytest.mark.parametrize(
    "wrapper",
    [
        TransformedTargetRegressor(regressor(), func=np.log, inverse_func=np.exp),
        StackingRegressor([("net", regressor()), ("mean", DummyRegressor())], cv=2),
        VotingRegressor([("net", regressor()), ("other", regressor(random_state=1))]),
    ],
    ids=lambda wrapper: type(wrapper).__name__,
)
def test_around_the_regressor(wrapper):
    assert wrapper.fit(X[:220], y[:220] + 10).score(X[220:], y[220:] + 10) > 0.9


@pytest.mark.slow
def test_inspection():
    model = regressor(max_epochs=15).fit(X, y)
    size, count, color = permutation_importance(model, X, y, random_state=0).importances_mean
    assert min(size, color) > 20 * count
    display = PartialDependenceDisplay.from_estimator(
        model, X, ["size", "color"], categorical_features=["color"], grid_resolution=5
    )
    plt.close(display.figure_)
    by_size, by_color = display.pd_results
    assert_allclose(np.diff(by_size["average"][0]), np.diff(by_size["grid_values"][0]), atol=0.15)
    assert_allclose(by_color["average"][0] - by_color["average"].min(), [0, 0, 2], atol=0.15)


@pytest.mark.slow
def test_a_search_on_dask_gives_the_serial_scores():
    search = GridSearchCV(classifier(), {"dropout": [0.0, 0.3]}, cv=2, scoring="neg_log_loss")
    expected = search.fit(X, LABELS).cv_results_["mean_test_score"]
    cluster = LocalCluster(
        host="127.0.0.1", n_workers=2, threads_per_worker=1, dashboard_address=None
    )
    with cluster, Client(cluster) as client, joblib.parallel_config(backend="dask"):
        scores = search.set_params(n_jobs=2).fit(X, LABELS).cv_results_["mean_test_score"]
        assert any(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    assert_allclose(scores, expected)
