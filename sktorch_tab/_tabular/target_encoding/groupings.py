"""Rows that repeat several measurements, as the visits of one customer do.

Target means that never see the row, or the fold, that they describe.

Ways to sort a table's rows into groups.
"""

from dataclasses import dataclass
from functools import reduce
from itertools import combinations
from typing import Any, Self

import numpy as np
import pandas as pd

from sktorch_tab._utils.onnx import Graph
from sktorch_tab._utils.rows import take
from sktorch_tab._utils.scales import are_steps
from sktorch_tab._utils.serialization import stored

MIN_VALUES, MIN_ENTITIES, MIN_ROWS_EACH = 20, 30, 2.9
MAX_COMPARED = 8
# Two entities may agree in two traits by chance, so further traits split a few of them.
MAX_SPLIT = 1.3
# Columns that follow each other this closely repeat together without any entity behind them.
MAX_CORRELATION = 0.9
# Chance must make this many times as many combinations as there are.
BEYOND_CHANCE = 2.0
# The share of the target's variance that entities must have to themselves to be worth a word.
MIN_OWN_SHARE = 0.1
# Rounded columns, such as two times of a timetable, betray an entity only from this many on.
MIN_ROUNDED_TRAITS = 3


@dataclass(frozen=True)
class Entities:
    """Each row's entity, and the readings that are constant within one."""

    numbers: np.ndarray
    traits: list[int]

    def units(self, duplicates: np.ndarray | None) -> np.ndarray:
        """Return what to hold out together, so that half the entities are met as new ones."""
        rows = np.arange(len(self.numbers)) if duplicates is None else duplicates
        return np.where(self.numbers % 2, -self.numbers, rows)


def find_entities(
    numbers: dict[int, np.ndarray], rows: np.ndarray, target: np.ndarray
) -> Entities | None:
    """Return the entities that `rows` show, if a model could memorise their targets."""
    some = {position: column[rows] for position, column in numbers.items()}
    values = {position: _numbered(column) for position, column in some.items()}
    repeating = [
        position
        for position, found in values.items()
        if MIN_VALUES <= found.max() + 1 <= len(found) / MIN_ROWS_EACH
    ]
    repeating = sorted(repeating, key=lambda position: -values[position].max())[:MAX_COMPARED]
    for a, b in combinations(repeating, 2):
        entities = _combined(values[a], values[b])
        if not MIN_ENTITIES <= (count := entities.max() + 1) <= len(entities) / MIN_ROWS_EACH:
            continue
        shuffled = np.random.default_rng(0).permutation(values[b])
        if _combined(values[a], shuffled).max() < BEYOND_CHANCE * count:
            continue
        if abs(pd.Series(some[a]).corr(pd.Series(some[b]), "spearman")) > MAX_CORRELATION:
            continue
        traits = [a, b]
        for position, found in values.items():
            finer = _combined(entities, found)
            if position not in traits and found.any() and finer.max() < MAX_SPLIT * count:
                entities, traits = finer, [*traits, position]
        is_telling = len(traits) >= MIN_ROUNDED_TRAITS or not any(
            are_steps(some[p]) for p in (a, b)
        )
        is_telling &= entities.max() < len(entities) / MIN_ROWS_EACH
        if is_telling and _have_own_targets(entities, [*some.values()], target[rows]):
            return Entities(
                reduce(_combined, (_numbered(numbers[p]) for p in traits)), sorted(traits)
            )
    return None


def _have_own_targets(entities: np.ndarray, numbers: list[np.ndarray], target: np.ndarray) -> bool:
    """Return whether the rows of an entity have more in common than `numbers` explain."""
    ranks = pd.DataFrame(np.column_stack(numbers)).rank(pct=True).fillna(0.5).to_numpy()
    basis = np.c_[np.ones(len(target)), ranks, ranks**2]
    rest = target - basis @ np.linalg.lstsq(basis.T @ basis, basis.T @ target)[0]
    sizes, sums = np.bincount(entities), np.bincount(entities, rest)
    others = (sums[entities] - rest) / np.maximum(sizes[entities] - 1, 1)
    return bool(np.mean(rest * others) > MIN_OWN_SHARE * target.var())


