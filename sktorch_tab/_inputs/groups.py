"""Counts and target means of the groups of rows that share a level, a day, or a pair of them."""

from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np
import pandas as pd
from category_encoders import CountEncoder

from sktorch_tab._inputs.means import Supervision
from sktorch_tab._inputs.scales import Scale, even_points

# With fewer levels than this, the network learns them well enough by itself.
MIN_LEVELS = 20
MAX_PAIRS = 8
MAX_PAIRED = 12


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
        n_bins: int,
    ) -> tuple[Self, list[np.ndarray]]:
        """Return the groups, and the training rows' numbers, in which no row sees its target."""
        cells = _cells(keys, read)
        places, known = pd.factorize(np.r_[0, cells], sort=True)
        places = places[1:]
        series, tables, names = [], [], []
        if len(keys) == 1 and keys[0].edges is None:
            encoder = CountEncoder(cols=[0], handle_unknown=0)
            encoder.fit(pd.DataFrame(places))
            counts = encoder.transform(pd.DataFrame(np.arange(len(known))))[0].to_numpy(copy=True)
            counts[0] = 0
            # A training row is in its own count, so a new row is added to its level's.
            series.append(np.log(np.maximum(counts, 1))[places])
            tables.append(np.log1p(counts))
            names.append("count")
        if supervision:
            means, crossed = supervision.means(places, len(known))
            series += crossed
            tables += list(means)
            names += ["target mean"] * len(means)
        bins = min(n_bins, GROUP_BINS) if len(series) <= 2 else 0
        scales = [Scale.learn(values, None, "auto", bins) for values in series]
        scaled = [(i, scale) for i, scale in enumerate(scales) if scale]
        table = np.array([scale.apply(tables[i]) for i, scale in scaled], np.float32)
        self = cls(keys, known, table, [s for _, s in scaled], [names[i] for i, _ in scaled])
        return self, [scale.apply(series[i]).astype(np.float32) for i, scale in scaled]

    def encode(self, read: dict[int, np.ndarray]) -> np.ndarray:
        """Return the numbers for new rows, of shape (numbers, rows)."""
        places = _cells(self.keys, read)
        if len(self.keys) > 1 or len(self.known) < self.keys[0].size:
            cells, places = places, self.known.searchsorted(places, side="right") - 1
            places *= self.known[places] == cells
        return self.table[:, places]


def useful_pairs(keys: list[Key], read: dict[int, np.ndarray], supervision: Supervision) -> list[list[Key]]:
    """Return the pairs of keys whose means say the most beyond those of each key alone."""
    if not MAX_PAIRS or len(supervision.summaries) > 1:
        return []
    keys = sorted(keys, key=lambda key: -key.size)[:MAX_PAIRED]
    pairs = [
        [a, b] for a, b in combinations(keys, 2) if a.column != b.column and a.size >= MIN_LEVELS
    ]
    if not pairs:
        return []

    def crossed(keys: list[Key]) -> np.ndarray:
        places, known = pd.factorize(np.r_[0, _cells(keys, read)])
        return supervision.means(places[1:], len(known))[1][0]

    target = supervision.summaries[0].astype(float)
    basis = np.linalg.qr(np.column_stack([np.ones(len(target)), *(crossed([key]) for key in keys)]))[0]
    rest = np.array([target, *map(crossed, pairs)])
    rest -= rest @ basis @ basis.T
    chosen = []
    for _ in range(MAX_PAIRS):
        norms = np.linalg.norm(rest, axis=1) + 1e-9
        scores = rest[1:] @ rest[0] / norms[1:] / norms[0] * len(target) ** 0.5
        best = scores.argmax()
        if scores[best] < MIN_Z:
            break
        chosen.append(pairs[best])
        unit = rest[best + 1] / norms[best + 1]
        rest -= np.outer(rest @ unit, unit)
    return chosen


MIN_Z = 5.0
FINE_Z = 8
FINE = 255
NUM_PAIR_BINS = 0
GROUP_BINS = 16


def fine_key(column: int, values: np.ndarray, supervision: Supervision) -> list[Key]:
    ordered = np.sort(values[~np.isnan(values)])
    if len(supervision.summaries) > 1 or len(ordered) < 1000:
        return []
    points = even_points(ordered, FINE)
    if len(points) < 32:
        return []
    fine = Key.between(column, (points[1:] + points[:-1]) / 2)
    knots = even_points(ordered, 16)
    filled = np.nan_to_num(values, nan=knots[0])
    basis = np.column_stack([np.ones(len(values)), np.isnan(values), *(np.interp(filled, knots[i : i + 2], [0, 1]) for i in range(len(knots) - 1))])
    target = supervision.summaries[0].astype(float)
    rest = target - basis @ np.linalg.lstsq(basis.T @ basis, basis.T @ target)[0]
    crossed = Supervision([rest], supervision.weights, supervision.folds).means(fine.of(values), fine.size)[1][0]
    z = crossed @ rest / (np.linalg.norm(crossed * rest) + 1e-12)
    return [fine] if z > FINE_Z else []



def _cells(keys: list[Key], read: dict[int, np.ndarray]) -> np.ndarray:
    first = keys[0].of(read[keys[0].column])
    if len(keys) == 1:
        return first
    second = keys[1].of(read[keys[1].column])
    return (first.astype(np.int64) * keys[1].size + second) * ((first > 0) & (second > 0))
