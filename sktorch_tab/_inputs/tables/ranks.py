"""The rank of each level of an ordered categorical."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from sktorch_tab._frames.level_index import LevelIndex
from sktorch_tab._frames.levels import MISSING, level_key
from sktorch_tab._graph import Graph, Source
from sktorch_tab._inputs.blocks import Block, NumberBlock
from sktorch_tab._inputs.scales import Scale
from sktorch_tab._inputs.tables.column import Column, Lesson
from sktorch_tab._inputs.tables.levels import MAX_EMBEDDED, LevelColumn, look_up
from sktorch_tab._inputs.tables.profiles import FEW
from sktorch_tab._storage.records import stored


@stored("rank column")
@dataclass(frozen=True, kw_only=True)
class RankColumn(Column):
    """Each value's place in the order that the dtype had in `fit`, and NaN for any other.

    It goes beside a reading as levels, which tells a gap from a middling rank.
    """

    kind = "rank"
    onnx_form = "text"
    has_order = is_rank = True

    levels: list[str]  # The lowest first, with those that no training row had.
    scale: Scale | None = None

    @classmethod
    def beside(cls, readings: Sequence[Column], column: pd.Series) -> list[Column]:
        """Return the rank of a column that is read as levels, if they have an order."""
        dtype = column.dtype
        if not isinstance(dtype, pd.CategoricalDtype) or not dtype.ordered:
            return []
        if column.count() > FEW and column.dropna().is_unique:  # Identifiers, or the rows' texts.
            return []
        levels = [level_key(value) for value in dtype.categories.tolist()]
        return [
            cls(position=reading.position, name=reading.name, levels=levels)
            for reading in readings
            if isinstance(reading, LevelColumn)
        ]

    def identity(self, surveyed: np.ndarray) -> None:
        """The levels tell the rows apart already."""

    def learn(self, surveyed: np.ndarray, lesson: Lesson) -> tuple[Self, Any]:
        places = np.nan_to_num(surveyed + 1).astype(int)  # From 1 on, with 0 for missing.
        counts = np.bincount(places[lesson.distinct], minlength=len(self.levels) + 1)[1:]
        # A long list that was collected from the rows would name each of them, so it keeps only the
        # categories of several rows. A scale, written apart from them, shows in its unused steps.
        is_scale = len(counts) <= MAX_EMBEDDED or np.sum(counts == 0) >= np.sum(counts == 1)
        kept = np.flatnonzero(is_scale | (counts > 1))
        ranks = np.full(len(counts) + 1, np.nan)
        ranks[kept + 1] = np.arange(len(kept))
        values = ranks[places]
        scale = Scale.learn(values, lesson.weights, lesson.encoding, lesson.n_bins)
        return replace(self, levels=[self.levels[rank] for rank in kept], scale=scale), values

    def read(self, column: pd.Series) -> np.ndarray:
        return self._ranks[look_up(column, self._index)]

    def blocks(self) -> list[Block]:
        if not self.scale:
            return []
        return [NumberBlock("rank", (self.position,), self.scale.knots, self.scale)]

    def encode(self, values: np.ndarray) -> list[np.ndarray]:
        return [values]

    def widened(self, column: pd.Series) -> tuple[Self, str | None]:
        return replace(self, scale=self.scale and self.scale.widened(self.read(column))), None

    def onnx_read(self, graph: Graph, source: Source) -> str:
        return source.matched(graph, self.levels, self.read)

    def onnx_encode(self, graph: Graph, values: str) -> list[str]:
        return [values]

    @cached_property
    def _index(self) -> LevelIndex:
        return LevelIndex(self.levels, [])

    @cached_property
    def _ranks(self) -> np.ndarray:
        ranks = (np.nan if level == MISSING else rank for rank, level in enumerate(self.levels))
        return np.array([np.nan, *ranks])
