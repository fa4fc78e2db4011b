"""Dates as people write them."""

import re
from collections.abc import Sequence
from datetime import datetime
from itertools import product

import pandas as pd

from sktorch_tab._inputs.tables.written_numbers import tidy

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


def parse_times(texts: Sequence[str], date_format: str) -> pd.DatetimeIndex:
    """Return the instant that each text spells, or NaT. Text without a zone is read as UTC."""
    return pd.to_datetime(
        [tidy(text) if isinstance(text, str) else text for text in texts],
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


def _fits(text: str, date_format: str) -> bool:
    try:
        datetime.strptime(text, date_format)
    except ValueError:
        return False
    return True
