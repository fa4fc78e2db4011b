"""Finding duplicated rows, which must stay in one fold and count as one observation.

Rows with equal features are not always duplicates. In a table of a few categorical columns,
independent rows are equal by chance, and new rows will be too. So a set of equal rows counts as
duplicates only if neither chance, nor its size, nor differing targets suggest independent rows.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

# A numeric column with more values than this is a measurement, which seldom repeats by chance.
MAX_STEPS = 32
# An attribute may vary within this fraction of the categories, to allow for typing errors.
MAX_VARYING_FRACTION = 0.1
# Categories with fewer rows than this and one target each may be the IDs of duplicated rows.
MAX_ROWS_OF_AN_ID = 8
# To bound the time, only the columns with the most categories are tried, each on a sample.
MAX_OWNERS = 8
MAX_SAMPLED_CATEGORIES = 500
MAX_SAMPLED_ROWS = 5000
# Equal rows are independent if any of the following holds.
# - Independent columns would give at least this fraction of them.
CHANCE_FRACTION = 0.25
# - There are this many, and their targets differ at all.
VARIED_ROWS = 20
# - In a table, there are this many, and their targets span this fraction of all targets' ranks.
#   A smaller span may be the jitter that oversampling adds.
NOISY_ROWS = 3
NOISY_SPAN = 0.1
# - There are this many, and they make up this fraction of all rows.
LARGE_ROWS = 30
LARGE_FRACTION = 0.05


def find_attributes(columns: Mapping[int, np.ndarray], target: np.ndarray) -> set[int]:
    """Return the keys of the columns that are constant within the categories of another.

    A city determines its state, for example. Such a column is not independent of the category, so
    it must not make equal rows look less likely than they are. Integers are categories, with -1
    for any that occurs once. Of two columns that determine each other, the first one stays.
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
        if rows_each < MAX_ROWS_OF_AN_ID and _determine(codes[rows], target[rows]):
            continue
        attributes |= {
            key
            for key, values in columns.items()
            if key != owner and _determine(codes[rows], values[rows])
        }
    return attributes


def is_discrete(values: np.ndarray) -> bool:
    """Return whether `values` are categories or few distinct numbers, and not `fingerprints`."""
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
    return len(varying) <= MAX_VARYING_FRACTION * len(pd.unique(categories))


def find_duplicates(columns: Sequence[np.ndarray], targets: np.ndarray) -> np.ndarray | None:
    """Return a number for each row that only its duplicates share, or None if there are none.

    `columns` are those that the model uses: integers for categories, floats for measurements, or
    `fingerprints`. The numbers rise in the order in which they first occur.
    """
    n_rows = len(targets)
    equal = _numbered(columns, n_rows)
    if equal.max() + 1 == n_rows:
        return None
    targets = targets.reshape(n_rows, -1)
    outcomes = _numbered(list(targets.T), n_rows)
    alike = _numbered([equal, outcomes], n_rows)
    size = _sizes(equal)
    n_alike = _sizes(alike)
    is_independent = (n_alike < size) & (size >= VARIED_ROWS)
    is_independent |= size >= max(LARGE_ROWS, LARGE_FRACTION * n_rows)
    # Chance never repeats a whole sequence or image.
    if all(values.dtype != np.uint64 for values in columns):
        attributes = find_attributes(dict(enumerate(columns)), outcomes)
        free = [values for index, values in enumerate(columns) if index not in attributes]
        is_independent |= _expected_by_chance(free, size) >= CHANCE_FRACTION * size
        is_independent |= (size >= NOISY_ROWS) & (_spans(equal, targets) > NOISY_SPAN)
    # If targets are noisy, equal rows whose exact target no other row has are still duplicates.
    is_repeated = (_sizes(outcomes) == n_alike) & (alike.max() > equal.max())
    within = np.where(is_repeated, alike, n_rows + np.arange(n_rows))
    duplicates = pd.factorize(np.where(is_independent, n_rows + within, equal))[0]
    return None if duplicates.max() + 1 == n_rows else duplicates


def originals(duplicates: np.ndarray | None) -> np.ndarray | slice:
    """Return the first row of each set of duplicates."""
    return slice(None) if duplicates is None else np.unique(duplicates, return_index=True)[1]


def fingerprints(rows: Iterable[np.ndarray]) -> np.ndarray:
    """Return an unsigned number for each array that only equal arrays share."""
    hashes = np.array([hash(row.tobytes()) for row in rows])
    return pd.factorize(hashes)[0].astype(np.uint64)


def _numbered(columns: Sequence[np.ndarray], n_rows: int) -> np.ndarray:
    """Return a number for each row that only the rows equal to it in all `columns` share."""
    hashes = np.zeros(n_rows, np.uint64)
    for values in columns:
        # Adding zero gives -0.0 the bits of 0.0, and every NaN is given the same bits.
        plain = np.where(np.isnan(values), np.nan, values + 0)
        hashes = hashes * np.uint64(1_000_003) + pd.util.hash_array(plain)  # A polynomial hash.
    return pd.factorize(hashes)[0]


def _sizes(numbers: np.ndarray) -> np.ndarray:
    return np.bincount(numbers)[numbers]


def _spans(equal: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return for each row the range of the targets' percentile ranks among the rows equal to it."""
    ranks = pd.DataFrame(targets).rank(pct=True).groupby(equal)
    return (ranks.max() - ranks.min()).to_numpy().max(1)[equal]


def _expected_by_chance(columns: Sequence[np.ndarray], size: np.ndarray) -> np.ndarray:
    """Return how many rows would equal each row if the columns were independent."""
    expected = np.full(len(size), float(len(size)))
    for values in columns:
        numbers = pd.factorize(values, use_na_sentinel=False)[0]
        # A measurement that only these rows have is no sign that it repeats by chance.
        is_measurement = not is_discrete(values)
        expected *= (_sizes(numbers) - size * is_measurement) / len(size)
        if expected.max() < CHANCE_FRACTION:
            break
    return expected
