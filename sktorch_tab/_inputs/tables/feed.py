"""The check for a broken feed: a column that is nearly all missing, unseen or out of range."""

import math
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from sktorch_tab._frames.levels import distinct_values
from sktorch_tab._inputs.tables.column import Column
from sktorch_tab._inputs.tables.profiles import is_gap
from sktorch_tab._storage.records import stored

MIN_ROWS = 30
NEARLY_ALL = 0.95
# What this share of the training rows had is no fault.
USUAL_SHARE = 0.5
# Sorting gathers a table's odd rows in one batch, so a batch may have this many times those of fit.
GATHERED = 2.0
# A number is far out of range if it is this many times too large or too small, as in another unit.
FAR = 5.0
# Unique whole numbers count the rows if they take up this share of their range.
MIN_COUNTER_DENSITY = 0.1
MAX_NAMED = 10


@stored("usual feed")
@dataclass(frozen=True)
class UsualFeed:
    """How many odd rows a batch may have in one column, and the bounds of its numbers."""

    missing: float
    unseen: float
    low: float
    high: float

    @classmethod
    def of(cls, reading: Column, column: Any, values: Any, moves_on: bool) -> Self | None:
        """Return what is usual for these rows. `moves_on` says that later values will be higher."""
        if (lost := reading.lost(values)) is None:
            return None
        n_missing = np.count_nonzero(_gaps(column[lost])) if lost.any() else 0
        # New levels will be about as common as those that were seen once (Good and Turing).
        n_unseen = np.count_nonzero(lost) - n_missing + reading.count_singles(values)
        missing, unseen = (
            GATHERED * int(count) if count < USUAL_SHARE * len(lost) else math.inf
            for count in (n_missing, n_unseen)
        )
        if moves_on or not _are_numbers(values) or _is_counter(column, values[~lost]):
            return cls(missing, unseen, -math.inf, math.inf)
        low, high = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
        reach = FAR * max(-low, high)
        return cls(
            missing, unseen, low / FAR if low > 0 else -reach, high / FAR if high < 0 else reach
        )

    def widened(self, reading: Column, column: Any) -> Self:
        """Return what is usual once a later chunk was learnt from, which then passes the check."""
        values = reading.read_quietly(column)
        if not (chunk := self.of(reading, column, values, moves_on=False)):
            return self
        low, high = self.low, self.high
        if _are_numbers(values):
            # A chunk may be short or sorted, which is no reason to drop the bounds.
            low, high = np.fmin.reduce(values, initial=low), np.fmax.reduce(values, initial=high)
        missing, unseen = max(self.missing, chunk.missing), max(self.unseen, chunk.unseen)
        return type(self)(missing, unseen, float(low), float(high))

    def fault(self, reading: Column, table: Any, values: Any) -> str | None:
        """Return what is wrong with nearly all of a batch, if anything is."""
        if (lost := reading.lost(values)) is None:
            return None
        enough, n_far = NEARLY_ALL * len(lost), 0
        if _are_numbers(values):
            n_far = int(np.count_nonzero((values < self.low) | (values > self.high)))
        if np.count_nonzero(lost) + n_far < enough:
            return None
        column = reading.take(table)[lost]
        gaps = _gaps(column)
        counts: dict[str, tuple[int, float]] = {
            "missing": (int(gaps.sum()), self.missing),
            "unseen": (reading.count_foreign(column[~gaps]), self.unseen),
            "far out of range": (n_far, 0),
        }
        if sum(count for count, _ in counts.values()) < enough:
            return None
        causes = [name for name, (n, usual) in counts.items() if n >= usual + MIN_ROWS / 2]
        return " or ".join(causes) or None


def learn_feeds(
    readings: Mapping[int, Column], table: Any, read: Mapping[int, Any], times: Collection[int]
) -> dict[int, UsualFeed]:
    """Return what is usual for the first of each raw column's readings, by its place."""
    if table.shape[0] < MIN_ROWS:  # So few rows do not show what is usual.
        return {}
    firsts = {reading.position: place for place, reading in reversed(list(readings.items()))}
    found = {
        i: UsualFeed.of(readings[i], readings[i].take(table), read[i], moves_on=i in times)
        for i in sorted(firsts.values())
    }
    return {place: usual for place, usual in found.items() if usual}


def check_feeds(
    feeds: Mapping[int, UsualFeed],
    readings: Mapping[int, Column],
    table: Any,
    read: Mapping[int, Any],
) -> None:
    """Give one warning for all the columns that look broken, in a batch large enough to tell."""
    if table.shape[0] < MIN_ROWS:
        return
    faults = [
        f"column {reading.name!r} is nearly all {fault}"
        for place, reading in readings.items()
        if place in feeds and (fault := feeds[place].fault(reading, table, read[place]))
    ]
    if len(faults) > MAX_NAMED:
        faults[MAX_NAMED:] = [f"so are {len(faults) - MAX_NAMED} more"]
    if faults:
        warnings.warn(
            f"In these {table.shape[0]:,} rows, {'; '.join(faults)}. That was not so in fit, so "
            "the answers may be wrong. Check that the values arrive in the same form and unit.",
            UserWarning,
            stacklevel=2,
        )


def _gaps(column: pd.Series) -> np.ndarray:
    positions, values = distinct_values(column)
    return np.array([is_gap(value) for value in values])[positions]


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
