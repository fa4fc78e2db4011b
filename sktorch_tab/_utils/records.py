"""Converting other libraries' frames, and records such as dicts and series, to pandas."""

from collections.abc import Mapping, Sequence
from itertools import chain
from numbers import Integral
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

# float64 holds every integer up to this one.
EXACT_INTEGERS = 2**53
# NumPy, pandas and pyarrow have no such integers.
_WIDE_INTEGERS = (nw.Int128, nw.UInt128)
# Values of exactly these types can be encoded one by one, without pandas' inference of a dtype.
PLAIN_NUMBERS = frozenset([float, int, bool, np.float64, np.int64])
PLAIN_CATEGORIES = PLAIN_NUMBERS | {str, type(None)}
_SCALARS = PLAIN_CATEGORIES | {pd.Timestamp}
_SHOWN = 10  # An error lists no more keys than this.


def is_native(X: Any) -> bool:
    """Return whether `X` is a frame of any library, eager or lazy."""
    return nw.dependencies.is_into_dataframe(X) or _is_arrow_stream(X) or _is_lazy(X)


def from_native(X: Any, name: str = "X") -> pd.DataFrame:
    """Convert such a frame to pandas, without rounding any integer."""
    if _is_lazy(X):
        raise TypeError(f"{name} is a lazy {type(X).__name__}. Pass {name}.collect() instead.")
    if nw.dependencies.is_into_dataframe(X):
        native = nw.from_native(X, eager_only=True)
    else:
        native = nw.from_arrow(X, backend="pyarrow")
    wide = [label for label, dtype in native.schema.items() if dtype in _WIDE_INTEGERS]
    too_long = [label for label in wide if not _fits_int64(native[label])]
    for label in wide:
        wanted = nw.String if label in too_long else nw.Int64
        native = native.with_columns(native[label].cast(wanted))
    frame = native.to_pandas()
    for label in too_long:
        digits = native[label].to_list()
        frame[label] = np.array([None if text is None else int(text) for text in digits], object)
    for label, dtype in native.schema.items():
        # `to_pandas` makes floats of integers with nulls, which would merge long identifiers.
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


def is_records(X: Any) -> bool:
    """Return whether `X` is a record, a list of records, a dict of columns or a series."""
    if isinstance(X, list | tuple):
        # Series that are numbered and not named are plain rows.
        return bool(X) and (isinstance(X[0], Mapping) or _has_text_keys(X[0]))
    # SciPy's DOK matrices are dicts too.
    is_dict = isinstance(X, Mapping) and not hasattr(type(X), "tocsr")
    return is_dict or isinstance(X, pd.Series) or nw.dependencies.is_polars_series(X)


def from_records(X: Any, labels: Sequence[Any] | None) -> pd.DataFrame:
    """Return the columns `labels` of `X`, in that order, or all that it has for None.

    >>> from_records({"b": 2.5, "note": "ignored", "a": 1}, ["a", "b"])
       a    b
    0  1  2.5
    """
    if isinstance(X, list | tuple):
        return _from_rows(X, labels)
    if isinstance(X, Mapping):
        return _from_columns(X, list(X) if labels is None else labels)
    if isinstance(X, pd.Series) and labels is not None and _is_row(X, labels):
        return _from_rows([X], labels)
    if X.name is None or X.name == "":
        raise ValueError(
            "X is a series without a name. Name it after its column, or, for one row, index it "
            "by the names of the columns."
        )
    frame = from_records({X.name: X}, labels)
    return frame.set_axis(X.index) if isinstance(X, pd.Series) else frame


def _has_text_keys(row: Any) -> bool:
    return isinstance(row, pd.Series) and row.index.inferred_type == "string"


def _is_row(series: pd.Series, labels: Sequence[Any]) -> bool:
    """Return whether `series` is a row, indexed by column labels, rather than a column.

    A column's own index is often numeric, so numeric labels count only if all of them match.
    """
    if list(labels) == [series.name]:
        return False
    if series.index.dtype.kind in "iuf":
        return len(series) == len(labels) and set(series.index) == set(labels)
    return any(label in series.index for label in labels)


