"""Dicts, lists of dicts and series as a pandas frame, with their values matched by name."""

from collections.abc import Mapping, Sequence
from itertools import chain
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from sktorch_tab._frames.native_frames import EXACT_INTEGERS, from_native

# An error lists no more keys than this.
_SHOWN = 10
_RECORD = Mapping | pd.Series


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
    """A row is indexed by the columns. Numbers must match in full, as a column's index has any."""
    if list(labels) == [series.name]:
        return False
    if series.index.dtype.kind in "iuf":
        return len(series) == len(labels) and set(series.index) == set(labels)
    return any(label in series.index for label in labels)


def _from_rows(rows: Sequence[Any], labels: Sequence[Any] | None) -> pd.DataFrame:
    records = []
    for place, row in enumerate(rows):
        if not isinstance(row, _RECORD):
            raise TypeError(f"X mixes records with a {type(row).__name__}, at position {place}.")
        if isinstance(row, pd.Series) and not row.index.is_unique:
            repeated = row.index[row.index.duplicated()].unique().tolist()
            raise ValueError(f"Record {place} of X repeats the keys {repeated[:_SHOWN]}.")
        records.append(dict(row.items()) if isinstance(row, pd.Series) else row)
    if labels is None:
        labels = list(dict.fromkeys(chain.from_iterable(records)))
    wanted = set(labels)
    for place, record in enumerate(records):
        if not record.keys() >= wanted:
            raise _lacking(f"Record {place} of X", record, labels)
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
    """Keep long integers as objects. Beside a gap, pandas would round them to floats."""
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
