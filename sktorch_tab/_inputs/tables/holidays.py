"""Days that come once a year, as levels. Ramps are too wide for one day in 365 to stand out."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sktorch_tab._graph import Graph
from sktorch_tab._inputs.tables.calendars import Calendar
from sktorch_tab._storage.records import stored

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
