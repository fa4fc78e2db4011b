"""What times and durations share: both are read as seconds."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from sktorch_tab._inputs.tables.profiles import distinct_decoded, is_gap
from sktorch_tab._inputs.tables.quantity import Quantity


@dataclass(frozen=True, kw_only=True)
class Seconds(Quantity):
    """A column of pandas' times or spans, or of objects or text that stand for them."""

    dtype_kind: ClassVar[str]

    @abstractmethod
    def convert(self, values: list[Any]) -> pd.Index:
        """Return Python objects or text in pandas' own type, with NaT for what cannot be read."""

    def parse(self, column: pd.Series) -> np.ndarray:
        if column.dtype.kind in "mM":
            return self.seconds(column)
        positions, values = distinct_decoded(column)
        seconds = np.full(len(values), np.nan)
        if places := [place for place, value in enumerate(values) if not is_gap(value)]:
            present = [values[place] for place in places]
            if number := [value for value in present if pd.api.types.is_number(value)][:1]:
                raise self.wrong_kind(repr(number[0]))
            converted = self.convert(present)
            if converted.hasnans and not self.style:
                raise self.wrong_kind(repr(present[converted.isna().argmax()]))
            seconds[places] = self.seconds(pd.Series(converted))
        return seconds[positions]

    def seconds(self, column: pd.Series) -> np.ndarray:
        """Return the seconds in a column of pandas' own type."""
        if column.dtype.kind != self.dtype_kind:
            raise self.wrong_kind(column.dtype)
        if isinstance(column.dtype, pd.ArrowDtype):
            index = pd.DatetimeIndex if self.dtype_kind == "M" else pd.TimedeltaIndex
            column = pd.Series(index(column))
        unit = column.array.unit
        ticks = column.to_numpy(f"{self.dtype_kind}8[{unit}]")
        ticks_a_second = np.timedelta64(1, "s") / np.timedelta64(1, unit)
        return np.where(np.isnat(ticks), np.nan, ticks.view(np.int64) / ticks_a_second)