def _numbered(values: np.ndarray) -> np.ndarray:
    return pd.factorize(values, use_na_sentinel=False)[0]


def _combined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return _numbered(first * (second.max() + 1) + second)


# A group's mean is shrunk as if it had more rows, all at the overall mean: between these many.
SMOOTHING = (1.0, 20.0)


@dataclass(frozen=True)
class CrossFitting:
    """The targets that an encoder may learn from, and the folds that keep it honest."""

    summaries: list[np.ndarray]
    weights: np.ndarray | None
    folds: np.ndarray

    def __getitem__(self, rows: Any) -> CrossFitting:
        summaries = [summary[rows] for summary in self.summaries]
        return CrossFitting(summaries, take(self.weights, rows), self.folds[rows])

    def means(
        self, keys: np.ndarray, n_keys: int, min_rows: int = 1, distinct: Any = slice(None)
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return how far each key's mean target is from the overall mean.

        The first result, of shape (summaries, keys), is for new rows. The second has each
        training row's value, from the other folds alone. Key 0 stands for no group, and a
        mean of fewer than `min_rows` of the `distinct` rows counts as none.
        """
        n_folds = int(self.folds.max()) + 1
        cells = keys.astype(np.int64) * n_folds + self.folds
        weights = None if self.weights is None else self.weights / self.weights.mean()

        def totals(values: np.ndarray | None, rows: Any = slice(None)) -> np.ndarray:
            """Return sums by key: without each fold in turn, and then over all rows."""
            sums = np.bincount(cells[rows], values, n_keys * n_folds).reshape(n_keys, n_folds)
            whole = sums.sum(1, keepdims=True)
            return np.hstack([whole - sums, whole])

        counts, tables, crossed = totals(weights), [], []
        has_enough = min_rows == 1 or totals(None, distinct) >= min_rows
        for summary in self.summaries:
            sums = totals(summary if weights is None else summary * weights)
            # Each fold has its own overall mean; a shared one would betray the fold's labels.
            overall = sums.sum(0) / np.maximum(counts.sum(0), 1e-12)
            shifts = (sums - counts * overall) / (
                counts + _smoothing(summary, sums[:, -1], counts[:, -1], weights)
            )
            shifts *= has_enough
            shifts[0] = 0
            tables.append(shifts[:, -1])
            crossed.append(shifts[keys, self.folds])
        return np.array(tables), crossed


def _smoothing(
    values: np.ndarray, sums: np.ndarray, counts: np.ndarray, weights: np.ndarray | None
) -> float:
    """Return the variance within the groups over that between them, which is the best shrinkage."""
    n_rows, n_groups, mean = len(values), np.count_nonzero(counts), sums.sum() / counts.sum()
    total = n_rows * np.average((values - mean) ** 2, weights=weights)
    explained = ((sums - counts * mean) ** 2 / np.maximum(counts, 1e-12)).sum()
    within = (total - explained) / max(n_rows - n_groups, 1)
    between = (explained - (n_groups - 1) * within) / n_rows
    return float(np.clip(within / max(between, 1e-12), *SMOOTHING))


# A cell of one row would record that row: its values in the cell's number, its target in the mean.
MIN_CELL_ROWS = 2


@stored("key")
@dataclass(frozen=True)
class Grouping:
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
    """The rows among which columns look for keys. Without `cross_fitting`, none takes a mean."""

    distinct: np.ndarray
    rows: np.ndarray  # Few enough of those to search the target in.
    cross_fitting: CrossFitting | None  # Of `rows`.
    entities: Entities | None
    has_ramps: bool
    ranked: set[int]  # The positions of the columns whose levels also have a rank.


def cells_of(keys: list[Grouping], read: dict[int, Any]) -> np.ndarray:
    """Return each row's group under one key, or a number for its groups under several."""
    cells = keys[0].of(read[keys[0].reading])
    for key in keys[1:]:
        cells = joined(cells, key.of(read[key.reading]), key.size)
    return cells


def joined(cells: np.ndarray, groups: np.ndarray, size: int) -> np.ndarray:
    """Return a number for each row's cell and its group among `size`, or 0 if it lacks either."""
    return (cells.astype(np.int64) * size + groups) * ((cells > 0) & (groups > 0))
