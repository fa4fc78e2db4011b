"""Records that no fit makes any more, and that serve only the models in older files."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sktorch_tab._tabular.columns.categories import CategoricalColumn
from sktorch_tab._tabular.columns.numbers import NumberColumn
from sktorch_tab._tabular.columns.quantity import View
from sktorch_tab._tabular.columns.text import TextColumn
from sktorch_tab._tabular.parsing.numbers import tidy
from sktorch_tab._utils.categories import CategoryIndex, distinct_values, undecoded_key
from sktorch_tab._utils.frames import read_numbers
from sktorch_tab._utils.serialization import stored


@stored("cycle")
@dataclass(frozen=True)
class Cycle(View):
    """The seconds into a period of fixed length, in UTC. Format 1 had no calendar features."""

    name: str
    period: float

    @property
    def label(self) -> str:
        return f"{self.name} cycle"

    def apply(self, values: Any) -> Any:
        return values - np.floor(values / self.period) * self.period


@stored("number column without units")
@dataclass(frozen=True, kw_only=True)
class NumberColumnWithoutUnits(NumberColumn):
    """Numbers in text with at most a currency or percent sign. It must never parse more."""

    def parse_objects(self, values: list[Any]) -> np.ndarray:
        mark = self.style
        separators = ", '" if mark == "." else ". '"
        grouped = rf"[1-9]\d{{0,2}}(?:[{separators}]\d{{2,3}})*[{separators}]\d{{3}}"
        digits = rf"(?:(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
        pattern = re.compile(rf"[-+]?(?:{digits}|(?i:infinity|inf))")
        to_plain = str.maketrans(mark, ".", separators)

        def parse(text: str) -> float:
            bare = re.sub(r"^([-+]?)[$€£¥] ?| ?[$€£¥%]$", r"\1", tidy(text).replace("\u2212", "-"))
            return float(bare.translate(to_plain)) if pattern.fullmatch(bare) else np.nan

        numbers = [parse(value) if isinstance(value, str) else value for value in values]
        return read_numbers(pd.Series(numbers, name=self.name, dtype=object))


@stored("exact levels column")
@dataclass(frozen=True, kw_only=True)
class ExactCategoricalColumn(CategoricalColumn):
    """Categories that match no other case or spelling of themselves."""

    @cached_property
    def _index(self) -> CategoryIndex:
        return CategoryIndex(self.categories, None)


@stored("letters text column")
@dataclass(frozen=True, kw_only=True)
class LettersTextColumn(TextColumn):
    """Text whose words are runs of letters, or single Chinese and Japanese characters."""

    def extract(self, column: pd.Series) -> tuple[np.ndarray, list[str]]:
        positions, values = distinct_values(column)
        return positions % len(values), [undecoded_key(value) for value in values]

    def patterns(self) -> list[re.Pattern[str]]:
        signs = "\u3040-\u30ff\u4e00-\u9fff"
        return [re.compile(rf"[{signs}]|[^\W{signs}]+")]
