"""The plots and the command line that credit.py and pricing.py share."""

import csv
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

N_SHOWN, N_REASONS, N_BINS = 3, 4, 10
MIN_ROWS, DEPENDENCE_ROWS = 100, 300


def new_figure():
    """Return a figure, one plot for the model's fit, a row of curves and a row of reasons."""
    figure = plt.figure(figsize=(13, 7), layout="constrained")
    top, bottom = figure.subfigures(2, height_ratios=[3, 2])
    left, right = top.subfigures(1, 2, width_ratios=[1, 2.4])
    curves, reasons = (
        right.subplots(1, N_SHOWN, sharey=True),
        bottom.subplots(1, N_SHOWN, sharex=True),
    )
    return figure, left.subplots(), curves, reasons


def by_tenths(predicted, observed, weights):
    """Return weighted means in bins of equal weight, from the lowest predictions up."""
    rows = pd.DataFrame({"Predicted": predicted, "Observed": np.asarray(observed), "w": weights})
    rows = rows.sort_values("Predicted", kind="stable")
    weights = rows.pop("w")
    bins = 1 + (N_BINS * (weights.cumsum() - weights / 2) / weights.sum()).astype(int)
    return rows.mul(weights, axis=0).groupby(bins).sum().div(weights.groupby(bins).sum(), axis=0)


def plot_dependence(axes, predict, X, model, label):
    """Plot the mean prediction along some numbers: the constrained first, then the important."""
    signs, importances = model.monotonic_cst or {}, pd.Series(model.feature_importances_, X.columns)
    numbers = X.select_dtypes("number").dropna(axis=1, how="all")
    names = sorted(numbers, key=lambda name: (name not in signs, -importances[name]))
    some = X[:DEPENDENCE_ROWS]
    for ax, name in zip(axes, names, strict=False):
        grid = X[name].quantile(np.linspace(0.01, 0.99, 25), interpolation="nearest").unique()
        ax.plot(grid, [predict(some.assign(**{name: value})).mean() for value in grid], ".-")
        ax.set_title({1: "May only rise", -1: "May only fall"}.get(signs.get(name), "Free"))
        ax.set_xlabel(name, parse_math=False)
        ax.locator_params(axis="x", nbins=4)
    for ax in axes[len(names) :]:
        ax.set_axis_off()
    axes[0].set_ylabel(label)


def plot_reasons(axes, model, X, predicted, label):
    """Print and plot the largest contributions of a very high, a high and a low prediction."""
    places = predicted.argsort()[(np.array([0.99, 0.85, 0.1]) * len(X)).astype(int)]
    contributions = model.predict_contributions(X.iloc[places]).drop(columns="baseline")
    for ax, place, (row, own) in zip(axes, places, contributions.iterrows(), strict=True):
        top = own[own.abs().nlargest(N_REASONS).index]
        texts = [f"{name[:24]} = {shown(X.at[row, name])}" for name in top.index]
        title = f"Row {row}: {predicted[place]:.4g}"
        print(title, *(f"  {v:+.2f}  {t}" for t, v in zip(texts, top, strict=True)), sep="\n")
        ax.barh(range(len(top)), top, color=np.where(top > 0, "tab:red", "tab:blue"))
        ax.set_yticks(range(len(top)), texts, parse_math=False)
        ax.axvline(0, color="0.25", linewidth=1)
        ax.set(title=title, xlabel=label)
        ax.invert_yaxis()


def shown(value):
    if pd.isna(value):
        return "missing"
    return f"{value:g}" if isinstance(value, float) else str(value)[:20]


def save(figure, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
    plt.close(figure)
    print(f"Saved {path.name} in {path.parent}")


def read_table(path):
    return pd.read_csv(path, sep=None, engine="python", encoding="utf-8-sig")


def require(table, names):
    if absent := [name for name in names if name not in table]:
        raise ValueError(f"{absent} must be among its columns, {list(table)}.")


def run_command(parser, run, make_table, constraints, argv):
    """Add the shared options to `parser`, and call `run` on the user's table or a made-up one."""
    parser.add_argument("csv", nargs="?", type=Path, help="UTF-8, with a header")
    for option, verb in [("--rising", "lower"), ("--falling", "raise")]:
        text = f"columns whose growth must never {verb} the prediction"
        parser.add_argument(option, nargs="+", default=[], metavar="COLUMN", help=text)
    parser.add_argument("--out", type=Path, default=Path("out"), help="folder for the picture")
    args = parser.parse_args(argv)
    if both := set(args.rising) & set(args.falling):
        parser.error(f"{sorted(both)} cannot be both --rising and --falling.")
    given = dict.fromkeys(args.rising, 1) | dict.fromkeys(args.falling, -1)
    try:
        table = read_table(args.csv) if args.csv else make_table()
        require(table, [args.target, *given])
        table = table.dropna(subset=args.target)
        if len(table) < MIN_ROWS:
            raise ValueError(f"it needs at least {MIN_ROWS} rows with a target.")
        run(table, args, given or (None if args.csv else constraints))
    except (OSError, ValueError, csv.Error) as error:
        parser.error(f"Cannot model {args.csv or 'the made-up table'}: {error}")
