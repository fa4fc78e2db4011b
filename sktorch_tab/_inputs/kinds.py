"""What kind of thing a column holds."""

import re
import warnings
from dataclasses import dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from numbers import Real

import numpy as np
import pandas as pd

from sktorch_tab._inputs.written import date_formats, is_gap_word, parse_numbers, parse_times
from sktorch_tab.preprocessing._levels import count_levels, distinct_values

# Chinese and Japanese put no spaces between words, so each character counts as one.
UNSPACED = "\u3040-\u30ff\u4e00-\u9fff"
_WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
_ID_NAME = re.compile(
    r"(?i:^unnamed: 0$|(^|[\W_])(id|index|key|row|rownames)$|^(id|row)[\W_])|[a-z]I[dD]$"
)
_WITH_UNIT = re.compile(r"[-+]?(?:\d+[.,]\d+ ?|\d+ )[^\d\s]{1,6}")
_SAMPLE_SIZE = 200
# A column with no more distinct values than this loses nothing by being read as levels.
_FEW = 20
_MIN_CODE_WIDTH = 5
_MIN_READABLE_SHARE = 0.9


@dataclass(frozen=True)
class Kind:
    """`name` is number, levels, time, duration, text or identifier.

    Where numbers or times came as text, `style` is their decimal mark or date format.
    """

    name: str
    style: str = ""


LEVELS = Kind("levels")


def detect_kind(column: pd.Series) -> Kind:
    """Return the kind of `column`, with a warning wherever that is a guess."""
    if column.dtype == object:
        column = column.infer_objects()
    if isinstance(column.dtype, pd.CategoricalDtype):
        # Titles or dates that hardly repeat would be lost as levels.
        if column.dtype.categories.dtype.kind in "biuf" or column.nunique() <= max(
            _FEW, len(column) / 2
        ):
            return LEVELS
        return detect_kind(column.astype(object))
    if column.dtype.kind in "biufc":
        return Kind("identifier" if _is_row_number(column) else "number")
    if column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype):
        return Kind("time")
    if column.dtype.kind == "m":
        return Kind("duration")
    positions, values = distinct_values(column)
    present = [value for value in values[:-1] if not isinstance(value, str) or value.strip()]
    for name, types in [
        ("duration", (timedelta, np.timedelta64, time)),
        ("time", (date, np.datetime64)),
        ("number", (Real, Decimal, np.bool_)),
    ]:
        if present and all(isinstance(value, types) for value in present):
            return Kind(name)
    return _kind_of_text(column.name, count_levels(positions, values))


def _is_row_number(column: pd.Series) -> bool:
    """Unique integers may well be a measurement, so the name has to agree."""
    if len(column) < _FEW or not _ID_NAME.search(str(column.name)):
        return False
    return bool(column.is_unique and (column.to_numpy(np.float64, na_value=0) % 1 == 0).all())


def _kind_of_text(name: object, counts: pd.Series) -> Kind:
    """Decide from how often each distinct text occurs."""
    written = counts[np.array([not is_gap_word(text) for text in counts.index], bool)]
    if written.empty:
        return LEVELS
    sample = written.index[:: 1 + len(written) // _SAMPLE_SIZE].tolist()
    has_gap_words = len(written) < len(counts)
    if kind := _as_times(name, written, sample) or _as_numbers(
        name, written, sample, has_gap_words
    ):
        return kind
    with_units = [text for text in sample if _WITH_UNIT.fullmatch(text)]
    if len(written) > _FEW and len(with_units) >= _MIN_READABLE_SHARE * len(sample):
        _warn(name, f"levels, but {with_units[0]!r} looks like a number with a unit")
        return LEVELS
    n_words = np.mean([len(_WORD.findall(text)) for text in sample])
    varied = len(written) > min(written.sum() / 2, 10 * _FEW)
    return Kind("text") if n_words >= (1.8 if varied else 4) else LEVELS


def _as_times(name: object, counts: pd.Series, sample: list[str]) -> Kind | None:
    formats = date_formats(sample[len(sample) // 2])
    times = {style: parse_times(counts.index, style) for style in formats}
    shares = {style: counts[read.notna()].sum() / counts.sum() for style, read in times.items()}
    if not formats or max(shares.values()) < _MIN_READABLE_SHARE:
        return None
    best, *rivals = (style for style in formats if shares[style] == max(shares.values()))
    if any(not times[rival].equals(times[best]) for rival in rivals):
        _warn(name, f"dates in the format {best}, but day and month may be the other way round")
    if shares[best] < 1:
        _warn(name, f"dates, with {counts.index[times[best].isna()][0]!r} and the like as missing")
    return Kind("time", best)


def _as_numbers(
    name: object, counts: pd.Series, sample: list[str], has_gap_words: bool
) -> Kind | None:
    if all(np.isnan(parse_numbers(sample, mark)).mean() > 0.75 for mark in ".,"):
        return None
    numbers = {mark: parse_numbers(counts.index, mark) for mark in ".,"}
    shares = {mark: counts[~np.isnan(read)].sum() / counts.sum() for mark, read in numbers.items()}
    mark = max(shares, key=shares.__getitem__)
    unread = np.isnan(numbers[mark])
    texts, others = counts.index[~unread].tolist(), counts.index[unread].tolist()
    if others and len(counts) <= _FEW:
        return None
    if all(text.isdigit() for text in texts):
        if _are_codes(texts, others):
            return None
        if not has_gap_words and not others:
            if len(counts) <= max(_FEW, counts.sum() / 2):
                return None
            _warn(name, "numbers, but its digits may be codes")
    if shares[mark] < _MIN_READABLE_SHARE:
        _warn(
            name, f"levels: it mixes numbers such as {texts[0]!r} with text such as {others[0]!r}"
        )
        return LEVELS
    if others:
        _warn(name, f"numbers, with {others[0]!r} and the like as missing")
    # "1,200" may be 1200 or 1.2. A lone point is taken as Python and pandas take it.
    in_doubt = np.abs(numbers["."]) > np.abs(numbers[","])
    if shares["."] == shares[","] and in_doubt.any():
        example = in_doubt.argmax()
        _warn(name, f"numbers, with {counts.index[example]!r} as {numbers[mark][example]:g}")
    return Kind("number", mark)


def _are_codes(digits: list[str], others: list[str]) -> bool:
    """Leading zeros, one long width, or neighbours such as "PC 17599" mark digits as codes."""
    widths = set(map(len, digits))
    return (
        any(len(text) > 1 and text.startswith("0") for text in digits)
        or (len(widths) == 1 and min(widths) >= _MIN_CODE_WIDTH)
        or any(re.search(r"[^\W\d].*\d", text) for text in others)
    )


def _warn(name: object, reading: str) -> None:
    warnings.warn(
        f"Column {name!r} holds text and was read as {reading}. To decide for yourself, "
        "convert it with pandas, or name it in categorical_features.",
        UserWarning,
        stacklevel=2,
    )
