"""`partial_fit` after `fit`, and on streams that outgrow their first chunk."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import classifier, every_estimator, mixed_frame, outputs, regressor, two_classes
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss, root_mean_squared_error

from sktorch_tab import TabularClassifier, TabularRegressor, load, save


def waves(n_rows, seed, drift=0.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 5))
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.3 * rng.normal(size=n_rows)
    return X, y + drift * X[:, 3]


@pytest.fixture(scope="module")
def settled():
    return TabularRegressor(random_state=0).fit(*waves(4000, 0))


def error(model, drift=0.0):
    X, y = waves(5000, 99, drift)
    return root_mean_squared_error(y, model.predict(X))


@pytest.mark.quality
@pytest.mark.parametrize(("size", "n_chunks"), [(1, 20), (30, 10), (200, 1), (200, 10), (3000, 1)])
def test_more_of_the_same_does_no_harm(settled, size, n_chunks, tmp_path):
    save(settled, tmp_path / "model")
    for model in (deepcopy(settled), load(tmp_path / "model")):
        for seed in range(n_chunks):
            model.partial_fit(*waves(size, seed + 1))
        assert error(model) < 1.005 * error(settled)


def test_without_averaging_every_step_is_kept(settled):
    model = deepcopy(settled).set_params(average_weights=False).partial_fit(*waves(200, 1))
    assert error(model) > 1.02 * error(settled)


@pytest.mark.quality
@pytest.mark.parametrize(("size", "n_chunks"), [(10, 100), (200, 10), (3000, 1)])
def test_drift_is_followed(settled, size, n_chunks):
    model = deepcopy(settled)
    for seed in range(n_chunks):
        model.partial_fit(*waves(size, seed + 1, drift=1))
    assert error(model, drift=1) < 0.6 * error(settled, drift=1)


@pytest.mark.quality
def test_a_classifier_keeps_its_calibration():
    (X, y), (X_new, y_new) = waves(4200, 0), waves(5000, 1)
    model = TabularClassifier(random_state=0).fit(X[:4000], y[:4000] > 0)
    before = log_loss(y_new > 0, model.predict_proba(X_new))
    model.partial_fit(X[4000:], y[4000:] > 0)
    assert log_loss(y_new > 0, model.predict_proba(X_new)) < 1.005 * before


@pytest.mark.quality
@pytest.mark.parametrize("first", [(0, 1), (9, 10), (0, 0.01)])
def test_a_stream_outgrows_its_first_range(first):
    rng, model = np.random.default_rng(0), TabularRegressor(random_state=0)
    for low, high in [first] + [(0, 10)] * 30:
        x = rng.uniform(low, high, (400, 1))
        model.partial_fit(x, x[:, 0] + 3 * np.sin(x[:, 0]))
    assert model.score(x, x[:, 0] + 3 * np.sin(x[:, 0])) > 0.97


def test_new_knots_leave_the_old_range_as_it_was(settled):
    X, _ = waves(100, 1)
    model = deepcopy(settled).set_params(learning_rate=1e-12)
    model.partial_fit(X * 5, model.predict(X * 5))
    assert model.net_.module_.sub_models[0].sources != settled.net_.module_.sub_models[0].sources
    assert_allclose(model.predict(X / 2), settled.predict(X / 2), atol=0.01)


@pytest.mark.quality
@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_a_stream_whose_first_targets_are_all_zero(loss):
    X, y = mixed_frame()
    model = regressor(loss=loss).partial_fit(X, 0 * y)
    for _ in range(20):
        model.partial_fit(X, 100 * (y + 4))
    assert model.score(X, 100 * (y + 4)) > 0.9


@pytest.mark.parametrize(
    ("first", "later", "cause"),
    [
        (1.0, 2.0, "constant or empty"),
        ("a", ["a", "b"] * 150, "constant or empty"),
        (np.nan, np.arange(300.0), "constant or empty"),
        (np.arange(300.0), np.nan, "no missing values"),
        (["a", "b"] * 150, ["c", "d"] * 150, "other categories"),
    ],
)
def test_what_cannot_be_learnt_later_is_named(first, later, cause):
    X, y = mixed_frame()
    model = regressor().partial_fit(X.assign(extra=first), y).partial_fit(X.assign(extra=first), y)
    with pytest.warns(UserWarning, match=f"'extra'.*{cause}"):
        model.partial_fit(X.assign(extra=later), y)


CHANGES = {
    "activation": "tanh",
    "augment": False,
    "batch_norm": False,
    "batch_size": 7,
    "categorical_features": [0],
    "class_weight": {0: 5},
    "cv": 3,
    "dropout": 0.6,
    "early_stopping": True,
    "embedding_dim": 2,
    "learning_rate": 0.05,
    "loss": "absolute_error",
    "max_epochs": 9,
    "numeric_encoding": "standard",
    "optimizer": torch.optim.SGD,
    "patience": 2,
    "precision": "float64",
    "random_state": 5,
    "schedule": "cosine",
    "scoring": "r2",
    "text_features": [1],
    "weight_decay": 3.0,
}


@pytest.mark.slow
@every_estimator
def test_a_changed_parameter_is_obeyed_or_refused(make):
    X, y = two_classes(make)
    model = make(max_epochs=2).fit(X, y)
    unchanged, obeyed = outputs(deepcopy(model).partial_fit(X, y), X), set()
    for name in CHANGES.keys() & model.get_params().keys():
        changed = deepcopy(model).set_params(**{name: CHANGES[name]})
        if name in ("batch_size", "dropout", "learning_rate", "weight_decay"):
            assert not np.array_equal(outputs(changed.partial_fit(X, y), X), unchanged), name
            obeyed.add(name)
        else:
            with pytest.raises(ValueError, match=f"{name} is now"):
                changed.partial_fit(X, y)
    assert len(obeyed) == 4


@pytest.mark.slow
def test_a_change_before_saving_is_still_refused(tmp_path):
    X, y = mixed_frame()
    model = classifier(categorical_features=pd.Index(["count"]), class_weight={True: 2}).fit(
        X, y > 1
    )
    save(model, tmp_path / "same")
    save(model.set_params(n_members=2), tmp_path / "changed")
    load(tmp_path / "same").partial_fit(X, y > 1)
    with pytest.raises(ValueError, match="n_members is now"):
        load(tmp_path / "changed").partial_fit(X, y > 1)
