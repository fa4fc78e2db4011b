"""Columns that a categorical column determines, as a city does its state or a product its price.

Which rows are copies of each other, and so one piece of evidence.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

# A column of numbers with more values than this is a measurement, which chance seldom repeats.
MAX_STEPS = 32
# An attribute may vary within this share of the categories, as typing errors make it.
MAX_VARYING_SHARE = 0.1
# Categories with fewer rows than this, and one target each, may be the names of duplicated rows.
MAX_ROWS_OF_A_NAME = 8
# These bound the time: the finest columns are tried, each on a sample of its categories.
MAX_OWNERS = 8
MAX_SAMPLED_CATEGORIES = 500
MAX_SAMPLED_ROWS = 5000


def find_attributes(columns: Mapping[int, np.ndarray], target: np.ndarray) -> set[int]:
    """Return the keys of the columns that are constant within the categories of another.

    Such a column adds nothing to the category, so it must not make rows look more alike than
    the category alone does. Integers are categories, with -1 for any that occurs once. Of two
    columns that determine each other, the first one stays.
    """
    owners = {key: _categories(values) for key, values in columns.items() if is_discrete(values)}
    finest = sorted(owners, key=lambda key: -owners[key].max())[:MAX_OWNERS]
    attributes = set[int]()
    for owner in finest:
        codes = owners[owner]
        counts = np.bincount(codes)
        rows_each = len(codes) / len(counts)
        if owner in attributes or rows_each < 2:
            continue
        repeated = np.flatnonzero(counts > 1)[:MAX_SAMPLED_CATEGORIES]
        rows = np.flatnonzero(np.isin(codes, repeated))
        rows = rows[:: 1 + len(rows) // MAX_SAMPLED_ROWS]
        if rows_each < MAX_ROWS_OF_A_NAME and _determine(codes[rows], target[rows]):
            continue
        attributes |= {
            key
            for key, values in columns.items()
            if key != owner and _determine(codes[rows], values[rows])
        }
    return attributes


def is_discrete(values: np.ndarray) -> bool:
    """Return whether these are categories or a few steps, and no measurement or fingerprint."""
    if values.dtype.kind == "f":
        return len(pd.unique(values)) <= MAX_STEPS
    return values.dtype != np.uint64


def _categories(values: np.ndarray) -> np.ndarray:
    """Number the categories from 0, giving those that occur once a number each."""
    if values.dtype.kind == "i":
        values = np.where(values < 0, -1 - np.arange(len(values)), values)
    return pd.factorize(values, use_na_sentinel=False)[0]


def _determine(categories: np.ndarray, values: np.ndarray) -> bool:
    codes = pd.factorize(values, use_na_sentinel=False)[0]
    one_of_each = np.zeros(categories.max() + 1, codes.dtype)
    one_of_each[categories] = codes
    varying = pd.unique(categories[codes != one_of_each[categories]])
    return len(varying) <= MAX_VARYING_SHARE * len(pd.unique(categories))


# Equal rows are a cell, which new rows will fall in too, if chance gives this share of them.
CHANCE_SHARE = 0.25
# They also are if they are this many, and their targets differ at all.
CELL_ROWS = 20
# In a table this many are enough, if their targets span this share of all targets. Less than
# that may be the jitter that oversampling adds.
NOISY_CELL_ROWS = 3
NOISY_SPAN = 0.1
# Whatever their targets, so are this many rows that make up this share of the table.
LARGE_CELL_ROWS, LARGE_CELL_SHARE = 30, 0.05
_MIXER = np.uint64(1_000_003)


def find_duplicates(columns: Sequence[np.ndarray], targets: np.ndarray) -> np.ndarray | None:
    """Return a number for each row that only its copies share, or None if no row has any.

    `columns` are those that the model uses: integers for levels, floats for measurements, or
    `fingerprints`. The numbers rise in the order in which they first occur.
    """
    n_rows = len(targets)
    cells = _numbered(columns, n_rows)
    if cells.max() + 1 == n_rows:
        return None
    targets = targets.reshape(n_rows, -1)
    outcomes = _numbered(list(targets.T), n_rows)
    alike = _numbered([cells, outcomes], n_rows)
    size, n_alike = _sizes(cells), _sizes(alike)
    is_cell = (n_alike < size) & (size >= CELL_ROWS)
    is_cell |= size >= max(LARGE_CELL_ROWS, LARGE_CELL_SHARE * n_rows)
    # Chance never repeats a whole sequence or image.
    if all(values.dtype != np.uint64 for values in columns):
        attributes = find_attributes(dict(enumerate(columns)), outcomes)
        free = [values for place, values in enumerate(columns) if place not in attributes]
        is_cell |= _expected_by_chance(free, size) >= CHANCE_SHARE * size
        is_cell |= (size >= NOISY_CELL_ROWS) & (_spans(cells, targets) > NOISY_SPAN)
    # Even in a cell, rows are copies if they alone have their target, and targets are noisy.
    betrayed = (_sizes(outcomes) == n_alike) & (alike.max() > cells.max())
    within = np.where(betrayed, alike, n_rows + np.arange(n_rows))
    duplicates = pd.factorize(np.where(is_cell, n_rows + within, cells))[0]
    return None if duplicates.max() + 1 == n_rows else duplicates


def originals(duplicates: np.ndarray | None) -> np.ndarray | slice:
    """Return the first row of each set of copies."""
    return slice(None) if duplicates is None else np.unique(duplicates, return_index=True)[1]


def fingerprints(rows: Iterable[np.ndarray]) -> np.ndarray:
    """Return an unsigned number for each array that only equal arrays share."""
    hashes = np.array([hash(row.tobytes()) for row in rows])
    return pd.factorize(hashes)[0].astype(np.uint64)


def _numbered(columns: Sequence[np.ndarray], n_rows: int) -> np.ndarray:
    hashes = np.zeros(n_rows, np.uint64)
    for values in columns:
        # Adding zero gives -0.0 the bits of 0.0, and every NaN is given the same bits.
        plain = np.where(np.isnan(values), np.nan, values + 0)
        hashes = hashes * _MIXER + pd.util.hash_array(plain)
    return pd.factorize(hashes)[0]


def _sizes(numbers: np.ndarray) -> np.ndarray:
    return np.bincount(numbers)[numbers]


def _spans(cells: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the share of all targets that lie between the least and the greatest of a cell."""
    ranks = pd.DataFrame(targets).rank(pct=True).groupby(cells)
    return (ranks.max() - ranks.min()).to_numpy().max(1)[cells]


def _expected_by_chance(columns: Sequence[np.ndarray], size: np.ndarray) -> np.ndarray:
    """Return how many rows would equal each row if the columns were independent."""
    expected = np.full(len(size), float(len(size)))
    for values in columns:
        numbers = pd.factorize(values, use_na_sentinel=False)[0]
        is_measurement = not is_discrete(values)
        expected *= (_sizes(numbers) - size * is_measurement) / len(size)
        if expected.max() < CHANCE_SHARE:
            break
    return expected
