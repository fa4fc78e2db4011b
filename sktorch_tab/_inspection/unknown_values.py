"""How far off a prediction may be when a category is new, or a value is missing for the first time.

Held-out errors cannot show that, since few held-out rows or none are like this. So a column is
blanked in a sample of the rows, and the root mean square by which their outputs move is the
deviation of what the network no longer knows. Intervals add it to their own width, in quadrature.
"""

from typing import Any

import numpy as np

from sktorch_tab._graph import Graph
from sktorch_tab._inputs.rows import Inputs, take_inputs
from sktorch_tab._inputs.tables.encoder import TableEncoder
from sktorch_tab._training.inference import module_outputs
from sktorch_tab.nn._members import MemberModule

SAMPLE_ROWS, MAX_COLUMNS = 128, 24
# From this many unknown values in a column on, their held-out errors speak for themselves.
ENOUGH_UNKNOWN = 100


def is_unknown(values: np.ndarray) -> np.ndarray:
    """Mark the missing numbers, or the unseen categories, among the values of a column."""
    return np.isnan(values) if values.dtype.kind == "f" else values == 0


def onnx_is_unknown(graph: Graph, values: str, is_categorical: bool) -> str:
    """Return what `is_unknown` gives."""
    return graph("Equal", values, 0) if is_categorical else graph("IsNaN", values)


def unknown_counts(read: dict[int, Any]) -> dict[int, int]:
    """Return how many values are unknown in each reading that has one value a row."""
    return {
        place: int(is_unknown(values).sum())
        for place, values in read.items()
        if isinstance(values, np.ndarray)
    }


def blank_row(encoder: TableEncoder, table: Any, places: dict[int, int]) -> Inputs:
    """Return the inputs for one row of `table`, with the readings at `places` unknown."""
    read = {place: r.read_quietly(r.take(table[:1])) for place, r in encoder.used.items()}
    for place in places:
        read[place] = np.full_like(read[place], np.nan if read[place].dtype.kind == "f" else 0)
    return encoder.inputs_of(read, 1)


def unknown_deviations(
    module: MemberModule,
    encoder: TableEncoder,
    inputs: Inputs,
    blank: Inputs,
    counts: dict[int, int],
    importances: np.ndarray,
    rng: np.random.Generator,
) -> dict[int, np.ndarray]:
    """Return the deviation of each output, by the place of the reading whose value is unknown."""
    firsts = {encoder.readings[place].position: place for place in sorted(counts, reverse=True)}
    columns = [c for c in firsts if importances[c] > 0 and counts[firsts[c]] < ENOUGH_UNKNOWN]
    columns = sorted(columns, key=lambda column: -importances[column])[:MAX_COLUMNS]
    rows = rng.permutation(len(inputs["X"]))[:SAMPLE_ROWS]
    # The sample once for each column, and last as it is.
    copies = take_inputs(inputs, np.tile(rows, len(columns) + 1))
    for name, blocks in [("X", encoder.layout.numbers), ("codes", encoder.layout.codes)]:
        for values, column in zip(np.split(copies[name], len(columns) + 1), columns, strict=False):
            own = [place for place, block in enumerate(blocks) if column in block.columns]
            values[:, own] = blank[name][:, own]
    *blanked, usual = np.split(module_outputs(module, copies, "cpu"), len(columns) + 1)
    deviations = {}
    for column, outputs in zip(columns, blanked, strict=True):
        place = firsts[column]
        variance = ((outputs - usual) ** 2).mean(0) * (1 - counts[place] / ENOUGH_UNKNOWN)
        # A new category lies further from the mean of a few known ones than they do themselves.
        if (n_known := len(encoder.readings[place].known_levels())) > 1:
            variance *= (n_known + 1) / (n_known - 1)
        deviations[place] = np.sqrt(variance)
    return deviations
