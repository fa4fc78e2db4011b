"""Test accuracy and fit time on MNIST, beside the classic network in stock skorch.

The file is an .npz with X_train, y_train, X_test and y_test, as uint8 in the original order.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from skorch import NeuralNetClassifier
from timing import Results, timed

from sktorch_tab import ImageClassifier

CLASSIC = {
    "conv_channels": (32,),
    "batch_norm": False,
    "pooling": None,
    "augment": False,
    "hidden_layer_sizes": (128,),
    "optimizer": torch.optim.Adam,
    "schedule": "constant",
    "average_weights": False,
    "batch_size": 32,
    "max_epochs": 5,
}


def stock(seed):
    torch.manual_seed(seed)
    nn = torch.nn
    layers = nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Flatten(), nn.Linear(32 * 26 * 26, 128), nn.ReLU()
    net = NeuralNetClassifier(
        nn.Sequential(*layers, nn.Linear(128, 10)),
        criterion=nn.CrossEntropyLoss,
        optimizer=torch.optim.Adam,
        lr=0.001,
        batch_size=32,
        max_epochs=5,
        train_split=None,
        iterator_train__shuffle=True,
        verbose=0,
    )
    return make_pipeline(FunctionTransformer(lambda X: X[:, None] / np.float32(255)), net)


MODELS = {
    "sktorch-tab": lambda seed: ImageClassifier(random_state=seed, device="cpu"),
    "classic in stock skorch": stock,
    "classic in sktorch-tab": lambda seed: ImageClassifier(
        **CLASSIC, random_state=seed, device="cpu"
    ),
}


def measure(name, data, n_train, n_test, seed):
    model, seconds = timed(
        MODELS[name](seed).fit, data["X_train"][:n_train], np.int64(data["y_train"][:n_train])
    )
    return {
        "accuracy": model.score(data["X_test"][:n_test], data["y_test"][:n_test]),
        "fit_s": seconds,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--results", type=Results, default="out/images.csv")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.set_num_threads(1)
    data = dict(np.load(args.file))
    for name, n_train, n_test in [
        *((name, 20_000, 2000) for name in MODELS),
        ("sktorch-tab", 60_000, 10_000),
    ]:
        key = {"model": name, "images": n_train, "seed": args.seed}
        args.results.measure(key, measure, name, data, n_train, n_test, args.seed)
    print(args.results.read().round(4).to_string(index=False))


if __name__ == "__main__":
    main()
