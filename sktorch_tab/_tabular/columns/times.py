"""Days that come once a year, as levels. Ramps are too wide for one day in 365 to stand out.

Columns of timestamps and dates, also where they come as text.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any, Self

import numpy as np
import pandas as pd

from sktorch_tab._tabular.columns.calendars import (
    DAY,
    HOUR,
    Calendar,
    CalendarPart,
    Clock,
    calendar_views,
)
from sktorch_tab._tabular.columns.column import Block, CodeBlock, Column, EncodingOptions
from sktorch_tab._tabular.columns.parsed_text import UnreadWords
from sktorch_tab._tabular.columns.profile import MIN_READABLE_SHARE, Profile
from sktorch_tab._tabular.columns.quantity import Seconds, Value, View, typed
from sktorch_tab._tabular.parsing.times import ISO, date_formats, first_year_of, parse_times
from sktorch_tab._tabular.target_encoding.groupings import Grouping, Search
from sktorch_tab._utils.categories import category_key
from sktorch_tab._utils.onnx import Graph, Term
from sktorch_tab._utils.serialization import stored

# With fewer years of days than this, one year's accident would pass for a holiday.
MIN_YEARS = 3
# Of the days between the first and the last. Scattered dates are no daily series.
MIN_SHARE_OF_DAYS = 0.5


@stored("yearly days")
@dataclass(frozen=True)
class YearlyDays:
    """A level for each date, such as 25 December, or each weekday such as May's second Sunday."""

    by_weekday: bool
    shares: list[float]

    @classmethod
    def learn(cls, calendar: Calendar) -> list[Self]:
        """Return both kinds of level, if these times hold most days of several years."""
        days = np.unique(calendar.days)
        days = days[~np.isnan(days)]
        if len(days) < MIN_YEARS * 365 or len(days) < MIN_SHARE_OF_DAYS * np.ptp(days):
            return []
        found = []
        for by_weekday, n_levels in ((False, 366), (True, 12 * 35)):
            codes = cls(by_weekday, []).of(calendar)
            counts = np.bincount(codes, minlength=n_levels + 1)
            found.append(cls(by_weekday, (counts[1:] / len(codes)).tolist()))
        return found

    def of(self, calendar: Calendar) -> np.ndarray:
        """Return each time's level, and 0 for a gap."""
        places = calendar.weekday_of_year if self.by_weekday else calendar.day_of_year
        return np.fmax(places + 1, [0]).astype(np.int32)

    def to_onnx(self, graph: Graph, calendar: Calendar) -> str:
        """Return what `of` gives."""
        places = calendar.weekday_of_year if self.by_weekday else calendar.day_of_year
        codes = (places + 1).name
        return graph.cast(graph("Where", graph("IsNaN", codes), 0.0, codes), np.float32)


FORECAST_TREND_BINS = 4
MIN_ROWS_PER_SPAN = 8
N_GUESSED = 8
# Two-digit years that span more than this leave no clear gap for the century to begin in.
MAX_CLEAR_YEARS = 80


