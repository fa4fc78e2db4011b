"""Numbers as people write them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sktorch_tab._inputs.tables.shapes import Shapes, tidy
from sktorch_tab._inputs.tables.units import CURRENCY, Label, Units

_GROUP_MARKS = {".": ", '", ",": ". '"}
_GROUPED = r"[1-9]\d{{0,2}}(?:[{0}]\d{{2,3}})*[{0}]\d{{3}}"
_NUMBERS = {
    mark: rf"(?:(?:\d+|{_GROUPED.format(groups)})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    r"|(?i:infinity|inf)"
    for mark, groups in _GROUP_MARKS.items()
}
_TO_PLAIN = {mark: str.maketrans(mark, ".", groups) for mark, groups in _GROUP_MARKS.items()}
# One word, or two such as "sq ft" and "M USD", but no street such as "Main St".
_WORD = r"[^\d\s.,:;+\-\u2013\u2014()<>=@#_|][^\d\s,;+()]{0,11}(?:(?<=[mt])[23]|(?<=/)\d+[a-z]+)?"
_SUFFIX = rf"(?:(?:[a-z/]+\.?|(?i:sq\.?|[kmb]|mio\.?|million|billion)|{CURRENCY}) ){{0,2}}{_WORD}"
_AMOUNTS = {
    mark: re.compile(
        rf"(?P<sign>[-+]?) ?(?P<currency>{CURRENCY})? ?(?P<late_sign>[-+]?)(?P<number>{number})"
        rf"(?:(?P<minus>-)|\+? ?(?P<suffix>{_SUFFIX})? ?\+?)"
    )
    for mark, number in _NUMBERS.items()
}
_BRACKETS = re.compile(r"([^\d()+-]*)\(([^()+-]*\d[^()+-]*)\)([^\d()]*)")
_BETWEEN = re.compile(r"(?<=\S) ?(?:[-\u2013\u2014~]|\bto\b) ?")
_FORMAT_1_UNIT = re.compile(r"^([-+]?)[$€£¥] ?| ?[$€£¥%]$")


class Amount(NamedTuple):
    """One number in a shape: as Python spells it, with its label and the digits before it."""

    template: str
    label: Label
    skipped: int = 0


def parse_numbers(shapes: Shapes, decimal_mark: str, units: Units) -> np.ndarray:
    """Return the number that each text spells, or NaN. A range counts as its middle.

    >>> units = Units({"": 1.0, "€": 1.0}, {"k": 1000.0})
    >>> parse_numbers(Shapes(["1.200,5", "(3,5 €)", "2-3k", "5 kg"]), ",", units).tolist()
    [1200.5, -3.5, 2500.0, nan]
    """
    numbers = np.full(len(shapes.codes), np.nan)
    for shape, rows in shapes.groups():
        ends = [
            shapes.numbers(shape, rows, template, skipped) * units.factor(label)
            for template, label, skipped in amounts_in(shapes.distinct[shape], decimal_mark)
        ]
        if len(ends) == 1:
            numbers[rows] = ends[0]
        elif ends:
            numbers[rows] = np.where(ends[0] <= ends[1], (ends[0] + ends[1]) / 2, np.nan)
    return numbers


def parse_as_format_1(texts: Sequence[str], decimal_mark: str) -> np.ndarray:
    """Return the numbers that a column without `Units` finds. This may never read more."""
    pattern, plain = re.compile(f"[-+]?(?:{_NUMBERS[decimal_mark]})"), _TO_PLAIN[decimal_mark]
    bare = (_FORMAT_1_UNIT.sub(r"\1", tidy(text).replace("\u2212", "-")) for text in texts)
    return np.array([float(t.translate(plain)) if pattern.fullmatch(t) else np.nan for t in bare])


def amounts_in(shape: str, decimal_mark: str) -> list[Amount]:
    """Return the one amount that `shape` spells, the two ends of a range, or nothing."""
    shape = shape.replace("\u2212", "-").replace("\u2019", "'")
    if bracketed := _BRACKETS.fullmatch(shape):
        shape = "-" + "".join(bracketed.groups())
    if amount := _amount(shape, decimal_mark):
        return [amount]
    for between in _BETWEEN.finditer(shape):
        first, second = shape[: between.start()], shape[between.end() :]
        if (low := _amount(first, decimal_mark)) and (high := _amount(second, decimal_mark)):
            # "$10-20k" has each part of its label once, but the k of "500-2k" is not shared.
            is_shared = low.template.startswith("-") or _width(low) <= _width(high)
            suffix = low.label.suffix or high.label.suffix * is_shared
            currency = low.label.currency or high.label.currency
            return [
                Amount(low.template, Label(currency, suffix)),
                Amount(high.template, Label(currency, high.label.suffix), n_digits(first)),
            ]
    return []


def n_digits(text: str) -> int:
    """Return how many digits `text` has."""
    return sum(map(str.isdecimal, text))


def _width(amount: Amount) -> int:
    return n_digits(amount.template.partition(".")[0])


def _amount(text: str, mark: str) -> Amount | None:
    if not (found := _AMOUNTS[mark].fullmatch(text)):
        return None
    signs = found["sign"] + found["late_sign"] + (found["minus"] or "")
    label = Label(found["currency"] or "", found["suffix"] or "")
    # "Infant" is no infinity of ants.
    if len(signs) > 1 or (found["number"].isalpha() and label.suffix[:1].isalpha()):
        return None
    return Amount(signs + found["number"].translate(_TO_PLAIN[mark]), label)
