"""The frames of polars, pyarrow and other libraries as pandas frames."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

# float64 holds every integer up to this one.
EXACT_INTEGERS = 2**53
# NumPy, pandas and pyarrow have no such integers.
_WIDE_INTEGERS = (nw.Int128, nw.UInt128)


def is_native(X: Any) -> bool:
    """Return whether `X` is a frame of some library, be it a lazy one."""
    return nw.dependencies.is_into_dataframe(X) or _is_arrow_stream(X) or _is_lazy(X)


def from_native(X: Any, name: str = "X") -> pd.DataFrame:
    """Return such a frame as pandas, with its names, and with every digit of its integers."""
    if _is_lazy(X):
        raise TypeError(f"{name} is a lazy {type(X).__name__}. Pass {name}.collect() instead.")
    if nw.dependencies.is_into_dataframe(X):
        native = nw.from_native(X, eager_only=True)
    else:
        native = nw.from_arrow(X, backend="pyarrow")
    wide = [label for label, dtype in native.schema.items() if dtype in _WIDE_INTEGERS]
    too_long = [label for label in wide if not _fits_int64(native[label])]
    for label in wide:
        native = native.with_columns(
            native[label].cast(nw.String if label in too_long else nw.Int64)
        )
    frame = native.to_pandas()
    for label in too_long:
        digits = native[label].to_list()
        frame[label] = np.array([None if text is None else int(text) for text in digits], object)
    for label, dtype in native.schema.items():
        # Integers with a null come as floats, in which long identifiers run together.
        if dtype in (nw.Int64, nw.UInt64) and (column := native[label]).null_count():
            values = column.fill_null(0).to_numpy()
            if label in frame and max(int(values.max()), -int(values.min())) > EXACT_INTEGERS:
                frame[label] = pd.arrays.IntegerArray(values, column.is_null().to_numpy())
    return frame


def with_usual_dtype(values: Any) -> Any:
    """Return a target, weights or groups in a dtype that NumPy, pandas and scikit-learn all take.

    That changes only polars' 128-bit integers and NumPy's `StringDType`.
    """
    if isinstance(values, np.ndarray) and isinstance(values.dtype, np.dtypes.StringDType):
        return values.astype(object)
    is_polars = nw.dependencies.is_polars_series(values)
    if is_polars and nw.from_native(values, series_only=True).dtype in _WIDE_INTEGERS:
        return from_native(values.to_frame()).iloc[:, 0]
    return values


def _fits_int64(column: nw.Series[Any]) -> bool:
    column = column.fill_null(0)
    return column.is_empty() or -(2**63) <= column.min() <= column.max() < 2**63


def _is_arrow_stream(X: Any) -> bool:
    """A stream with a schema has columns, as pyarrow's `RecordBatch` does."""
    return hasattr(type(X), "__arrow_c_stream__") and hasattr(type(X), "schema")


def _is_lazy(X: Any) -> bool:
    return hasattr(type(X), "collect")
