"""`monotonic_cst`, from the user's columns to a network's numbers."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sktorch_tab._estimators.chosen_columns import chosen_positions
from sktorch_tab._heads.classes import Classes
from sktorch_tab._heads.head import Head
from sktorch_tab._inputs.tables.encoder import TableEncoder
from sktorch_tab._inputs.tables.views import Gap
from sktorch_tab.nn._monotone import N_UNITS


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
    if wrong := [
        sign for sign in given.values() if not np.isscalar(sign) or sign not in (-1, 0, 1)
    ]:
        raise ValueError(f"monotonic_cst takes 1, -1 or 0 for a column. Got {wrong[0]!r}.")
    return {position: int(sign) for position, sign in given.items() if sign}


def monotone_arguments(
    signs: Mapping[int, int], encoder: TableEncoder, head: Head
) -> dict[str, Any] | None:
    """Return the arguments of a `Monotone`, unless no constrained column varied."""
    if signs and head.is_classifier and not (isinstance(head, Classes) and head.n_outputs == 2):
        raise ValueError(
            "monotonic_cst needs a regressor or two classes, but y has several labels or "
            f"{head.n_outputs} classes."
        )
    blocks = {
        place: block
        for place, block in enumerate(encoder.layout.numbers)
        if block.columns[0] in signs and block.name != Gap.words
    }
    if not blocks:
        return None
    return {
        "places": list(blocks),
        "signs": [signs[block.columns[0]] for block in blocks.values()],
        "knots": [block.knots for block in blocks.values()],
        "directions": [-0.5, 0.5] if head.is_classifier else [1.0] * head.n_outputs,
        "n_units": N_UNITS,
    }
