"""Test scores and fit times for images, beside networks in stock skorch and ridge on the pixels.

`colour` runs the tasks of `image_tasks.py`, and needs no data. For `mnist`, the folder holds
`mnist.npz` with X_train, y_train, X_test and y_test, as uint8 in the original order.
"""

from itertools import product

import image_tasks
import numpy as np
import torch
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import RidgeClassifierCV, RidgeCV
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from stock_nets import stock_net
from timing import limited, options, run_parts, timed

from sktorch_tab import ImageClassifier, ImageRegressor

# The number of training images, and their side.
SIZES = [(500, 32), (2000, 64)]
N_TEST = 1000
STOCK_UPDATES = 640
CLASSIC = {
    "conv_channels": (32,),
    "batch_norm": False,
    "pooling": None,
    "augment": False,
    "cv": None,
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
    net = stock_net(nn.Sequential(*layers, nn.Linear(128, 10)), max_epochs=5)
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


def stock_for_colour(X, y, is_classes, seed):
    """Three blocks of convolution, normalisation and pooling, then a dense layer."""
    torch.manual_seed(seed)
    nn, layers = torch.nn, []
    for n_in, n_out, stride in [(3, 16, X.shape[1] // 32), (16, 32, 1), (32, 64, 1)]:
        layers += nn.Conv2d(n_in, n_out, 3, stride, 1), nn.BatchNorm2d(n_out)
        layers += nn.ReLU(), nn.MaxPool2d(2)
    n_outputs = y.max() + 1 if is_classes else y[0].size
    layers += nn.Flatten(), nn.Linear(64 * 4 * 4, 128), nn.ReLU(), nn.Linear(128, n_outputs)
    net = stock_net(nn.Sequential(*layers), is_classes, max_epochs=STOCK_UPDATES * 32 // len(X))
    if not is_classes:
        if y.ndim == 1:  # Otherwise the loss would compare every output with every target.
            net.module.append(nn.Flatten(0))
        single = FunctionTransformer(lambda y: np.float32(y).reshape(len(y), -1), np.float64)
        scale = make_pipeline(StandardScaler(), single.set_params(check_inverse=False))
        net = TransformedTargetRegressor(net, transformer=scale, check_inverse=False)
    return make_pipeline(
        FunctionTransformer(lambda X: np.moveaxis(X, 3, 1) / np.float32(128) - 1), net
    )


def ridge(X, y, is_classes, seed):
    flat = FunctionTransformer(lambda X: X.reshape(len(X), -1) / 255)
    return make_pipeline(
        flat, (RidgeClassifierCV if is_classes else RidgeCV)(np.logspace(-1, 5, 7))
    )


def ours(X, y, is_classes, seed):
    return (ImageClassifier if is_classes else ImageRegressor)(random_state=seed, device="cpu")


COLOUR_MODELS = {"sktorch-tab": ours, "stock skorch": stock_for_colour, "ridge": ridge}


def measure_colour(name, task, n_train, side, seed):
    """The score is accuracy or R²."""
    X, y = image_tasks.make(task, n_train, side, seed)
    X_test, y_test = image_tasks.make(task, N_TEST, side, seed, is_test=True)
    model = COLOUR_MODELS[name](X, y, task in image_tasks.CLASSES, seed)
    _, seconds = timed(model.fit, X, y)
    has_probabilities = task in image_tasks.CLASSES and hasattr(model, "predict_proba")
    return {
        "score": model.score(X_test, y_test),
        "log_loss": log_loss(y_test, model.predict_proba(X_test)) if has_probabilities else np.nan,
        "fit_s": seconds,
    }


def colour(results, args):
    seed, tasks = args.seed, image_tasks.CLASSES + image_tasks.NUMBERS
    for (n_train, side), task, name in product(SIZES, tasks, COLOUR_MODELS):
        key = {"model": name, "task": task.__name__, "images": n_train, "side": side, "seed": seed}
        results.measure(key, measure_colour, name, task, n_train, side, seed)
    table = results.read().pivot_table("score", "task", ["images", "side", "model"], sort=False)
    print(table.round(3).to_string())


def mnist(results, args):
    seed, data = args.seed, dict(np.load(args.folder / "mnist.npz"))
    for name, n_train, n_test in [
        *((name, 20_000, 2000) for name in MODELS),
        ("sktorch-tab", 60_000, 10_000),
    ]:
        key = {"model": name, "images": n_train, "seed": seed}
        results.measure(key, measure, name, data, n_train, n_test, seed)
    results.show()


PARTS = {part.__name__: part for part in (colour, mnist)}


def main():
    parser = options(__doc__, parts=PARTS)
    parser.add_argument("--seed", type=int, default=0)
    with limited(1):
        run_parts("images", PARTS, parser.parse_args())


if __name__ == "__main__":
    main()
