"""Test loss and fit time of this package and its peers, on a folder of tables.

The folder holds `manifest.csv` (name, task, train_rows) and one `NAME.parquet` for each
line of it, with a column `target`. The first `train_rows` rows train and the rest test.
Each result is appended to a CSV file as it arrives, so a second run resumes the first.
"""

import argparse
import time
import warnings
from pathlib import Path

import pandas as pd
import torch
from sklearn.metrics import log_loss, root_mean_squared_error
from table_peers import MODELS
from threadpoolctl import threadpool_limits

KEY = ["table", "model", "seed", "threads"]


def read_split(path, train_rows):
    X = pd.read_parquet(path)
    y = X.pop("target")
    return X[:train_rows], y[:train_rows], X[train_rows:], y[train_rows:]


def measure(name, split, classify, seed, threads):
    """Return the test loss and the seconds that the fit took."""
    X_train, y_train, X_test, y_test = split
    model = MODELS[name](X_train, classify, seed, threads)
    torch.set_num_threads(threads)
    with threadpool_limits(threads), warnings.catch_warnings(action="ignore"):
        start = time.perf_counter()
        model.fit(X_train, y_train)
        seconds = time.perf_counter() - start
        if classify:
            return log_loss(y_test, model.predict_proba(X_test), labels=model.classes_), seconds
        return root_mean_squared_error(y_test, model.predict(X_test)), seconds


def run(folder, results, models, seed, threads):
    if not results.exists():
        results.parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(columns=[*KEY, "loss", "fit_s"]).to_csv(results, index=False)
    done = set(pd.read_csv(results)[KEY].itertuples(index=False, name=None))
    for table in pd.read_csv(folder / "manifest.csv").itertuples():
        split = read_split(folder / f"{table.name}.parquet", table.train_rows)
        for name in models:
            key = (table.name, name, seed, threads)
            if key not in done:
                loss, seconds = measure(name, split, table.task == "classification", seed, threads)
                pd.DataFrame([(*key, loss, seconds)]).to_csv(
                    results, mode="a", header=False, index=False
                )
                print(
                    f"{table.name:20} {name:18} loss {loss:<10.5g} fit {seconds:.2f} s", flush=True
                )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--results", type=Path, default=Path("out/tables.csv"))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    run(args.folder, args.results, args.models, args.seed, args.threads)


if __name__ == "__main__":
    main()
