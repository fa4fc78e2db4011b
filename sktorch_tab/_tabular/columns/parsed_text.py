"""Encoders for text that is read in two ways: as categories, and as numbers or dates."""

import re
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from sktorch_tab._tabular.columns.categories import CategoricalColumn
from sktorch_tab._tabular.columns.column import TREND_BINS, Block, Column, EncodingOptions
from sktorch_tab._tabular.columns.profile import distinct_decoded
from sktorch_tab._tabular.columns.quantity import Quantity
from sktorch_tab._tabular.parsing.numbers import Shapes, onnx_plain_numbers
from sktorch_tab._utils.categories import category_key, distinct_values
from sktorch_tab._utils.onnx import Graph, Source
from sktorch_tab._utils.records import OneRow
from sktorch_tab._utils.serialization import stored

_PLAIN = r"-?[0-9]{1,30}(?:\.[0-9]{1,30})?"
_DIGITS = re.compile("[0-9]{1,15}")


@stored("parsed text column")
@dataclass(frozen=True, kw_only=True)
class ParsedText(Column):
    """The number in texts such as "3.10", "3+" or "28-34", which are also read as categories.

    It wraps a `Quantity` instead of subclassing it, because `Schema.find_entities` takes every
    `Quantity` for a measurement, and these are labels.
    """

    kind = "number"
    onnx_form = "text"
    is_ordered = True

    amount: Quantity
    repeats: bool  # Whether the categories have enough rows to be learnt one by one.
    spellings: list[str] = field(default_factory=list)  # For the amount's `onnx_parse`.

    def read(self, column: pd.Series) -> np.ndarray:
        """Text that is no number is an ordinary category, so it needs no warning."""
        return self.amount.read_quietly(column)

    def duplicate_key(self, extracted: np.ndarray) -> np.ndarray | None:
        """Only values that occur once matter here. The categories cover the repeated ones."""
        codes = pd.factorize(extracted, use_na_sentinel=False)[0]
        is_single = np.bincount(codes)[codes] == 1
        return np.where(is_single, codes, -1) if is_single.any() and not self.repeats else None

    def learn(self, extracted: np.ndarray, options: EncodingOptions) -> tuple[Self, np.ndarray]:
        if self.repeats:  # The categories give the detail, so the number only adds the trend.
            options = replace(options, n_bins=min(options.n_bins, TREND_BINS))
        return replace(self, amount=self.amount.learn(extracted, options)[0]), extracted

    def blocks(self) -> list[Block]:
        return self.amount.blocks()

    def encode(self, values: np.ndarray) -> list[np.ndarray]:
        return self.amount.encode(values)

    def widened(self, column: pd.Series) -> tuple[Self, str | None]:
        return replace(self, amount=self.amount.widened(column)[0]), None

    def excess(self, values: Any) -> Any:
        return self.amount.excess(values)

    def onnx_read(self, graph: Graph, source: Source) -> str:
        if getattr(source, "steps", None):  # A pipeline's transformers leave only a few texts.
            return source.matched(graph, [], self.read)
        return self.amount.onnx_parse(graph, source, self.spellings)


@stored("unread words column")
@dataclass(frozen=True, kw_only=True)
class WordsAmongDates(CategoricalColumn):
    """Words such as "never" and "pending" in a column of dates, which would all parse as missing.

    Each of `words` is a category, and all other values, the dates included, share one more.
    """

    words: list[str]

    def extract(self, column: pd.Series) -> pd.Categorical:
        return super().extract(self._words_alone(column))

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


@stored("code amount column")
@dataclass(frozen=True, kw_only=True)
class CodeAmount(ParsedText):
    """The number in texts such as "64587" or "12B", which may be codes or amounts.

    If there were no letters in `fit`, only plain numbers are parsed, so that ONNX can do the same.
    """

    has_letters: bool

    def read(self, column: pd.Series) -> np.ndarray:
        """Warn only of numbers that are not plain. Any other text is an ordinary category."""
        positions, values = distinct_decoded(column)
        texts = [value if isinstance(value, str) else category_key(value) for value in values]
        numbers = self.amount.parse(pd.Series(texts, name=self.name, dtype=object))
        if self.has_letters:
            return numbers[positions]
        is_plain = Shapes(texts).mask(lambda shape: re.fullmatch(_PLAIN, shape))
        if (is_dropped := ~is_plain & ~np.isnan(numbers)).any():
            self.amount.warn_unparsed(pd.Series(texts)[is_dropped])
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
        """A new code outside the training range is no extrapolation."""
        return 0.0

    def onnx_read(self, graph: Graph, source: Source) -> str:
        if self.has_letters or getattr(source, "steps", None):
            raise ValueError(
                f"Column {source.name!r} is read both as codes and as amounts, which ONNX cannot "
                "do exactly. Convert it to numbers, or name it in categorical_features."
            )
        return onnx_plain_numbers(graph, graph("Unsqueeze", source.name, [1]), _PLAIN)
