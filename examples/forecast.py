"""Forecast the newest rows of a table from the earlier ones, and plot the forecast in its band.

Without a CSV file, the table is the made-up daily sales of three shops, with growth, weekdays
and a holiday. In your own file, every other column must be known ahead of time. The first column
of text names the series, and the first few series are plotted.
"""

import argparse
import csv
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.dates import ConciseDateFormatter

from sktorch_tab import TabularRegressor

FORECAST_SHARE = 0.08
MAX_PLOTTED = 4
MIN_TIMES = 20


def make_sales():
    rng = np.random.default_rng(0)
    days = pd.date_range("2020-02-01", "2024-01-31")
    years = np.arange(len(days)) / 365
    pattern = np.array([0.9, 0.85, 0.9, 1.0, 1.15, 1.35, 0.7])[days.day_of_week]
    pattern *= np.where((days.month == 12) & (days.day == 25), 0.2, 1)
    shops = {"Leeds": 200 + 25 * years, "York": 120 + 10 * years, "Hull": 150 + 0 * years}
    return pd.concat(
        pd.DataFrame({"date": days, "shop": shop, "sales": rng.normal(level * pattern, 6)})
        for shop, level in shops.items()
    )


def read_table(path, time, target):
    table = pd.read_csv(path, sep=None, engine="python", encoding="utf-8-sig")
    if not {time, target} <= set(table):
        raise ValueError(f"--time and --target must be among its columns, {list(table)}.")
    table[time] = pd.to_datetime(table[time].astype("string"), format="ISO8601", utc=True)
    table[target] = pd.to_numeric(table[target])
    table = table.dropna(subset=[time, target])
    if table[time].nunique() < MIN_TIMES:
        raise ValueError(f"it needs at least {MIN_TIMES} different times with a target.")
    return table


def run(table, time, target, out):
    table = table.sort_values(time, kind="stable", ignore_index=True)
    X, y, times = table.drop(columns=target), table[target], table[time].drop_duplicates()
    n_ahead = round(FORECAST_SHARE * len(times))
    is_later = X[time] >= times.iloc[-n_ahead]

    model = TabularRegressor(random_state=0).fit(X[~is_later], y[~is_later])
    low, high = model.predict_interval(X[is_later]).T
    ahead = pd.DataFrame(
        {"forecast": model.predict(X[is_later]), "low": low, "high": high}, X.index[is_later]
    )
    print(f"Forecast RMSE: {((ahead['forecast'] - y[is_later]) ** 2).mean() ** 0.5:.3f}")
    print(f"Share inside the 90% band: {y[is_later].between(low, high).mean():.2f}")

    # As much of the past is shown as is forecast.
    shown = table[X[time] >= times.iloc[-2 * n_ahead]]
    texts = model.column_kinds_.query("kind == 'levels'").index
    series = list(shown.groupby(texts[0], dropna=False)) if len(texts) else [("", shown)]
    plot(series[:MAX_PLOTTED], ahead, time, target, out)


def plot(series, ahead, time, target, out):
    figure = plt.figure(figsize=(10, 1 + 2.2 * len(series)), layout="constrained")
    axes = figure.subplots(len(series), sharex=True, squeeze=False)[:, 0]
    for ax, (name, rows) in zip(axes, series, strict=True):
        own = ahead.reindex(rows.index)
        ax.plot(rows[time], rows[target], ".", color="0.25", markersize=3, label="Actual", zorder=3)
        ax.plot(rows[time], own["forecast"], linewidth=1, label="Forecast")
        ax.fill_between(rows[time], own["low"], own["high"], alpha=0.3, label="90% band")
        ax.set_title(str(name), loc="left", parse_math=False)
        ax.set_ylabel(target, parse_math=False)
    axes[-1].xaxis.set_major_formatter(ConciseDateFormatter(axes[-1].xaxis.get_major_locator()))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=3)
    out.mkdir(parents=True, exist_ok=True)
    figure.savefig(out / "forecast.png")
    plt.close(figure)
    print(f"Saved forecast.png in {out}")


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", nargs="?", type=Path)
    parser.add_argument("--time", default="date", help="column of times, such as 2024-01-31")
    parser.add_argument("--target", default="sales", help="column to forecast")
    parser.add_argument("--out", type=Path, default=Path("out"), help="folder for the picture")
    args = parser.parse_args(argv)
    if args.csv is None:
        run(make_sales(), "date", "sales", args.out)
        return
    try:
        table = read_table(args.csv, args.time, args.target)
    except (OSError, ValueError, csv.Error) as error:
        parser.error(f"{args.csv} must be UTF-8 CSV, with a header and ISO dates: {error}")
    run(table, args.time, args.target, args.out)


if __name__ == "__main__":
    main()
