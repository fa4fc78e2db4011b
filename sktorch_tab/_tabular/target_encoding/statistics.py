"""The fitted counts and target encodings of one grouping, or of a combination of several."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from category_encoders import CountEncoder
from sklearn import config_context

from sktorch_tab._tabular.columns.column import Block, Column, EncodingOptions, NumberBlock
from sktorch_tab._tabular.target_encoding.groupings import (
    MIN_GROUP_ROWS,
    CrossFitting,
    Grouping,
    joint_groups,
)
from sktorch_tab._utils.onnx import Graph
from sktorch_tab._utils.scales import Scale
from sktorch_tab._utils.serialization import stored

COUNT = "count"
MAX_BINS = 16
# The z-score that a target encoding needs to be kept. The out-of-fold encoding of a useless column
# only tells which fold a row is in, which the network could overfit.
MIN_Z = 2.0
# In scaled units. A group's encoding differs a little between folds, and with narrower bins the
# network could tell the folds apart.
MIN_BIN_WIDTH = 0.2


@stored("statistics")
@dataclass(frozen=True)
class Statistics:
    """A look-up table from each group to its scaled log count and target encodings."""

    keys: list[Grouping]
    known: np.ndarray  # The sorted numbers of the groups in `table`. The first is 0, for none.
    table: np.ndarray  # Of shape (statistics, known groups).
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
        """Return the table, and the training rows' values, whose target encodings are out of fold.

        A group of one row is not stored, since it would reveal that row. Likewise, a training row
        gets no encoding from a single other row, so that training looks like prediction.
        """
        indices, known = pd.factorize(np.r_[0, joint_groups(keys, read)], sort=True)
        indices = indices[1:]
        distinct = options.distinct
        found = []
        if len(keys) == 1 and keys[0].edges is None:
            found.append((COUNT, *_log_counts(indices, len(known), distinct)))
        if cross_fitting:
            name = {1: "target mean", 2: "pair means"}.get(len(keys), "combination means")
            means = cross_fitting.means(indices, len(known), MIN_GROUP_ROWS, distinct)
            for summary, table, out_of_fold in zip(cross_fitting.summaries, *means, strict=True):
                products = (summary[distinct] - summary[distinct].mean()) * out_of_fold[distinct]
                if products.sum() > MIN_Z * np.linalg.norm(products):
                    found.append((name, table, out_of_fold))
        n_bins = min(options.n_bins, MAX_BINS) if len(found) <= 2 else 0
        is_kept = np.bincount(indices[distinct], minlength=len(known)) >= MIN_GROUP_ROWS
        is_kept |= known == 0
        names, tables, series, knots = [], [], [], []
        for name, table, values in found:
            if scale := Scale.learn(values, None, "ramps", n_bins):
                names.append(name)
                tables.append(scale.apply(table[is_kept]))
                series.append(scale.apply(values).astype(np.float32))
                knots.append(_spaced(scale.knots))
        return cls(keys, known[is_kept], np.array(tables, np.float32), names, knots), series

    def blocks(self, column_encoders: Sequence[Column]) -> list[Block]:
        """Return one block for each statistic."""
        columns = tuple(column_encoders[key.column_index].position for key in self.keys)
        prefix = {1: "", 2: "pair "}.get(len(self.keys), "combination ")
        labels = [name if name == COUNT else f"{prefix}target encoding" for name in self.names]
        each = zip(labels, self.knots, strict=True)
        return [NumberBlock(name, columns, k, is_target_encoding=name != COUNT) for name, k in each]

    def encode(self, read: dict[int, Any]) -> np.ndarray:
        """Return the values for new rows, of shape (statistics, rows)."""
        if len(read[self.keys[0].column_index]) != 1:
            return self.table[:, self._places(read)]
        # For a single row, scalars are several times as fast as arrays.
        row = {key.column_index: read[key.column_index][0] for key in self.keys}
        return self.table[:, self._places(row), None]

    def _places(self, read: dict[int, Any]) -> np.ndarray:
        joint = joint_groups(self.keys, read)
        if len(self.keys) == 1 and len(self.known) >= self.keys[0].size:
            return joint  # Every group is in the table, so no search is needed.
        indices = self.known.searchsorted(joint, side="right") - 1
        return indices * (self.known[indices] == joint)

    def onnx_encode(self, graph: Graph, read: dict[int, str]) -> list[str]:
        """Return what `encode` gives, each of shape (rows, 1)."""
        joint, *others = (key.to_onnx(graph, read[key.column_index]) for key in self.keys)
        for key, groups in zip(self.keys[1:], others, strict=True):
            joint = graph("Add", graph("Mul", joint, key.size), groups)
        indices = graph.look_up(joint, self.known.astype(np.int64), range(len(self.known)), 0)
        return [graph("Gather", numbers, indices) for numbers in self.table]


def _log_counts(
    places: np.ndarray, n_known: int, distinct: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log count of each group for new rows, and that of each training row."""
    # The encoder and those inside it would follow a global setting such as "polars".
    with config_context(transform_output="default"):
        encoder = CountEncoder(cols=[0], handle_unknown=0).fit(pd.DataFrame(places[distinct]))
        counts = encoder.transform(pd.DataFrame(np.arange(n_known)))[0].to_numpy(copy=True)
    counts[0] = 0
    # A training row counts itself, so a new row must add one to its group's count too.
    return np.log1p(counts), np.log(np.maximum(counts, 1))[places]


def _spaced(knots: list[float]) -> list[float]:
    """Drop inner knots until no bin is too narrow."""
    kept = knots[:1]
    for knot in knots[1:-1]:
        if kept[-1] + MIN_BIN_WIDTH <= knot <= knots[-1] - MIN_BIN_WIDTH:
            kept.append(knot)
    return kept + knots[1:][-1:]
