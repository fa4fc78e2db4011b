"""What the sequence and image examples share: their command line, their data and their picture."""

import argparse
import zipfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.model_selection import train_test_split

from sktorch_tab import TrainingCurveDisplay

KEYS = ["X_train", "y_train", "X_test", "y_test"]


def run(name, description, model, default_data, draw, argv=None):
    """Train `model`, print each epoch, and save the curves above test rows drawn by `draw`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("npz", nargs="?", type=Path, help=f"a file with the arrays {KEYS}")
    parser.add_argument("--out", type=Path, default=Path("out"), help="folder for the picture")
    args = parser.parse_args(argv)
    try:
        X, y, X_test, y_test = read_arrays(args.npz) if args.npz else split(*default_data())
    except (OSError, EOFError, KeyError, IndexError, ValueError, zipfile.BadZipFile) as error:
        parser.error(f"{args.npz} must be an .npz file with the arrays {KEYS}: {error}")

    X, y, X_val, y_val = split(X, y)
    model.set_params(early_stopping=False, verbose=True).fit(X, y, X_val=X_val, y_val=y_val)
    predicted = model.predict(X_test)
    title = f"Test accuracy: {np.mean(predicted == y_test):.3f}"
    print(title)

    figure = plt.figure(figsize=(10, 7), layout="constrained")
    curves, rows = figure.subfigures(2)
    TrainingCurveDisplay.from_estimator(model, ax=curves.subplots(1, 2))
    rows.suptitle(f"{title}. Test rows, the mistakes first and in red")
    panels = rows.subplots(2, 6).flat
    for ax in panels:
        ax.set_axis_off()
    for ax, row in zip(rows.axes, np.argsort(predicted == y_test, kind="stable"), strict=False):
        draw(ax, X_test[row])
        right = predicted[row] == y_test[row]
        label = f"{y_test[row]}" if right else f"{y_test[row]} as {predicted[row]}"
        ax.set_title(label, color="black" if right else "red", size=9, parse_math=False)
    args.out.mkdir(parents=True, exist_ok=True)
    figure.savefig(args.out / f"{name}.png")
    plt.close(figure)
    print(f"Saved {name}.png in {args.out}")


def read_arrays(path):
    arrays = np.load(path)
    return [arrays[key] for key in KEYS]


def split(X, y):
    X, X_other, y, y_other = train_test_split(X, y, test_size=0.2, random_state=0)
    return X, y, X_other, y_other
