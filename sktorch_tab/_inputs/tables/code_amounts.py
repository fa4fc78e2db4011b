"""Text such as "64587" or "12B" as an amount, beside its reading as a level."""

import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from sktorch_tab._frames.levels import level_key
from sktorch_tab._frames.one_row import OneRow
from sktorch_tab._graph import Graph, Source
from sktorch_tab._inputs.blocks import Block
from sktorch_tab._inputs.tables.column import Column, Lesson
from sktorch_tab._inputs.tables.profiles import distinct_decoded
from sktorch_tab._inputs.tables.quantity import Quantity
from sktorch_tab._inputs.tables.shapes import Shapes
from sktorch_tab._storage.records import stored

# Values that repeat get their detail as levels, so their amounts need only give the trend.
MAX_BINS_BESIDE_LEVELS = 4
_PLAIN = r"-?[0-9]{1,30}(?:\.[0-9]{1,30})?"
_DIGITS = re.compile("[0-9]{1,15}")


@stored("code amount column")
@dataclass(frozen=True, kw_only=True)
class CodeAmount(Column):
    """It holds a quantity instead of being one, since codes are no measurements of an entity.

    Unless it had letters in `fit`, it reads plain numbers only, as an ONNX graph can too.
    """

    kind = "number"
    onnx_form = "text"
    has_order = True

    amount: Quantity
    has_letters: bool
    repeats: bool

    def read(self, column: pd.Series) -> np.ndarray:
        """A code that is no number is an ordinary level. Only a number that is lost warns."""
        positions, values = distinct_decoded(column)
        texts = [value if isinstance(value, str) else level_key(value) for value in values]
        numbers = self.amount.parse(pd.Series(texts, name=self.name, dtype=object))
        if self.has_letters:
            return numbers[positions]
        shapes = Shapes(texts)
        is_plain = np.array([bool(re.fullmatch(_PLAIN, s)) for s in shapes.distinct])[shapes.codes]
        if (is_lost := ~is_plain & ~np.isnan(numbers)).any():
            self.amount.warn_unread(pd.Series(texts)[is_lost])
        return np.where(is_plain, numbers, np.nan)[positions]

    def read_one(self, row: OneRow) -> np.ndarray:
        value = row.values[self.position]
        if type(value) in (str, int) and not self.has_letters and _DIGITS.fullmatch(str(value)):
            return np.array([float(value)])
        return super().read_one(row)

    def identity(self, surveyed: np.ndarray) -> np.ndarray | None:
        """Values that repeat are told apart as levels."""
        codes = pd.factorize(surveyed, use_na_sentinel=False)[0]
        return None if self.repeats else np.where(np.bincount(codes)[codes] == 1, codes, -1)

    def learn(self, surveyed: np.ndarray, lesson: Lesson) -> tuple[Self, np.ndarray]:
        if self.repeats:
            lesson = replace(lesson, n_bins=min(lesson.n_bins, MAX_BINS_BESIDE_LEVELS))
        return replace(self, amount=self.amount.learn(surveyed, lesson)[0]), surveyed

    def blocks(self) -> list[Block]:
        return self.amount.blocks()

    def encode(self, values: np.ndarray) -> list[np.ndarray]:
        return self.amount.encode(values)

    def widened(self, column: pd.Series) -> tuple[Self, str | None]:
        amount, cause = self.amount.widened(pd.Series(self.read(column), name=self.name))
        return replace(self, amount=amount), cause

    def onnx_read(self, graph: Graph, source: Source) -> str:
        if self.has_letters or getattr(source, "steps", None):
            raise ValueError(
                f"Column {source.name!r} is read both as codes and as amounts, which ONNX cannot "
                "do exactly. Convert it to numbers, or name it in categorical_features."
            )
        texts = graph("Unsqueeze", source.name, [1])
        is_plain = graph("RegexFullMatch", texts, pattern=f" *{_PLAIN} *")
        return graph.cast(graph("Where", is_plain, texts, np.array(["NaN"], object)), np.float64)

    def onnx_encode(self, graph: Graph, values: str) -> list[str]:
        return self.amount.onnx_encode(graph, values)
