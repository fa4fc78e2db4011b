"""Dates, times of day and durations as people write them."""

import re
import warnings
from collections.abc import Iterator, Sequence
from datetime import timedelta
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from sktorch_tab._tabular.parsing.numbers import tidy

ISO = "ISO8601"
# Two-digit years get the century that puts their midpoint within the 100 years from this one.
EARLIEST_MIDDLE = 1945
_ISO_DATE = re.compile(r"[12]\d{3}-(?:0\d|1[0-2])(?:-[0-3]\d(?:[T ]\d.*)?)?")
# Only texts with eight digits, three numeric parts or a month's name are tried as dates.
_DATE_SHAPE = re.compile(r"^(?:19|20)\d{6}|\d[-/. ]\d\d?[-/. ]\d|[a-zA-Z]{3}.*\d\d")
# A month with no day. Its year needs four digits, since "Dec-15" may be a day.
_MONTH_SHAPES = {
    r"[a-zA-Z]{3,9}([-/]|[.,]? ?)[12]\d{3}": ("%b{}%Y", "%B{}%Y"),
    r"[12]\d{3}([-/ ]?)[a-zA-Z]{3,9}": ("%Y{}%b", "%Y{}%B"),
    r"\d\d?([-/])(?:19|20)\d\d": ("%m{}%Y",),
}
_CLOCK = re.compile(
    r"(?P<day>.+?)(?P<gap>,? (?:at |- )?|[T:])\d\d?(?=:| ?[AP]M)(?P<M>:\d\d?)?(?P<S>:\d\d?)?"
    r"(?P<f>\.\d+)?(?P<p> ?[AP]M)?(?:(?P<z> ?(?:Z|[-+]\d\d:?\d\d))|(?P<Z> (?:UTC|GMT)))?",
    re.IGNORECASE,
)
# The two meanings of a duration such as "1:30".
HOURS = "h:mm"
MINUTES = "m:ss"
_UNITS = {
    "weeks": "w|wks?|weeks?",
    "days": "d|days?",
    "hours": "h|hrs?|hours?",
    "minutes": "m|mins?|minutes?",
    "seconds": "s|secs?|seconds?",
}
_PARTS = "".join(
    rf"(?:(?P<{unit}>\d{{1,6}}(?:\.\d+)?) ?(?:{names})\.?(?:,? and |,? |T|(?=\d)|$))?"
    for unit, names in _UNITS.items()
)
_SPAN = re.compile(
    rf"(?P<minus>-)?(?P<iso>PT|P(?=\d+DT))?{_PARTS}"
    r"(?:(?P<plus>\+)?(?P<first>\d{1,6})(?=:| ?[ap]\.?m)(?::(?P<second>[0-5]\d))?"
    r"(?::(?P<third>[0-5]\d))?(?P<fraction>\.\d+)?(?: ?(?P<half>[ap])\.?m\.?)?)?",
    re.IGNORECASE,
)


