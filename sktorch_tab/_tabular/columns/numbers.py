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
from sktorch_tab._tabular.columns.profile import MIN_PARSED_FRACTION, Profile, distinct_decoded
from sktorch_tab._tabular.columns.quantity import Quantity, Value
from sktorch_tab._tabular.parsing.number_styles import NumberStyle
from sktorch_tab._tabular.parsing.numbers import Shapes, onnx_parse_numbers, parse_numbers
from sktorch_tab._tabular.parsing.units import Units
from sktorch_tab._utils.frames import read_numbers
from sktorch_tab._utils.onnx import Graph, Source
from sktorch_tab._utils.records import PLAIN_NUMBERS, OneRow

# If a smaller fraction of a sample of its texts parses, a column is not parsed in full.
MIN_NUMBER_FRACTION = 0.25
# Later percentages may lie beyond each end of the training range by this fraction of that end.
PERCENT_MARGIN = 0.25
# Keeps the prediction interval of an absurdly large input finite.
_MAX_EXCESS = 1e6


@dataclass(frozen=True, kw_only=True)
class NumberColumn(Quantity):
    """Numbers. For those that came as text, `style` is the decimal mark."""

    kind = "number"

    origin: int = 0  # Subtracted from integers that float64 cannot hold exactly.
    units: Units | None = None  # Set if the numbers came as text.
    percent_range: list[float] = field(default_factory=list)  # Set if they were percentages.

    @classmethod
    def recognise(cls, profile: Profile) -> list[Column]:
        if profile.holds("biufc", (Real, Decimal, np.bool_)):
            return [cls(**profile.where, origin=_origin(profile.column))]
        if not any(re.search(r"\d", text) for text in profile.sample):
            return []
        if all(s.is_parsed.mean() < MIN_NUMBER_FRACTION for s in NumberStyle.both(profile.sampled)):
            return []
        return _encoders_for_text(profile, *NumberStyle.both(profile.present))

    def parse(self, column: pd.Series) -> np.ndarray:
        if column.dtype.kind in "mM":
            raise self.wrong_kind(column.dtype)
        if self.origin and column.dtype.kind in "iu":
            # The high and the low bits are each exact as a float, so the difference is exact too.
            high, low = divmod(column, 2**31)
            first_high, first_low = divmod(self.origin, 2**31)
            return (read_numbers(high) - first_high) * 2**31 + (read_numbers(low) - first_low)
        if self.style and column.dtype.kind not in "biufc":
            positions, values = distinct_decoded(column)
            return self.parse_objects(values)[positions]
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

    def excess(self, values: Any) -> Any:
        scale = dict(self.views).get(Value())
        if not scale:
            return 0.0
        scaled = (values - scale.center) / scale.spread
        beyond = np.maximum(scale.low - scaled, scaled - scale.high) / (scale.high - scale.low)
        return np.where(beyond > 0, np.minimum(beyond, _MAX_EXCESS), 0.0)  # Zero if missing, too.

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
        """For numbers, `spellings` are the `Shapes` of the texts seen in `fit`."""
        assert self.units
        return onnx_parse_numbers(graph, source.name, spellings, self.style, self.units)

    def parse_objects(self, values: list[Any]) -> np.ndarray:
        """Return the numbers in a list that may mix text with numbers and None."""
        assert self.units
        shapes = Shapes([value if isinstance(value, str) else "" for value in values])
        numbers = parse_numbers(shapes, self.style, self.units)
        others = [index for index, value in enumerate(values) if not isinstance(value, str)]
        objects = pd.Series([values[index] for index in others], name=self.name, dtype=object)
        numbers[others] = read_numbers(objects)
        if self.percent_range:
            is_plain = shapes.mask(lambda shape: not re.search("(?i)[%p]", shape))
            numbers[is_plain] = self._as_percentages(numbers[is_plain])
        return numbers

    def _as_percentages(self, plain: np.ndarray) -> np.ndarray:
        """0.5 may mean 0.5% or 50%. Take the one meaning that fits the training range, or raise."""
        low, high = self.percent_range
        if not len(nonzero := plain[np.abs(plain) > 0]):
            return plain
        scales = [s for s in (1, 100) if low <= nonzero.min() * s and nonzero.max() * s <= high]
        if len(scales) != 1:
            raise ValueError(
                f"Column {self.name!r} held percentages in fit, but now holds plain numbers, "
                "which may be fractions or percentage points. Write them with their % sign."
            )
        return plain * scales[0]


