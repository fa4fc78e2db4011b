"""Sequences: real sets beside aeon's classifiers, made-up regression tasks, and growth.

The folder holds NAME.npz files with X_train, y_train, X_test and y_test, of shape
(samples, steps, features) and padded at the end with NaN.

aeon has an environment of its own, from `make aeon`. Run this script there and in the package's
environment with the same `--out`. Each run measures the models that it can import, and prints the
results of both.
"""

from importlib import import_module
from importlib.util import find_spec
from itertools import product

import numpy as np
import torch
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from skorch.dataset import ValidSplit
from stock_nets import stock_net
from timing import limited, options, run_parts, timed, with_peak

# The numbers of rows and of steps.
GROWTH = [(2000, 100), (20_000, 100), (200, 1000), (200, 10_000)]


class PublishedBiLSTM(torch.nn.Module):
    """As it is usually published: it reads the last step of zero-padded, unscaled input."""

    def __init__(self, n_features, n_classes):
        super().__init__()
        self.lstm = torch.nn.LSTM(n_features, 128, batch_first=True, bidirectional=True)
        self.head = torch.nn.Sequential(
            torch.nn.Dropout(0.2),
            torch.nn.Linear(256, 128),
            torch.nn.ReLU(),
            torch.nn.Linear(128, n_classes),
        )

    def forward(self, X):
        return self.head(self.lstm(X)[0][:, -1])


def classic(X, y, seed):
    torch.manual_seed(seed)
    net = stock_net(
        PublishedBiLSTM(X.shape[2], y.max() + 1),
        batch_size=12,
        max_epochs=15,
        train_split=ValidSplit(0.3, stratified=True, random_state=seed),
    )
    return make_pipeline(FunctionTransformer(lambda X: np.float32(np.nan_to_num(X))), net)


def ours(name, seed):
    return getattr(import_module("sktorch_tab"), name)(random_state=seed, device="cpu")


def from_aeon(task, name, seed):
    """aeon takes the features first, no gaps, and at least ten steps."""
    model = getattr(import_module(f"aeon.{task}.convolution_based"), name)(random_state=seed)

    def prepared(X):
        return np.pad(np.nan_to_num(X).mT, [(0, 0), (0, 0), (0, max(0, 10 - X.shape[1]))])

    return make_pipeline(FunctionTransformer(lambda X: prepared(X).copy()), model)


CLASSIFIERS = {
    "sktorch-tab": lambda X, y, seed: ours("SequenceClassifier", seed),
    "MiniRocket": lambda X, y, seed: from_aeon("classification", "MiniRocketClassifier", seed),
    "MultiRocket with Hydra": lambda X, y, seed: from_aeon(
        "classification", "MultiRocketHydraClassifier", seed
    ),
    "classic in stock skorch": classic,
}
REGRESSORS = {
    "sktorch-tab": lambda seed: ours("SequenceRegressor", seed),
    "MiniRocket": lambda seed: from_aeon("regression", "MiniRocketRegressor", seed),
}
PACKAGES = {"sktorch-tab": "sktorch_tab", "MiniRocket": "aeon", "MultiRocket with Hydra": "aeon"}


def installed(names):
    """Return those of the models that this environment has, and name the others."""
    found = [name for name in names if find_spec(PACKAGES.get(name, "skorch"))]
    for name in names:
        if name not in found:
            print(f"{name} is left out, because this environment has no {PACKAGES[name]}.")
    return found


def made_up(task, n_rows, n_steps, seed, noise=0.3):
    """Return noisy sequences, and the number from 0 to 1 that sets their `task`."""
    rng, steps = np.random.default_rng(seed), np.arange(n_steps)
    y, other, phase = rng.uniform(size=(3, n_rows, 1))
    if task == "delay":
        X = (1 + other) * np.exp(-(((steps - (0.1 + 0.8 * y) * n_steps) / 4) ** 2))
    else:
        rate, size = (y, other) if task == "frequency" else (other, y)
        X = (0.5 + 2 * size) * np.sin((0.1 + 0.5 * rate) * steps + 6.3 * phase)
    return rng.normal(X, noise)[..., None].astype(np.float32), y[:, 0]


def classify(name, data, seed):
    classes, y = np.unique(data["y_train"], return_inverse=True)
    X, make = data["X_train"], CLASSIFIERS[name]
    with limited(1):  # Each time, because aeon changes the thread count.
        if not seed:
            make(X, y, seed).fit(X[:20], np.arange(20) % 2)  # Imports and compilation.
        model, seconds = timed(make(X, y, seed).fit, X, y)
    with limited(1):
        predictions, predict_s = timed(model.predict, data["X_test"])
    accuracy = np.mean(classes[predictions] == data["y_test"])
    return {"accuracy": accuracy, "fit_s": seconds, "predict_s": predict_s}


def regress(name, task, seed):
    X, y = made_up(task, 700, 128, seed)
    with limited(1):
        model = REGRESSORS[name](seed).fit(X[:200], y[:200])
        return {"1 - R²": 1 - model.score(X[200:], y[200:])}


def grow(n_rows, n_steps):
    X, y = made_up("frequency", n_rows, n_steps, 0, noise=1.0)
    model = ours("SequenceClassifier", 0)
    with limited(1):
        (_, seconds), megabytes = with_peak(timed, model.fit, X, np.int64(3 * y))
    return {"fit_s": seconds, "peak_mb": megabytes, "input_mb": X.nbytes / 2**20}


def sets(results, args):
    if not (models := installed(args.models)):
        return
    for path, seed, name in product(sorted(args.folder.glob("*.npz")), range(3), models):
        key = {"set": path.stem, "model": name, "seed": seed}
        results.measure(key, classify, name, np.load(path), seed)
    figures = ["accuracy", "fit_s", "predict_s"]
    print(results.read().pivot_table(figures, "set", "model", margins=True).round(3).to_string())


def tasks(results, args):
    models = installed(REGRESSORS)
    for task, seed, name in product(("frequency", "amplitude", "delay"), range(3), models):
        results.measure({"task": task, "model": name, "seed": seed}, regress, name, task, seed)
    print(results.read().pivot_table("1 - R²", "task", "model").round(4).to_string())


def growth(results, args):
    if not installed(["sktorch-tab"]):
        return
    for n_rows, n_steps in GROWTH:
        results.measure({"rows": n_rows, "steps": n_steps}, grow, n_rows, n_steps)
    results.show()


PARTS = {part.__name__: part for part in (sets, tasks, growth)}

if __name__ == "__main__":
    run_parts("sequences", PARTS, options(__doc__, parts=PARTS, models=CLASSIFIERS).parse_args())
