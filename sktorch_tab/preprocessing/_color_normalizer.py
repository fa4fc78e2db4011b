"""One spelling for each colour."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Any, Self

import pandas as pd
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sktorch_tab._utils.categories import distinct_values
from sktorch_tab._utils.frames import EstimatorWithTooltips, like_input, read_frame
from sktorch_tab._utils.serialization import public

# Spaces, underscores, slashes, hyphens, dashes and the minus sign.
SEPARATORS = (
    " \t\n\r\v\f\x85\u1680\u2028\u2029_/\\\u2044\u2215-\xad\u2010\u2012\u2013\u2014\u2015\u2212"
)
_SEPARATOR_RUN = re.compile(f"[{re.escape(SEPARATORS)}]+")


def normalize_color(text: str) -> str:
    """Return the one spelling of `text`."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return _SEPARATOR_RUN.sub("_", folded).strip("_")


@public
class ColorNormalizer(OneToOneFeatureMixin, TransformerMixin, EstimatorWithTooltips):
    """Give each colour one spelling.

    Text is put in Unicode's NFKC form and in lower case. Each run of spaces, hyphens, dashes,
    slashes or underscores becomes one underscore, or is dropped if it is at either end. Blank
    text becomes missing. Missing values and values that are not text stay as they are.

    Parameters
    ----------
    synonyms : mapping of str to str, default=None
        Colours to replace with others. Both sides may be in any spelling. Each value is
        replaced once: the mapping is not followed as a chain.

    Attributes
    ----------
    synonyms_ : dict
        `synonyms` in the normal spelling.

    Examples
    --------
    >>> normalizer = ColorNormalizer(synonyms={"Whitish": "white"})
    >>> normalizer.fit_transform([["Blue-White"], [" blue  white"], ["WHITISH"]]).ravel().tolist()
    ['blue_white', 'blue_white', 'white']
    """

    def __init__(self, *, synonyms: Mapping[str, str] | None = None) -> None:
        self.synonyms = synonyms

    def fit(self, X: Any, y: Any = None) -> Self:
        """Record the columns of `X` and check the synonyms."""
        synonyms = _normalize_synonyms({} if self.synonyms is None else self.synonyms)
        read_frame(self, X, reset=True)
        self.synonyms_ = synonyms
        return self

    def transform(self, X: Any) -> Any:
        """Return `X` with its text in the normal spelling."""
        check_is_fitted(self)
        frame = read_frame(self, X, reset=False)
        columns = [
            column.array if column.dtype.kind in "biuf" else self._spell_column(column)
            for _, column in frame.items()
        ]
        return like_input(self, X, columns)

    def _spell_column(self, column: pd.Series) -> Any:
        positions, values = distinct_values(column)
        spelt = [self._spell(value) for value in values[:-1]]
        is_text = all(isinstance(value, str | None) for value in spelt)
        colors = pd.Series(spelt, dtype="str" if is_text else object)
        return colors.array.take(positions, allow_fill=True)

    def _spell(self, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        color = normalize_color(value)
        return self.synonyms_.get(color, color) or None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.allow_nan = True
        return tags


def _normalize_synonyms(synonyms: Any) -> dict[str, str]:
    if not isinstance(synonyms, Mapping) or not all(
        isinstance(text, str) for pair in synonyms.items() for text in pair
    ):
        raise TypeError(f"synonyms must map text to text, or be None. Got {synonyms!r}.")
    normal: dict[str, str] = {}
    for source, target in synonyms.items():
        key, color = normalize_color(source), normalize_color(target)
        if normal.setdefault(key, color) != color:
            raise ValueError(f"synonyms maps {key!r} to both {normal[key]!r} and {color!r}.")
    return normal
