"""What counts as one level, and how to work on a column through its distinct values.

Finding a value among known levels, also when it comes in another form than in `fit`.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

MISSING = ""


def category_key(value: Any) -> str:
    """Return the text that identifies a level, or `MISSING`.

    >>> [level_key(value) for value in (7, 7.0, " 7.0", None, "New  York")]
    ['7', '7', '7', '', 'New York']
    """
    if isinstance(value, str):
        text = unicodedata.normalize("NFKC", value)
        text = " ".join(filter(None, text.split(" "))) if " " in text else text
        return text[:-2] if text.endswith(".0") and is_whole(text[:-2]) else text
    if isinstance(value, bytes):
        return category_key(value.decode(errors="backslashreplace"))
    if isinstance(value, bool | np.bool_):
        return str(value)
    if pd.isna(value) is True:
        return MISSING
    if isinstance(value, Real | Decimal):
        number: Any = value
        return str(int(number)) if abs(number) < np.inf and number % 1 == 0 else str(float(number))
    return str(value)


def undecoded_key(value: Any) -> str:
    """Return `category_key` as older models know it, which took bytes as Python prints them."""
    return str(value) if isinstance(value, bytes) else category_key(value)


def is_whole(text: str) -> bool:
    """Return whether `text` spells an integer, which is the same level with ".0" after it."""
    return text.removeprefix("-").isdecimal()


def distinct_values(column: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Return each row's position in a list of distinct values. Gaps point to a final `None`."""
    try:
        positions, values = column.array.factorize()
    except (TypeError, NotImplementedError) as error:
        raise TypeError(
            f"Column {column.name!r} holds lists, dicts or other containers. Each value in the "
            "argument must be a string, a number, a boolean or a time."
        ) from error
    return positions, [*values.tolist(), None]


def count_categories(positions: np.ndarray, values: list[Any]) -> pd.Series:
    """Return how often each level occurs in the result of `distinct_values`, gaps left out."""
    counts = pd.Series(np.bincount(positions % len(values), minlength=len(values)))
    return (
        counts.groupby(np.array([category_key(value) for value in values], object))
        .sum()
        .drop(MISSING)
    )


# The numbers that a float64 tells apart. Python and ONNX both read this pattern.
NUMBER = r"[-+]?(?:0{0,40}[0-9]{1,15}(?:\.[0-9]{0,40})?|\.[0-9]{1,40})(?:[eE][-+]?[0-9]{1,2})?"
_NUMBER = re.compile(NUMBER)
_LONG_WHOLE = re.compile(r"[-+]?[0-9]{16,100}")


class CategoryIndex:
    """Numbers `levels` from 1 on. Another value is the one level that it equals in all but form.

    The levels in `exact` take no other forms. If it is None, as in older models, none does.

    >>> index = LevelIndex(["Yes", "02134", "ab", "AB"], [])
    >>> [index.find(value) for value in (b"YES", 2134, "AB", "Ab")]
    [1, 2, 4, 0]
    """

    def __init__(self, levels: list[str], exact: list[str] | None) -> None:
        self.levels, self.exact = levels, None if exact is None else set(exact)
        self._places = {level: place for place, level in enumerate(levels, 1)}

    def find(self, value: Any) -> int:
        """Return the number of the level, or 0 for none."""
        if self.exact is None:
            return self._places.get(undecoded_key(value), 0)
        key = category_key(value)
        if place := self._places.get(key):
            return place
        for form in _forms(key, is_known=False):
            if found := self._by_form.get(form):
                return (
                    self._places[found[0]] if len(found) == 1 and found[0] not in self.exact else 0
                )
        return 0

    @cached_property
    def _by_form(self) -> dict[Hashable, list[str]]:
        found = defaultdict(list)
        for level in self._places:
            for form in _forms(level, is_known=True):
                found[form].append(level)
        return dict(found)


def exact_levels(kept: list[str], dropped: Iterable[str]) -> list[str]:
    """Return the kept levels that a dropped one would be taken for. The two must stay apart."""
    index = CategoryIndex(kept, [])
    places = {index.find(level) for level in dropped} if kept else set()
    return [kept[place - 1] for place in sorted(places - {0})]


def number_in(level: str) -> float | None:
    """Return the number that a level spells, if it does. True is 1."""
    if _NUMBER.fullmatch(level):
        return float(level)
    if _LONG_WHOLE.fullmatch(level):
        return int(level)
    return {"true": 1.0, "false": 0.0}.get(level.casefold())


def narrowed(number: float) -> list[float]:
    """Return the numbers with long tails that narrower floats make of `number`."""
    if number % 1 == 0:  # Whole numbers may be identifiers, whose neighbours are other things.
        return []
    with np.errstate(over="ignore"):
        floats: list[Any] = [np.float32(number), np.float16(number)]
    rounded = {float(value) for value in floats if float(value) != float(str(value))}
    return sorted(value for value in rounded - {number} if value % 1)


def _forms(level: str, is_known: bool) -> list[Hashable]:
    """Return what a level has in common with its other forms, the closest first."""
    # Going through capitals makes one letter of the dotted and the dotless i, as `upper` does.
    letters = level.upper().casefold()
    if (number := number_in(level)) is None:
        return [letters]
    # Either the level or the new value may have been narrowed, but two near numbers stay apart.
    if is_known:
        return [letters, number, *(("narrowed", value) for value in narrowed(number))]
    return [letters, number, ("narrowed", number), *narrowed(number)]
