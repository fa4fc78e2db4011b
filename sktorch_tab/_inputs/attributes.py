"""Columns that a categorical column determines, as a city does its state or a product its price."""

from collections.abc import Mapping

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