@dataclass(frozen=True, kw_only=True)
class TimeColumn(Seconds):
    """Seconds since 1970 in UTC. For times that came as text, `style` is their format."""

    kind = onnx_form = "time"
    dtype_kind = "M"

    zone: str | None = None  # Set if the times came in a zone other than UTC.
    first_year: int | None = None  # Of the hundred that two-digit years stand for.
    clock: Clock | None = None  # That of the zone, which the calendar follows.
    holidays: list[YearlyDays] = field(default_factory=list)
    words: list[str] = field(default_factory=list)  # Those that another reading tells apart.

    @classmethod
    def recognise(cls, profile: Profile) -> list[Column]:
        dtype = profile.column.dtype
        if isinstance(dtype, pd.PeriodDtype) or profile.holds("M", (date, np.datetime64)):
            plain, times = cls(**profile.where), typed(profile.column)
            has_zone = getattr(getattr(times.dtype, "pyarrow_dtype", times.dtype), "tz", None)
            zone = times.dt.tz if has_zone else None
            if zone is None or str(zone) == "UTC":
                return [plain]
            start = np.fmin.reduce(plain.seconds(times), initial=0)
            return [replace(plain, zone=str(zone), clock=Clock.learn(zone, start))]
        if not (found := _best_format(profile)):
            return []
        style, is_read = found
        first_year = _first_year(profile, style) if "%y" in style else None
        dates = cls(**profile.where, style=style, first_year=first_year)
        # Two spellings of one instant mean the same, so only words can be lost.
        if profile.merges(np.where(is_read, np.arange(len(is_read)), np.nan)):
            words = profile.counts.drop(profile.written.index[is_read])
            known = words.index[words > 1].tolist()
            dates = replace(dates, words=known)
            return [dates, UnreadWords(**profile.where, words=known)]
        if not is_read.all():
            word = profile.written.index[~is_read][0]
            profile.warn(f"dates, with {word!r:.60} and the like as missing")
        return [dates]

    def parse(self, column: pd.Series) -> np.ndarray:
        # read_csv makes numbers of dates such as 20240131.
        if self.style.startswith("%Y%m%d") and column.dtype.kind in "iuf":
            column = column.astype(object).map(category_key)
        return super().parse(column)

    def warn_unread(self, unread: pd.Series) -> None:
        super().warn_unread(unread[~unread.isin(self.words)])

    def convert(self, values: list[Any]) -> pd.Index:
        times = parse_times(values, self.style or ISO, self.first_year)
        if self.zone and times.notna()[0] and pd.Timestamp(values[0]).tz is None:
            raise self._no_zone()
        return times

    def seconds(self, column: pd.Series) -> np.ndarray:
        seconds = super().seconds(column)
        if self.zone and column.dt.tz is None and not np.isnan(seconds).all():
            raise self._no_zone()
        return seconds

    def learn(self, surveyed: np.ndarray, options: EncodingOptions) -> tuple[Self, np.ndarray]:
        is_raw = options.encoding == "none"
        options = replace(options, encoding="standard") if is_raw else options
        learnt, values = super().learn(surveyed, options)
        holidays = YearlyDays.learn(self.calendar(values)) if options.n_bins else []
        return replace(learnt, holidays=holidays), values

    def candidates(self, values: np.ndarray, options: EncodingOptions) -> list[tuple[View, int]]:
        # A forecast must not lean on the last few days.
        trend_bins = (
            min(options.n_bins, FORECAST_TREND_BINS) if options.forecasts else options.n_bins
        )
        gaps = super().candidates(values, options)[1:]
        span = np.fmax.reduce(values) - np.fmin.reduce(values)
        return [(Value(), trend_bins), *gaps, *calendar_views(span, options.n_bins)]

    def calendar(self, values: np.ndarray) -> Calendar:
        """Return the parts of these instants on the column's own clock."""
        return Calendar(self.clock.local(values) if self.clock else values)

    def through(self, views: Iterable[View], values: np.ndarray) -> Iterator[np.ndarray]:
        return _through(views, values, self.calendar(values))

    def blocks(self) -> list[Block]:
        codes = (CodeBlock("holidays", (self.position,), days.shares) for days in self.holidays)
        return [*super().blocks(), *codes]

    def encode(self, values: np.ndarray) -> list[np.ndarray]:
        calendar = self.calendar(values)
        numbers = _through((view for view, _ in self.views), values, calendar)
        return [*numbers, *(days.of(calendar) for days in self.holidays)]

    def onnx_encode(self, graph: Graph, values: str) -> list[str]:
        local = self.clock.onnx_local(graph, values) if self.clock else values
        calendar = Calendar(Term(graph, local))
        return [
            v.to_onnx(graph, calendar) if isinstance(v, CalendarPart) else v.to_onnx(graph, values)
            for v, _ in self.views
        ] + [days.to_onnx(graph, calendar) for days in self.holidays]

    def in_order(self) -> Self:
        return replace(super().in_order(), holidays=[])

    def keys(self, reading: int, values: np.ndarray, search: Search) -> list[Grouping]:
        """Return keys for the days and the hours, where they hold enough rows to have a mean."""
        if not search.cross_fitting:
            return []
        moments = pd.unique(values[~np.isnan(values)])
        # Days are cut in the night if the rows show one, and otherwise at midnight in UTC.
        by_hour = np.bincount((moments // HOUR % 24).astype(int), minlength=24)
        night = HOUR * by_hour.argmin() if 4 * by_hour.min() < by_hour.mean() else 0
        start = (moments.min() - night) // DAY * DAY + night
        keys: list[Grouping] = []
        for width in (DAY, HOUR):
            size = (moments.max() - start) // width + 2
            is_finer = not keys or keys[-1].size < len(moments)
            if is_finer and size * MIN_ROWS_PER_SPAN <= len(search.distinct):
                keys.append(Grouping.between(reading, start + width * np.arange(size)))
        return keys

    def _no_zone(self) -> ValueError:
        return ValueError(
            f"Column {self.name!r} had the time zone {self.zone} in fit, but now has none. "
            "Give it one with tz_localize."
        )


def _through(views: Iterable[View], values: np.ndarray, calendar: Calendar) -> Iterator[np.ndarray]:
    return (v.of(calendar) if isinstance(v, CalendarPart) else v.of(values) for v in views)


def _best_format(profile: Profile) -> tuple[str, np.ndarray] | None:
    """Return the format that reads most, and which of the distinct texts it reads."""
    counts, formats = profile.written, _likely_formats(profile.sample)
    times = {style: parse_times(counts.index, style) for style in formats}
    shares = {style: counts[read.notna()].sum() / counts.sum() for style, read in times.items()}
    if not formats:
        return None
    best, *rivals = (style for style in formats if shares[style] == max(shares.values()))
    # Any share of the rows may say "never", as long as the words are few beside the dates.
    if max(shares[best], times[best].notna().mean()) < MIN_READABLE_SHARE:
        return None
    if any(not times[rival].equals(times[best]) for rival in rivals):
        profile.warn(f"dates in the format {best}, but day and month may be the other way round")
    return best, times[best].notna()


def _likely_formats(sample: list[str]) -> list[str]:
    """Return the formats that do about best on a sample, and so are worth a try on all values."""
    read = {}
    for style in date_formats(sample[:: 1 + len(sample) // N_GUESSED]):
        read[style] = parse_times(sample, style).notna().sum()
        if style == ISO and read[style] == len(sample):
            break
    return [s for s, n_read in read.items() if n_read > MIN_READABLE_SHARE * max(read.values())]


def _first_year(profile: Profile, style: str) -> int:
    usual = parse_times(profile.written.index, style).dropna()
    first_year = first_year_of(usual)
    years = (usual.year - first_year) % 100 + first_year
    if (years != usual.year).any() or years.max() - years.min() > MAX_CLEAR_YEARS:
        profile.warn(f"dates from {years.min()} to {years.max()}, but their century is a guess")
    return first_year
