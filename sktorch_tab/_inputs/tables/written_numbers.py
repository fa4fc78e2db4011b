"""Numbers as people write them."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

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


def parse_numbers(texts: Sequence[str], decimal_mark: str) -> np.ndarray:
    """Return the number that each text spells, or NaN.

    >>> parse_numbers(["1.200,5", "3,5 €", "n/a"], ",").tolist()
    [1200.5, 3.5, nan]
    """
    pattern, plain = _NUMBER_STYLES[decimal_mark]
    bare = (_UNIT.sub(r"\1", tidy(text).replace("\u2212", "-")) for text in texts)
    return np.array([float(t.translate(plain)) if pattern.fullmatch(t) else np.nan for t in bare])


def tidy(text: str) -> str:
    """Return `text` in Unicode's normal form, with single spaces."""
    return " ".join(unicodedata.normalize("NFKC", text).split())
