"""Columns of timestamps and dates, also where they come as text."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any, Self

import numpy as np
import pandas as pd

from sktorch_tab._tabular.columns.calendars import (
    CALENDAR_BINS,
    CYCLES,
    DAY,
    HOUR,
    Calendar,
    CalendarPart,
    Clock,
)
from sktorch_tab._tabular.columns.column import (
    MIN_ROWS_PER_GROUP,
    TREND_BINS,
    Block,
    CodeBlock,
    Column,
    EncodingOptions,
)
from sktorch_tab._tabular.columns.parsed_text import WordsAmongDates
from sktorch_tab._tabular.columns.profile import MIN_PARSED_FRACTION, Profile
from sktorch_tab._tabular.columns.quantity import Seconds, Value, View, with_inferred_dtype
from sktorch_tab._tabular.parsing.times import ISO, date_formats, first_year_of, parse_times
from sktorch_tab._tabular.target_encoding.groupings import Grouping, Search
from sktorch_tab._utils.categories import category_key
from sktorch_tab._utils.serialization import stored

# With fewer years of data than this, a one-off event would be learnt as a holiday.
MIN_YEARS = 3
# Candidate date formats are guessed from about this many texts.
N_GUESSED = 8
# If two-digit years span more years than this, their century is unclear and a warning says so.
MAX_CLEAR_YEARS = 80


@stored("yearly days")
@dataclass(frozen=True)
class YearlyDays:
    """The day of the year as a category, since bins are too wide to single out a holiday.

    A category is a date such as 25 December, or `by_weekday` a day such as May's second Sunday.
    """

    by_weekday: bool
    frequencies: list[float]

    @classmethod
    def learn(cls, calendar: Calendar) -> list[Self]:
        """Return both kinds of category, if these times cover most days of several years."""
        days = np.unique(calendar.days)
        days = days[~np.isnan(days)]
        if len(days) < MIN_YEARS * 365 or len(days) < np.ptp(days) / 2:
            return []
        found = []
        for by_weekday, n_categories in ((False, 366), (True, 12 * 35)):
            codes = cls(by_weekday, []).codes(calendar).astype(int)
            counts = np.bincount(codes, minlength=n_categories + 1)
            found.append(cls(by_weekday, (counts[1:] / len(codes)).tolist()))
        return found

    def codes(self, calendar: Calendar) -> Any:
        """Return each time's category as a float, and 0 for a missing time."""
        days = calendar.weekday_of_year if self.by_weekday else calendar.day_of_year
        return np.where(np.isnan(days), 0.0, days + 1)


