"""Large tables, more threads, and parallel search. The folder holds flights.parquet."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from made_up import mixed_table
from sklearn.model_selection import GridSearchCV
from table_peers import OURS
from tables import measure, read_split
from timing import limited, options, run_parts, timed, with_peak

from sktorch_tab import TabularClassifier


def read_flights(folder):
    return read_split(folder / "flights.parquet", 327_346 * 3 // 4)


def flights(results, args):
    for name in (OURS, "CatBoost"):
        results.measure({"model": name}, measure, name, read_flights(args.folder), True)
    results.show()


def fit_made_up(n_rows):
    X, y = mixed_table(n_rows)
    model = TabularClassifier(random_state=0, device="cpu")
    with limited(1):
        (_, seconds), added = with_peak(timed, model.fit, X, y > 0)
    size = X.memory_usage(deep=True).sum() / 2**20
    return {"fit_s": seconds, "frame_mb": size, "peak_in_frames": 1 + added / size}


def in_a_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def growth(results, args):
    for n_rows in (300_000, 3_000_000):
        results.measure({"rows": n_rows}, in_a_new_process, fit_made_up, n_rows)
    results.show()


def threads(results, args):
    split = read_flights(args.folder)
    for count in (1, 2):
        results.measure({"threads": count}, measure, OURS, split, True, 0, count)
    results.show()


def time_search(n_jobs):
    X, y = mixed_table(10_000)
    grid = {"learning_rate": [0.005, 0.01], "dropout": [0.0, 0.2]}
    tuner = GridSearchCV(TabularClassifier(random_state=0), grid, cv=3, n_jobs=n_jobs, refit=False)
    with limited(1):
        return {"fit_s": timed(tuner.fit, X, y > 0)[1]}


def search(results, args):
    for n_jobs in (1, 2):
        results.measure({"n_jobs": n_jobs}, time_search, n_jobs)
    results.show()


if __name__ == "__main__":
    parts = {part.__name__: part for part in (flights, growth, threads, search)}
    run_parts("large", parts, options(__doc__, parts=parts).parse_args())
