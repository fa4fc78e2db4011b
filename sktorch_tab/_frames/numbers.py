"""A column as finite float64 numbers, with NaN for gaps."""

import math
from typing import Any

import numpy as np
import pandas as pd

from sktorch_tab._frames.levels import distinct_values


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
