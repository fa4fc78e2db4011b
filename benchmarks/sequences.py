"""Test accuracy and fit time on sequences, beside the classic BiLSTM and MiniRocket.

The folder holds NAME.npz files with X_train, y_train, X_test and y_test, of shape
(samples, steps, features) and padded at the end with NaN.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from skorch import NeuralNetClassifier
from skorch.dataset import ValidSplit
from timing import Results, limited, timed

from sktorch_tab import SequenceClassifier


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
    net = NeuralNetClassifier(
        PublishedBiLSTM(X.shape[2], y.max() + 1),
        criterion=torch.nn.CrossEntropyLoss,
        optimizer=torch.optim.Adam,
        lr=0.001,
        batch_size=12,
        max_epochs=15,
        train_split=ValidSplit(0.3, stratified=True, random_state=seed),
        iterator_train__shuffle=True,
        verbose=0,
    )
    return make_pipeline(FunctionTransformer(lambda X: np.float32(np.nan_to_num(X))), net)


def minirocket(X, y, seed):
    from aeon.classification.convolution_based import MiniRocketClassifier

    channels_first = FunctionTransformer(lambda X: np.nan_to_num(X).transpose(0, 2, 1).copy())
    return make_pipeline(channels_first, MiniRocketClassifier(random_state=seed))


MODELS = {
    "sktorch-tab": lambda X, y, seed: SequenceClassifier(random_state=seed, device="cpu"),
    "classic in stock skorch": classic,
    "MiniRocket": minirocket,
}


def measure(name, data, seed):
    classes, y = np.unique(data["y_train"], return_inverse=True)
    X = data["X_train"]
    with limited(1):  # Each time, because MiniRocket changes the thread count.
        if not seed:
            MODELS[name](X, y, seed).fit(X[:24, :12], np.arange(24) % 2)  # Imports, compilation.
        model, seconds = timed(MODELS[name](X, y, seed).fit, X, y)
    accuracy = np.mean(classes[model.predict(data["X_test"])] == data["y_test"])
    return {"accuracy": accuracy, "fit_s": seconds}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--results", type=Results, default="out/sequences.csv")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    args = parser.parse_args()
    for path in sorted(args.folder.glob("*.npz")):
        for seed in range(3):
            for name in args.models:
                key = {"set": path.stem, "model": name, "seed": seed}
                args.results.measure(key, measure, name, np.load(path), seed)
    means = args.results.read().pivot_table(["accuracy", "fit_s"], "set", "model", margins=True)
    print(means.round(3).to_string())


if __name__ == "__main__":
    main()
