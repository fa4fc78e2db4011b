"""Counts and target means of the groups of rows that share a level, an interval, or several."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from category_encoders import CountEncoder
from sklearn import config_context

from sktorch_tab._tabular.columns.column import Block, Column, EncodingOptions, NumberBlock
from sktorch_tab._tabular.target_encoding.groupings import (
    MIN_CELL_ROWS,
    CrossFitting,
    Grouping,
    cells_of,
)
from sktorch_tab._utils.onnx import Graph
from sktorch_tab._utils.scales import Scale
from sktorch_tab._utils.serialization import stored

COUNT = "count"
MAX_BINS = 16
# In standard errors. The means of a useless column differ only by fold, and so betray the folds.
MEAN_EVIDENCE = 2.0
# In spreads. A level's mean differs a little between folds, and a narrower ramp would learn that.
MIN_RAMP_WIDTH = 0.2


@stored("statistics")
@dataclass(frozen=True)
class Statistics:
    """What is known about each group of one key or several, as scaled numbers."""

    keys: list[Grouping]
    known: np.ndarray  # The cells that have a column in `table`, rising. The first is 0.
    table: np.ndarray  # Of shape (numbers, known).
    names: list[str]
    knots: list[list[float]]

    @classmethod
    def learn(
        cls,
        keys: list[Grouping],
        read: dict[int, Any],
        cross_fitting: CrossFitting | None,
        options: EncodingOptions,
    ) -> tuple[Self, list[np.ndarray]]:
        """Return the statistics, and the training rows' numbers, none from its own target.

        A group of one row is not kept, since it would give that row away. A training row whose
        group has one other row sees no mean either, so that held-out errors stay honest.
        """
        places, known = pd.factorize(np.r_[0, cells_of(keys, read)], sort=True)
        places, found = places[1:], []
        if len(keys) == 1 and keys[0].edges is None:
            found.append((COUNT, *_log_counts(places, len(known), options.distinct)))
        if cross_fitting:
            name = {1: "target mean", 2: "pair means"}.get(len(keys), "combination means")
            means = cross_fitting.means(places, len(known), MIN_CELL_ROWS, options.distinct)
            for summary, table, crossed in zip(cross_fitting.summaries, *means, strict=True):
                products = ((summary - summary[options.distinct].mean()) * crossed)[
                    options.distinct
                ]
                if products.sum() > MEAN_EVIDENCE * np.linalg.norm(products):
                    found.append((name, table, crossed))
        n_bins = min(options.n_bins, MAX_BINS) if len(found) <= 2 else 0
        is_kept = np.bincount(places[options.distinct], minlength=len(known)) >= MIN_CELL_ROWS
        is_kept |= known == 0
        names, tables, series, knots = [], [], [], []
        for name, table, values in found:
            if scale := Scale.learn(values, None, "ramps", n_bins):
                names.append(name)
                tables.append(scale.apply(table[is_kept]))
                series.append(scale.apply(values).astype(np.float32))
                knots.append(_spaced(scale.knots))
        return cls(keys, known[is_kept], np.array(tables, np.float32), names, knots), series

    def blocks(self, readings: Sequence[Column]) -> list[Block]:
        """Return one block for each number."""
        columns = tuple(readings[key.reading].position for key in self.keys)
        each = zip(self.names, self.knots, strict=True)
        return [NumberBlock(name, columns, k, is_target_mean=name != COUNT) for name, k in each]

    def encode(self, read: dict[int, Any]) -> np.ndarray:
        """Return the numbers for new rows, of shape (numbers, rows)."""
        if len(read[self.keys[0].reading]) != 1:
            return self.table[:, self._places(read)]
        # A single row is several times as quick in scalars.
        row = {key.reading: read[key.reading][0] for key in self.keys}
        return self.table[:, self._places(row), None]

    def _places(self, read: dict[int, Any]) -> np.ndarray:
        places = cells_of(self.keys, read)
        if len(self.keys) > 1 or len(self.known) < self.keys[0].size:
            cells, places = places, self.known.searchsorted(places, side="right") - 1
            places *= self.known[places] == cells
        return places

    def onnx_encode(self, graph: Graph, read: dict[int, str]) -> list[str]:
        """Return what `encode` gives, each of shape (rows, 1)."""
        cells, *others = (key.to_onnx(graph, read[key.reading]) for key in self.keys)
        for key, groups in zip(self.keys[1:], others, strict=True):
            cells = graph("Add", graph("Mul", cells, key.size), groups)
        places = graph.look_up(cells, self.known.astype(np.int64), range(len(self.known)), 0)
        return [graph("Gather", numbers, places) for numbers in self.table]


def _log_counts(
    places: np.ndarray, n_known: int, distinct: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the value of each group for new rows, and that of each training row."""
    # The encoder and those inside it would follow a global setting such as "polars".
    with config_context(transform_output="default"):
        encoder = CountEncoder(cols=[0], handle_unknown=0).fit(pd.DataFrame(places[distinct]))
        counts = encoder.transform(pd.DataFrame(np.arange(n_known)))[0].to_numpy(copy=True)
    counts[0] = 0
    # A training row is in its own count, so a new row is added to its level's.
    return np.log1p(counts), np.log(np.maximum(counts, 1))[places]


def _spaced(knots: list[float]) -> list[float]:
    """Drop inner knots until no ramp is too narrow."""
    kept = knots[:1]
    for knot in knots[1:-1]:
        if kept[-1] + MIN_RAMP_WIDTH <= knot <= knots[-1] - MIN_RAMP_WIDTH:
            kept.append(knot)
    return kept + knots[1:][-1:]
