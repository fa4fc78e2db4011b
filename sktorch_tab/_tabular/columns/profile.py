"""What the kinds look at to recognise a raw column. Each part is worked out once, when needed."""

import warnings
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sktorch_tab._utils.categories import count_categories, distinct_values

# What people type for "no value", in lower case.
MISSING_WORDS = frozenset(
    ["", "-", "--", "\u2013", "\u2014", ".", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat"]
) | {"null", "none", "nil", "missing", "unknown"}
# A column with no more distinct values than this loses nothing by being read as levels.
FEW = 20
# So few rows decide no column's kind, or it would change from fold to fold.
STRAY_ROWS = 4
MIN_READABLE_SHARE = 0.9
_SAMPLE_SIZE = 200


class Profile:
    """A raw column in `fit`. `where` has the fields that every reading of it starts with."""

    def __init__(self, position: int, column: pd.Series, is_constrained: bool = False) -> None:
        self.is_constrained = is_constrained
        self.where: dict[str, Any] = {"position": position, "name": column.name}
        self.column = column.infer_objects() if column.dtype == object else column
        self.is_categorical = isinstance(self.column.dtype, pd.CategoricalDtype)
        # Titles or dates that hardly repeat would be lost as levels.
        if (
            self.is_categorical
            and column.dtype.categories.dtype.kind not in "biuf"
            and column.nunique() > max(FEW, len(column) / 2)
        ):
            self.column, self.is_categorical = column.astype(object).infer_objects(), False

    def holds(self, dtype_kinds: str, types: tuple[type, ...]) -> bool:
        """Return whether the dtype is of one of these kinds, or every value of one of `types`."""
        if self.column.dtype.kind in dtype_kinds:
            return True
        return bool(self._objects) and all(isinstance(value, types) for value in self._objects)

    @cached_property
    def counts(self) -> pd.Series:
        """How often each distinct text occurs. It is empty if the column has a type."""
        return count_categories(*self._distinct) if self._objects else pd.Series(dtype=int)

    @cached_property
    def written(self) -> pd.Series:
        """The part of `counts` that is no word for a gap."""
        return self.counts[
            np.array([not is_missing_word(text) for text in self.counts.index.tolist()], bool)
        ]

    @cached_property
    def sample(self) -> list[str]:
        """The texts in `sampled`."""
        return self.sampled.index.tolist()

    @cached_property
    def sampled(self) -> pd.Series:
        """An even sample of `written`."""
        return self.written.iloc[:: 1 + len(self.written) // _SAMPLE_SIZE]

    @cached_property
    def is_few(self) -> bool:
        """Whether, but for stray rows, it repeats no more than `FEW` texts."""
        counts = np.sort(self.written.to_numpy())[::-1]
        return bool(counts[0] > 1 and counts[FEW:].sum() <= STRAY_ROWS)

    def merges(self, parsed: np.ndarray) -> bool:
        """Return whether these values, one for each of `written`, merge texts that repeat.

        All the words for a missing value count as one text, but for those that may mean zero.
        """
        gaps = self.counts.drop(self.written.index)
        zeros = gaps[gaps.index.str.casefold().isin(["none", "nil"])].sum()
        counts = np.r_[self.written, zeros, len(self.column) - self.written.sum() - zeros]
        values = np.r_[parsed, np.nan, np.nan]
        repeated = pd.Series(counts * (counts > 1))
        return bool(
            repeated.sum() - repeated.groupby(values, dropna=False).max().sum() > STRAY_ROWS
        )

    def needs_categories(self, parsed: np.ndarray) -> bool:
        """Return whether these values alone would lose something. A constraint takes them alone."""
        return not self.is_constrained and (self.is_few or self.merges(parsed))

    def warn(self, reading: str) -> None:
        """Say that the column was read so on a guess."""
        warnings.warn(
            f"Column {self.column.name!r} holds text and was read as {reading}. To decide for "
            "yourself, convert it with pandas, or name it in categorical_features.",
            UserWarning,
            stacklevel=2,
        )

    @cached_property
    def _distinct(self) -> tuple[np.ndarray, list[Any]]:
        return distinct_decoded(self.column)

    @cached_property
    def _objects(self) -> list[Any]:
        dtype = self.column.dtype
        if self.is_categorical or dtype.kind in "biufcmM" or isinstance(dtype, pd.PeriodDtype):
            return []
        return [v for v in self._distinct[1][:-1] if not isinstance(v, str) or v.strip()]


def distinct_decoded(column: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Return what `distinct_values` does, with text in place of bytes."""
    positions, values = distinct_values(column)
    if bytes in set(map(type, values)):
        values = [v.decode(errors="replace") if isinstance(v, bytes) else v for v in values]
    return positions, values


def is_missing_word(text: str) -> bool:
    """Return whether `text` stands for a missing number or date."""
    return text.strip().casefold() in MISSING_WORDS


def is_missing(value: Any) -> bool:
    """Return whether one of a column's distinct values stands for a gap."""
    return value is None or (isinstance(value, str) and is_missing_word(value))
