"""Numbers and dates as people write them."""

import re
import unicodedata
from collections.abc import Sequence
from datetime import datetime
from itertools import product

import numpy as np
import pandas as pd

# What people type for "no value", in lower case.
GAP_WORDS = frozenset(
    ["", "-", "--", "\u2013", "\u2014", ".", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat"]
) | {"null", "none", "nil", "missing", "unknown"}

_UNIT = re.compile(r"^([-+]?)[$€£¥] ?| ?[$€£¥%]$")
_EXPONENT = r"(?:[eE][-+]?\d+)?"
_GROUPED = r"[1-9]\d{{0,2}}(?:[{0}]\d{{2,3}})*[{0}]\d{{3}}"
# For each decimal mark: what a number looks like, and how to make it plain.
_NUMBER_STYLES = {
    mark: (
        re.compile(
            rf"[-+]?(?:(?:\d+|{_GROUPED.format(groups)})(?:[{mark}]\d*)?|[{mark}]\d+){_EXPONENT}"
            r"|[-+]?(?i:inf|infinity)"
        ),
        str.maketrans(mark, ".", groups),
    )
    for mark, groups in {".": ", '", ",": ". '"}.items()
}

ISO = "ISO8601"
_ISO_DATE = re.compile(r"[12]\d{3}-(?:0\d|1[0-2])(?:-[0-3]\d(?:[T ]\d.*)?)?")
_DAYS = [
    *(
        mark.join(order)
        for mark in "/.-"
        for year in ("%Y", "%y")
        for order in [("%m", "%d", year), ("%d", "%m", year)]
    ),
    *("%Y/%m/%d", "%Y.%m.%d", "%d-%b-%Y", "%d-%b-%y"),
    *("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
]
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
_DATE_SHAPE = re.compile(r"\w+[-/. ]\w+(?:[-/. ]|, )\d\d+(?: \d+:.*)?")


def is_gap_word(text: str) -> bool:
    """Return whether `text` stands for a missing number or date."""
    return text.strip().casefold() in GAP_WORDS


def parse_numbers(texts: Sequence[str], decimal_mark: str) -> np.ndarray:
    """Return the number that each text spells, or NaN.

    >>> parse_numbers(["1.200,5", "3,5 €", "n/a"], ",").tolist()
    [1200.5, 3.5, nan]
    """
    pattern, plain = _NUMBER_STYLES[decimal_mark]
    bare = (_UNIT.sub(r"\1", _tidy(text).replace("\u2212", "-")) for text in texts)
    return np.array([float(t.translate(plain)) if pattern.fullmatch(t) else np.nan for t in bare])


def parse_times(texts: Sequence[str], date_format: str) -> pd.DatetimeIndex:
    """Return the instant that each text spells, or NaT. Text without a zone is read as UTC."""
    return pd.to_datetime(
        [_tidy(text) if isinstance(text, str) else text for text in texts],
        format=date_format,
        utc=True,
        errors="coerce",
    )


def date_formats(text: str) -> list[str]:
    """Return the formats in which `text` is a date."""
    if _ISO_DATE.fullmatch(text):
        return [ISO]
    if not _DATE_SHAPE.fullmatch(text):
        return []
    return [day + clock for day, clock in product(_DAYS, _CLOCKS) if _fits(text, day + clock)]


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).split())


def _fits(text: str, date_format: str) -> bool:
    try:
        datetime.strptime(text, date_format)
    except ValueError:
        return False
    return True
