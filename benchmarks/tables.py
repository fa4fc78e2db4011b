"""Test loss and fit time of this package and its peers, on a folder of tables.

The folder holds `manifest.csv` (name, task, train_rows) and one `NAME.parquet` for each
line of it, with a column `target`. The first `train_rows` rows train and the rest test.
Each result is appended to a CSV file as it arrives, so a second run resumes the first.
"""

import warnings

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error
from table_peers import EFFORTS, MODELS
from table_report import plot, summary
from timing import Results, limited, options, timed

METRICS = {
    "rmse": lambda model, X, y: root_mean_squared_error(y, model.predict(X)),
    "log_loss": lambda model, X, y: log_loss(y, model.predict_proba(X), labels=model.classes_),
    "1-auc": lambda model, X, y: 1 - roc_auc_score(y, model.predict_proba(X)[:, 1]),
}


def read_tables(folder):
    """Yield each table's name, whether it has classes, and its split."""
    for table in pd.read_csv(folder / "manifest.csv").itertuples():
        split = read_split(folder / f"{table.name}.parquet", table.train_rows)
        yield table.name, table.task == "classification", split


def read_split(path, train_rows):
    X = pd.read_parquet(path)
    y = X.pop("target")
    return X[:train_rows], y[:train_rows], X[train_rows:], y[train_rows:]


def measure(name, split, classify, seed=0, threads=1, metric=None, **parameters):
    """Return the `figures` of the model of this name."""
    model = MODELS[name](split[0], classify, seed, threads).set_params(**parameters)
    metric = metric or ("log_loss" if classify else "rmse")
    return figures(model, split, metric, threads, name in EFFORTS.values() and not classify)


def figures(model, split, metric, threads, has_intervals):
    """Return the test loss, the seconds of the fit, and what 90% intervals cover."""
    X, y, X_test, y_test = split
    with limited(threads), warnings.catch_warnings(action="ignore"):
        seconds, coverage = timed(model.fit, X, y)[1], np.nan
        loss = METRICS[metric](model, X_test, y_test)
        if has_intervals:
            coverage = y_test.between(*model.predict_interval(X_test).T).mean()
    return {"loss": loss, "fit_s": seconds, "coverage": coverage}


def warm_up(names):
    """Fit each model once, so that no timed fit pays for an import."""
    tiny = [pd.DataFrame({"x": np.arange(50.0)}), pd.Series(np.arange(50.0))] * 2
    for name in names:
        measure(name, tiny, False)


def parse_arguments(description, models):
    """Return the options of a script that runs some of `models` on a folder of tables."""
    parser = options(description, models=models)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=1)
    return parser.parse_args()


def main():
    args = parse_arguments(__doc__, MODELS)
    results = Results(args.out / "tables.csv")
    settings = {"seed": args.seed, "threads": args.threads}
    warm_up(args.models)
    tables = []
    for table, classify, split in read_tables(args.folder):
        tables.append(table)
        for name in args.models:
            key = {"table": table, "model": name, **settings}
            results.measure(key, measure, name, split, classify, *settings.values())
    found = results.read().query(
        "seed == @args.seed and threads == @args.threads and table in @tables"
    )
    if "CatBoost" in set(found["model"]):
        print(summary(found))
        plot(found).savefig(results.path.with_suffix(".png"), dpi=110)


if __name__ == "__main__":
    main()
