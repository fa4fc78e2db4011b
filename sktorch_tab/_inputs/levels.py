"""Columns of levels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from sktorch_tab.preprocessing._levels import distinct_values, level_key

# A column with more levels than this gets no vectors, unless its rows can support them.
MAX_EMBEDDED = 60
ROWS_PER_VECTOR = 1000
# Every step updates every vector, so only this many of the most frequent levels ever have one.
MAX_VECTORS = 10_000
# Below this many rows, looking up each value beats finding the distinct ones first.
_FEW_ROWS = 16


def as_levels(column: pd.Series) -> pd.Categorical:
    """Return the level of each row, with missing as a level."""
    positions, values = distinct_values(column)
    keys, levels = pd.factorize(np.array([level_key(v) for v in values], object), sort=True)
    return pd.Categorical.from_codes(keys[positions], pd.Index(levels, dtype=object))


@dataclass
class LevelColumn:
    """A column read as indices: 1 for the most frequent level, and 0 for an unknown one.

    Missing is a level like any other. Only the first `len(shares)` levels have a code of their
    own in the network. The rest share code 0 with the unknown ones, which is how it gets trained.
    """

    position: int
    name: Any
    levels: list[str]
    shares: list[float]

    @classmethod
    def learn(
        cls, position: int, name: Any, column: pd.Categorical, distinct: Any, embed_all: bool
    ) -> tuple[Self, np.ndarray]:
        """Return the levels of the `distinct` rows, and what `read` gives for all rows."""
        found, levels = column.codes, column.categories
        counts = np.bincount(found[distinct], minlength=len(levels))
        n_rows = counts.sum()
        order = np.argsort(-counts, kind="stable")
        n_seen, n_repeated = np.count_nonzero(counts), np.count_nonzero(counts > 1)
        # Where most values occur once they are identifiers, and will not be met again.
        n_kept = n_seen if n_seen - n_repeated < n_rows / 2 else n_repeated
        embedded = embed_all or n_repeated <= max(MAX_EMBEDDED, n_rows / ROWS_PER_VECTOR)
        coded = counts[order[: min(n_repeated, MAX_VECTORS) if embedded and n_seen > 1 else 0]]
        index = np.zeros(len(levels), np.int32)
        index[order[:n_kept]] = np.arange(1, n_kept + 1)
        self = cls(position, name, levels[order[:n_kept]].tolist(), (coded / coded.sum()).tolist())
        return self, index[found]

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {level: index for index, level in enumerate(self.levels, 1)}

    def read(self, column: pd.Series) -> np.ndarray:
        """Return each row's index."""
        if len(column) < _FEW_ROWS and column.dtype != object:
            return self._look_up(column.tolist())
        positions, values = distinct_values(column)
        return self._look_up(values)[positions]

    def codes(self, indices: np.ndarray) -> np.ndarray:
        """Return each row's code in the network."""
        return indices * (indices <= len(self.shares))

    def _look_up(self, values: list[Any]) -> np.ndarray:
        return np.array([self._indices.get(level_key(value), 0) for value in values], np.int32)
