"""Columns of numbers, also where they come as text."""

import re
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real

import numpy as np
import pandas as pd

from sktorch_tab._frames.levels import distinct_values
from sktorch_tab._frames.numbers import check_finite, read_numbers
from sktorch_tab._graph import Graph, Source
from sktorch_tab._inputs.tables.column import Column
from sktorch_tab._inputs.tables.levels import LevelColumn
from sktorch_tab._inputs.tables.profiles import FEW, MIN_READABLE_SHARE, Profile
from sktorch_tab._inputs.tables.quantity import Quantity
from sktorch_tab._inputs.tables.views import Value
from sktorch_tab._inputs.tables.written_numbers import parse_numbers

_WITH_UNIT = re.compile(r"[-+]?(?:\d+[.,]\d+ ?|\d+ )[^\d\s]{1,6}")
_MIN_CODE_WIDTH = 5


@dataclass(frozen=True, kw_only=True)
class NumberColumn(Quantity):
    """Numbers. For those that came as text, `style` is the decimal mark."""

    kind = "number"

    origin: int = 0  # Taken off integers that are too large for a float.

    @classmethod
    def recognise(cls, profile: Profile) -> list[Column]:
        if profile.holds("biufc", (Real, Decimal, np.bool_)):
            return [cls(**profile.where, origin=_origin(profile.column))]
        if not profile.sample:
            return []
        if readings := cls._in_text(profile):
            return readings
        with_units = [text for text in profile.sample if _WITH_UNIT.fullmatch(text)]
        if len(profile.written) > FEW and len(with_units) >= MIN_READABLE_SHARE * len(
            profile.sample
        ):
            profile.warn(f"levels, but {with_units[0]!r} looks like a number with a unit")
            return [LevelColumn(**profile.where)]
        return []

    @classmethod
    def _in_text(cls, profile: Profile) -> list[Column]:
        counts = profile.written
        if all(np.isnan(parse_numbers(profile.sample, mark)).mean() > 0.75 for mark in ".,"):
            return []
        numbers = {mark: parse_numbers(counts.index, mark) for mark in ".,"}
        shares = {
            mark: counts[~np.isnan(read)].sum() / counts.sum() for mark, read in numbers.items()
        }
        mark = max(shares, key=shares.__getitem__)
        unread = np.isnan(numbers[mark])
        texts, others = counts.index[~unread].tolist(), counts.index[unread].tolist()
        if others and len(counts) <= FEW:
            return []
        if all(text.isdigit() for text in texts):
            if _are_codes(texts, others):
                return []
            if len(counts) == len(profile.counts) and not others:
                if len(counts) <= max(FEW, counts.sum() / 2):
                    return []
                profile.warn("numbers, but its digits may be codes")
        if shares[mark] < MIN_READABLE_SHARE:
            profile.warn(
                f"levels: it mixes numbers such as {texts[0]!r} with text such as {others[0]!r}"
            )
            return [LevelColumn(**profile.where)]
        if others:
            profile.warn(f"numbers, with {others[0]!r} and the like as missing")
        # "1,200" may be 1200 or 1.2. A lone point is taken as Python and pandas take it.
        in_doubt = np.abs(numbers["."]) > np.abs(numbers[","])
        if shares["."] == shares[","] and in_doubt.any():
            example = in_doubt.argmax()
            profile.warn(f"numbers, with {counts.index[example]!r} as {numbers[mark][example]:g}")
        return [cls(**profile.where, style=mark)]

    def parse(self, column: pd.Series) -> np.ndarray:
        if column.dtype.kind in "mM":
            raise self.wrong_kind(column.dtype)
        if self.origin and column.dtype.kind in "iu":
            # Each half is exact as a float, so nothing overflows or is rounded away.
            (high, low), (first_high, first_low) = divmod(column, 2**31), divmod(self.origin, 2**31)
            return (read_numbers(high) - first_high) * 2**31 + (read_numbers(low) - first_low)
        if self.style and column.dtype.kind not in "biufc":
            positions, values = distinct_values(column)
            texts = [value if isinstance(value, str) else "" for value in values]
            numbers = parse_numbers(texts, self.style)
            others = [i for i, value in enumerate(values) if not isinstance(value, str)]
            numbers[others] = read_numbers(pd.Series(values, name=self.name).iloc[others])
            return check_finite(numbers, self.name)[positions]
        return read_numbers(column) - float(self.origin) if self.origin else read_numbers(column)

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


def _origin(column: pd.Series) -> int:
    if column.dtype.kind not in "iu" or column.isna().all():
        return 0
    lowest, highest = int(column.min()), int(column.max())
    return lowest if max(-lowest, highest) > 2**53 > highest - lowest else 0


def _are_codes(digits: list[str], others: list[str]) -> bool:
    """Leading zeros, one long width, or neighbours such as "PC 17599" mark digits as codes."""
    widths = set(map(len, digits))
    return (
        any(len(text) > 1 and text.startswith("0") for text in digits)
        or (len(widths) == 1 and min(widths) >= _MIN_CODE_WIDTH)
        or any(re.search(r"[^\W\d].*\d", text) for text in others)
    )
