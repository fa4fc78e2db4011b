"""Text that is categorical and also spells a number, such as "3.10", "3+" or "28-34"."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from sktorch_tab._graph import Graph, Source
from sktorch_tab._inputs.blocks import Block
from sktorch_tab._inputs.tables.column import Column, Lesson
from sktorch_tab._inputs.tables.quantity import Quantity
from sktorch_tab._storage.records import stored

# Values that repeat get their detail as categories, so their numbers need only give the trend.
MAX_BINS_BESIDE_LEVELS = 4


@stored("parsed text column")
@dataclass(frozen=True, kw_only=True)
class ParsedText(Column):
    """The number in each text, beside the column's reading as categories.

    It holds a quantity instead of being one, since labels are no measurements of an entity.
    """

    kind = "number"
    onnx_form = "text"
    has_order = True

    amount: Quantity
    repeats: bool  # Whether the categories have enough rows to be learnt one by one.
    spellings: list[str] = field(default_factory=list)  # For the amount's `onnx_parse`.

    def read(self, column: pd.Series) -> np.ndarray:
        """Text that is no number is an ordinary category, so it needs no warning."""
        return self.amount.survey(column)

    def identity(self, surveyed: np.ndarray) -> np.ndarray | None:
        """Values that repeat are told apart as categories."""
        codes = pd.factorize(surveyed, use_na_sentinel=False)[0]
        is_single = np.bincount(codes)[codes] == 1
        return np.where(is_single, codes, -1) if is_single.any() and not self.repeats else None

    def learn(self, surveyed: np.ndarray, lesson: Lesson) -> tuple[Self, np.ndarray]:
        if self.repeats:
            lesson = replace(lesson, n_bins=min(lesson.n_bins, MAX_BINS_BESIDE_LEVELS))
        return replace(self, amount=self.amount.learn(surveyed, lesson)[0]), surveyed

    def blocks(self) -> list[Block]:
        return self.amount.blocks()

    def encode(self, values: np.ndarray) -> list[np.ndarray]:
        return self.amount.encode(values)

    def widened(self, column: pd.Series) -> tuple[Self, str | None]:
        return replace(self, amount=self.amount.widened(column)[0]), None

    def excess(self, values: Any) -> np.ndarray | float:
        return self.amount.excess(values)

    def onnx_excess(self, graph: Graph, values: str) -> str | float:
        return self.amount.onnx_excess(graph, values)

    def onnx_read(self, graph: Graph, source: Source) -> str:
        if getattr(source, "steps", None):  # A pipeline leaves only a few texts.
            return source.matched(graph, [], self.read)
        return self.amount.onnx_parse(graph, source, self.spellings)

    def onnx_encode(self, graph: Graph, values: str) -> list[str]:
        return self.amount.onnx_encode(graph, values)
