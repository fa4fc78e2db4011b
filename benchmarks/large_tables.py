"""Large tables, more threads, and parallel search."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from made_up import mixed_table
from sklearn.model_selection import GridSearchCV
from table_peers import OURS
from tables import measure, read_split
from timing import limited, timed, with_peak

from sktorch_tab import TabularClassifier


def flights(folder):
    split = read_split(folder / "flights.parquet", 327_346 * 3 // 4)
    for name in (OURS, "CatBoost"):
        print(name, measure(name, split, classify=True), flush=True)


def fit_made_up(n_rows, n_threads=1):
    X, y = mixed_table(n_rows)
    model = TabularClassifier(random_state=0, device="cpu")
    with limited(n_threads):
        (_, seconds), added = with_peak(timed, model.fit, X, y > 0)
    size = X.memory_usage(deep=True).sum() / 2**20
    return (
        f"{n_rows:,} rows on {n_threads} thread(s): {seconds:.1f} s, {model.n_iter_} epochs, "
        f"validation loss {model.history_['valid_loss'].min():.4f}, "
        f"frame {size:.0f} MB, peak with it {1 + added / size:.2f} frames"
    )


def growth(folder):
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for line in pool.map(fit_made_up, [300_000, 3_000_000]):
            print(line, flush=True)


def threads(folder):
    split = read_split(folder / "flights.parquet", 327_346 * 3 // 4)
    for count in (1, 2):
        print(f"flights on {count} thread(s):", measure(OURS, split, True, threads=count))
        print(fit_made_up(300_000, count), flush=True)


def search(folder):
    X, y = mixed_table(10_000)
    grid = {"learning_rate": [0.005, 0.01], "dropout": [0.0, 0.1, 0.2]}
    for n_jobs in (1, 2):
        tuner = GridSearchCV(
            TabularClassifier(random_state=0), grid, cv=4, n_jobs=n_jobs, refit=False
        )
        with limited(1):
            print(f"n_jobs={n_jobs}: {timed(tuner.fit, X, y > 0)[1]:.1f} s", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (flights, growth, threads, search)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds flights.parquet")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    for name in args.parts:
        print(f"# {name}", flush=True)
        parts[name](args.folder)
