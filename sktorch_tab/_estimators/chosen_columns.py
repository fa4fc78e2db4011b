"""The columns that a parameter such as `categorical_features` chooses."""

from collections.abc import Hashable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd


def chosen_positions(chosen: Any, table: Any, parameter: str) -> list[int]:
    """Return the positions of columns that were chosen by label, by position or by a mask."""
    if chosen is None:
        return []
    n_columns = table.shape[1]
    labels = table.columns if isinstance(table, pd.DataFrame) else ()
    places = {label: place for place, label in enumerate(labels)}
    is_one = np.isscalar(chosen) or (isinstance(chosen, tuple) and chosen in list(places))
    items = [chosen] if is_one else list(chosen)
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        if len(items) != n_columns:
            raise ValueError(
                f"The mask {parameter} has {len(items)} values for {n_columns} columns."
            )
        return np.flatnonzero(items).tolist()
    return [_position(item, places, n_columns, parameter) for item in items]


def _position(item: Any, places: dict[Any, int], n_columns: int, parameter: str) -> int:
    by_label = places.get(item) if isinstance(item, Hashable) else None
    if not (isinstance(item, Integral) and -n_columns <= int(item) < n_columns):
        if by_label is None:
            raise ValueError(f"{parameter} names {item!r}, which is not a column of X.")
        return by_label
    position = int(item) % n_columns
    if by_label not in (None, position):
        raise ValueError(
            f"{item} in {parameter} is the label of the column at position {by_label}, and the "
            f"position of the column labelled {list(places)[position]!r}. Pass a mask, such as "
            f"X.columns.isin([{item}]), or give the columns text names."
        )
    return position
