"""Targets and weights, checked but not yet encoded."""

from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_array

from sktorch_tab._frames.native_frames import from_native, is_native, with_usual_dtype


def read_target(y: Any, name: str = "y") -> np.ndarray:
    """Return `y` as an array with no gaps."""
    if y is None:
        raise ValueError(f"This estimator requires {name} to be passed, but the target y is None.")
    y = with_usual_dtype(y)
    if sparse.issparse(y):
        y = y.toarray()
    elif not isinstance(y, pd.DataFrame) and is_native(y):
        y = from_native(y, name).to_numpy()
    # NumPy would turn a NaN in a list of text into the label "nan".
    gaps = pd.isna(np.array(y, dtype=object) if isinstance(y, list | tuple) else np.asarray(y))
    y = np.asarray(y)
    if y.ndim not in (1, 2):
        raise ValueError(f"{name} must have one or two dimensions. Got shape {y.shape}.")
    if gaps.any():
        raise ValueError(
            f"Input {name} contains NaN: the target is missing at position "
            f"{np.nonzero(gaps)[0][0]}. Drop the rows that have no target."
        )
    if y.dtype == object and not isinstance(y.flat[0] if y.size else "", str | Decimal):
        y = pd.Series(y.ravel()).infer_objects().to_numpy().reshape(y.shape)
    return check_array(y, dtype=None, ensure_2d=False, input_name=name)


def read_weights(weights: Any, n_rows: int, name: str = "sample_weight") -> np.ndarray | None:
    """Return one weight for each row, or None for equal weights."""
    if weights is None:
        return None
    if np.isscalar(weights):
        weights = np.full(n_rows, weights)
    weights = with_usual_dtype(weights)
    weights = check_array(weights, dtype=np.float64, ensure_2d=False, input_name=name)
    if weights.shape != (n_rows,):
        raise ValueError(f"{name} has shape {weights.shape}; expected ({n_rows},).")
    if weights.min() < 0:
        raise ValueError(f"Negative values in {name}, such as {weights.min():g}, are not allowed.")
    if not weights.any():
        raise ValueError(f"{name} is zero in every row. At least one weight must be positive.")
    return weights
