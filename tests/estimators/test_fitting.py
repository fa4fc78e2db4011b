"""What every fit promises."""

import os
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import (
    classifier,
    default_classifier,
    every_classifier,
    every_estimator,
    image_classifier,
    mixed_frame,
    outputs,
    real_table,
    regressor,
    sequence_classifier,
    two_classes,
)
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss, root_mean_squared_error
from skorch import NeuralNetClassifier, NeuralNetRegressor
from skorch.callbacks import Callback

from sktorch_tab import TabularClassifier, TabularRegressor


class Raise(Callback):
    def __init__(self, error):
        self.error = error

    def on_batch_end(self, net, **kwargs):
        raise self.error


@every_estimator
def test_the_net_is_skorch(make):
    model = make().fit(*two_classes(make))
    assert isinstance(
        model.net_, NeuralNetRegressor if is_regressor(model) else NeuralNetClassifier
    )
    assert model.history_["epoch"].tolist() == [1, 2, 3, 4, 5, 6]
    assert model.n_iter_ == 6


@pytest.mark.slow
@every_estimator
@pytest.mark.parametrize(("batch_size", "n_epochs"), [(17, 12), (1000, 60)])
def test_a_last_batch_of_one_and_a_huge_one(make, batch_size, n_epochs):
    X, y = two_classes(make, 17 * 7 + 1)
    assert make(batch_size=batch_size, max_epochs=n_epochs, cv=None).fit(X, y).score(X, y) > 0.85


@every_estimator
def test_a_row_alone_or_among_others(make):
    X, y = two_classes(make)
    model = make().fit(X, y)
    assert_allclose(
        outputs(model, X[5:6]), outputs(model, np.concatenate([X] * 30))[5:6], atol=1e-5
    )


@pytest.mark.slow
@every_estimator
def test_the_same_seed_also_in_threads(make):
    X, y = two_classes(make)

    def predicted(seed):
        return outputs(make(random_state=seed).fit(X, y), X)

    with ThreadPoolExecutor(3) as pool:
        first, other, again = pool.map(predicted, [1, 2, 1])
    assert_array_equal(first, again)
    assert_array_equal(first, predicted(1))
    assert not np.allclose(first, other)


@every_estimator
@pytest.mark.parametrize("seed", [None, 0])
def test_no_trace_is_left(make, seed, capfd, tmp_path, monkeypatch):
    def global_state():
        generators = np.random.get_state()[1].tolist(), np.random.get_state()[2], random.getstate()  # noqa: NPY002
        settings = torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled()
        return generators, torch.get_rng_state().tolist(), settings

    monkeypatch.chdir(tmp_path)
    X, y = two_classes(make)
    before = global_state()
    make(random_state=seed).fit(X, y).predict(X)
    assert global_state() == before
    assert capfd.readouterr() == ("", "")
    assert not os.listdir()


COMMON = {
    "activation": "tanh",
    "average_weights": False,
    "batch_size": 7,
    "cv": 2,
    "dropout": 0.6,
    "hidden_layer_sizes": (5, 5),
    "learning_rate": 0.0007,
    "max_epochs": 2,
    "optimizer": torch.optim.RMSprop,
    "precision": "float64",
    "random_state": 1,
    "schedule": "constant",
    "weight_decay": 2.0,
}
OWN = {
    regressor: {
        "n_members": 2,
        "embedding_dim": 3,
        "numeric_encoding": "standard",
        "loss": "absolute_error",
    },
    sequence_classifier: {
        "hidden_size": 3,
        "n_layers": 2,
        "conv_channels": (),
        "pooling": "last",
        "augment": False,
    },
    image_classifier: {
        "conv_channels": (3, 3),
        "kernel_size": 5,
        "batch_norm": False,
        "pooling": None,
        "augment": False,
    },
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "name"), [(make, name) for make in OWN for name in COMMON | OWN[make]]
)
def test_every_parameter_takes_effect_in_a_second_fit(make, name):
    X, y = mixed_frame(100) if make is regressor else two_classes(make, 60)
    change, base = {name: (COMMON | OWN[make])[name]}, {"hidden_layer_sizes": (8,), "max_epochs": 3}
    model = make(**base).fit(X, y)
    before = outputs(model, X)
    after = outputs(model.set_params(**change).fit(X, y), X)
    assert not np.array_equal(after, before)
    assert_array_equal(after, outputs(make(**base | change).fit(X, y), X))


@every_estimator
@pytest.mark.parametrize(
    "bad",
    [
        {"dropout": 1},
        {"batch_size": 0},
        {"hidden_layer_sizes": (3, 0)},
        {"optimizer": "adam"},
        {"cv": 1},
        {"device": "gpu"},
        {"learning_rate": np.nan},
        {"callbacks": [print]},
        {"max_epochs": 2.5},
    ],
    ids=str,
)
def test_bad_parameters_are_named(make, bad):
    with pytest.raises(ValueError, match=f"{next(iter(bad))} must be .* Got"):
        make(**bad).fit(*two_classes(make))


