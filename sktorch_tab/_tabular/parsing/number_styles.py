"""Whether a column of text holds amounts, codes or perhaps both, and how they are written."""

import re
from collections import Counter
from functools import cached_property

import numpy as np
import pandas as pd

from sktorch_tab._tabular.parsing.numbers import Shapes, amounts_in, n_digits, parse_numbers
from sktorch_tab._tabular.parsing.units import Label, learn_units

# Digits of one width may be postcodes from the first of these, and are phones from the second.
MIN_CODE_WIDTH, MIN_PHONE_WIDTH = 5, 9
# Where more pairs than this fall or have leading zeros, they are scores or part numbers.
MAX_ODD_RANGES = 0.05
_CODE = re.compile(r"\d+[A-Z]?")


class NumberStyle:
    """Distinct texts, read with one decimal mark and the units that they show."""

    def __init__(self, counts: pd.Series, shapes: Shapes, mark: str) -> None:
        self.counts, self.shapes, self.mark = counts, shapes, mark
        self._amounts = [amounts_in(shape, mark) for shape in shapes.distinct]
        self._rows = np.bincount(shapes.codes, counts.to_numpy())
        self._labels = Counter[Label]()
        for amounts, n_rows in zip(self._amounts, self._rows, strict=True):
            self._labels.update({amount.label: int(n_rows) for amount in amounts})
        self.units, self._families = learn_units(self._labels)
        self.numbers = parse_numbers(shapes, mark, self.units)
        self.is_read = ~np.isnan(self.numbers)
        self.share = counts[self.is_read].sum() / counts.sum()

    @classmethod
    def both(cls, counts: pd.Series) -> list[NumberStyle]:
        """Return the readings with a decimal point and a decimal comma, the better one first."""
        shapes = Shapes(counts.index.tolist())
        return sorted((cls(counts, shapes, mark) for mark in ".,"), key=lambda style: -style.share)

    @property
    def mixed_units(self) -> list[str]:
        """Units that occur together and do not convert into each other."""
        has_scales = len({self.units.factors.get(label.name, 1) for label in self._labels}) > 1
        if len(self._families) == 1 and (has_scales or "%" in self.units.factors):
            is_bare = self._where([bool(a) and not a[0].label.name for a in self._amounts])
            return [*self._families, "none"] if self.numbers[is_bare].any() else []
        return self._families if len(self._families) > 1 else []

    @property
    def are_percentages(self) -> bool:
        """Whether percent is the one unit."""
        return "%" in self.units.factors and not self.mixed_units

    @property
    def are_digits(self) -> bool:
        """Whether all that was read is digits alone."""
        return all(map(str.isdigit, self.read_shapes))

    @property
    def has_one_long_width(self) -> bool:
        """Whether all that was read has the same number of digits, as postcodes have."""
        return len(self._widths) == 1 and min(self._widths) >= MIN_CODE_WIDTH

    @property
    def may_be_codes(self) -> bool:
        """Whether all that was read is like "64587" or "12B"."""
        return all(map(_CODE.fullmatch, self.read_shapes))

    @property
    def are_codes(self) -> bool:
        """Leading zeros, neighbours such as "PC 17599", or the look of phones mark codes."""
        read = self.read_shapes
        if all(re.fullmatch(r"\+?[\d ]+", s) and n_digits(s) >= MIN_PHONE_WIDTH for s in read) and (
            len(self._widths) == 1 or all(shape.startswith("+") for shape in read)
        ):
            return True
        if not self.may_be_codes:
            return self._are_pairs_of_codes()
        return (
            any(re.match(r"0\d", shape) for shape in read)
            or any(
                re.search(r"[^\W\d].*\d|\d{5}-\d{4}", s) for s in set(self.shapes.distinct) - read
            )
            or len(self._families) > 1
        )

    def _are_pairs_of_codes(self) -> bool:
        """Ranges rise, and are not all like "555-1234", with a longer part of one width."""
        pairs = [re.fullmatch(r"(\d+)-(\d+)", shape) for shape in self.shapes.distinct]
        is_pair = self._where([bool(pair) for pair in pairs])
        if not is_pair.any():
            return False
        widths = {(len(pair[1]), len(pair[2])) for pair in pairs if pair}
        is_padded = self._where([bool(re.search(r"\b0\d", s)) for s in self.shapes.distinct])
        if self.counts[is_pair & (is_padded | ~self.is_read)].sum() > (
            MAX_ODD_RANGES * self.counts[is_pair].sum()
        ):
            return bool(self.counts[is_pair].sum() > MAX_ODD_RANGES * self.counts.sum())
        return bool(is_pair.mean() > 0.5) and len(widths) == 1 and len(set(*widths)) == 2

    def _where(self, by_shape: list[bool]) -> np.ndarray:
        return np.array(by_shape)[self.shapes.codes]

    @cached_property
    def read_shapes(self) -> set[str]:
        """The shapes of the texts that were read."""
        return {self.shapes.distinct[code] for code in pd.unique(self.shapes.codes[self.is_read])}

    @cached_property
    def _widths(self) -> set[int]:
        return set(map(n_digits, self.read_shapes))
