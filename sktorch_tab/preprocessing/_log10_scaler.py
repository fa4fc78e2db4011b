"""Logarithms that allow zeros and missing values."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sktorch_tab._utils.frames import (
    EstimatorWithTooltips,
    as_pandas,
    check_finite,
    like_input,
    match_records,
    read_frame,
    read_numbers,
)
from sktorch_tab._utils.records import is_records
from sktorch_tab._utils.serialization import public

_BLOCK = 2**16


@public
class Log10Scaler(OneToOneFeatureMixin, TransformerMixin, EstimatorWithTooltips):
    """Take base-10 logarithms of columns that are not negative.

    A zero maps to a floor, one decade below the smallest positive value seen in `fit`. Later
    values under that smallest one are squeezed into this decade, so a zero stays below every
    positive value and the inverse stays exact. Missing values stay missing.

    Attributes
    ----------
    floor_ : ndarray of shape (n_features,)
        What a zero maps to in each column.

    Examples
    --------
    >>> scaler = Log10Scaler().fit([[10.0], [1000.0]])
    >>> scaler.transform([[0.0], [10.0], [1000.0]]).ravel()
    array([0., 1., 3.])
    >>> scaler.inverse_transform([[0.0], [2.0]]).ravel()
    array([  0., 100.])
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the floor of each column of `X`."""
        floors = []
        for _, column in read_frame(self, X, reset=True).items():
            values = read_numbers(column)
            smallest = _check_not_negative(values, column)
            if not smallest > 0:
                smallest = values[values > 0].min(initial=np.inf)
            floors.append(np.log10(smallest) - 1 if smallest < np.inf else -1.0)
        self.floor_ = np.array(floors)
        return self

    def transform(self, X: Any) -> Any:
        """Return the logarithms of `X`."""
        check_is_fitted(self, "floor_")
        frame = read_frame(self, X, reset=False)
        each = zip(frame.items(), self.floor_, strict=True)
        return like_input(self, X, [_logarithms(column, floor) for (_, column), floor in each])

    def inverse_transform(self, X: Any) -> Any:
        """Return the values whose logarithms are `X`. Anything under the floor gives zero."""
        check_is_fitted(self, "floor_")
        frame = match_records(self, X) if is_records(X) else as_pandas(X)
        if frame.shape[1] != len(self.floor_):
            raise ValueError(f"X has {frame.shape[1]} columns; expected {len(self.floor_)}.")
        columns = []
        for (_, column), floor in zip(frame.items(), self.floor_, strict=True):
            logs = read_numbers(column)
            squeezed = np.maximum(logs - floor, 0) * 10 ** (floor + 1)
            columns.append(np.where(logs < floor + 1, squeezed, 10**logs))
        return like_input(self, X, columns)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = tags.input_tags.allow_nan = True
        return tags


def _logarithms(column: pd.Series, floor: float) -> np.ndarray:
    values = read_numbers(column, finite=False)
    knee = 10 ** (floor + 1)  # Below this, a line down to the floor replaces the logarithm.
    logs = np.empty(len(values))
    # In blocks, so that the checks find each value still in the processor's cache.
    with np.errstate(divide="ignore", invalid="ignore"):
        for start in range(0, len(values), _BLOCK):
            block = values[start : start + _BLOCK]
            out = logs[start : start + _BLOCK]
            np.log10(block, out=out)
            if _check_not_negative(block, column) < knee:
                low = np.flatnonzero(block < knee)
                out[low] = floor + block[low] / knee
            if np.fmax.reduce(block) == np.inf:
                check_finite(block, column.name)
    return logs


def _check_not_negative(values: np.ndarray, column: pd.Series) -> float:
    """Return the smallest value, or NaN if all are missing."""
    smallest = np.fmin.reduce(values)
    if smallest < 0:
        raise ValueError(
            f"Negative values in data passed to Log10Scaler: column {column.name!r} holds "
            f"{smallest:g}, which has no logarithm. Shift the column or leave it unscaled."
        )
    return smallest
