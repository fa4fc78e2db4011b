"""What columns of numbers, times and durations share."""

import warnings
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from sktorch_tab._graph import Graph, Source
from sktorch_tab._inputs.blocks import Block, NumberBlock
from sktorch_tab._inputs.scales import Scale
from sktorch_tab._inputs.tables.column import Column, Lesson
from sktorch_tab._inputs.tables.key_search import fine_keys
from sktorch_tab._inputs.tables.keys import Key, Search
from sktorch_tab._inputs.tables.profiles import distinct_decoded, is_gap
from sktorch_tab._inputs.tables.views import Gap, Value, View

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

    def learn(self, surveyed: np.ndarray, lesson: Lesson) -> tuple[Self, np.ndarray]:
        candidates = self.candidates(surveyed, lesson)
        seen = self.through((view for view, _ in candidates), surveyed)
        views = [
            (view, Scale.learn(values, lesson.weights, lesson.encoding, n_bins))
            for (view, n_bins), values in zip(candidates, seen, strict=True)
        ]
        return replace(self, views=[(view, scale) for view, scale in views if scale]), surveyed

    def candidates(self, values: np.ndarray, lesson: Lesson) -> list[tuple[View, int]]:
        """Return the views that may be worth having, and the number of ramps for each."""
        return [(Value(), lesson.n_bins), *[(Gap(), 0)] * bool(np.isnan(values).any())]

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
        return replace(self, views=[pair for pair in self.views if pair[0] in (Value(), Gap())])

    def keys(self, reading: int, values: np.ndarray, search: Search) -> list[Key]:
        if not search.supervision or not search.has_ramps:
            return []
        entities = search.entities
        owners = entities.numbers[search.rows] if entities and reading in entities.traits else None
        return fine_keys(reading, values[search.rows], search.supervision, owners)

    def widened(self, column: pd.Series) -> tuple[Self, str | None]:
        values, views = self.survey(column), [view for view, _ in self.views]
        seen = zip(self.views, self.through(views, values), strict=True)
        wider = replace(self, views=[(view, scale.widened(new)) for (view, scale), new in seen])
        if Value() not in views and pd.Series(values).nunique() > 1:
            return wider, "had one value only"
        lacks_flag = Gap() not in views and np.isnan(values).mean() > MAX_UNLEARNT
        return wider, "had no gaps" if lacks_flag else None

    def wrong_kind(self, found: Any) -> ValueError:
        """Return the error for a column that now holds something else."""
        return ValueError(
            f"Column {self.name!r} held {self.kind}s in fit, but now holds {found}. "
            "Convert it as it was converted for fit."
        )

    def warn_unread(self, unread: pd.Series) -> None:
        """Say that these values count as missing, unless they only stand for gaps."""
        if texts := [value for value in distinct_decoded(unread)[1] if not is_gap(value)]:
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
