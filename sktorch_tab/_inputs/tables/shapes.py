"""Texts grouped by their shape, so that a million numbers need only a few looks at a pattern."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

_FOREIGN_DIGIT = re.compile(r"[^\D0-9]")


class Shapes:
    """Texts with 1 for each digit, but for a leading zero and a power such as that of "m2".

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

    def groups(self) -> Iterator[tuple[int, np.ndarray]]:
        """Return each place in `distinct`, with the places of the texts of that shape."""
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
    digits = _are_digits(characters)
    is_leading_zero = (characters[1:-1] == ord("0")) & ~digits[:-2]
    is_power = (characters[:-2] >= ord("a")) & (characters[:-2] <= ord("z")) & ~digits[2:]
    digits[1:-1] &= ~(is_leading_zero | is_power)
    return np.where(digits, np.uint8(ord("1")), characters)
