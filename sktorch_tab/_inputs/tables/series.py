"""Whether an unseen level only continues the known ones, as a new customer or a new month does."""

import re
from collections.abc import Callable

from sktorch_tab._inputs.tables.profiles import FEW

# With more levels than this, a column holds names or identifiers, and any word may come next.
MANY_LEVELS = 100
_SERIAL = re.compile(r"(?<![a-f\d])[a-f]*\d[a-f\d]*", re.IGNORECASE)
_WORD = re.compile(r"\w+")
_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_PERIOD = re.compile(
    rf"(?<!\d)(?:19|20)\d\d(?:\d\d){{0,2}}(?!\d)|\b(?:{_MONTH})(?:r?uary|ch|il|e|y|ust|t|\w*ber)?\b"
    r"|(?<![a-z])(?:q|fy|w|wk|week|month|day|quarter|year)[ _-]?\d",
    re.IGNORECASE,
)


def continues(levels: list[str]) -> Callable[[str], bool]:
    """Return a test for the levels that may follow these in the ordinary course of things.

    >>> follows = continues(["2021-Q3", "2021-Q4"])
    >>> follows("2022-Q1"), follows("spring")
    (True, False)
    """
    part = _WORD if len(levels) > MANY_LEVELS else _SERIAL
    shapes = {part.sub("#", level) for level in levels} if len(levels) > FEW else set()
    are_periods = 2 * sum(bool(_PERIOD.search(level)) for level in levels) > len(levels)
    return lambda new: part.sub("#", new) in shapes or (are_periods and bool(_PERIOD.search(new)))