def _from_rows(rows: Sequence[Any], labels: Sequence[Any] | None) -> pd.DataFrame:
    records = []
    for index, row in enumerate(rows):
        if not isinstance(row, Mapping | pd.Series):
            raise TypeError(f"X mixes records with a {type(row).__name__}, at position {index}.")
        if isinstance(row, pd.Series) and not row.index.is_unique:
            repeated = row.index[row.index.duplicated()].unique().tolist()
            raise ValueError(f"Record {index} of X repeats the keys {repeated[:_SHOWN]}.")
        records.append(dict(row.items()) if isinstance(row, pd.Series) else row)
    if labels is None:
        labels = list(dict.fromkeys(chain.from_iterable(records)))
    wanted = set(labels)
    for index, record in enumerate(records):
        if not record.keys() >= wanted:
            raise _lacking(f"Record {index} of X", record, labels)
    return pd.DataFrame({label: _exact([row[label] for row in records]) for label in labels})


def _from_columns(X: Mapping[Any, Any], labels: Sequence[Any]) -> pd.DataFrame:
    if not X.keys() >= set(labels):
        raise _lacking("X", X, labels)
    columns = {label: X[label] for label in labels}
    if not any(map(is_list_like, columns.values())):
        return _from_rows([columns], labels)
    if all(isinstance(column, Mapping) for column in columns.values()):
        # As `DataFrame.to_dict` writes it: each column maps the rows' own keys to values.
        rows = list(dict.fromkeys(chain.from_iterable(columns.values())))
        columns = {label: [column.get(row) for row in rows] for label, column in columns.items()}
    values = {label: _column(label, column) for label, column in columns.items()}
    first = labels[0]
    for label in labels:
        if len(values[label]) != len(values[first]):
            raise ValueError(
                f"The columns of X differ in length: {first!r} has {len(values[first])} values, "
                f"and {label!r} has {len(values[label])}."
            )
    return pd.DataFrame(values)


def _column(label: Any, column: Any) -> Any:
    """Return the values without an index, since rows match by position."""
    if isinstance(column, pd.Series | pd.Index):
        return column.array
    if nw.dependencies.is_into_series(column):
        return from_native(nw.from_native(column, series_only=True).to_frame()).iloc[:, 0].array
    if not is_list_like(column, allow_sets=False) or isinstance(column, Mapping):
        raise ValueError(
            f"X has lists or other containers under some keys, but a {type(column).__name__} "
            f"under {label!r}. Give one value for every key, or a list of values for every key."
        )
    if getattr(column, "ndim", 1) != 1:
        raise ValueError(f"Column {label!r} has shape {column.shape}; it needs one dimension.")
    if isinstance(column, np.ndarray | pd.api.extensions.ExtensionArray):
        return column
    return _exact(column.to_pylist() if hasattr(column, "to_pylist") else list(column))


def _exact(values: list[Any]) -> Any:
    """Keep long integers as objects. Next to a missing value, pandas would make floats of them."""
    kinds = set(map(type, values))
    may_round = len(kinds) > 1 and any(issubclass(kind, Integral) for kind in kinds)
    if may_round and any(isinstance(v, Integral) and abs(int(v)) > EXACT_INTEGERS for v in values):
        return np.fromiter(values, object)
    return values


def _lacking(subject: str, record: Mapping[Any, Any], labels: Sequence[Any]) -> ValueError:
    missing = [label for label in labels if label not in record]
    more = f" and {len(missing) - _SHOWN} more" if len(missing) > _SHOWN else ""
    return ValueError(
        f"{subject} lacks the keys {missing[:_SHOWN]}{more}. Give a key for every column of fit, "
        "with None where the value is missing."
    )


class OneRow:
    """A table of one row, as plain `values`. Making a frame would take longer than predicting.

    `column` gives a value as a pandas series, for the encoders that need one.
    """

    def __init__(
        self, labels: Sequence[Any], values: list[Any], frame: pd.DataFrame | None = None
    ) -> None:
        self.labels = labels
        self.values = values
        self.frame = frame
        self.shape = 1, len(values)

    @classmethod
    def of_frame(cls, frame: pd.DataFrame) -> Self:
        """Return the only row of `frame`."""
        return cls(frame.columns, frame.to_numpy(object)[0].tolist(), frame)

    @classmethod
    def of_record(cls, labels: Sequence[Any], X: Any) -> Self | None:
        """Return the row, if `X` is a dict with a usual value for each label, or a list of one."""
        record: Mapping[Any, Any] = X[0] if type(X) is list and len(X) == 1 else X
        if type(record) is not dict:
            return None
        values = [record.get(label, ...) for label in labels]
        return cls(labels, values) if _SCALARS.issuperset(map(type, values)) else None

    def column(self, position: int) -> pd.Series:
        """Return one value as a column."""
        if self.frame is None:
            return pd.Series([self.values[position]], name=self.labels[position])
        return self.frame[self.labels[position]]