def _encoders_for_text(profile: Profile, best: NumberStyle, rival: NumberStyle) -> list[Column]:
    """Return the encoders of text that is partly numbers, with a warning for each guess.

    `best` is the text as parsed with the decimal mark that suits more rows, and `rival` with the
    other. Codes, such as phone numbers, are left to the other kinds. Text gets categories beside
    its numbers if it may be codes, is mixed with words, has few values, or would lose distinctions
    by being parsed. All other text is numbers alone.
    """
    counts = profile.present
    categories = CategoricalColumn(**profile.where)
    unparsed = counts.index[~best.is_parsed]
    is_mixed = best.parsed_fraction < MIN_PARSED_FRACTION
    if best.are_codes or not best.is_parsed.any():
        return []
    if np.isinf(best.numbers).any() and (is_mixed or (profile.has_few_values and len(unparsed))):
        return []  # Among other words, "inf" is a category and not infinity.
    number = NumberColumn(
        **profile.where, style=best.mark, units=best.units, percent_range=_percent_range(best)
    )
    if profile.is_constrained or not profile.has_few_values:
        if is_mixed:
            if best.may_be_codes and unparsed.str.fullmatch(r"\d+ ?\w{1,2}").all():
                return []
            profile.warn(
                f"categories: it mixes numbers such as {counts.index[best.is_parsed][0]!r} with "
                f"text such as {unparsed[0]!r:.60}"
            )
        # A word such as "n/a" explains why `read_csv` left digits as text, so they are no codes.
        has_words = len(counts) < len(profile.counts) or len(unparsed) > 0
        are_amounts = best.are_digits and has_words and not best.has_one_long_width
        if best.may_be_codes and not (is_mixed or are_amounts):
            if is_unique_id(profile.column):
                return []
            repeats = bool(len(counts) <= counts.sum() / 2)
            amounts = CodeAmount(
                **profile.where, amount=number, has_letters=not best.are_digits, repeats=repeats
            )
            return [categories, amounts] if repeats else [amounts, categories]
    # "1,200" may be 1200 or 1.2, so warn. "1.200" is silently 1.2, as in Python and pandas.
    if (
        best.parsed_fraction == rival.parsed_fraction
        and (in_doubt := abs(best.numbers) > abs(rival.numbers)).any()
    ):
        example = in_doubt.argmax()
        profile.warn(f"numbers, with {counts.index[example]!r} as {best.numbers[example]:g}")
    if (mixed := best.mixed_units) and not profile.has_few_values:
        profile.warn(f"numbers as they stand, but it mixes the units {mixed[0]!r} and {mixed[1]!r}")
    if is_mixed and profile.is_constrained:
        return [categories]
    if is_mixed or profile.needs_categories(best.numbers):
        shapes = sorted(best.parsed_shapes)
        parsed = ParsedText(
            **profile.where, amount=number, repeats=profile.has_few_values, spellings=shapes
        )
        return [categories, parsed]
    if len(unparsed):
        profile.warn(f"numbers, with {unparsed[0]!r:.60} and the like as missing")
    return [number]


def _percent_range(style: NumberStyle) -> list[float]:
    if not style.are_percentages:
        return []
    low = float(np.nanmin(style.numbers))
    high = float(np.nanmax(style.numbers))
    return [low - PERCENT_MARGIN * abs(low), high + PERCENT_MARGIN * abs(high)]


def _origin(column: pd.Series) -> int:
    """Return the lowest integer if float64 holds the differences exactly, but not the values."""
    if column.dtype.kind not in "iu" or column.isna().all():
        return 0
    lowest = int(column.min())
    highest = int(column.max())
    return lowest if max(-lowest, highest) > 2**53 > highest - lowest else 0
