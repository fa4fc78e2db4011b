"""The drift warning: a column has far more missing, unseen or far-out values than in fit."""

import math
import re
import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from sktorch_tab._tabular.columns.column import Column
from sktorch_tab._tabular.columns.profile import FEW, is_missing_word
from sktorch_tab._utils.categories import count_categories, distinct_values
from sktorch_tab._utils.serialization import stored

MIN_ROWS = 30
# A share that was s in fit is much higher if it is above s + s (1 - s) by this margin.
MARGIN = 0.15
# Sorting gathers odd rows in one batch, so it may have as many as all of fit had, up to this many.
MAX_GATHERED = 50
# A number is far out of range if it is this many times too large or too small, as in another unit.
FAR = 5.0
# Unique whole numbers count the rows if they take up this share of their range.
MIN_COUNTER_DENSITY = 0.1
# With more categories than this, a column holds names, and any word may come next.
MANY = 100
MAX_NAMED = 10
_SERIAL = r"(?<![a-f\d])[a-f]*\d[a-f\d]*"
_PERIOD = (
    r"^.*(?:(?<!\d)(?:19|20)\d\d(?:\d\d){0,2}(?!\d)|(?<![a-z])(?:q|fy|w|wk|week|month|day|quarter"
    r"|year)[ _-]?\d|\b(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"(?:r?uary|ch|il|e|y|ust|t|\w*ber)?\b).*"
)


@stored("drift reference")
@dataclass(frozen=True)
class DriftReference:
    """A column in fit: its rows, its shares of odd values, and the bounds of its numbers."""

    n_rows: int
    missing: float
    unseen: float
    low: float = -math.inf
    high: float = math.inf

    @classmethod
    def of(cls, reading: Column, column: pd.Series, values: Any) -> Self | None:
        """Return the reference for these rows, unless they are too few or cannot be checked."""
        if len(column) < MIN_ROWS or (lost := reading.lost(values)) is None:
            return None
        n_unseen = _present(column[lost]).sum() if lost.any() else 0
        n_missing = lost.sum() - n_unseen
        if reading.known_levels():
            # New categories will be about as common as those seen once (Good and Turing).
            n_unseen += np.count_nonzero(np.bincount(values[~lost]) == 1)
        shares = (len(lost), float(n_missing / len(lost)), float(n_unseen / len(lost)))
        if reading.kind == "time" or not _are_numbers(values) or _is_counter(column, values[~lost]):
            return cls(*shares)
        low, high = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
        reach = FAR * max(-low, high)
        return cls(*shares, low / FAR if low > 0 else -reach, high / FAR if high < 0 else reach)

    def widened(self, reading: Column, column: pd.Series) -> Self:
        """Return the reference once a later chunk was learnt from, which then passes the check."""
        values = reading.read_quietly(column)
        chunk = self.of(reading, column, values) or self
        # A chunk may be short or sorted, which is no reason to drop the bounds.
        ends = np.r_[self.low, self.high, values if _are_numbers(values) else []]
        return type(self)(
            n_rows=max(self.n_rows, chunk.n_rows),
            missing=max(self.missing, chunk.missing),
            unseen=max(self.unseen, chunk.unseen),
            low=float(np.nanmin(ends)),
            high=float(np.nanmax(ends)),
        )

    def drift(self, reading: Column, table: Any, values: Any) -> list[str]:
        """Return in words each share of odd values that is much higher in these rows."""
        lost = reading.lost(values)
        assert lost is not None
        found = {}
        if _are_numbers(values):
            found["far out of range"] = ((values < self.low) | (values > self.high)).sum(), 0.0
        if lost.mean() > MARGIN:
            present = _present(reading.take(table)[lost])
            found["missing"] = lost.sum() - present.sum(), self.missing
            if not _are_numbers(values):  # Text that is no number has a warning of its own.
                found["unseen"] = _count_foreign(present, reading, len(lost)), self.unseen
        return [
            f"column {reading.name!r} is {count / len(lost):.0%} {cause} ({usual:.0%} in fit)"
            for cause, (count, usual) in found.items()
            if count / len(lost) > usual * (2 - usual) + MARGIN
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


def _count_foreign(unseen: pd.Series, reading: Column, n_rows: int) -> int:
    """Count the unseen values that do not continue the known ones, as a new month or id does."""
    known = reading.known_levels()

    def continues(pattern: str) -> np.ndarray:
        varying = re.compile(pattern, re.IGNORECASE)
        forms = {varying.sub("#", text) for text in known}
        return np.array([varying.sub("#", text) in forms for text in unseen.index], bool)

    is_ordinary = continues(_PERIOD)
    if len(known) > FEW:
        is_ordinary |= continues(_SERIAL)
    if len(known) > MANY:  # One new name in many rows is a renamed category.
        is_ordinary |= continues(r"\w+") & (unseen.to_numpy() < MARGIN * n_rows)
    return int(unseen[~is_ordinary].sum())


def _present(column: pd.Series) -> pd.Series:
    """Return how often each value occurs that does not stand for a missing one."""
    counts = count_categories(*distinct_values(column))
    return counts[~np.array([is_missing_word(text) for text in counts.index], bool)]


def _are_numbers(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind == "f"


def _is_counter(column: pd.Series, values: np.ndarray) -> bool:
    """Return whether numbers count the rows or the time, so that later ones leave any range."""
    if (values[1:] >= values[:-1]).all():
        return True
    if column.dtype.kind in "iu" and column.max() > 2**53:  # Keys, or nanoseconds.
        return True
    is_dense = MIN_COUNTER_DENSITY * np.ptp(values) < len(values) <= np.ptp(values) + 1
    return bool(is_dense and (values % 1 == 0).all() and pd.Index(values).is_unique)
