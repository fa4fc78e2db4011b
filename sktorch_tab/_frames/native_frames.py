"""The frames of polars, pyarrow and other libraries as pandas frames."""

from typing import Any

import narwhals.stable.v2 as nw
import pandas as pd

# float64 holds every integer up to this one.
EXACT_INTEGERS = 2**53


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
    frame = native.to_pandas()
    for label, dtype in native.schema.items():
        # Integers with a null come as floats, in which long identifiers run together.
        if dtype in (nw.Int64, nw.UInt64) and (column := native[label]).null_count():
            values = column.fill_null(0).to_numpy()
            if label in frame and max(int(values.max()), -int(values.min())) > EXACT_INTEGERS:
                frame[label] = pd.arrays.IntegerArray(values, column.is_null().to_numpy())
    return frame


def _is_arrow_stream(X: Any) -> bool:
    """A stream with a schema has columns, as pyarrow's `RecordBatch` does."""
    return hasattr(type(X), "__arrow_c_stream__") and hasattr(type(X), "schema")


def _is_lazy(X: Any) -> bool:
    return hasattr(type(X), "collect")
