"""Any two-dimensional input as a pandas frame."""

from collections import Counter
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data


def as_pandas(X: Any) -> pd.DataFrame:
    """Return a frame of any library, an array or a list of rows as a pandas frame."""
    if isinstance(X, pd.DataFrame):
        frame = X
    elif np.ma.isMaskedArray(X):
        frame = pd.DataFrame(X)
    elif is_frame(X):
        frame = nw.from_native(X, eager_only=True).to_pandas()
    else:
        # Without `object`, NumPy would turn the numbers in rows of mixed types into text.
        rows = np.array(X, dtype=object) if isinstance(X, list | tuple) else X
        array = check_array(rows, dtype=None, ensure_all_finite=False, input_name="X")
        frame = pd.DataFrame(array, dtype=object if array.dtype == object else None, copy=False)
    if 0 in frame.shape:
        raise ValueError(f"X has shape {frame.shape}; it needs at least one row and one column.")
    if not frame.columns.is_unique:
        repeated = [name for name, count in Counter(frame.columns).items() if count > 1]
        raise ValueError(f"X has more than one column named {repeated}. Rename or drop them.")
    return frame


def read_frame(estimator: BaseEstimator, X: Any, *, reset: bool) -> pd.DataFrame:
    """Return `X` as a pandas frame, after recording or checking its column names."""
    frame = as_pandas(X)
    validate_data(estimator, frame, reset=reset, skip_check_array=True)
    return frame


def like_input(transformer: Any, X: Any, columns: list[Any]) -> Any:
    """Join transformed columns: a pandas frame where `X` was any frame, and otherwise an array."""
    if not is_frame(X):
        array = np.column_stack([np.asarray(column) for column in columns])
        return pd.DataFrame(array).infer_objects().to_numpy() if array.dtype == object else array
    named = dict(zip(transformer.get_feature_names_out(), columns, strict=True))
    return pd.DataFrame(named, X.index if isinstance(X, pd.DataFrame) else None, copy=False)


def is_frame(X: Any) -> bool:
    """Return whether `X` is a frame of any library."""
    return isinstance(X, pd.DataFrame) or nw.dependencies.is_into_dataframe(X)
