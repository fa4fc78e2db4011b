"""One shared category for all the rare ones."""

from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_scalar
from sklearn.utils.validation import check_is_fitted

from sktorch_tab._utils.categories import (
    MISSING,
    CategoryIndex,
    category_key,
    count_categories,
    distinct_values,
    exact_categories,
)
from sktorch_tab._utils.frames import EstimatorWithTooltips, is_frame, like_input, read_frame
from sktorch_tab._utils.serialization import public

DEFAULT_N_LEVELS = 5


@public
class RareLevelLumper(OneToOneFeatureMixin, TransformerMixin, EstimatorWithTooltips):
    """Keep the frequent categories (levels) of each column and merge the rest into one.

    Categories not seen in `fit` are merged too, unless they are a kept one written differently,
    such as "RED" for "Red" or 2134 for "02134". Missing values stay missing. A frame comes back
    with categorical columns of text, so that no later step takes them for numbers: 7 and 7.0 give
    "7". In an array, numbers that are kept stay numbers.

    Parameters
    ----------
    n_levels : int or None, default=5
        How many of the most frequent categories to keep. Those tied at the cut all stay.
    min_frequency : int or float, default=None
        Keep the categories that occur at least this often, instead: a count, or a share of the
        values that are present. An `n_levels` other than 5 or None beside it is an error.
    other_level : str, default="other"
        The category that replaces the rest.

    Attributes
    ----------
    levels_ : list of list of str
        The categories kept in each column, the most frequent first.
    exact_levels_ : list of list of str
        The kept categories that only match exactly, because `fit` saw a rare one much like them.

    Examples
    --------
    >>> lumper = RareLevelLumper(n_levels=1).fit([["red"], ["red"], ["blue"]])
    >>> lumper.transform([["red"], ["blue"], ["green"]]).ravel().tolist()
    ['red', 'other', 'other']
    """

    def __init__(
        self,
        *,
        n_levels: int | None = DEFAULT_N_LEVELS,
        min_frequency: float | None = None,
        other_level: str = "other",
    ) -> None:
        self.n_levels = n_levels
        self.min_frequency = min_frequency
        self.other_level = other_level

    def fit(self, X: Any, y: Any = None) -> Self:
        """Count the categories of each column of `X`."""
        self._check_parameters()
        frame = read_frame(self, X, reset=True)
        counts = [count_categories(*distinct_values(column)) for _, column in frame.items()]
        self.levels_ = [self._most_frequent(own) for own in counts]
        self.exact_levels_ = [
            exact_categories(kept, own.index.drop(kept))
            for kept, own in zip(self.levels_, counts, strict=True)
        ]
        return self

    def transform(self, X: Any) -> Any:
        """Return `X` with its rare and unseen categories replaced."""
        check_is_fitted(self)
        frame = read_frame(self, X, reset=False)
        exact: Any = getattr(self, "exact_levels_", [None] * len(self.levels_))  # Not in old files.
        indexes = map(CategoryIndex, self.levels_, exact, strict=True)
        columns = [
            self._lump(column, index, is_frame(X))
            for (_, column), index in zip(frame.items(), indexes, strict=True)
        ]
        return like_input(self, X, columns)

    def _check_parameters(self) -> None:
        if not isinstance(self.other_level, str) or category_key(self.other_level) == MISSING:
            raise ValueError(f"other_level must be text that is not blank: {self.other_level!r}.")
        if self.min_frequency is None:
            check_scalar(self.n_levels, "n_levels", Integral, min_val=1)
        elif self.n_levels not in (None, DEFAULT_N_LEVELS):
            raise ValueError("Set n_levels or min_frequency, not both.")
        else:
            highest = None if isinstance(self.min_frequency, Integral) else 1
            check_scalar(self.min_frequency, "min_frequency", Real, min_val=0, max_val=highest)

    def _most_frequent(self, counts: pd.Series) -> list[str]:
        counts = counts.sort_values(ascending=False, kind="stable")
        if self.min_frequency is None:
            kept = counts.rank(method="min", ascending=False) <= self.n_levels
        elif isinstance(self.min_frequency, Integral):
            kept = counts >= self.min_frequency
        else:
            kept = counts / counts.sum() >= self.min_frequency
        return counts.index[kept].tolist()

    def _lump(self, column: pd.Series, index: CategoryIndex, as_category: bool) -> Any:
        positions, values = distinct_values(column)
        categories = list(dict.fromkeys([*index.categories, self.other_level]))
        other = categories.index(self.other_level) + 1
        found = [-1 if category_key(v) == MISSING else (index.find(v) or other) - 1 for v in values]
        lumped = pd.Categorical.from_codes(found, categories)
        if as_category:
            return pd.Categorical.from_codes(lumped.codes[positions], categories, validate=False)
        numbers_kept = [
            value if key == category_key(value) and not isinstance(value, str | bytes) else key
            for value, key in zip(values, lumped, strict=True)
        ]
        return np.array(numbers_kept, object)[positions]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = []  # `other_level` is text.
        return tags
