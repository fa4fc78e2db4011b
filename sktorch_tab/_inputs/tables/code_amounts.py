"""Text such as "64587" or "12B" as an amount, beside its reading as a level."""

import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from sktorch_tab._frames.levels import level_key
from sktorch_tab._frames.one_row import OneRow
from sktorch_tab._graph import Graph, Source
from sktorch_tab._inputs.tables.parsed_text import ParsedText
from sktorch_tab._inputs.tables.profiles import distinct_decoded
from sktorch_tab._inputs.tables.shapes import Shapes
from sktorch_tab._storage.records import stored

_PLAIN = r"-?[0-9]{1,30}(?:\.[0-9]{1,30})?"
_DIGITS = re.compile("[0-9]{1,15}")


@stored("code amount column")
@dataclass(frozen=True, kw_only=True)
class CodeAmount(ParsedText):
    """Unless it had letters in `fit`, it reads plain numbers only, as an ONNX graph can too."""

    has_letters: bool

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

    def widened(self, column: pd.Series) -> tuple[Self, str | None]:
        amount, cause = self.amount.widened(pd.Series(self.read(column), name=self.name))
        return replace(self, amount=amount), cause

    def excess(self, values: np.ndarray) -> float:
        """A new code may lie anywhere."""
        return 0.0

    def onnx_excess(self, graph: Graph, values: str) -> float:
        return 0.0

    def onnx_read(self, graph: Graph, source: Source) -> str:
        if self.has_letters or getattr(source, "steps", None):
            raise ValueError(
                f"Column {source.name!r} is read both as codes and as amounts, which ONNX cannot "
                "do exactly. Convert it to numbers, or name it in categorical_features."
            )
        texts = graph("Unsqueeze", source.name, [1])
        is_plain = graph("RegexFullMatch", texts, pattern=f" *{_PLAIN} *")
        return graph.cast(graph("Where", is_plain, texts, np.array(["NaN"], object)), np.float64)
