"""The results of `tables.py` as Markdown and as a plot, relative to CatBoost."""

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.ticker import FormatStrFormatter, NullFormatter
from scipy.stats import gmean
from table_peers import MODELS


def by_model(results, column):
    table = results.pivot(index="table", columns="model", values=column)
    return table[[name for name in MODELS if name in table]]


def ratios(results, column):
    table = by_model(results, column)
    return table.div(table["CatBoost"], axis=0)


def summary(results):
    loss, time = ratios(results, "loss"), ratios(results, "fit_s")
    overall = pd.DataFrame(
        {
            "Loss, geometric mean": loss.apply(gmean, nan_policy="omit"),
            "Loss, median": loss.median(),
            "Tables won": (loss < 1).sum(),
            "Worst table": loss.max(),
            "Fit time, geometric mean": time.apply(gmean, nan_policy="omit"),
        }
    )
    cells = by_model(results, "loss").map("{:.5g}".format) + by_model(results, "fit_s").map(
        " ({:.1f})".format
    )
    coverage = by_model(results, "coverage").dropna(how="all").dropna(how="all", axis=1)
    return "\n\n".join(
        [
            overall.to_markdown(floatfmt=["", ".3f", ".3f", ".0f", ".3f", ".3f"]),
            cells.to_markdown(),
            *(f"90% intervals of {m} cover: {c.round(3).to_dict()}" for m, c in coverage.items()),
        ]
    )


def plain_ticks(ax):
    """Label logarithmic axes with ordinary numbers."""
    for axis in (ax.xaxis, ax.yaxis):
        axis.set(major_formatter=FormatStrFormatter("%g"), minor_formatter=NullFormatter())


def plot(results):
    loss, time = ratios(results, "loss"), ratios(results, "fit_s")
    figure, ax = plt.subplots(figsize=(7.5, 4.2), layout="constrained")
    ax.axhline(1, color="0.8", linewidth=1)
    ax.axvline(1, color="0.8", linewidth=1)
    for place, name in enumerate(loss):
        center = gmean(time[name].dropna()), gmean(loss[name].dropna())
        ax.scatter(time[name], loss[name], s=12, color=f"C{place}", alpha=0.4, linewidths=0)
        ax.scatter(*center, s=130, color=f"C{place}", edgecolors="black", label=name, zorder=3)
    ax.set(
        xscale="log",
        yscale="log",
        xlabel="Fit time, relative to CatBoost (left is faster)",
        ylabel="Test loss, relative to CatBoost (lower is better)",
        title=f"{len(loss)} tables, all defaults. Large dots are geometric means.",
    )
    ticks = [
        tick for tick in (0.5, 0.7, 0.85, 1, 1.2, 1.5, 2, 3, 5) if tick < 1.1 * loss.max(axis=None)
    ]
    ax.set_yticks(ticks)
    plain_ticks(ax)
    figure.legend(loc="outside right center", frameon=False, labelspacing=1)
    return figure
