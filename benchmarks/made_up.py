"""A table of any size that nothing was tuned on."""

import numpy as np
import pandas as pd

LEVELS = (3, 5, 8, 12, 20, 50, 100, 500, 2000)


def mixed_table(n_rows, seed=0):
    """Return 30 columns (20 numbers, 9 of levels and a time) and a noisy target."""
    rng = np.random.default_rng(seed)
    columns = {f"x{i}": rng.normal(size=n_rows) for i in range(20)}
    y = columns["x0"] * columns["x1"] + np.sin(2 * columns["x2"]) + rng.normal(size=n_rows)
    columns["x3"][rng.random(n_rows) < 0.1] = np.nan
    for size in LEVELS:
        codes = rng.integers(0, size, n_rows)
        columns[f"c{size}"] = pd.array([f"v{i}" for i in range(size)], "str").take(codes)
        y += np.cos(codes) / 3
    columns["time"] = pd.to_datetime(rng.integers(0, 10**8, n_rows), unit="s")
    return pd.DataFrame(columns, copy=False), y
