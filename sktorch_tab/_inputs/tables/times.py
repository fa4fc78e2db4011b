"""Columns of timestamps and dates, also where they come as text."""

from dataclasses import dataclass, replace
from datetime import date
from typing import Any, Self

import numpy as np
import pandas as pd

from sktorch_tab._inputs.tables.column import Column, Lesson
from sktorch_tab._inputs.tables.keys import Key, Search
from sktorch_tab._inputs.tables.profiles import MIN_READABLE_SHARE, Profile
from sktorch_tab._inputs.tables.seconds import Seconds
from sktorch_tab._inputs.tables.views import Cycle, Value, View
from sktorch_tab._inputs.tables.written_times import ISO, date_formats, parse_times

HOUR, DAY = 3600.0, 86_400.0
CYCLES = {"day": DAY, "week": 7 * DAY, "year": 365.2425 * DAY}
FORECAST_TREND_BINS = 4
MIN_ROWS_PER_SPAN = 8


@dataclass(frozen=True, kw_only=True)
class TimeColumn(Seconds):
    """Seconds since 1970 in UTC. For times that came as text, `style` is their format."""

    kind = onnx_form = "time"
    dtype_kind = "M"

    zone: str | None = None  # Set if the times came in a zone other than UTC.

    @classmethod
    def recognise(cls, profile: Profile) -> list[Column]:
        dtype = profile.column.dtype
        if isinstance(dtype, pd.PeriodDtype) or profile.holds("M", (date, np.datetime64)):
            is_zoned = isinstance(dtype, pd.DatetimeTZDtype) and str(dtype.tz) != "UTC"
            return [cls(**profile.where, zone=str(dtype.tz) if is_zoned else None)]
        style = profile.sample and _best_format(profile)
        return [cls(**profile.where, style=style)] if style else []

    def convert(self, values: list[Any]) -> pd.Index:
        times = parse_times(values, self.style or ISO)
        if self.zone and times.notna()[0] and pd.Timestamp(values[0]).tz is None:
            raise self._no_zone()
        return times

    def seconds(self, column: pd.Series) -> np.ndarray:
        seconds = super().seconds(column)
        if self.zone and column.dt.tz is None and not np.isnan(seconds).all():
            raise self._no_zone()
        return seconds

    def learn(self, surveyed: np.ndarray, lesson: Lesson) -> tuple[Self, np.ndarray]:
        is_raw = lesson.encoding == "none"
        return super().learn(surveyed, replace(lesson, encoding="standard") if is_raw else lesson)

    def candidates(self, values: np.ndarray, lesson: Lesson) -> list[tuple[View, int]]:
        # A cycle seen less than once says no more than the trend does. A forecast must tell the
        # two apart, which takes a second round, and must not lean on the last few days.
        span = (np.fmax.reduce(values) - np.fmin.reduce(values)) / (2 if lesson.forecasts else 1)
        cycles = [Cycle(name, period) for name, period in CYCLES.items() if span > period]
        trend_bins = min(lesson.n_bins, FORECAST_TREND_BINS) if lesson.forecasts else lesson.n_bins
        gaps = super().candidates(values, lesson)[1:]
        return [(Value(), trend_bins), *gaps, *((cycle, lesson.n_bins) for cycle in cycles)]

    def keys(self, reading: int, values: np.ndarray, search: Search) -> list[Key]:
        """Return keys for the days and the hours, where they hold enough rows to have a mean."""
        if not search.supervision:
            return []
        moments = pd.unique(values[~np.isnan(values)])
        # Days are cut in the night if the rows show one, and otherwise at midnight in UTC.
        by_hour = np.bincount((moments // HOUR % 24).astype(int), minlength=24)
        night = HOUR * by_hour.argmin() if 4 * by_hour.min() < by_hour.mean() else 0
        start = (moments.min() - night) // DAY * DAY + night
        keys: list[Key] = []
        for width in (DAY, HOUR):
            size = (moments.max() - start) // width + 2
            is_finer = not keys or keys[-1].size < len(moments)
            if is_finer and size * MIN_ROWS_PER_SPAN <= len(search.distinct):
                keys.append(Key.between(reading, start + width * np.arange(size)))
        return keys

    def _no_zone(self) -> ValueError:
        return ValueError(
            f"Column {self.name!r} had the time zone {self.zone} in fit, but now has none. "
            "Give it one with tz_localize."
        )


def _best_format(profile: Profile) -> str | None:
    counts, formats = profile.written, date_formats(profile.sample[len(profile.sample) // 2])
    times = {style: parse_times(counts.index, style) for style in formats}
    shares = {style: counts[read.notna()].sum() / counts.sum() for style, read in times.items()}
    if not formats or max(shares.values()) < MIN_READABLE_SHARE:
        return None
    best, *rivals = (style for style in formats if shares[style] == max(shares.values()))
    if any(not times[rival].equals(times[best]) for rival in rivals):
        profile.warn(f"dates in the format {best}, but day and month may be the other way round")
    if shares[best] < 1:
        profile.warn(f"dates, with {counts.index[times[best].isna()][0]!r} and the like as missing")
    return best
