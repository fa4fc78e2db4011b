"""Summaries of a raw training column, from which schema inference recognises its kind."""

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
# A column with no more distinct values than this loses nothing by being read as categories.
FEW = 20
# Up to this many odd rows do not change a column's kind, which should be the same in every fold.
STRAY_ROWS = 4
# Text counts as numbers, dates or durations if at least this fraction of its rows parses.
MIN_PARSED_FRACTION = 0.9
# Kinds are first tried on about this many distinct texts.
_SAMPLE_SIZE = 200


class Profile:
    """A raw column in `fit`, with summaries that are computed when a kind first asks for them.

    `where` holds the `position` and `name` that every column encoder takes. `is_constrained` says
    whether `monotonic_cst` names the column.
    """

    def __init__(self, position: int, column: pd.Series, is_constrained: bool = False) -> None:
        self.is_constrained = is_constrained
        self.where: dict[str, Any] = {"position": position, "name": column.name}
        self.column = column.infer_objects() if column.dtype == object else column
        self.is_categorical = isinstance(self.column.dtype, pd.CategoricalDtype)
        # A `category` dtype whose values hardly repeat, such as titles or dates, is inspected anew.
        if (
            self.is_categorical
            and column.dtype.categories.dtype.kind not in "biuf"
            and column.nunique() > max(FEW, len(column) / 2)
        ):
            self.column = column.astype(object).infer_objects()
            self.is_categorical = False

    def holds(self, dtype_kinds: str, types: tuple[type, ...]) -> bool:
        """Return whether the dtype is of one of these kinds, or every value of one of `types`."""
        if self.column.dtype.kind in dtype_kinds:
            return True
        return bool(self._objects) and all(isinstance(value, types) for value in self._objects)

    @cached_property
    def counts(self) -> pd.Series:
        """How often each distinct text occurs. It is empty unless the column is text or objects."""
        return count_categories(*self._distinct) if self._objects else pd.Series(dtype=int)

    @cached_property
    def present(self) -> pd.Series:
        """`counts` without the words for a missing value, such as "n/a"."""
        return without_missing_words(self.counts)

    @cached_property
    def sample(self) -> list[str]:
        """The texts in `sampled`."""
        return self.sampled.index.tolist()

    @cached_property
    def sampled(self) -> pd.Series:
        """An evenly spaced sample of `present`."""
        return self.present.iloc[:: 1 + len(self.present) // _SAMPLE_SIZE]

    @cached_property
    def has_few_values(self) -> bool:
        """Whether texts repeat, and the `FEW` most frequent cover all but `STRAY_ROWS` rows."""
        counts = np.sort(self.present.to_numpy())[::-1]
        return bool(counts[0] > 1 and counts[FEW:].sum() <= STRAY_ROWS)

    def merges(self, parsed: np.ndarray) -> bool:
        """Return whether parsing gives one value to different texts that each occur repeatedly.

        "3.1" and "3.10" are an example. `parsed` has a value for each text in `present`. The words
        for a missing value count as one text, and "none" and "nil", which may be 0, as another.
        """
        missing = self.counts.drop(self.present.index)
        zeros = missing[missing.index.str.casefold().isin(["none", "nil"])].sum()
        counts = np.r_[self.present, zeros, len(self.column) - self.present.sum() - zeros]
        repeated = pd.Series(counts * (counts > 1))
        commonest = repeated.groupby(np.r_[parsed, np.nan, np.nan], dropna=False).max()
        return bool(repeated.sum() - commonest.sum() > STRAY_ROWS)

    def needs_categories(self, parsed: np.ndarray) -> bool:
        """Return whether to add categories to `parsed`. They would break a monotonic constraint."""
        return not self.is_constrained and (self.has_few_values or self.merges(parsed))

    def warn(self, guess: str) -> None:
        """Warn that the way in which the column is read is a guess."""
        warnings.warn(
            f"Column {self.column.name!r} holds text and was read as {guess}. To decide for "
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


def is_missing(value: Any) -> bool:
    """Return whether one of a column's distinct values is None or a word for a missing value."""
    return value is None or (isinstance(value, str) and value.strip().casefold() in MISSING_WORDS)


def without_missing_words(counts: pd.Series) -> pd.Series:
    """Return the counts of the texts that are not words for a missing value."""
    return counts[np.array([not is_missing(text) for text in counts.index.tolist()], bool)]
