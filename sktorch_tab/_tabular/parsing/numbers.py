"""Numbers as people write them, such as "$1.2M", "(3,5 €)" or "10-20 kg".

Texts are grouped by their shape, which is the text with its digits masked. A million numbers have
only a few shapes, so the regular expressions run once a shape. They give a template such as
"-11.1", which NumPy fills with the digits of all the texts of that shape and converts at once.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sktorch_tab._tabular.parsing.units import CURRENCY, Label, Units
from sktorch_tab._utils.categories import NUMBER
from sktorch_tab._utils.onnx import Graph

_FOREIGN_DIGIT = re.compile(r"[^\D0-9]")
# For each decimal mark, the characters that may separate thousands.
_GROUP_MARKS = {".": ", '", ",": ". '"}
_GROUPED = r"[1-9]\d{{0,2}}(?:[{0}]\d{{2,3}})*[{0}]\d{{3}}"
_NUMBERS = {
    mark: rf"(?:(?:\d+|{_GROUPED.format(groups)})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    r"|(?i:infinity|inf)"
    for mark, groups in _GROUP_MARKS.items()
}
_TO_PLAIN = {mark: str.maketrans(mark, ".", groups) for mark, groups in _GROUP_MARKS.items()}
# A unit is one word, or a few such as "sq ft" and "M USD", but not a street such as "Main St".
_WORD = r"[^\d\s.,:;+\-\u2013\u2014()<>=@#_|][^\d\s,;+()]{0,11}(?:(?<=[mt])[23]|(?<=/)\d+[a-z]+)?"
_SUFFIX = rf"(?:(?:[a-z/]+\.?|(?i:sq\.?|[kmb]|mio\.?|million|billion)|{CURRENCY}) ){{0,2}}{_WORD}"
_AMOUNTS = {
    mark: re.compile(
        rf"(?P<sign>[-+]?) ?(?P<currency>{CURRENCY})? ?(?P<late_sign>[-+]?)(?P<number>{number})"
        rf"(?:(?P<minus>-)|\+? ?(?P<suffix>{_SUFFIX})? ?\+?)"
    )
    for mark, number in _NUMBERS.items()
}
# Accountants write a negative amount in brackets.
_BRACKETS = re.compile(r"([^\d()+-]*)\(([^()+-]*\d[^()+-]*)\)([^\d()]*)")
_BETWEEN = re.compile(r"(?<=\S) ?(?:[-\u2013\u2014~]|\bto\b) ?")


class Shapes:
    """Texts with each digit replaced by 1, except a leading zero or a power such as that of "m2".

    `distinct` lists the shapes, and `codes` has each text's index in that list.

    >>> Shapes(["$25.50", "$37.99", "007", "80 m2"]).distinct
    ['$11.11', '011', '11 m2']
    """

    def __init__(self, texts: Sequence[str]) -> None:
        joined = "\n".join(["", *texts, ""])
        if joined.count("\n") > len(texts) + 1:
            joined = "\n".join(["", *(text.replace("\n", " ") for text in texts), ""])
        if not joined.isascii():
            joined = unicodedata.normalize("NFKC", joined)
            joined = _FOREIGN_DIGIT.sub(lambda digit: str(int(digit[0])), joined)
        self._bytes = np.frombuffer(joined.encode(errors="replace"), np.uint8)
        self._starts = np.flatnonzero(self._bytes == ord("\n"))[:-1] + 1
        shapes = _masked(self._bytes).tobytes().split(b"\n")[1:-1]
        self.codes, self._raw = pd.factorize(np.array(shapes, object))
        self.distinct = [tidy(shape.decode()) for shape in self._raw]

    def mask(self, test: Callable[[str], Any]) -> np.ndarray:
        """Return for each text whether its shape passes `test`."""
        return np.array([bool(test(shape)) for shape in self.distinct])[self.codes]

    def groups(self) -> Iterator[tuple[int, np.ndarray]]:
        """Return each index into `distinct`, with the indices of the texts of that shape."""
        order = np.argsort(self.codes.astype(np.min_scalar_type(len(self._raw))), kind="stable")
        return enumerate(np.split(order, np.bincount(self.codes).cumsum())[:-1])

    def numbers(self, shape: int, rows: np.ndarray, template: str, skipped: int) -> np.ndarray:
        """Return `template` as floats, filled with each text's digits after the first `skipped`."""
        plain = np.frombuffer(template.encode(), np.uint8)
        slots = np.flatnonzero(_are_digits(plain))
        sources = np.flatnonzero(_are_digits(np.frombuffer(self._raw[shape], np.uint8)))
        filled = np.tile(plain, (len(rows), 1))
        filled[:, slots] = self._bytes[self._starts[rows, None] + sources[skipped:][: len(slots)]]
        with np.errstate(over="ignore"):
            return filled.view(f"S{len(plain)}")[:, 0].astype(np.float64)


def tidy(text: str) -> str:
    """Return `text` in Unicode's normal form, with single spaces."""
    return " ".join(unicodedata.normalize("NFKC", text).split())


def _are_digits(characters: np.ndarray) -> np.ndarray:
    return (characters >= ord("0")) & (characters <= ord("9"))


def _masked(characters: np.ndarray) -> np.ndarray:
    """Return the bytes of the shapes, for the bytes of texts that lie between line breaks."""
    digits = _are_digits(characters)
    is_leading_zero = (characters[1:-1] == ord("0")) & ~digits[:-2]
    is_power = (characters[:-2] >= ord("a")) & (characters[:-2] <= ord("z")) & ~digits[2:]
    digits[1:-1] &= ~(is_leading_zero | is_power)
    return np.where(digits, np.uint8(ord("1")), characters)


