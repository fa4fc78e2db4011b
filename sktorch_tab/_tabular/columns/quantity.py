"""The base classes of numbers, times and durations, which are all read as one float a row."""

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
from sktorch_tab._tabular.target_encoding.search import fine_groupings
from sktorch_tab._utils.onnx import Graph, Source
from sktorch_tab._utils.scales import Scale
from sktorch_tab._utils.serialization import stored


class View(ABC):
    """A numeric feature that is a function of a column's values."""

    @property
    @abstractmethod
    def label(self) -> str:
        """What `column_kinds_` calls it."""

    @abstractmethod
    def apply(self, values: Any) -> Any:
        """Return the feature for an array of values, or for a `Term` in an ONNX graph."""


@stored("value")
@dataclass(frozen=True)
class Value(View):
    """The values themselves."""

    label = "scaled value"

    def apply(self, values: Any) -> Any:
        return values


@stored("gap")
@dataclass(frozen=True)
class MissingIndicator(View):
    """One where the value is missing, and zero elsewhere."""

    label = "missing indicator"

    def apply(self, values: Any) -> Any:
        return np.isnan(values).astype(np.float64)


@dataclass(frozen=True, kw_only=True)
class Quantity(Column):
    """A column read as float64, with NaN if missing. It keeps the `views` that varied in `fit`."""

    is_ordered = True

    style: str = ""  # How the values were written, if they came as text.
    views: list[tuple[View, Scale]] = field(default_factory=list)

    @abstractmethod
    def parse(self, column: pd.Series) -> np.ndarray:
        """Return the values of `column`, with NaN for text that cannot be parsed."""

    def read_quietly(self, column: pd.Series) -> np.ndarray:
        return self.parse(with_inferred_dtype(column))

    def extract(self, column: pd.Series) -> np.ndarray:
        return self.read_quietly(column)

    def read(self, column: pd.Series) -> np.ndarray:
        values = self.read_quietly(column)
        if self.style and (missing := np.isnan(values)).any():
            self.warn_unparsed(column[missing])
        return values

    def learn(self, extracted: np.ndarray, options: EncodingOptions) -> tuple[Self, np.ndarray]:
        n_bins = self.candidates(extracted, options)
        views = [
            (view, scale)
            for view, feature in zip(n_bins, self.apply_views(n_bins, extracted), strict=True)
            if (scale := Scale.learn(feature, options.weights, options.encoding, n_bins[view]))
        ]
        return replace(self, views=views), extracted

    def candidates(self, values: np.ndarray, options: EncodingOptions) -> dict[View, int]:
        """Return the views to try, with the bins of each one's piecewise-linear encoding."""
        if np.isnan(values).any():
            return {Value(): options.n_bins, MissingIndicator(): 0}
        return {Value(): options.n_bins}

    def apply_views(self, views: Iterable[View], values: np.ndarray) -> Iterator[np.ndarray]:
        """Yield each of these views of `values`."""
        return (view.apply(values) for view in views)

    def blocks(self) -> list[Block]:
        return [NumberBlock(v.label, (self.position,), s.knots, s) for v, s in self.views]

    def encode(self, values: np.ndarray) -> list[np.ndarray]:
        return [view.apply(values) for view, _ in self.views]

    def onnx_parse(self, graph: Graph, source: Source, spellings: list[str]) -> str:
        """Add the parsing of a text input to the graph, as a lookup of the texts seen in `fit`."""
        if not spellings:
            raise ValueError(
                f"Column {source.name!r} is read both as categories and as {self.kind}s, which "
                "ONNX cannot do exactly. Convert it, or name it in categorical_features."
            )
        return source.matched(graph, spellings, self.read_quietly)

    def monotonic(self) -> Self:
        kept = (Value(), MissingIndicator())
        return replace(self, views=[(view, scale) for view, scale in self.views if view in kept])

    def groupings(self, index: int, values: np.ndarray, search: Search) -> list[Grouping]:
        if not search.cross_fitting or not search.is_piecewise_linear:
            return []
        entities = search.entities
        owners = (
            entities.numbers[search.rows]
            if entities and index in entities.constant_columns
            else None
        )
        return fine_groupings(index, values[search.rows], search.cross_fitting, owners)

    def widened(self, column: pd.Series) -> tuple[Self, str | None]:
        values = self.read_quietly(column)
        scales = dict(self.views)
        features = zip(scales, self.apply_views(scales, values), strict=True)
        wider = replace(self, views=[(view, scales[view].widened(new)) for view, new in features])
        if Value() not in scales and pd.Series(values).nunique() > 1:
            return wider, "had one value only"
        is_mostly_missing = MissingIndicator() not in scales and np.isnan(values).mean() > 0.5
        return wider, "had no missing values" if is_mostly_missing else None

    def wrong_kind(self, found: Any) -> ValueError:
        """Return the error for a column that now holds something else."""
        return ValueError(
            f"Column {self.name!r} held {self.kind}s in fit, but now holds {found}. "
            "Convert it as it was converted for fit."
        )

    def warn_unparsed(self, unparsed: pd.Series) -> None:
        """Warn that these values count as missing, unless all are markers such as "n/a"."""
        if texts := [value for value in distinct_decoded(unparsed)[1] if not is_missing(value)]:
            warnings.warn(
                f"Column {self.name!r} holds {texts[0]!r:.60}, which is not a {self.kind} "
                "as they were written in fit. It counts as missing.",
                UserWarning,
                stacklevel=2,
            )


def with_inferred_dtype(column: pd.Series) -> pd.Series:
    """Give a column of Python objects or periods the dtype that its values have."""
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    return column.infer_objects() if column.dtype == object else column


@dataclass(frozen=True, kw_only=True)
class Seconds(Quantity):
    """A column of times or durations, read as seconds from pandas' dtypes, objects or text."""

    dtype_kind: ClassVar[str]  # As in NumPy: "M" for times, and "m" for durations.

    @abstractmethod
    def convert(self, values: list[Any]) -> pd.Index:
        """Return Python objects or text in pandas' own type, with NaT for what cannot be read."""

    def parse(self, column: pd.Series) -> np.ndarray:
        if column.dtype.kind in "mM":
            return self.seconds(column)
        positions, values = distinct_decoded(column)
        seconds = np.full(len(values), np.nan)
        if indices := [index for index, value in enumerate(values) if not is_missing(value)]:
            present = [values[index] for index in indices]
            if number := [value for value in present if pd.api.types.is_number(value)][:1]:
                raise self.wrong_kind(repr(number[0]))
            converted = self.convert(present)
            if converted.hasnans and not self.style:
                raise self.wrong_kind(repr(present[converted.isna().argmax()]))
            seconds[indices] = self.seconds(pd.Series(converted))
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
        ticks_per_second = np.timedelta64(1, "s") / np.timedelta64(1, unit)
        return np.where(np.isnat(ticks), np.nan, ticks.view(np.int64) / ticks_per_second)
