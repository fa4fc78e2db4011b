"""The Gregorian calendar, in arithmetic that is exact in float64, and the views of it.

The local clock of a time zone, kept as a table so that no prediction needs a tz database.
"""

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
from sktorch_tab._utils.onnx import Graph, Term, Values, rest, sine, whole
from sktorch_tab._utils.serialization import stored


class Gregorian:
    """Facts that stored models rest on, and so no constants to tune."""

    seconds_a_day = 86_400
    days_in_400_years, days_in_4_years, days_in_5_months = 146_097, 1461, 153
    # Years that begin in March end with their leap day, which keeps the sums simple.
    days_from_march_of_year_0 = 719_468


class Calendar:
    """The parts of local times, which are seconds in an array or a `Term`. All count from 0."""

    def __init__(self, seconds: Any) -> None:
        # A single row is many times as quick in plain floats.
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
        """A number for the month, the weekday, and how many such the month has had."""
        return self.month * 35 + whole(self.day_of_month, 7) * 7 + self.weekday

    @property
    def year_sine(self) -> Any:
        """With the cosine, a place in the year that has no jump at its end."""
        return sine(self.day_of_year * (math.tau / 366))

    @property
    def year_cosine(self) -> Any:
        """The sine of a quarter of a year later."""
        return sine(self.day_of_year * (math.tau / 366) + math.tau / 4)


def _days_since_march(days: Values) -> Values:
    # In quarters of a day, centuries and then years are all equally long.
    in_century = whole(
        rest((days + Gregorian.days_from_march_of_year_0) * 4 + 3, Gregorian.days_in_400_years), 4
    )
    return whole(rest(in_century * 4 + 3, Gregorian.days_in_4_years), 4)


def _day_of_month(since_march: Values) -> Values:
    return whole(rest(since_march * 5 + 2, Gregorian.days_in_5_months), 5)


HOUR, DAY = 3600.0, float(Gregorian.seconds_a_day)
YEAR = 365.2425 * DAY
# The seconds after which each part repeats.
CYCLES = {
    "time_of_day": DAY,
    "weekday": 7 * DAY,
    **dict.fromkeys(["day_of_month", "last_of_month"], YEAR / 12),
    **dict.fromkeys(["month", "day_of_year", "year_sine", "year_cosine"], YEAR),
}
# A ramp for each step. The other parts get as many as any number does.
RAMPS = {"weekday": 6, "day_of_month": 30, "month": 11, "year_sine": 0, "year_cosine": 0}


@stored("calendar part")
@dataclass(frozen=True)
class CalendarPart(View):
    """One part of a `Calendar`, which it takes in place of the values."""

    part: str

    def __post_init__(self) -> None:
        if self.part not in CYCLES:
            raise ValueError(f"A calendar has no part {self.part!r:.60}.")

    @property
    def words(self) -> str:
        return "year cycle" if self.part.startswith("year") else self.part.replace("_", " ")

    def of(self, values: Any) -> np.ndarray:
        return np.atleast_1d(getattr(values, self.part))

    def to_onnx(self, graph: Graph, values: Any) -> str:
        term: Term = getattr(values, self.part)
        return term.name


def calendar_views(span: float, n_bins: int) -> list[tuple[View, int]]:
    """Return the parts that times over `span` seconds can teach, and the ramps for each."""
    # A cycle seen less than once says no more than the trend does.
    return [
        (CalendarPart(part), n_bins and RAMPS.get(part, n_bins))
        for part, period in CYCLES.items()
        if span > period
    ]


EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# No clock changed before the first. After the last, a clock keeps the offset that it has then.
EARLIEST, LATEST = (int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) for year in (1840, 2100))
# Shorter than the time for which any zone has kept an offset since 1970.
PROBE_SECONDS = 6 * 86_400


@stored("clock")
@dataclass(frozen=True)
class Clock:
    """The seconds by which a clock is ahead of UTC: at first, and from each of its `changes` on."""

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

        def offset(second: int) -> float:
            ahead = (EPOCH + timedelta(seconds=second)).astimezone(rules).utcoffset()
            return ahead.total_seconds() if ahead else 0.0

        probes = range(int(np.clip(start, EARLIEST, 0)), LATEST, PROBE_SECONDS)
        changes, offsets = [], [offset(probes[0])]
        for before, after in pairwise(probes):
            if (new := offset(after)) != offsets[-1]:
                seconds = range(before, after + 1)
                place = bisect_left(seconds, True, key=lambda s: offset(s) != offsets[-1])
                changes.append(float(seconds[place]))
                offsets.append(new)
        return cls(changes, offsets)

    @cached_property
    def _table(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.changes), np.array(self.offsets)

    def local(self, seconds: np.ndarray) -> np.ndarray:
        """Return what the clock shows at these instants, as seconds since it showed 1970."""
        changes, offsets = self._table
        return seconds + offsets[changes.searchsorted(seconds, "right")]

    def onnx_local(self, graph: Graph, seconds: str) -> str:
        """Return what `local` gives."""
        changes, offsets = self._table
        local = graph("Add", seconds, offsets[:1])
        if not self.changes:
            return local
        passed = graph.cast(graph("GreaterOrEqual", seconds, changes), np.float64)
        return graph("Add", local, graph("MatMul", passed, np.diff(offsets)[:, None]))
