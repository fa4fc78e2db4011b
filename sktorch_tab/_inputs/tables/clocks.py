"""The local clock of a time zone, kept as a table so that no prediction needs a tz database."""

from bisect import bisect_left
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cached_property
from itertools import pairwise
from typing import Self
from zoneinfo import ZoneInfo

import numpy as np

from sktorch_tab._graph import Graph
from sktorch_tab._storage.records import stored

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
