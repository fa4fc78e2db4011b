"""Calendar features of timestamps, and time zones as tables of offsets from UTC."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cached_property
from itertools import pairwise
from typing import Any, Self
from zoneinfo import ZoneInfo

import numpy as np

from sktorch_tab._tabular.columns.quantity import View
from sktorch_tab._utils.onnx import Term, Values, rest, sine, whole
from sktorch_tab._utils.serialization import stored


class Gregorian:
    """Facts of the calendar. Stored models rely on them, so they are not constants to tune."""

    seconds_a_day = 86_400
    days_in_400_years = 146_097
    days_in_4_years = 1461
    days_in_5_months = 153  # From March on, the lengths 31, 30, 31, 30, 31 repeat.
    days_from_march_of_year_0 = 719_468  # Until 1 January 1970.


HOUR = 3600.0
DAY = float(Gregorian.seconds_a_day)
YEAR = 365.2425 * DAY
# The seconds after which each calendar feature repeats.
CYCLES = {
    "time_of_day": DAY,
    "weekday": 7 * DAY,
    **dict.fromkeys(["day_of_month", "last_of_month"], YEAR / 12),
    **dict.fromkeys(["month", "day_of_year", "year_sine", "year_cosine"], YEAR),
}
# Discrete features get a bin edge at each value. Those not listed get as many bins as any number.
CALENDAR_BINS = {"weekday": 6, "day_of_month": 30, "month": 11, "year_sine": 0, "year_cosine": 0}
# The years in which a zone's changes are looked for. Outside them its offset counts as constant.
ZONE_YEARS = (1840, 2100)
# Shorter than the time for which any zone has kept an offset since 1970, so no change is missed.
PROBE_SECONDS = 6 * DAY


class Calendar:
    """The calendar features of local times, given as seconds in an array or an ONNX `Term`.

    ONNX has no dates, so all features are floor divisions and remainders, which are exact in
    float64. Years are taken to begin on 1 March, which puts the leap day last. The days since then
    are what remains after whole centuries and then whole years are removed, and the month is
    `(5 * days + 2) // 153`, as in Howard Hinnant's `civil_from_days`. All features count from 0.
    """

    def __init__(self, seconds: Any) -> None:
        # For a single row, Python's floats are many times as fast as an array.
        if isinstance(seconds, np.ndarray) and len(seconds) == 1:
            seconds = float(seconds[0])
        self._seconds = seconds
        self.days = whole(seconds, Gregorian.seconds_a_day)

    @cached_property
    def _since_march(self) -> Any:
        return _days_since_march(self.days)

    @property
    def time_of_day(self) -> Any:
        """The seconds since midnight."""
        return self._seconds - self.days * Gregorian.seconds_a_day

    @cached_property
    def weekday(self) -> Any:
        """The days since Monday."""
        return rest(self.days + 3, 7)

    @cached_property
    def day_of_month(self) -> Any:
        """The days since the first."""
        return _day_of_month(self._since_march)

    @property
    def last_of_month(self) -> Any:
        """One if tomorrow is a first, and otherwise zero."""
        tomorrow = _day_of_month(_days_since_march(self.days + 1))
        return whole(tomorrow * -1, 31) + 1

    @cached_property
    def month(self) -> Any:
        """The months since January."""
        return rest(whole(self._since_march * 5 + 2, Gregorian.days_in_5_months) + 2, 12)

    @cached_property
    def day_of_year(self) -> Any:
        """The days since 1 January in a leap year, so that a date has one value in all years."""
        return rest(self._since_march + 60, 366)

    @property
    def weekday_of_year(self) -> Any:
        """One number for a day such as "the second Sunday of May", the same in every year."""
        return self.month * 35 + whole(self.day_of_month, 7) * 7 + self.weekday

    @property
    def year_sine(self) -> Any:
        """The sine of the time of year, which does not jump on 1 January."""
        return sine(self.day_of_year * (math.tau / 366))

    @property
    def year_cosine(self) -> Any:
        """The cosine of the time of year."""
        return sine(self.day_of_year * (math.tau / 366) + math.tau / 4)


def _days_since_march(days: Values) -> Values:
    # Counted in quarter days, all centuries have the same mean length, and so do all years.
    quarters = (days + Gregorian.days_from_march_of_year_0) * 4 + 3
    days_in_century = whole(rest(quarters, Gregorian.days_in_400_years), 4)
    return whole(rest(days_in_century * 4 + 3, Gregorian.days_in_4_years), 4)


def _day_of_month(since_march: Values) -> Values:
    return whole(rest(since_march * 5 + 2, Gregorian.days_in_5_months), 5)


@stored("calendar part")
@dataclass(frozen=True)
class CalendarPart(View):
    """One calendar feature. Its `apply` takes a `Calendar` instead of the values."""

    part: str

    def __post_init__(self) -> None:
        if self.part not in CYCLES:
            raise ValueError(f"A calendar has no part {self.part!r:.60}.")

    @property
    def label(self) -> str:
        return "year cycle" if self.part.startswith("year") else self.part.replace("_", " ")

    def apply(self, values: Any) -> Any:
        feature = getattr(values, self.part)
        return np.array([feature]) if isinstance(feature, float) else feature


@stored("clock")
@dataclass(frozen=True)
class Clock:
    """A time zone as a table, so that predictions need no time zone database.

    `offsets` are the seconds by which it is ahead of UTC: at first, and after each of `changes`.
    """

    changes: list[float]
    offsets: list[float]

    def __post_init__(self) -> None:
        if len(self.offsets) != len(self.changes) + 1:
            raise ValueError("A clock needs one offset more than it has changes.")

    @classmethod
    def learn(cls, zone: tzinfo, start: float) -> Self:
        """Return the clock of `zone`, from 1970 or from `start` if that is earlier."""
        # pytz knows no daylight saving after 2037.
        rules = ZoneInfo(name) if (name := getattr(zone, "zone", None)) else zone
        epoch = datetime.fromtimestamp(0, UTC)

        def offset(second: int) -> float:
            ahead = (epoch + timedelta(seconds=second)).astimezone(rules).utcoffset()
            return ahead.total_seconds() if ahead else 0.0

        earliest, latest = (datetime(year, 1, 1, tzinfo=UTC).timestamp() for year in ZONE_YEARS)
        probes = range(int(np.clip(start, earliest, 0)), int(latest), int(PROBE_SECONDS))
        changes = []
        offsets = [offset(probes[0])]
        for before, after in pairwise(probes):
            if (new := offset(after)) != offsets[-1]:
                seconds = range(before, after + 1)
                index = bisect_left(seconds, True, key=lambda s: offset(s) != offsets[-1])
                changes.append(float(seconds[index]))
                offsets.append(new)
        return cls(changes, offsets)

    @cached_property
    def _table(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.changes), np.array(self.offsets)

    def local(self, seconds: Any) -> Any:
        """Return the local times of these instants, both as seconds since 1970."""
        changes, offsets = self._table
        if not isinstance(seconds, Term):
            return seconds + offsets[changes.searchsorted(seconds, "right")]
        # ONNX has no `searchsorted`, so the graph adds up the changes that each instant has passed.
        local = seconds + offsets[0]
        if self.changes:
            passed = (seconds >= changes).astype(np.float64)
            local = local + passed.apply("MatMul", np.diff(offsets)[:, None])
        return local