def test_a_network_that_cannot_fit_in_memory():
    with pytest.raises(ValueError, match="the limit is 200,000,000"):
        regressor(hidden_layer_sizes=(10**5, 10**5)).fit(*mixed_frame())


@every_estimator
def test_a_diverging_loss_is_an_error(make):
    with pytest.raises(ValueError, match=r"NaN or infinite.*learning_rate"):
        make(optimizer=torch.optim.SGD, learning_rate=1e30, hidden_layer_sizes=(8, 8)).fit(
            *two_classes(make)
        )


@every_estimator
@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_an_interrupted_fit_leaves_nothing(make, error):
    X, y = two_classes(make)
    model = make().fit(X, y)
    with pytest.raises(error):
        model.set_params(callbacks=[Raise(error)]).fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make", [classifier, regressor, default_classifier, sequence_classifier, image_classifier]
)
def test_a_pickle_holds_no_rows(make):
    sizes = []
    for n_rows in (16_000, 32_000):
        X, y = two_classes(make, n_rows)
        model = make(max_epochs=1, batch_size=200).fit(X, y, X_val=X, y_val=y)
        sizes.append(len(pickle.dumps(model)))
    assert sizes[1] < sizes[0] + 2000


@every_classifier
def test_verbose(make, capsys):
    make(verbose=True, early_stopping=True, max_epochs=2).fit(*two_classes(make))
    printed, bar = capsys.readouterr()
    assert [printed.count(name) for name in ("train_loss", "valid_loss", "valid_acc")] == [2, 2, 2]
    assert "%|" in bar


def partial_fit(model, X, y):
    return model.partial_fit(
        X, y, **({} if isinstance(model, TabularRegressor) else {"classes": [0, 1]})
    )


@pytest.mark.slow
@every_estimator
def test_partial_fit_carries_on(make):
    X, y = two_classes(make)
    model = make()
    for _ in range(15):
        partial_fit(model, X, y)
    assert model.n_iter_ == len(model.history_) == 15
    assert model.history_["lr"].nunique() == 1
    assert model.score(X, y) > 0.85
    twin = pickle.loads(pickle.dumps(model))
    assert_array_equal(outputs(partial_fit(twin, X, y), X), outputs(partial_fit(model, X, y), X))


@every_estimator
def test_a_failed_partial_fit_loses_nothing(make):
    X, y = two_classes(make)
    model = make().fit(X, y)
    before = outputs(model, X)
    with pytest.raises(KeyboardInterrupt):
        partial_fit(model.set_params(callbacks=[Raise(KeyboardInterrupt)]), X, y)
    assert_array_equal(outputs(model, X), before)


@pytest.mark.slow
def test_later_levels_count_as_unseen():
    X, y = mixed_frame()
    model = regressor().fit(X, y).partial_fit(X.replace("green", "pink"), y)
    assert model.score(X, y) > 0.9
    assert_array_equal(*(model.predict(X[:20].assign(color=level)) for level in ("pink", "new")))


def test_partial_fit_needs_the_classes():
    X, y = two_classes(classifier)
    with pytest.raises(ValueError, match="classes must be passed"):
        classifier().partial_fit(X, y)
    model = classifier().partial_fit(X, 0 * y, classes=[0, 1, 2])
    assert model.predict_proba(X).shape == (120, 3)
    with pytest.raises(ValueError, match="differs from those so far"):
        model.partial_fit(X, y, classes=[0, 1])


@pytest.mark.quality
@pytest.mark.parametrize(
    ("name", "kind"), [("adult", TabularClassifier), ("california", TabularRegressor)]
)
def test_five_passes_over_chunks_come_near_fit(data_folder, name, kind):
    X, y, X_test, y_test = real_table(data_folder, name)
    loss, classes = (
        (log_loss, {"classes": y.unique()}) if name == "adult" else (root_mean_squared_error, {})
    )
    streamed = kind(random_state=0)
    for rows in np.array_split(np.arange(len(X)), 10) * 5:
        streamed.partial_fit(X.iloc[rows], y.iloc[rows], **classes)
    whole = kind(random_state=0).fit(X, y)
    assert loss(y_test, outputs(streamed, X_test)) <= 1.1 * loss(y_test, outputs(whole, X_test))


@pytest.mark.parametrize(
    "change", [{"n_members": 5}, {"hidden_layer_sizes": (3,)}, {"optimizer": torch.optim.SGD}]
)
def test_partial_fit_cannot_change_the_network(change):
    model = regressor().fit(*mixed_frame())
    with pytest.raises(ValueError, match=f"{next(iter(change))} is now"):
        model.set_params(**change).partial_fit(*mixed_frame())


def test_dropout_needs_a_hidden_layer():
    with pytest.raises(ValueError, match="hidden_layer_sizes is empty"):
        regressor(hidden_layer_sizes=(), dropout=0.1).fit(*mixed_frame())
