"""Columns of numbers, also where they come as text."""

import math
import re
from dataclasses import dataclass, field
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from sktorch_tab._tabular.columns.categories import CategoricalColumn
from sktorch_tab._tabular.columns.column import Column
from sktorch_tab._tabular.columns.identifiers import is_unique_id
from sktorch_tab._tabular.columns.parsed_text import CodeAmount, ParsedText
from sktorch_tab._tabular.columns.profile import MIN_READABLE_SHARE, Profile, distinct_decoded
from sktorch_tab._tabular.columns.quantity import Quantity, Value
from sktorch_tab._tabular.parsing.number_styles import NumberStyle
from sktorch_tab._tabular.parsing.numbers import (
    Shapes,
    onnx_parse_numbers,
    parse_as_format_1,
    parse_numbers,
)
from sktorch_tab._tabular.parsing.units import Units
from sktorch_tab._utils.frames import check_finite, read_numbers
from sktorch_tab._utils.onnx import Graph, Source
from sktorch_tab._utils.records import PLAIN_NUMBERS, OneRow

# With fewer numbers among its distinct values than this, a column is not worth a closer look.
MIN_NUMBER_SHARE = 0.25
# A scale fits if it puts plain numbers no further than this share beyond the percentages in fit.
PERCENT_MARGIN = 0.25
# No tuning: it only keeps the bounds for an absurd number finite.
_MAX_EXCESS = 1e6


@dataclass(frozen=True, kw_only=True)
class NumberColumn(Quantity):
    """Numbers. For those that came as text, `style` is the decimal mark."""

    kind = "number"

    origin: int = 0  # Taken off integers that are too large for a float.
    units: Units | None = None  # Without them, text may have only a sign such as $ or %.
    percent_range: list[float] = field(default_factory=list)  # Set if they were percentages.

    @classmethod
    def recognise(cls, profile: Profile) -> list[Column]:
        if profile.holds("biufc", (Real, Decimal, np.bool_)):
            return [cls(**profile.where, origin=_origin(profile.column))]
        if not any(re.search(r"\d", text) for text in profile.sample):
            return []
        if all(s.is_read.mean() < MIN_NUMBER_SHARE for s in NumberStyle.both(profile.sampled)):
            return []
        return _readings(profile, *NumberStyle.both(profile.written))

    def parse(self, column: pd.Series) -> np.ndarray:
        if column.dtype.kind in "mM":
            raise self.wrong_kind(column.dtype)
        if self.origin and column.dtype.kind in "iu":
            # Each half is exact as a float, so nothing overflows or is rounded away.
            (high, low), (first_high, first_low) = divmod(column, 2**31), divmod(self.origin, 2**31)
            return (read_numbers(high) - first_high) * 2**31 + (read_numbers(low) - first_low)
        if self.style and column.dtype.kind not in "biufc":
            positions, values = distinct_decoded(column)
            return check_finite(self._written(values), self.name)[positions]
        if self.percent_range:
            return self._as_percentages(read_numbers(column))
        return read_numbers(column) - float(self.origin) if self.origin else read_numbers(column)

    def read_one(self, row: OneRow) -> np.ndarray:
        value = row.values[self.position]
        if not (self.origin or self.style or self.percent_range):
            if value is None:
                return np.array([np.nan])
            if type(value) in PLAIN_NUMBERS and not math.isinf(value):
                return np.array([float(value)])
        return super().read_one(row)

    def excess(self, values: np.ndarray) -> np.ndarray | float:
        scale = dict(self.views).get(Value())
        if not scale:
            return 0.0
        scaled = (values - scale.center) / scale.spread
        beyond = np.fmax(np.fmax(scale.low - scaled, scaled - scale.high), 0)
        return np.minimum(beyond / (scale.high - scale.low), _MAX_EXCESS)

    def onnx_excess(self, graph: Graph, values: str) -> str | float:
        scale = dict(self.views).get(Value())
        if not scale:
            return 0.0
        scaled = graph("Div", graph("Sub", values, float(scale.center)), float(scale.spread))
        low, high = float(scale.low), float(scale.high)
        beyond = graph("Max", graph("Sub", low, scaled), graph("Sub", scaled, high), 0.0)
        excess = graph("Min", graph("Div", beyond, high - low), _MAX_EXCESS)
        return graph("Where", graph("IsNaN", values), 0.0, excess)

    def lines(self) -> list[tuple[float, float]]:
        factors = [(view == Value()) / scale.spread for view, scale in self.views]
        return [
            (factor, -scale.center / scale.spread - factor * self.origin)
            for factor, (_, scale) in zip(factors, self.views, strict=True)
        ]

    def onnx_read(self, graph: Graph, source: Source) -> str:
        if self.origin:
            raise ValueError(
                f"Column {source.name!r} holds numbers that a float64 input cannot carry."
            )
        return super().onnx_read(graph, source)

    def onnx_parse(self, graph: Graph, source: Source, spellings: list[str]) -> str:
        """`spellings` are the shapes that the numbers had in fit."""
        assert self.units
        return onnx_parse_numbers(graph, source.name, spellings, self.style, self.units)

    def _written(self, values: list[Any]) -> np.ndarray:
        others = [i for i, value in enumerate(values) if not isinstance(value, str)]
        objects = pd.Series([values[i] for i in others], name=self.name, dtype=object)
        for place in others:
            values[place] = ""
        shapes = Shapes(values)
        numbers = (
            parse_numbers(shapes, self.style, self.units)
            if self.units
            else parse_as_format_1(values, self.style)
        )
        numbers[others] = read_numbers(objects)
        if self.percent_range:
            is_plain = np.array([not re.search("(?i)[%p]", s) for s in shapes.distinct])[
                shapes.codes
            ]
            numbers[is_plain] = self._as_percentages(numbers[is_plain])
        return numbers

    def _as_percentages(self, plain: np.ndarray) -> np.ndarray:
        """0.5 may be 0.5% or 50%, so plain numbers must fit the range in one way only."""
        low, high = self.percent_range
        if not len(telling := plain[np.abs(plain) > 0]):
            return plain
        scales = [s for s in (1, 100) if low <= telling.min() * s and telling.max() * s <= high]
        if len(scales) != 1:
            raise ValueError(
                f"Column {self.name!r} held percentages in fit, but now holds plain numbers, "
                "which may be shares or percentage points. Write them with their % sign."
            )
        return plain * scales[0]


