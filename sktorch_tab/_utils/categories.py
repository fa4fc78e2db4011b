"""What counts as one category, and how to match one that is written in another way."""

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
# Numbers of up to 15 digits before the point, which float64 holds. The ONNX export uses this too.
NUMBER = r"[-+]?(?:0{0,40}[0-9]{1,15}(?:\.[0-9]{0,40})?|\.[0-9]{1,40})(?:[eE][-+]?[0-9]{1,2})?"
_NUMBER = re.compile(NUMBER)
_LONG_WHOLE = re.compile(r"[-+]?[0-9]{16,100}")


def category_key(value: Any) -> str:
    """Return the text that identifies a category, or `MISSING`.

    >>> [category_key(value) for value in (7, 7.0, " 7.0", None, "New  York")]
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
    """Return whether `text` spells an integer."""
    return text.removeprefix("-").isdecimal()


def distinct_values(column: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Return each row's position in a list of distinct values. Missing ones get the last, None."""
    try:
        positions, values = column.array.factorize()
    except (TypeError, NotImplementedError) as error:
        raise TypeError(
            f"Column {column.name!r} holds lists, dicts or other containers. Each value in the "
            "argument must be a string, a number, a boolean or a time."
        ) from error
    return positions, [*values.tolist(), None]


def count_categories(positions: np.ndarray, values: list[Any]) -> pd.Series:
    """Count the categories in the result of `distinct_values`, without missing values."""
    counts = pd.Series(np.bincount(positions % len(values), minlength=len(values)))
    keys = np.array([category_key(value) for value in values], object)
    return counts.groupby(keys).sum().drop(MISSING)


class CategoryIndex:
    """Numbers `categories` from 1 on, and finds the category of a value.

    A value without an exact match may differ from one category only in case, in how a number is
    written, or by rounding to float32 or float16. The categories in `exact` take only exact
    matches. If `exact` is None, as in older models, all do.

    >>> index = CategoryIndex(["Yes", "02134", "ab", "AB"], [])
    >>> [index.find(value) for value in (b"YES", 2134, "AB", "Ab")]
    [1, 2, 4, 0]
    """

    def __init__(self, categories: list[str], exact: list[str] | None) -> None:
        self.categories = categories
        self.exact = None if exact is None else set(exact)
        self._places = {category: index for index, category in enumerate(categories, 1)}

    def find(self, value: Any) -> int:
        """Return the number of the category, or 0 for none."""
        if self.exact is None:
            return self._places.get(undecoded_key(value), 0)
        key = category_key(value)
        if index := self._places.get(key):
            return index
        for form in _forms(key, is_known=False):
            if found := self._by_form.get(form):
                is_unambiguous = len(found) == 1 and found[0] not in self.exact
                return self._places[found[0]] if is_unambiguous else 0
        return 0

    @cached_property
    def _by_form(self) -> dict[Hashable, list[str]]:
        found = defaultdict(list)
        for category in self._places:
            for form in _forms(category, is_known=True):
                found[form].append(category)
        return dict(found)


def exact_categories(kept: list[str], dropped: Iterable[str]) -> list[str]:
    """Return the kept categories that a dropped one would match, and which so must be exact."""
    index = CategoryIndex(kept, [])
    indices = {index.find(category) for category in dropped} if kept else set()
    return [kept[place - 1] for place in sorted(indices - {0})]


def number_in(category: str) -> float | None:
    """Return the number that a category spells, if it does. True is 1."""
    if _NUMBER.fullmatch(category):
        return float(category)
    if _LONG_WHOLE.fullmatch(category):
        return int(category)
    return {"true": 1.0, "false": 0.0}.get(category.casefold())


def narrowed(number: float) -> list[float]:
    """Return what float32 and float16 make of `number`, such as 0.10000000149 of 0.1."""
    if number % 1 == 0:  # Whole numbers may be identifiers, whose neighbours are other things.
        return []
    with np.errstate(over="ignore"):
        floats: list[Any] = [np.float32(number), np.float16(number)]
    rounded = {float(value) for value in floats if float(value) != float(str(value))}
    return sorted(value for value in rounded - {number} if value % 1)


def _forms(category: str, is_known: bool) -> list[Hashable]:
    """Return keys that a category shares with other ways to write it, the closest first."""
    # `upper` comes first so that the Turkish dotless i matches the ordinary one.
    letters = category.upper().casefold()
    if (number := number_in(category)) is None:
        return [letters]
    # Either side may have been rounded to a narrower float, but not both: 0.1 must not match
    # 0.10001 merely because float16 makes one number of the two.
    if is_known:
        return [letters, number, *(("narrowed", value) for value in narrowed(number))]
    return [letters, number, ("narrowed", number), *narrowed(number)]
