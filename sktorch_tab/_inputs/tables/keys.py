"""Ways to sort a table's rows into groups."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sktorch_tab._graph import Graph
from sktorch_tab._inputs.tables.entities import Entities
from sktorch_tab._inputs.tables.target_means import Supervision
from sktorch_tab._storage.records import stored

# A cell of one row would record that row: its values in the cell's number, its target in the mean.
MIN_CELL_ROWS = 2


@stored("key")
@dataclass(frozen=True)
class Key:
    """Numbers the groups of one reading from 1 to `size - 1`, with 0 for none.

    The groups are its levels, or the intervals between `edges` and beyond them.
    """

    reading: int
    size: int
    edges: np.ndarray | None = None

    @classmethod
    def between(cls, reading: int, edges: np.ndarray) -> Self:
        """Return the key of a column of numbers or times."""
        return cls(reading, len(edges) + 2, edges)

    def of(self, values: np.ndarray) -> np.ndarray:
        """Return each row's group."""
        if self.edges is None:
            return values
        return (self.edges.searchsorted(values, "right") + 1) * ~np.isnan(values)

    def to_onnx(self, graph: Graph, values: str) -> str:
        """Return what `of` gives."""
        if self.edges is None:
            return values
        # No comparison with NaN holds, so a gap is in group 0.
        passed = graph("GreaterOrEqual", values, np.r_[-np.inf, self.edges])
        return graph("ReduceSum", graph.cast(passed, np.int64), [1])


@dataclass(frozen=True)
class Search:
    """The rows among which columns look for keys. Without `supervision`, none takes a mean."""

    distinct: np.ndarray
    rows: np.ndarray  # Few enough of those to search the target in.
    supervision: Supervision | None  # Of `rows`.
    entities: Entities | None
    has_ramps: bool
    ranked: set[int]  # The positions of the columns whose levels also have a rank.


def cells_of(keys: list[Key], read: dict[int, Any]) -> np.ndarray:
    """Return each row's group under one key, or a number for its groups under several."""
    cells = keys[0].of(read[keys[0].reading])
    for key in keys[1:]:
        cells = joined(cells, key.of(read[key.reading]), key.size)
    return cells


def joined(cells: np.ndarray, groups: np.ndarray, size: int) -> np.ndarray:
    """Return a number for each row's cell and its group among `size`, or 0 if it lacks either."""
    return (cells.astype(np.int64) * size + groups) * ((cells > 0) & (groups > 0))