def _readings(profile: Profile, best: NumberStyle, rival: NumberStyle) -> list[Column]:
    """Return the readings of text that is partly numbers, with a warning for each guess."""
    counts, levels = profile.written, CategoricalColumn(**profile.where)
    others = counts.index[~best.is_read]
    is_mixed = best.share < MIN_READABLE_SHARE
    if best.are_codes or not best.is_read.any():
        return []
    if np.isinf(best.numbers).any() and (is_mixed or (profile.is_few and len(others))):
        return []  # Among words, "inf" is one more.
    number = NumberColumn(
        **profile.where, style=best.mark, units=best.units, percent_range=_percent_range(best)
    )
    repeats = bool(len(counts) <= counts.sum() / 2)
    if profile.is_constrained or not profile.is_few:
        if is_mixed:
            if best.may_be_codes and others.str.fullmatch(r"\d+ ?\w{1,2}").all():
                return []
            profile.warn(
                f"levels: it mixes numbers such as {counts.index[best.is_read][0]!r} with text "
                f"such as {others[0]!r:.60}"
            )
        # Words among digits show that they are amounts, which read_csv left as text for them.
        has_words = len(counts) < len(profile.counts) or len(others) > 0
        are_amounts = best.are_digits and has_words and not best.has_one_long_width
        if best.may_be_codes and not (is_mixed or are_amounts):
            if is_unique_id(profile.column):
                return []
            amounts = CodeAmount(
                **profile.where, amount=number, has_letters=not best.are_digits, repeats=repeats
            )
            return [levels, amounts] if repeats else [amounts, levels]
    # "1,200" may be 1200 or 1.2. A lone point is taken as Python and pandas take it.
    if best.share == rival.share and (in_doubt := abs(best.numbers) > abs(rival.numbers)).any():
        example = in_doubt.argmax()
        profile.warn(f"numbers, with {counts.index[example]!r} as {best.numbers[example]:g}")
    if (mixed := best.mixed_units) and not profile.is_few:
        profile.warn(f"numbers as they stand, but it mixes the units {mixed[0]!r} and {mixed[1]!r}")
    if is_mixed and profile.is_constrained:
        return [levels]
    if is_mixed or profile.needs_categories(best.numbers):
        shapes = sorted(best.read_shapes)
        parsed = ParsedText(
            **profile.where, amount=number, repeats=profile.is_few, spellings=shapes
        )
        return [levels, parsed]
    if len(others):
        profile.warn(f"numbers, with {others[0]!r:.60} and the like as missing")
    return [number]


def _percent_range(style: NumberStyle) -> list[float]:
    if not style.are_percentages:
        return []
    ends = np.array([np.nanmin(style.numbers), np.nanmax(style.numbers)])
    return list((ends + np.array([-1, 1]) * PERCENT_MARGIN * abs(ends)).tolist())


def _origin(column: pd.Series) -> int:
    if column.dtype.kind not in "iu" or column.isna().all():
        return 0
    lowest, highest = int(column.min()), int(column.max())
    return lowest if max(-lowest, highest) > 2**53 > highest - lowest else 0
