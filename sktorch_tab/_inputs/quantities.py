"""Columns of numbers, times and durations."""

import warnings
from dataclasses import dataclass, field
from datetime import time
from typing import Any, Self

import numpy as np
import pandas as pd

from sktorch_tab._inputs.kinds import Kind
from sktorch_tab._inputs.scales import Scale
from sktorch_tab._inputs.written import ISO, is_gap_word, parse_numbers, parse_times
from sktorch_tab.preprocessing._levels import distinct_values
from sktorch_tab.preprocessing._numbers import check_finite, read_numbers

DAY = 86_400.0
# The calendar's cycles, in seconds.
CYCLES = {"day": DAY, "week": 7 * DAY, "year": 365.2425 * DAY}
FORECAST_TREND_BINS = 4
_LARGEST_EXACT_INTEGER = 2**53


@dataclass
class QuantityColumn:
    """A column read as float64. Times are seconds since 1970 in UTC, and durations seconds.

    `scales` has an entry for each view that varied: "value", "gap", or a place in a cycle.
    """

    position: int
    name: Any
    kind: Kind
    origin: int = 0  # Taken off integers that are too large for a float.
    zone: str | None = None  # Set if the times came in a zone other than UTC.
    scales: dict[str, Scale] = field(default_factory=dict)

    @classmethod
    def learn(cls, position: int, column: pd.Series, kind: Kind) -> Self:
        """Note how to read `column`. Its scales come later."""
        self = cls(position, column.name, kind)
        column = _typed(column)
        if column.dtype.kind in "iu" and column.notna().any():
            lowest, highest = int(column.min()), int(column.max())
            if max(-lowest, highest) > _LARGEST_EXACT_INTEGER > highest - lowest:
                self.origin = lowest
        if isinstance(column.dtype, pd.DatetimeTZDtype) and str(column.dt.tz) != "UTC":
            self.zone = str(column.dt.tz)
        return self

    def learn_scales(
        self,
        values: np.ndarray,
        weights: np.ndarray | None,
        encoding: str,
        n_bins: int,
        forecasts: bool,
    ) -> None:
        """Find the views of `values` that vary, and the scale of each."""
        bins = dict.fromkeys(["value", "gap"] if np.isnan(values).any() else ["value"], n_bins)
        if self.kind.name == "time":
            # A cycle seen less than once says no more than the trend does. A forecast must tell
            # the two apart, which takes a second round, and must not lean on the last few days.
            span = (np.fmax.reduce(values) - np.fmin.reduce(values)) / (2 if forecasts else 1)
            bins |= {cycle: n_bins for cycle, period in CYCLES.items() if span > period}
            bins["value"] = min(n_bins, FORECAST_TREND_BINS) if forecasts else n_bins
            encoding = "standard" if encoding == "none" else encoding
        scales = {n: Scale.learn(view(n, values), weights, encoding, bins[n]) for n in bins}
        self.scales = {name: scale for name, scale in scales.items() if scale}

    def read(self, column: pd.Series) -> np.ndarray:
        """Return the values of `column`, with NaN for gaps."""
        column = _typed(column)
        if self.kind.name == "number":
            return self._numbers(column)
        if column.dtype.kind in "mM":
            return self._seconds(column)
        positions, values = distinct_values(column)
        present = np.array([not _is_gap(value) for value in values])
        seconds = np.full(len(values), np.nan)
        if present.any():
            seconds[present] = self._parse(
                [v for v, kept in zip(values, present, strict=True) if kept]
            )
        return seconds[positions]

    def encode(self, values: np.ndarray) -> list[np.ndarray]:
        """Return each view of `values`, scaled."""
        return [scale.apply(view(name, values)) for name, scale in self.scales.items()]

    def _numbers(self, column: pd.Series) -> np.ndarray:
        if column.dtype.kind in "mM":
            raise self._wrong_kind(column.dtype)
        if self.origin and column.dtype.kind in "iu":
            # Each half is exact as a float, so nothing overflows or is rounded away.
            (high, low), (first_high, first_low) = divmod(column, 2**31), divmod(self.origin, 2**31)
            return (read_numbers(high) - first_high) * 2**31 + (read_numbers(low) - first_low)
        if self.kind.style and column.dtype.kind not in "biufc":
            positions, values = distinct_values(column)
            texts = [value if isinstance(value, str) else "" for value in values]
            numbers = parse_numbers(texts, self.kind.style)
            others = [i for i, value in enumerate(values) if not isinstance(value, str)]
            numbers[others] = read_numbers(pd.Series(values, name=self.name).iloc[others])
            return check_finite(numbers, self.name)[positions]
        return read_numbers(column) - float(self.origin) if self.origin else read_numbers(column)

    def _seconds(self, column: pd.Series) -> np.ndarray:
        is_time = column.dtype.kind == "M"
        if is_time != (self.kind.name == "time"):
            raise self._wrong_kind(column.dtype)
        if isinstance(column.dtype, pd.ArrowDtype):
            column = pd.Series(pd.DatetimeIndex(column) if is_time else pd.TimedeltaIndex(column))
        times = column.array
        if self.zone and times.tz is None and not times.isna().all():
            raise self._no_zone()
        ticks_a_second = np.timedelta64(1, "s") / np.timedelta64(1, times.unit)
        ticks = column.to_numpy(f"{column.dtype.kind}8[{times.unit}]")
        return np.where(np.isnat(ticks), np.nan, ticks.view(np.int64) / ticks_a_second)

    def _parse(self, values: list[Any]) -> np.ndarray:
        """Return the seconds in Python objects or text."""
        if number := [value for value in values if pd.api.types.is_number(value)][:1]:
            raise self._wrong_kind(repr(number[0]))
        if self.kind.name == "duration":
            spans = [v.strftime("%H:%M:%S.%f") if isinstance(v, time) else v for v in values]
            read = pd.to_timedelta(spans, errors="coerce")
        else:
            read = parse_times(values, self.kind.style or ISO)
            if self.zone and read.notna()[0] and pd.Timestamp(values[0]).tz is None:
                raise self._no_zone()
        if read.hasnans and not self.kind.style:
            raise self._wrong_kind(repr(values[read.isna().argmax()]))
        return self._seconds(pd.Series(read))

    def warn_unread(self, column: pd.Series, values: np.ndarray) -> None:
        """Warn of text that did not fit the style learnt, and so became a gap."""
        if self.kind.style and (gaps := np.isnan(values)).any():
            texts = [value for value in distinct_values(column[gaps])[1] if not _is_gap(value)]
            if texts:
                warnings.warn(
                    f"Column {self.name!r} holds {texts[0]!r}, which is not a {self.kind.name} "
                    "as they were written in fit. It counts as missing.",
                    UserWarning,
                    stacklevel=2,
                )

    def _wrong_kind(self, found: Any) -> ValueError:
        return ValueError(
            f"Column {self.name!r} held {self.kind.name}s in fit, but now holds {found}. "
            "Convert it as it was converted for fit."
        )

    def _no_zone(self) -> ValueError:
        return ValueError(
            f"Column {self.name!r} had the time zone {self.zone} in fit, but now has none. "
            "Give it one with tz_localize."
        )


def view(name: str, values: np.ndarray) -> np.ndarray:
    """Return the values themselves, where they are missing, or their place in a cycle."""
    if name == "value":
        return values
    return np.isnan(values).astype(np.float64) if name == "gap" else values % CYCLES[name]


def _typed(column: pd.Series) -> pd.Series:
    """Give a column of Python objects or periods the dtype that its values have."""
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    return column.infer_objects() if column.dtype == object else column


def _is_gap(value: Any) -> bool:
    return value is None or (isinstance(value, str) and is_gap_word(value))
