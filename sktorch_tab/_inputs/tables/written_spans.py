"""Times of day and time spans as people write them."""

import re
from datetime import timedelta

from sktorch_tab._inputs.tables.shapes import tidy

# What two numbers with a colon between them are.
HOURS, MINUTES = "h:mm", "m:ss"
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


def parse_span(text: str, style: str) -> timedelta | None:
    """Return the span that `text` spells, or its time since midnight. pandas would drop "PM".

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
    """Return how `texts` are written, if any is a span that is more than a number with a unit."""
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
        hours, minutes, seconds = 0, hours, minutes
    return timedelta(hours=hours, minutes=minutes, seconds=seconds + float(found["fraction"] or 0))
