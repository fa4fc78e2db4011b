"""What counts as one level, and how to work on a column through its distinct values."""

import unicodedata
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

MISSING = ""


def level_key(value: Any) -> str:
    """Return the text that identifies a level, or `MISSING`.

    >>> [level_key(value) for value in (7, 7.0, " 7.0", None, "New  York")]
    ['7', '7', '7', '', 'New York']
    """
    if isinstance(value, str):
        text = unicodedata.normalize("NFKC", value)
        text = " ".join(filter(None, text.split(" "))) if " " in text else text
        return text[:-2] if text.endswith(".0") and is_whole(text[:-2]) else text
    if isinstance(value, bytes):
        return level_key(value.decode(errors="backslashreplace"))
    if isinstance(value, bool | np.bool_):
        return str(value)
    if pd.isna(value) is True:
        return MISSING
    if isinstance(value, Real | Decimal):
        number: Any = value
        return str(int(number)) if abs(number) < np.inf and number % 1 == 0 else str(float(number))
    return str(value)


def undecoded_key(value: Any) -> str:
    """Return `level_key` as older models know it, which took bytes as Python prints them."""
    return str(value) if isinstance(value, bytes) else level_key(value)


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


def count_levels(positions: np.ndarray, values: list[Any]) -> pd.Series:
    """Return how often each level occurs in the result of `distinct_values`, gaps left out."""
    counts = pd.Series(np.bincount(positions % len(values), minlength=len(values)))
    return (
        counts.groupby(np.array([level_key(value) for value in values], object)).sum().drop(MISSING)
    )
