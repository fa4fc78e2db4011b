"""The parameters that refer to columns, such as `categorical_features` and `monotonic_cst`."""

from collections.abc import Hashable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from sktorch_tab._heads.classification import ClassificationHead
from sktorch_tab._heads.head import Head
from sktorch_tab._tabular.columns.quantity import MissingIndicator
from sktorch_tab._tabular.encoder import TableEncoder
from sktorch_tab._tabular.nn.features import N_UNITS


def chosen_positions(chosen: Any, table: Any, parameter: str) -> list[int]:
    """Return the positions of columns that were chosen by label, by position or by a mask."""
    if chosen is None:
        return []
    n_columns = table.shape[1]
    labels = table.columns if isinstance(table, pd.DataFrame) else ()
    positions = {label: index for index, label in enumerate(labels)}
    is_one = np.isscalar(chosen) or (isinstance(chosen, tuple) and chosen in list(positions))
    items = [chosen] if is_one else list(chosen)
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        if len(items) != n_columns:
            raise ValueError(
                f"The mask {parameter} has {len(items)} values for {n_columns} columns."
            )
        return np.flatnonzero(items).tolist()
    return [_position(item, positions, n_columns, parameter) for item in items]


def _position(item: Any, positions: dict[Any, int], n_columns: int, parameter: str) -> int:
    by_label = positions.get(item) if isinstance(item, Hashable) else None
    if not (isinstance(item, Integral) and -n_columns <= int(item) < n_columns):
        if by_label is None:
            raise ValueError(f"{parameter} names {item!r}, which is not a column of X.")
        return by_label
    position = int(item) % n_columns
    if by_label not in (None, position):
        raise ValueError(
            f"{item} in {parameter} is the label of the column at position {by_label}, and the "
            f"position of the column labelled {list(positions)[position]!r}. Pass a mask, such as "
            f"X.columns.isin([{item}]), or give the columns text names."
        )
    return position


def read_signs(constraints: Any, table: Any) -> dict[int, int]:
    """Return 1 or -1 by the position of each constrained column."""
    if constraints is None:
        return {}
    if hasattr(constraints, "items"):
        given = {
            chosen_positions([name], table, "monotonic_cst")[0]: sign
            for name, sign in constraints.items()
        }
    elif len(constraints) == table.shape[1]:
        given = dict(enumerate(constraints))
    else:
        raise ValueError(
            f"monotonic_cst has {len(constraints)} values for {table.shape[1]} columns."
        )
    for sign in given.values():
        if not np.isscalar(sign) or sign not in (-1, 0, 1):
            raise ValueError(f"monotonic_cst takes 1, -1 or 0 for a column. Got {sign!r}.")
    return {position: int(sign) for position, sign in given.items() if sign}


def monotone_arguments(
    signs: Mapping[int, int], encoder: TableEncoder, head: Head
) -> dict[str, Any] | None:
    """Return the arguments of a `Monotone`, unless no constrained column varied."""
    is_binary = isinstance(head, ClassificationHead) and head.n_outputs == 2
    if signs and head.is_classifier and not is_binary:
        raise ValueError(
            "monotonic_cst needs a regressor or two classes, but y has several labels or "
            f"{head.n_outputs} classes."
        )
    blocks = {
        index: block
        for index, block in enumerate(encoder.layout.numbers)
        if block.columns[0] in signs and block.name != MissingIndicator.label
    }
    if not blocks:
        return None
    return {
        "places": list(blocks),
        "signs": [signs[block.columns[0]] for block in blocks.values()],
        "knots": [block.knots for block in blocks.values()],
        # With two classes, one logit falls as the other rises.
        "directions": [-0.5, 0.5] if head.is_classifier else [1.0] * head.n_outputs,
        "n_units": N_UNITS,
    }
