"""The drift warning: a column has far more missing, unseen or extreme values than in `fit`.

If a fraction `f` of the training rows had such values, a batch has drifted when its own fraction
exceeds `f + f * (1 - f) + MARGIN`. Unseen categories that follow the pattern of the known ones,
such as a new month or a new serial number, are expected and do not count.
"""

import math
import re
import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from sktorch_tab._tabular.columns.column import Column
from sktorch_tab._tabular.columns.profile import FEW, without_missing_words
from sktorch_tab._utils.categories import count_categories, distinct_values
from sktorch_tab._utils.serialization import stored

# Smaller training sets and batches are not checked.
MIN_ROWS = 30
MARGIN = 0.15
# In sorted data, all the odd rows may land in one batch. So a batch may have as many of them as
# the whole training set had, up to this number.
MAX_GATHERED = 50
# A number is far out of range if it is this many times too large or too small, as in another unit.
FAR = 5.0
# Unique integers are a row counter if they fill at least this fraction of their range.
MIN_COUNTER_DENSITY = 0.1
# A column with more categories than this holds names, so any new word in it is normal.
MANY = 100
# A warning lists at most this many columns.
MAX_NAMED = 10
# A run of decimal or hexadecimal digits, and a whole text that mentions a year, month or the like.
_SERIAL = r"(?<![a-f\d])[a-f]*\d[a-f\d]*"
_PERIOD = (
    r"^.*(?:(?<!\d)(?:19|20)\d\d(?:\d\d){0,2}(?!\d)|(?<![a-z])(?:q|fy|w|wk|week|month|day|quarter"
    r"|year)[ _-]?\d|\b(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"(?:r?uary|ch|il|e|y|ust|t|\w*ber)?\b).*"
)


@stored("drift reference")
@dataclass(frozen=True)
class DriftReference:
    """A column in fit: its rows, the fractions missing and unseen, and generous bounds."""

    n_rows: int
    missing: float
    unseen: float
    low: float = -math.inf
    high: float = math.inf

    @classmethod
    def of(cls, encoder: Column, column: pd.Series, values: Any) -> Self | None:
        """Return the reference for these rows, unless they are too few or cannot be checked."""
        if len(column) < MIN_ROWS or (is_odd := encoder.missing_or_unknown(values)) is None:
            return None
        n_unseen = _present(column[is_odd]).sum() if is_odd.any() else 0
        n_missing = is_odd.sum() - n_unseen
        if encoder.known_categories():
            # New categories will be about as common as those seen once (Good-Turing).
            n_unseen += np.count_nonzero(np.bincount(values[~is_odd]) == 1)
        rates = (len(is_odd), float(n_missing / len(is_odd)), float(n_unseen / len(is_odd)))
        if (
            encoder.kind == "time"
            or not _are_numbers(values)
            or _is_counter(column, values[~is_odd])
        ):
            return cls(*rates)
        low = float(np.fmin.reduce(values))
        high = float(np.fmax.reduce(values))
        reach = FAR * max(-low, high)
        return cls(*rates, low / FAR if low > 0 else -reach, high / FAR if high < 0 else reach)

    def widened(self, encoder: Column, column: pd.Series) -> Self:
        """Return a reference against which this `partial_fit` chunk would not count as drift."""
        values = encoder.read_quietly(column)
        chunk = self.of(encoder, column, values) or self
        # Use the values, since `of` gives no bounds for a chunk that is short or sorted.
        ends = np.r_[self.low, self.high, values if _are_numbers(values) else []]
        return type(self)(
            n_rows=max(self.n_rows, chunk.n_rows),
            missing=max(self.missing, chunk.missing),
            unseen=max(self.unseen, chunk.unseen),
            low=float(np.nanmin(ends)),
            high=float(np.nanmax(ends)),
        )

    def drift(self, encoder: Column, table: Any, values: Any) -> list[str]:
        """Return a phrase for each way in which these rows have drifted."""
        is_odd = encoder.missing_or_unknown(values)
        assert is_odd is not None
        found = {}  # For each cause, the rows that have it, and their fraction in fit.
        if _are_numbers(values):
            found["far out of range"] = ((values < self.low) | (values > self.high)).sum(), 0.0
        if is_odd.mean() > MARGIN:
            present = _present(encoder.take(table)[is_odd])
            found["missing"] = is_odd.sum() - present.sum(), self.missing
            if not _are_numbers(values):  # Text that is no number has a warning of its own.
                found["unseen"] = _count_unexpected(present, encoder, len(is_odd)), self.unseen
        return [
            f"column {encoder.name!r} is {count / len(is_odd):.0%} {cause} ({usual:.0%} in fit)"
            for cause, (count, usual) in found.items()
            if count / len(is_odd) > usual * (2 - usual) + MARGIN
            and count > np.clip(usual * self.n_rows, MIN_ROWS / 2, MAX_GATHERED)
        ]


def warn_of_drift(drifts: list[str], n_rows: int) -> None:
    """Give one warning for all the columns that drifted."""
    if drifts:
        more = f"; and {len(drifts) - MAX_NAMED} more" * (len(drifts) > MAX_NAMED)
        warnings.warn(
            f"In these {n_rows:,} rows, {'; '.join(drifts[:MAX_NAMED])}{more}. The answers may be "
            "wrong after such drift. Check that the values arrive in the same form and unit.",
            UserWarning,
            stacklevel=2,
        )


def _count_unexpected(unseen: pd.Series, encoder: Column, n_rows: int) -> int:
    """Count the unseen values, except those that look like a next month, serial number or name."""
    known = encoder.known_categories()

    def continues(pattern: str) -> np.ndarray:
        """Return which unseen texts equal a known one once `pattern` is masked in both."""
        varying = re.compile(pattern, re.IGNORECASE)
        forms = {varying.sub("#", text) for text in known}
        return np.array([varying.sub("#", text) in forms for text in unseen.index], bool)

    is_expected = continues(_PERIOD)
    if len(known) > FEW:
        is_expected |= continues(_SERIAL)
    if len(known) > MANY:  # But a new name in many rows suggests a renamed category.
        is_expected |= continues(r"\w+") & (unseen.to_numpy() < MARGIN * n_rows)
    return int(unseen[~is_expected].sum())


def _present(column: pd.Series) -> pd.Series:
    """Return how often each value occurs that does not stand for a missing one."""
    return without_missing_words(count_categories(*distinct_values(column)))


def _are_numbers(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind == "f"


def _is_counter(column: pd.Series, values: np.ndarray) -> bool:
    """Return whether the numbers are a counter or a time, whose later values exceed any range."""
    if (values[1:] >= values[:-1]).all():
        return True
    if column.dtype.kind in "iu" and column.max() > 2**53:  # Hashes or timestamps.
        return True
    is_dense = MIN_COUNTER_DENSITY * np.ptp(values) < len(values) <= np.ptp(values) + 1
    return bool(is_dense and (values % 1 == 0).all() and pd.Index(values).is_unique)
