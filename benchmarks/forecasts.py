"""Forecasts by this package and its peers, from three origins in each table of a folder.

The folder holds `manifest.csv` (name, time, horizon_days) and one `NAME.parquet` for each line
of it, with a column `target`. The origins lie three, two and one horizons before the last time.
All rows up to an origin train, and the next horizon tests. Each result is appended to a CSV
file as it arrives, so a second run resumes the first.
"""

import numpy as np
import pandas as pd
from sklearn.model_selection import TimeSeriesSplit
from table_peers import OURS, SeasonalNaive, dated_catboost, dated_lightgbm, ours
from tables import figures, parse_arguments
from timing import Results

N_ORIGINS = 3
TIME_SPLIT = f"{OURS}, time split"
PEERS = ["CatBoost", "LightGBM", "Last season"]
MODELS = {
    OURS: lambda X, table, *run: ours(X, False, *run),
    TIME_SPLIT: lambda X, table, *run: ours(X, False, *run).set_params(cv=TimeSeriesSplit()),
    "CatBoost": lambda X, table, *run: dated_catboost(X, *run),
    "LightGBM": lambda X, table, *run: dated_lightgbm(X, *run),
    "Last season": lambda X, table, *run: SeasonalNaive(table.time, table.horizon_days),
}


def read_splits(folder, table):
    """Yield the training rows and target, then the test rows and target, of each origin."""
    X = pd.read_parquet(folder / f"{table.name}.parquet")
    X = X.sort_values(table.time, kind="stable")
    y, times, horizon = X.pop("target"), X[table.time], pd.Timedelta(days=table.horizon_days)
    for horizons_left in range(N_ORIGINS, 0, -1):
        cut = times.max() - horizons_left * horizon
        train, test = times <= cut, times.between(cut, cut + horizon, inclusive="right")
        yield X[train], y[train], X[test], y[test]


def measure(name, table, split, seed, threads):
    model = MODELS[name](split[0], table, seed, threads)
    return figures(model, split, "rmse", threads, has_intervals=name not in PEERS)


def warm_up(names):
    """Fit each model once, so that no timed fit pays for an import."""
    tiny = [pd.DataFrame({"day": pd.date_range("2020", periods=50)}), pd.Series(range(50))] * 2
    for name in names:
        measure(name, pd.Series({"time": "day", "horizon_days": 1}), tiny, 0, 1)


def summary(results):
    """Return a Markdown table, with geometric means over origins and then over tables."""
    logs = np.log(results.set_index(["table", "model"])[["loss", "fit_s"]])
    loss, seconds = (logs[name].groupby(["table", "model"]).mean().unstack() for name in logs)
    errors = loss.sub(loss.filter(PEERS).min(axis=1), axis=0)
    times = seconds.sub(seconds.get("CatBoost", np.nan), axis=0)
    coverage = results.groupby(["table", "model"])["coverage"].mean().unstack()
    for values in (errors, times, coverage):
        values.loc["**All**"] = values.mean(skipna=False)
    lines = [
        "| Table | Model | RMSE against the best peer | 90% intervals cover "
        "| Fit time against CatBoost |",
        "| --- | --- | --- | --- | --- |",
    ]
    for table in errors.index:
        for name in errors.filter(MODELS):
            cells = [
                (np.exp(errors.at[table, name]), ".2f"),
                (coverage.at[table, name], ".0%"),
                (np.exp(times.at[table, name]), ".2f"),
            ]
            written = ("" if np.isnan(value) else format(value, style) for value, style in cells)
            lines.append(f"| {table} | {name} | {' | '.join(written)} |")
    return "\n".join(lines)


def main():
    args = parse_arguments(__doc__, MODELS)
    results = Results(args.out / "forecasts.csv")
    settings = {"seed": args.seed, "threads": args.threads}
    warm_up(args.models)
    manifest = pd.read_csv(args.folder / "manifest.csv")
    for table in manifest.itertuples():
        for origin, split in enumerate(read_splits(args.folder, table)):
            for name in args.models:
                key = {"table": table.name, "origin": origin, "model": name, **settings}
                results.measure(key, measure, name, table, split, *settings.values())
    found = results.read().query("seed == @args.seed and threads == @args.threads")
    print(summary(found[found["table"].isin(manifest["name"])]))


if __name__ == "__main__":
    main()
