"""What the benchmark scripts share: options, timers, and results that survive an interruption."""

import argparse
import ctypes
import statistics
import time
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import torch
from threadpoolctl import threadpool_limits


def options(description, has_folder=True, **choices):
    """Return a parser of the data folder and `--out`. Each keyword is a list to choose from."""
    parser = argparse.ArgumentParser(description=description)
    if has_folder:
        parser.add_argument("folder", type=Path, help="holds the data")
    parser.add_argument("--out", type=Path, default="out", help="gets the results, and resumes")
    for name, values in choices.items():
        parser.add_argument(f"--{name}", nargs="+", choices=values, default=list(values))
    return parser


def run_parts(script, parts, args):
    """Call each of `args.parts` with results of its own, and with `args`."""
    for name in args.parts:
        print(f"# {name}", flush=True)
        parts[name](Results(args.out / f"{script}_{name}.csv"), args)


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

    def show(self):
        print(self.read().to_string(index=False, float_format="{:.5g}".format))

    def measure(self, key, function, *arguments):
        """Record the dict that `function` returns, unless the file has a row for the dict `key`."""
        exists = self.path.exists()
        if exists and self.read()[list(key)].eq(list(key.values())).all(axis=1).any():
            return
        row = key | function(*arguments)
        pd.DataFrame([row]).to_csv(self.path, mode="a", header=not exists, index=False)
        print(*(f"{v:.5g}" if isinstance(v, float) else v for v in row.values()), flush=True)


def median_seconds(function, *arguments, budget=1.0):
    """Return the median time of a call, repeated for about `budget` seconds after a warm-up."""
    first = timed(function, *arguments)[1]
    if first > 5 * budget:
        return first
    repeats = range(min(200, max(3, int(budget / first))))
    return statistics.median(timed(function, *arguments)[1] for _ in repeats)


def memory(field):
    """Return a figure of this process in megabytes. Linux only."""
    status = Path("/proc/self/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) / 1024


def with_peak(function, *arguments):
    """Return what a call returns, and the megabytes by which it raised the memory in use."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = memory("VmRSS")
    return function(*arguments), memory("VmHWM") - before


@contextmanager
def limited(threads):
    """Hold torch, OpenMP and BLAS to this many threads."""
    torch.set_num_threads(threads)
    with threadpool_limits(threads):
        yield
