"""Whether a column of text holds amounts, codes or perhaps both, and how they are written."""

import re
from collections import Counter
from functools import cached_property

import numpy as np
import pandas as pd

from sktorch_tab._tabular.parsing.numbers import Shapes, amounts_in, n_digits, parse_numbers
from sktorch_tab._tabular.parsing.units import Label, learn_units

# Digit strings that all have one length may be postcodes or phone numbers from these lengths on.
MIN_CODE_WIDTH = 5
MIN_PHONE_WIDTH = 9
# Texts such as "28-34" are scores or part numbers, and not ranges, if more than this fraction of
# them descend or have leading zeros.
MAX_ODD_RANGES = 0.05
_CODE = re.compile(r"\d+[A-Z]?")


class NumberStyle:
    """A column's distinct texts, parsed with one decimal mark and the units learnt from them."""

    def __init__(self, counts: pd.Series, shapes: Shapes, mark: str) -> None:
        self.counts = counts
        self.shapes = shapes
        self.mark = mark
        self._amounts = {shape: amounts_in(shape, mark) for shape in shapes.distinct}
        self._labels = Counter[Label]()
        for shape, n_rows in zip(shapes.distinct, np.bincount(shapes.codes, counts), strict=True):
            self._labels.update({amount.label: int(n_rows) for amount in self._amounts[shape]})
        self.units, self._families = learn_units(self._labels)
        self.numbers = parse_numbers(shapes, mark, self.units)
        self.is_parsed = ~np.isnan(self.numbers)
        self.parsed_fraction = counts[self.is_parsed].sum() / counts.sum()

    @classmethod
    def both(cls, counts: pd.Series) -> list[NumberStyle]:
        """Parse with a decimal point and with a comma. The one that parses more rows is first."""
        shapes = Shapes(counts.index.tolist())
        return sorted(
            (cls(counts, shapes, mark) for mark in ".,"), key=lambda style: -style.parsed_fraction
        )

    @property
    def mixed_units(self) -> list[str]:
        """Units that occur together and do not convert into each other."""
        has_scales = len({self.units.factors.get(label.name, 1) for label in self._labels}) > 1
        if len(self._families) == 1 and (has_scales or "%" in self.units.factors):
            is_bare = self.shapes.mask(
                lambda s: (own := self._amounts[s]) and not own[0].label.name
            )
            return [*self._families, "none"] if self.numbers[is_bare].any() else []
        return self._families if len(self._families) > 1 else []

    @property
    def are_percentages(self) -> bool:
        """Whether percent is the one unit."""
        return "%" in self.units.factors and not self.mixed_units

    @property
    def are_digits(self) -> bool:
        """Whether every parsed text consists of digits only."""
        return all(map(str.isdigit, self.parsed_shapes))

    @property
    def has_one_long_width(self) -> bool:
        """Whether every parsed text has the same large number of digits, as postcodes do."""
        return len(self._widths) == 1 and min(self._widths) >= MIN_CODE_WIDTH

    @property
    def may_be_codes(self) -> bool:
        """Whether every parsed text looks like "64587" or "12B"."""
        return all(map(_CODE.fullmatch, self.parsed_shapes))

    @property
    def are_codes(self) -> bool:
        """Whether the texts are certainly codes, such as phone numbers, and not amounts."""
        parsed = self.parsed_shapes
        are_long = all(
            re.fullmatch(r"\+?[\d ]+", s) and n_digits(s) >= MIN_PHONE_WIDTH for s in parsed
        )
        if are_long and (len(self._widths) == 1 or all(shape.startswith("+") for shape in parsed)):
            return True
        if not self.may_be_codes:
            return self._are_pairs_of_codes()
        has_leading_zeros = any(re.match(r"0\d", shape) for shape in parsed)
        # Such as "PC 17599" or "12345-6789" among the numbers.
        unparsed = set(self.shapes.distinct) - parsed
        has_codes = any(re.search(r"[^\W\d].*\d|\d{5}-\d{4}", shape) for shape in unparsed)
        return has_leading_zeros or has_codes or len(self._families) > 1

    def _are_pairs_of_codes(self) -> bool:
        """Return whether texts such as "28-34" are codes or scores, and not ranges."""
        pairs = {shape: re.fullmatch(r"(\d+)-(\d+)", shape) for shape in self.shapes.distinct}
        is_pair = self.shapes.mask(pairs.get)
        if not is_pair.any():
            return False
        n_pairs = self.counts[is_pair].sum()
        is_padded = self.shapes.mask(re.compile(r"\b0\d").search)
        if self.counts[is_pair & (is_padded | ~self.is_parsed)].sum() > MAX_ODD_RANGES * n_pairs:
            return bool(n_pairs > MAX_ODD_RANGES * self.counts.sum())
        # As in "555-1234", each part has a fixed length, and the two lengths differ.
        widths = {(len(pair[1]), len(pair[2])) for pair in pairs.values() if pair}
        return bool(is_pair.mean() > 0.5) and len(widths) == 1 and len(set(*widths)) == 2

    @cached_property
    def parsed_shapes(self) -> set[str]:
        """The shapes of the texts that were parsed."""
        return {self.shapes.distinct[code] for code in pd.unique(self.shapes.codes[self.is_parsed])}

    @cached_property
    def _widths(self) -> set[int]:
        return set(map(n_digits, self.parsed_shapes))
