"""The numbers that a network gets of one quantity.

What columns of numbers, times and durations share.

What times and durations share: both are read as seconds.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from sktorch_tab._tabular.columns.column import Block, Column, EncodingOptions, NumberBlock
from sktorch_tab._tabular.columns.profile import distinct_decoded, is_missing
from sktorch_tab._tabular.target_encoding.groupings import Grouping, Search
from sktorch_tab._tabular.target_encoding.search import fine_keys
from sktorch_tab._utils.onnx import Graph, Source
from sktorch_tab._utils.scales import Scale
from sktorch_tab._utils.serialization import stored


class View(ABC):
    """A function of a quantity's values."""

    @property
    @abstractmethod
    def words(self) -> str:
        """What `column_kinds_` calls it."""

    @abstractmethod
    def of(self, values: np.ndarray) -> np.ndarray:
        """Return the view of `values`."""

    @abstractmethod
    def to_onnx(self, graph: Graph, values: str) -> str:
        """Return what `of` gives."""


@stored("value")
@dataclass(frozen=True)
class Value(View):
    """The values themselves."""

    words = "scaled value"

    def of(self, values: np.ndarray) -> np.ndarray:
        return values

    def to_onnx(self, graph: Graph, values: str) -> str:
        return values


@stored("gap")
@dataclass(frozen=True)
class MissingIndicator(View):
    """One where the value is missing."""

    words = "gap flag"

    def of(self, values: np.ndarray) -> np.ndarray:
        return np.isnan(values).astype(np.float64)

    def to_onnx(self, graph: Graph, values: str) -> str:
        return graph.cast(graph("IsNaN", values), np.float64)


@stored("cycle")
@dataclass(frozen=True)
class Cycle(View):
    """The place in a cycle of fixed length, in UTC. Only models in older files have it."""

    name: str
    period: float

    @property
    def words(self) -> str:
        return f"{self.name} cycle"

    def of(self, values: np.ndarray) -> np.ndarray:
        return values % self.period

    def to_onnx(self, graph: Graph, values: str) -> str:
        whole = graph("Mul", graph("Floor", graph("Div", values, self.period)), self.period)
        return graph("Sub", values, whole)


# Where more of a later chunk than this is gaps, and gaps have no flag, a warning says so.
MAX_UNLEARNT = 0.5


@dataclass(frozen=True, kw_only=True)
class Quantity(Column):
    """A column read as float64, with NaN for gaps. It has the `views` of itself that varied."""

    has_order = True

    style: str = ""  # How the values were written, if they came as text.
    views: list[tuple[View, Scale]] = field(default_factory=list)

    @abstractmethod
    def parse(self, column: pd.Series) -> np.ndarray:
        """Return the values of `column`."""

    def survey(self, column: pd.Series) -> np.ndarray:
        return self.parse(typed(column))

    def read(self, column: pd.Series) -> np.ndarray:
        values = self.parse(typed(column))
        if self.style and (gaps := np.isnan(values)).any():
            self.warn_unread(column[gaps])
        return values

    def learn(self, surveyed: np.ndarray, options: EncodingOptions) -> tuple[Self, np.ndarray]:
        candidates = self.candidates(surveyed, options)
        seen = self.through((view for view, _ in candidates), surveyed)
        views = [
            (view, Scale.learn(values, options.weights, options.encoding, n_bins))
            for (view, n_bins), values in zip(candidates, seen, strict=True)
        ]
        return replace(self, views=[(view, scale) for view, scale in views if scale]), surveyed

    def candidates(self, values: np.ndarray, options: EncodingOptions) -> list[tuple[View, int]]:
        """Return the views that may be worth having, and the number of ramps for each."""
        return [
            (Value(), options.n_bins),
            *[(MissingIndicator(), 0)] * bool(np.isnan(values).any()),
        ]

    def through(self, views: Iterable[View], values: np.ndarray) -> Iterator[np.ndarray]:
        """Yield each of these views of `values`."""
        return (view.of(values) for view in views)

    def blocks(self) -> list[Block]:
        return [NumberBlock(v.words, (self.position,), s.knots, s) for v, s in self.views]

    def encode(self, values: np.ndarray) -> list[np.ndarray]:
        return [view.of(values) for view, _ in self.views]

    def onnx_encode(self, graph: Graph, values: str) -> list[str]:
        return [view.to_onnx(graph, values) for view, _ in self.views]

    def onnx_parse(self, graph: Graph, source: Source, spellings: list[str]) -> str:
        """Return the values of a text input. `spellings` are the few texts that it had in fit."""
        if not spellings:
            raise ValueError(
                f"Column {source.name!r} is read both as categories and as {self.kind}s, which "
                "ONNX cannot do exactly. Convert it, or name it in categorical_features."
            )
        return source.matched(graph, spellings, self.survey)

    def in_order(self) -> Self:
        return replace(
            self, views=[pair for pair in self.views if pair[0] in (Value(), MissingIndicator())]
        )

    def keys(self, reading: int, values: np.ndarray, search: Search) -> list[Grouping]:
        if not search.cross_fitting or not search.has_ramps:
            return []
        entities = search.entities
        owners = entities.numbers[search.rows] if entities and reading in entities.traits else None
        return fine_keys(reading, values[search.rows], search.cross_fitting, owners)

    def widened(self, column: pd.Series) -> tuple[Self, str | None]:
        values, views = self.survey(column), [view for view, _ in self.views]
        seen = zip(self.views, self.through(views, values), strict=True)
        wider = replace(self, views=[(view, scale.widened(new)) for (view, scale), new in seen])
        if Value() not in views and pd.Series(values).nunique() > 1:
            return wider, "had one value only"
        lacks_flag = MissingIndicator() not in views and np.isnan(values).mean() > MAX_UNLEARNT
        return wider, "had no gaps" if lacks_flag else None

    def wrong_kind(self, found: Any) -> ValueError:
        """Return the error for a column that now holds something else."""
        return ValueError(
            f"Column {self.name!r} held {self.kind}s in fit, but now holds {found}. "
            "Convert it as it was converted for fit."
        )

    def warn_unread(self, unread: pd.Series) -> None:
        """Say that these values count as missing, unless they only stand for gaps."""
        if texts := [value for value in distinct_decoded(unread)[1] if not is_missing(value)]:
            warnings.warn(
                f"Column {self.name!r} holds {texts[0]!r:.60}, which is not a {self.kind} "
                "as they were written in fit. It counts as missing.",
                UserWarning,
                stacklevel=2,
            )


def typed(column: pd.Series) -> pd.Series:
    """Give a column of Python objects or periods the dtype that its values have."""
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    return column.infer_objects() if column.dtype == object else column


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
        if places := [place for place, value in enumerate(values) if not is_missing(value)]:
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
