"""Counts and target means of the groups of rows that share a level, an interval, or two."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from category_encoders import CountEncoder

from sktorch_tab._inputs.means import Supervision
from sktorch_tab._inputs.scales import Scale

MAX_BINS = 16
# In standard errors. The means of a useless column differ only by fold, and so betray the folds.
MEAN_EVIDENCE = 2.0
# In spreads. A level's mean differs a little between folds, and a narrower ramp would learn that.
MIN_RAMP_WIDTH = 0.2


@dataclass(frozen=True)
class Key:
    """Numbers the groups in one column from 1 to `size - 1`, with 0 for none.

    The groups are its levels, or the intervals between `edges` and beyond them.
    """

    column: int
    size: int
    edges: np.ndarray | None = None

    @classmethod
    def between(cls, column: int, edges: np.ndarray) -> Self:
        """Return the key of a column of numbers or times."""
        return cls(column, len(edges) + 2, edges)

    def of(self, values: np.ndarray) -> np.ndarray:
        """Return each row's group."""
        if self.edges is None:
            return values
        return (self.edges.searchsorted(values, "right") + 1) * ~np.isnan(values)


@dataclass
class Groups:
    """What is known about each group of one key or two, as scaled numbers."""

    keys: list[Key]
    known: np.ndarray  # The cells that have a column in `table`, rising. The first is 0.
    table: np.ndarray  # Of shape (numbers, known).
    scales: list[Scale]
    statistics: list[str]  # What each number is, in words.

    @classmethod
    def learn(
        cls,
        keys: list[Key],
        read: dict[int, np.ndarray],
        supervision: Supervision | None,
        distinct: Any,
        n_bins: int,
    ) -> tuple[Self, list[np.ndarray]]:
        """Return the groups, and the training rows' numbers, in which no row sees its target."""
        cells = cells_of(keys, read)
        places, known = pd.factorize(np.r_[0, cells], sort=True)
        places = places[1:]
        series, tables, names = [], [], []
        if len(keys) == 1 and keys[0].edges is None:
            encoder = CountEncoder(cols=[0], handle_unknown=0)
            encoder.fit(pd.DataFrame(places[distinct]))
            counts = encoder.transform(pd.DataFrame(np.arange(len(known))))[0].to_numpy(copy=True)
            counts[0] = 0
            # A training row is in its own count, so a new row is added to its level's.
            series.append(np.log(np.maximum(counts, 1))[places])
            tables.append(np.log1p(counts))
            names.append("count")
        if supervision:
            means, crossed = supervision.means(places, len(known))
            for summary, table, guesses in zip(supervision.summaries, means, crossed, strict=True):
                products = ((summary - summary[distinct].mean()) * guesses)[distinct]
                if products.sum() > MEAN_EVIDENCE * np.linalg.norm(products):
                    series.append(guesses)
                    tables.append(table)
                    names.append("target mean")
        bins = min(n_bins, MAX_BINS) if len(series) <= 2 else 0
        scales = [Scale.learn(values, None, "auto", bins) for values in series]
        scaled = [(i, scale) for i, scale in enumerate(scales) if scale]
        for _, scale in scaled:
            scale.widen_ramps(MIN_RAMP_WIDTH)
        table = np.array([scale.apply(tables[i]) for i, scale in scaled], np.float32)
        self = cls(keys, known, table, [s for _, s in scaled], [names[i] for i, _ in scaled])
        return self, [scale.apply(series[i]).astype(np.float32) for i, scale in scaled]

    def encode(self, read: dict[int, np.ndarray]) -> np.ndarray:
        """Return the numbers for new rows, of shape (numbers, rows)."""
        places = cells_of(self.keys, read)
        if len(self.keys) > 1 or len(self.known) < self.keys[0].size:
            cells, places = places, self.known.searchsorted(places, side="right") - 1
            places *= self.known[places] == cells
        return self.table[:, places]


def cells_of(keys: list[Key], read: dict[int, np.ndarray]) -> np.ndarray:
    """Return each row's group under one key, or a number for its pair of groups under two."""
    first = keys[0].of(read[keys[0].column])
    if len(keys) == 1:
        return first
    second = keys[1].of(read[keys[1].column])
    return (first.astype(np.int64) * keys[1].size + second) * ((first > 0) & (second > 0))
