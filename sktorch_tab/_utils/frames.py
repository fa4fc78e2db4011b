"""What estimators and transformers share: reading a table and its numbers, and the HTML repr."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from sktorch_tab._utils.categories import distinct_values
from sktorch_tab._utils.records import from_native, from_records, is_native, is_records

# scikit-learn shows a tooltip only on a link, and the manual has no address to link to.
_NO_PAGE = "about:blank"


def as_pandas(X: Any) -> pd.DataFrame:
    """Return a frame of any library, records, an array or a list of rows as a pandas frame."""
    if isinstance(X, pd.DataFrame):
        frame = X
    elif is_records(X):
        frame = from_records(X, None)
    elif np.ma.isMaskedArray(X):
        frame = pd.DataFrame(X)
    elif is_native(X):
        frame = from_native(X)
    else:
        frame = _from_array(X)
    return _checked(frame)


def _from_array(X: Any) -> pd.DataFrame:
    if not sparse.issparse(X):
        # Without `object`, NumPy would turn the numbers in rows of mixed types into text.
        X = np.array(X, dtype=object) if isinstance(X, list | tuple) else np.asarray(X)
        # scikit-learn's messages for these two errors print the data, which could reach a log.
        if X.ndim < 2:
            raise ValueError(
                f"Expected a 2D array, a frame or records, but X has shape {X.shape}. Reshape "
                "your data into rows of equal length: [row] for a single one."
            )
        if X.dtype.kind == "c":
            raise ValueError("Complex data not supported in X.")
    array = check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
    return pd.DataFrame(array, dtype=object if array.dtype == object else None, copy=False)


def _checked(frame: pd.DataFrame) -> pd.DataFrame:
    if 0 in frame.shape:
        raise ValueError(f"X has shape {frame.shape}; it needs at least one row and one column.")
    if not frame.columns.is_unique:
        repeated = [name for name, count in Counter(frame.columns).items() if count > 1]
        raise ValueError(f"X has more than one column named {repeated}. Rename or drop them.")
    return frame


def match_records(estimator: Any, X: Any, labels: Sequence[Any] | None = None) -> pd.DataFrame:
    """Return records as a frame with the columns of `fit`: its feature names, or else `labels`."""
    if hasattr(estimator, "feature_names_in_"):
        labels = estimator.feature_names_in_.tolist()
    if labels is None:
        raise ValueError(
            f"Records are matched by name, but the columns that {type(estimator).__name__} got in "
            "fit had no text names. Pass a frame or an array, as in fit."
        )
    return _checked(from_records(X, labels))


def read_frame(estimator: BaseEstimator, X: Any, *, reset: bool) -> pd.DataFrame:
    """Return `X` as a pandas frame, after recording or checking its column names."""
    if not reset and is_records(X):
        return match_records(estimator, X)
    frame = as_pandas(X)
    if reset or not _has_known_names(estimator, frame):
        validate_data(estimator, frame, reset=reset, skip_check_array=True)
    return frame


def _has_known_names(estimator: BaseEstimator, frame: pd.DataFrame) -> bool:
    """A quick check of the names. scikit-learn's own takes longer than predicting one row."""
    known = getattr(estimator, "feature_names_in_", None)
    return known is not None and known.tolist() == frame.columns.tolist()


def like_input(transformer: Any, X: Any, columns: list[Any]) -> Any:
    """Join transformed columns: a pandas frame where `X` was any frame, and otherwise an array."""
    if not is_frame(X):
        array = np.column_stack([np.asarray(column) for column in columns])
        return pd.DataFrame(array).infer_objects().to_numpy() if array.dtype == object else array
    named = dict(zip(transformer.get_feature_names_out(), columns, strict=True))
    if isinstance(X, pd.Series):
        X = match_records(transformer, X)
    return pd.DataFrame(named, X.index if isinstance(X, pd.DataFrame) else None, copy=False)


def is_frame(X: Any) -> bool:
    """Return whether `X` names its columns, as records and the frames of any library do."""
    return isinstance(X, pd.DataFrame) or is_records(X) or is_native(X)


def read_numbers(column: pd.Series, finite: bool = True) -> np.ndarray:
    """Return the numbers in `column`. Text must be a plain number or blank."""
    kind = column.dtype.kind
    if kind == "c":
        raise ValueError(f"Complex data not supported: column {column.name!r}.")
    if kind in "biuf":
        values = np.asarray(column.array, dtype=np.float64)
    else:
        positions, distinct = distinct_values(column)
        values = np.array([_as_number(value, column.name) for value in distinct])[positions]
    return check_finite(values, column.name) if finite else values


def check_finite(values: np.ndarray, name: Any) -> np.ndarray:
    """Return `values`, unless one of them is infinite."""
    if np.isinf(values).any():
        raise ValueError(
            f"Column {name!r} contains infinity. Replace it with a finite number, or with NaN "
            "to mark it as missing."
        )
    return values


def _as_number(value: Any, name: Any) -> float:
    if value is None or (isinstance(value, str) and not value.strip()):
        return math.nan
    try:
        return float(value)
    except TypeError, ValueError:
        raise ValueError(
            f"Column {name!r} should hold numbers, but holds {value!r}. Convert it first: see "
            "pandas.to_numeric, or the decimal, thousands and na_values options of read_csv."
        ) from None


class EstimatorWithTooltips(BaseEstimator):
    """Its HTML repr describes each parameter and fitted attribute, from the class's docstring."""

    def _get_params_html(self, deep: bool = True, doc_link: str = "") -> Any:
        return super()._get_params_html(deep, doc_link or _NO_PAGE)

    def _get_fitted_attr_html(self, doc_link: str = "") -> Any:
        return super()._get_fitted_attr_html(doc_link or _NO_PAGE)