def parse_times(
    values: Sequence[Any], date_format: str, first_year: int | None = None
) -> pd.DatetimeIndex:
    """Return the instant that each text spells, or NaT. Text without a zone is read as UTC.

    Two-digit years are among the hundred from `first_year`, or else where `strptime` puts them.
    """
    texts = [tidy(value) if isinstance(value, str) else value for value in values]
    # pandas would turn these two words into the current time.
    texts = [None if isinstance(t, str) and t in ("now", "today") else t for t in texts]
    times = pd.to_datetime(texts, format=date_format, utc=True, errors="coerce")
    if first_year is None:
        return times
    is_text = np.array([isinstance(text, str) for text in texts])
    centuries = np.where(is_text, (times.year.to_numpy(float) - first_year) // 100, 0)
    for shift in (-1, 1):
        if (is_off := centuries == shift).any():
            times = times.where(~is_off, times.where(is_off) - pd.DateOffset(years=100 * shift))
    return times


def first_year_of(times: pd.DatetimeIndex) -> int:
    """Return the start of the 100 years in which to place the two-digit years of these times.

    On a circle of 100 years, the data begin after the longest stretch without any. The window is
    centred on the data, so that both earlier and later years are parsed correctly afterwards.
    """
    years = np.unique(times.dropna().year % 100)
    stretches = np.diff(years, prepend=years[-1] - 100)
    start = years[stretches.argmax()]
    span = 100 - stretches.max()
    middle = (start + span // 2 - EARLIEST_MIDDLE) % 100 + EARLIEST_MIDDLE
    return int(middle - 49)


def date_formats(texts: Sequence[str]) -> list[str]:
    """Return the formats in which some of `texts` may be dates: ISO, then month before day."""
    formats = [ISO] if any(map(_ISO_DATE.fullmatch, texts)) else []
    for text in filter(_DATE_SHAPE.search, texts):
        formats += _guesses(text)
        # pandas guesses neither PM nor a time after a two-digit year, so guess the two separately.
        if clock := _CLOCK.fullmatch(text):
            formats += [day + _clock_format(clock) for day in _guesses(clock["day"])]
    for text, (shape, styles) in product(texts, _MONTH_SHAPES.items()):
        if month := re.fullmatch(shape, text):
            formats += [style.format(month[1]) for style in styles]
    return list(dict.fromkeys(formats))


def _guesses(text: str) -> Iterator[str]:
    """Yield the formats that a date may have: two, if its day and month could be swapped."""
    # pandas guesses month names only in title case, and years only with four digits.
    text = re.sub(r"(?<![a-zA-Z])(?!UTC|GMT)[a-zA-Z]{3,}", lambda word: word[0].title(), text)
    style = _guess(text)
    if not style and (short := re.fullmatch(r"([^:]*[^\d:])(\d\d)", text)):
        style = _guess(f"{short[1]}20{short[2]}").replace("%Y", "%y")
    if not all(re.search(part, style) for part in ("%d", "%[mbB]", "%[yY]")):
        return
    if re.search("%[yY].*%d.*%m", style):
        return
    if re.search("%Y.*%m|%[bB]", style):
        yield style
    else:
        yield from (re.sub("%[md](.*)%[md]", order, style) for order in (r"%m\1%d", r"%d\1%m"))


def _guess(text: str) -> str:
    # pandas warns if the day comes first, but both orders are tried here anyway.
    with warnings.catch_warnings(action="ignore"):
        try:
            return guess_datetime_format(text) or ""
        except ValueError, ArithmeticError:
            return ""


def _clock_format(clock: re.Match[str]) -> str:
    parts = (re.sub(r"^([ :.]?).*", rf"\1%{code}", clock[code]) for code in "MSfpzZ" if clock[code])
    return clock["gap"] + ("%I" if clock["p"] else "%H") + "".join(parts)


def parse_span(text: str, style: str) -> timedelta | None:
    """Return the duration in `text`, or its time since midnight. pandas would ignore "PM".

    >>> [str(parse_span(text, HOURS)) for text in ("2h 50m", "1:05 PM", "22:20", "soon")]
    ['2:50:00', '13:05:00', '22:20:00', 'None']
    """
    if not (found := _SPAN.fullmatch(tidy(text))):
        return None
    parts = {unit: float(found[unit]) for unit in _UNITS if found[unit]}
    clock = _clock(found, style) if found["first"] else timedelta()
    if clock is None or not (parts or found["first"]):
        return None
    # pandas writes minus one hour as "-1 days +23:00:00".
    if found["minus"]:
        return (clock if found["plus"] else -clock) - timedelta(**parts)
    return clock + timedelta(**parts)


def span_style(texts: list[str]) -> str | None:
    """Return `HOURS` or `MINUTES`, or None if no text is more than a number with one unit."""
    spans = [found for text in texts if (found := _SPAN.fullmatch(text))]
    if not any(s["first"] or s["iso"] or sum(bool(s[unit]) for unit in _UNITS) > 1 for s in spans):
        return None
    short = [s for s in spans if s["second"] and not s["third"] and not s["half"]]
    # Races are timed as "1:02.5", or as "58:10" beside "1:02:30".
    is_race = any(s["third"] for s in spans) and any(int(s["first"]) > 24 for s in short)
    return MINUTES if is_race or any(s["fraction"] for s in short) else HOURS


def _clock(found: re.Match[str], style: str) -> timedelta | None:
    hours, minutes, seconds = (int(found[part] or 0) for part in ("first", "second", "third"))
    if found["half"]:
        if hours > 12 or (found["fraction"] and not found["third"]):
            return None
        hours = hours % 12 + 12 * (found["half"].lower() == "p")
    elif not found["third"] and (style == MINUTES or found["fraction"]):
        seconds = minutes
        minutes = hours
        hours = 0
    return timedelta(hours=hours, minutes=minutes, seconds=seconds + float(found["fraction"] or 0))
