"""Small data, and estimators that train on it in a moment."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from skorch.callbacks import Callback

from sktorch_tab import ImageClassifier, SequenceClassifier, TabularClassifier, TabularRegressor

ROOT = Path(__file__).parent.parent
QUICK = {"max_epochs": 6, "random_state": 0}


def classifier(**parameters):
    return TabularClassifier(**{"n_members": 3, "hidden_layer_sizes": (16,), **QUICK, **parameters})


def regressor(**parameters):
    return TabularRegressor(**{"n_members": 3, "hidden_layer_sizes": (16,), **QUICK, **parameters})


def sequence_classifier(**parameters):
    return SequenceClassifier(**{"hidden_size": 8, "conv_channels": (8,), **QUICK, **parameters})


def image_classifier(**parameters):
    small = {"conv_channels": (8,), "hidden_layer_sizes": (16,)}
    return ImageClassifier(**{**small, **QUICK, **parameters})


# The four above name a network, which switches off the mixtures that users get by default.
def default_classifier(**parameters):
    return TabularClassifier(**QUICK | parameters)


def default_regressor(**parameters):
    return TabularRegressor(**QUICK | parameters)


def default_sequence_classifier(**parameters):
    return SequenceClassifier(**{"architecture": "both"} | QUICK | parameters)


def default_image_classifier(**parameters):
    return ImageClassifier(**QUICK | parameters)


def mixed_frame(n_rows=300, seed=0):
    """Return a frame, and a number that follows from its `size` and `color`."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "size": rng.normal(size=n_rows).round(2),
            "count": rng.integers(0, 50, n_rows),
            "color": rng.choice(["red", "green", "blue"], n_rows),
        }
    )
    return frame, (frame["size"] + 2 * (frame["color"] == "red")).to_numpy()


def two_classes(make, n_rows=120, seed=0):
    """Return rows for the kind of input that `make` takes. Class 1 has the higher values."""
    rng = np.random.default_rng(seed)
    y = np.arange(n_rows) % 2
    shape = {SequenceClassifier: (10, 2), ImageClassifier: (8, 8)}.get(type(make()), (3,))
    return (rng.normal(size=(n_rows, *shape)).T + 3 * y).T, y


def outputs(model, X):
    return model.predict_proba(X) if hasattr(model, "predict_proba") else model.predict(X)


def real_table(folder, name):
    """Return the training rows and target, then the test rows and target."""
    n_train = pd.read_csv(folder / "tables/manifest.csv", index_col="name").loc[name, "train_rows"]
    X = pd.read_parquet(folder / f"tables/{name}.parquet")
    y = X.pop("target")
    return X[:n_train], y[:n_train], X[n_train:], y[n_train:]


class Spy(Callback):
    """Remembers which rows each member of the last training learnt from, and was judged on."""

    def __init__(self):
        self.runs = []

    def on_train_begin(self, net, X=None, **kwargs):
        self.runs.append(X)


def watched(model, *data, **keywords):
    """Return the training rows and the held-out ones, for each training in a fit."""
    spy = Spy()
    model.set_params(callbacks=[spy]).fit(*data, **keywords)
    return spy.runs


def slow(*makers):
    return [pytest.param(make, marks=pytest.mark.slow) for make in makers]


# For a test whose target is noise, or whose training is too short to beat a constant.
may_fall_back = pytest.mark.filterwarnings("ignore:On held-out rows the network did clearly worse")
CLASSIFIERS = [
    classifier,
    sequence_classifier,
    image_classifier,
    *slow(default_classifier, default_sequence_classifier, default_image_classifier),
]
every_classifier = pytest.mark.parametrize("make", CLASSIFIERS)
every_estimator = pytest.mark.parametrize(
    "make", [*CLASSIFIERS, regressor, *slow(default_regressor)]
)
both_tabular = pytest.mark.parametrize(
    "make", [classifier, regressor, *slow(default_classifier, default_regressor)]
)
