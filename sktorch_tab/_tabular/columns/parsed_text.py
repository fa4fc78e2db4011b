"""Text that is categorical and also spells a number, such as "3.10", "3+" or "28-34".

Words among dates, such as "never" and "pending", which all parse as missing.

Text such as "64587" or "12B" as an amount, beside its reading as a level.
"""

import re
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from sktorch_tab._tabular.columns.categories import CategoricalColumn
from sktorch_tab._tabular.columns.column import Block, Column, EncodingOptions
from sktorch_tab._tabular.columns.profile import distinct_decoded
from sktorch_tab._tabular.columns.quantity import Quantity
from sktorch_tab._tabular.parsing.numbers import Shapes
from sktorch_tab._utils.categories import category_key, distinct_values
from sktorch_tab._utils.onnx import Graph, Source
from sktorch_tab._utils.records import OneRow
from sktorch_tab._utils.serialization import stored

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

    def learn(self, surveyed: np.ndarray, options: EncodingOptions) -> tuple[Self, np.ndarray]:
        if self.repeats:
            options = replace(options, n_bins=min(options.n_bins, MAX_BINS_BESIDE_LEVELS))
        return replace(self, amount=self.amount.learn(surveyed, options)[0]), surveyed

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


@stored("unread words column")
@dataclass(frozen=True, kw_only=True)
class UnreadWords(CategoricalColumn):
    """A category for each of `words`, and one for all the rest, so that no date becomes one."""

    words: list[str]

    def survey(self, column: pd.Series) -> pd.Categorical:
        return super().survey(self._words_alone(column))

    def read(self, column: pd.Series) -> np.ndarray:
        return super().read(self._words_alone(column))

    def read_one(self, row: OneRow) -> np.ndarray:
        return self.read(row.column(self.position))

    def onnx_read(self, graph: Graph, source: Source) -> str:
        raise ValueError(
            f"Column {source.name!r} holds words such as {self.words[0]!r} among its dates, which "
            "a float64 input cannot carry. Move them to a column of their own."
        )

    def _words_alone(self, column: pd.Series) -> pd.Series:
        positions, values = distinct_values(column)
        texts = pd.Series([category_key(value) for value in values], name=self.name, dtype=object)
        return texts.where(texts.isin(self.words)).iloc[positions]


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
        texts = [value if isinstance(value, str) else category_key(value) for value in values]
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