class Amount(NamedTuple):
    """One number in a shape."""

    template: str  # The number as `float` would take it, such as "-11.1".
    label: Label
    skipped: int = 0  # The digits of the shape that come before it.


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
    return np.where(np.isinf(numbers), np.nan, numbers)  # "12E345" is a code, if anything.


def amounts_in(shape: str, decimal_mark: str) -> list[Amount]:
    """Return the one amount that `shape` spells, the two ends of a range, or nothing."""
    shape = shape.replace("\u2212", "-").replace("\u2019", "'")
    if bracketed := _BRACKETS.fullmatch(shape):
        shape = "-" + "".join(bracketed.groups())
    if amount := _amount(shape, decimal_mark):
        return [amount]
    for between in _BETWEEN.finditer(shape):
        first = shape[: between.start()]
        second = shape[between.end() :]
        if (low := _amount(first, decimal_mark)) and (high := _amount(second, decimal_mark)):
            # In "$10-20k" the $ and the k apply to both ends, but in "500-2k" the k does not.
            is_shared = low.template.startswith("-") or _n_whole_digits(low) <= _n_whole_digits(
                high
            )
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


def _n_whole_digits(amount: Amount) -> int:
    return n_digits(amount.template.partition(".")[0])


def _amount(text: str, mark: str) -> Amount | None:
    if not (found := _AMOUNTS[mark].fullmatch(text)):
        return None
    signs = found["sign"] + found["late_sign"] + (found["minus"] or "")
    label = Label(found["currency"] or "", found["suffix"] or "")
    # "Infant" must not be parsed as "Inf" with the unit "ant".
    if len(signs) > 1 or (found["number"].isalpha() and label.suffix[:1].isalpha()):
        return None
    return Amount(signs + found["number"].translate(_TO_PLAIN[mark]), label)


def onnx_plain_numbers(graph: Graph, texts: str, pattern: str) -> str:
    """Convert the texts that match `pattern` to float64 in a graph, and all others to NaN."""
    is_plain = graph("RegexFullMatch", texts, pattern=f" *{pattern} *")
    return graph.cast(graph("Where", is_plain, texts, np.array(["NaN"], object)), np.float64)


def onnx_parse_numbers(
    graph: Graph, column: str, shapes: list[str], decimal_mark: str, units: Units
) -> str:
    """Add `parse_numbers` to a graph, for plain numbers and these shapes. Other text gives NaN.

    ONNX can match a pattern, but cannot extract part of a text. Once a text's shape is known,
    though, its number is a weighted sum of its digits. One pattern for each shape selects the
    weights, and four patterns for each digit give that digit's bits. A range has two such sums.
    """
    texts = graph("Unsqueeze", column, [1])

    def matches(patterns: list[str]) -> str:
        found = (graph("RegexFullMatch", texts, pattern=pattern) for pattern in patterns)
        return graph.cast(graph("Concat", *found, axis=1), np.float64)

    plain = NUMBER if decimal_mark == "." else "[-+]?[0-9]{1,15}"
    numbers = onnx_plain_numbers(graph, texts, plain)
    ends = {s: amounts_in(s, decimal_mark) for s in shapes if not re.fullmatch(plain, s)}
    # A number with an exponent is not a weighted sum of its digits.
    ends = {s: own for s, own in ends.items() if not any("e" in a.template.lower() for a in own)}
    if not ends:
        return numbers
    width = max(map(n_digits, ends))
    with_bit = {1: "13579", 2: "2367", 4: "4567", 8: "89"}  # The digits that have each bit set.
    bits = matches(
        [rf"(?:\D*\d){{{i}}}\D*[{d}].*" for i in range(width) for d in with_bit.values()]
    )
    digits = graph("MatMul", bits, np.kron(np.eye(width), np.c_[list(with_bit)]))
    is_shape = matches([_pattern(shape) for shape in ends])

    def end(which: int) -> str:
        weights = np.array([_weights(own[which], units, width) for own in ends.values()])
        return graph("ReduceSum", graph("Mul", graph("MatMul", is_shape, weights), digits), [1])

    low = end(0)
    high = end(-1)
    is_known = graph("Greater", graph("ReduceSum", is_shape, [1]), 0.0)
    is_parsed = graph("And", is_known, graph("LessOrEqual", low, high))
    return str(graph("Where", is_parsed, graph("Div", graph("Add", low, high), 2.0), numbers))


def _pattern(shape: str) -> str:
    """Return a pattern for the texts that `Shapes` gives this shape."""
    parts = []
    for before, run, other in re.findall(r"([a-z]?)(\d+)|(.)", shape):
        if other:
            parts.append(" +" if other == " " else re.escape(other))
        elif before and len(run) == 1:  # The digit in "m2" is part of the unit.
            parts.append(before + run)
        else:
            parts.append(before + run[0].replace("1", "[1-9]") + "[0-9]" * (len(run) - 1))
    return f" *{''.join(parts)} *"


def _weights(amount: Amount, units: Units, width: int) -> np.ndarray:
    """Return what each of a text's digits is worth in this amount."""
    indices = np.arange(n_digits(amount.template))
    factor = units.factor(amount.label) * (-1 if amount.template.startswith("-") else 1)
    weights = np.zeros(width)
    weights[amount.skipped + indices] = factor * 10.0 ** (_n_whole_digits(amount) - 1 - indices)
    return weights
