"""What the benchmark scripts share: a timer, and results that survive an interruption."""

import time
from pathlib import Path

import pandas as pd


def timed(function, *arguments, **keywords):
    """Return what a call returns, and the seconds that it took."""
    start = time.perf_counter()
    result = function(*arguments, **keywords)
    return result, time.perf_counter() - start


class Results:
    """A CSV file to which each result is appended as it arrives."""

    def __init__(self, path):
        self.path = Path(path)
        self.path.parent.mkdir(parents=True, exist_ok=True)

    def read(self):
        return pd.read_csv(self.path)

    def measure(self, key, function, *arguments):
        """Record the dict that `function` returns, unless the file has a row for the dict `key`."""
        exists = self.path.exists()
        if exists and self.read()[list(key)].eq(list(key.values())).all(axis=1).any():
            return
        row = key | function(*arguments)
        pd.DataFrame([row]).to_csv(self.path, mode="a", header=not exists, index=False)
        print(*(f"{v:.5g}" if isinstance(v, float) else v for v in row.values()), flush=True)