@dataclass(frozen=True, kw_only=True)
class TimeColumn(Seconds):
    """Seconds since 1970 in UTC. For times that came as text, `style` is their format."""

    kind = onnx_form = "time"
    dtype_kind = "M"

    zone: str | None = None  # Set if the times came in a zone other than UTC.
    first_year: int | None = None  # The start of the 100 years that two-digit years fall in.
    clock: Clock | None = None  # The zone's offsets. Calendar features are in local time.
    holidays: list[YearlyDays] = field(default_factory=list)
    words: list[str] = field(default_factory=list)  # Words among the dates; see `WordsAmongDates`.

    @classmethod
    def recognise(cls, profile: Profile) -> list[Column]:
        dtype = profile.column.dtype
        if isinstance(dtype, pd.PeriodDtype) or profile.holds("M", (date, np.datetime64)):
            plain = cls(**profile.where)
            times = with_inferred_dtype(profile.column)
            has_zone = getattr(getattr(times.dtype, "pyarrow_dtype", times.dtype), "tz", None)
            zone = times.dt.tz if has_zone else None
            if zone is None or str(zone) == "UTC":
                return [plain]
            start = np.fmin.reduce(plain.seconds(times), initial=0)
            return [replace(plain, zone=str(zone), clock=Clock.learn(zone, start))]
        if not (found := _best_format(profile)):
            return []
        style, is_parsed = found
        first_year = _first_year(profile, style) if "%y" in style else None
        dates = cls(**profile.where, style=style, first_year=first_year)
        # Parsing may merge two spellings of a date, but not words such as "never" and "pending".
        if profile.merges(np.where(is_parsed, np.arange(len(is_parsed)), np.nan)):
            words = profile.counts.drop(profile.present.index[is_parsed])
            known = words.index[words > 1].tolist()
            return [replace(dates, words=known), WordsAmongDates(**profile.where, words=known)]
        if not is_parsed.all():
            word = profile.present.index[~is_parsed][0]
            profile.warn(f"dates, with {word!r:.60} and the like as missing")
        return [dates]

    def parse(self, column: pd.Series) -> np.ndarray:
        # read_csv makes numbers of dates such as 20240131.
        if self.style.startswith("%Y%m%d") and column.dtype.kind in "iuf":
            column = column.astype(object).map(category_key)
        return super().parse(column)

    def warn_unparsed(self, unparsed: pd.Series) -> None:
        super().warn_unparsed(unparsed[~unparsed.isin(self.words)])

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

    def learn(self, extracted: np.ndarray, options: EncodingOptions) -> tuple[Self, np.ndarray]:
        if options.encoding == "none":  # Seconds since 1970 are too large to be left unscaled.
            options = replace(options, encoding="standard")
        learnt, values = super().learn(extracted, options)
        holidays = YearlyDays.learn(self.calendar(values)) if options.n_bins else []
        return replace(learnt, holidays=holidays), values

    def candidates(self, values: np.ndarray, options: EncodingOptions) -> dict[View, int]:
        views = super().candidates(values, options)
        if options.forecasts:  # With narrow bins, the last few days would decide the forecast.
            views[Value()] = min(options.n_bins, TREND_BINS)
        span = np.fmax.reduce(values) - np.fmin.reduce(values)
        for part, period in CYCLES.items():
            if span > period:  # Within one period, a cycle tells no more than the time itself.
                views[CalendarPart(part)] = options.n_bins and CALENDAR_BINS.get(
                    part, options.n_bins
                )
        return views

    def calendar(self, values: np.ndarray) -> Calendar:
        """Return the calendar features of these instants, in the column's time zone."""
        return Calendar(self.clock.local(values) if self.clock else values)

    def apply_views(self, views: Iterable[View], values: np.ndarray) -> Iterator[np.ndarray]:
        calendar = self.calendar(values)
        return (v.apply(calendar if isinstance(v, CalendarPart) else values) for v in views)

    def blocks(self) -> list[Block]:
        codes = (CodeBlock("holidays", (self.position,), d.frequencies) for d in self.holidays)
        return [*super().blocks(), *codes]

    def encode(self, values: np.ndarray) -> list[np.ndarray]:
        calendar = self.calendar(values)
        numbers = [
            v.apply(calendar if isinstance(v, CalendarPart) else values) for v, _ in self.views
        ]
        return numbers + [days.codes(calendar) for days in self.holidays]

    def monotonic(self) -> Self:
        return replace(super().monotonic(), holidays=[])

    def groupings(self, index: int, values: np.ndarray, search: Search) -> list[Grouping]:
        """Group the rows by day and by hour, where those hold enough rows for a target encoding."""
        if not search.cross_fitting:
            return []
        moments = pd.unique(values[~np.isnan(values)])
        # A day begins at the hour with the fewest rows, if that is far below average, or at 0 UTC.
        by_hour = np.bincount((moments // HOUR % 24).astype(int), minlength=24)
        night = HOUR * by_hour.argmin() if 4 * by_hour.min() < by_hour.mean() else 0
        start = (moments.min() - night) // DAY * DAY + night
        found: list[Grouping] = []
        for width in (DAY, HOUR):
            size = (moments.max() - start) // width + 2
            is_finer = not found or found[-1].size < len(moments)
            if is_finer and size * MIN_ROWS_PER_GROUP <= len(search.distinct):
                found.append(Grouping.between(index, start + width * np.arange(size)))
        return found

    def _no_zone(self) -> ValueError:
        return ValueError(
            f"Column {self.name!r} had the time zone {self.zone} in fit, but now has none. "
            "Give it one with tz_localize."
        )


def _best_format(profile: Profile) -> tuple[str, np.ndarray] | None:
    """Return the format that parses most rows, and a mask of the distinct texts that it parses."""
    if not (formats := _likely_formats(profile.sample)):
        return None
    counts = profile.present
    times = {style: parse_times(counts.index, style) for style in formats}
    n_rows = {style: counts[parsed.notna()].sum() for style, parsed in times.items()}
    best, *rivals = (style for style in formats if n_rows[style] == max(n_rows.values()))
    # Most rows must be dates, or else most distinct texts, since many rows may just say "never".
    if max(n_rows[best] / counts.sum(), times[best].notna().mean()) < MIN_PARSED_FRACTION:
        return None
    if any(not times[rival].equals(times[best]) for rival in rivals):
        profile.warn(f"dates in the format {best}, but day and month may be the other way round")
    return best, times[best].notna()


def _likely_formats(sample: list[str]) -> list[str]:
    """Return the formats that parse nearly as much of a sample as the best one does."""
    read = {}
    for style in date_formats(sample[:: 1 + len(sample) // N_GUESSED]):
        read[style] = parse_times(sample, style).notna().sum()
        if style == ISO and read[style] == len(sample):
            break
    return [s for s, n_read in read.items() if n_read > MIN_PARSED_FRACTION * max(read.values())]


def _first_year(profile: Profile, style: str) -> int:
    """Choose the century of two-digit years. Warn if it is unclear, or not that of `strptime`."""
    usual = parse_times(profile.present.index, style).dropna()
    first_year = first_year_of(usual)
    years = (usual.year - first_year) % 100 + first_year
    if (years != usual.year).any() or years.max() - years.min() > MAX_CLEAR_YEARS:
        profile.warn(f"dates from {years.min()} to {years.max()}, but their century is a guess")
    return first_year
