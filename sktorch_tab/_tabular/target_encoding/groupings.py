"""Ways to group a table's rows, and the cross-fitted target encoding of such groups.

A group's encoding is `sum(w * (y - mean)) / (sum(w) + m)` over its rows: its mean target, less the
overall mean, shrunk towards zero (Micci-Barreca 2001). The smoothing m is the variance within the
groups over the variance between them, which is the empirical Bayes choice. A training row gets
the encoding from the other folds alone (cross-fitting), so that it never sees its own target.
"""

from dataclasses import dataclass
from functools import reduce
from itertools import combinations
from typing import Any, Self

import numpy as np
import pandas as pd

from sktorch_tab._utils.onnx import Graph
from sktorch_tab._utils.rows import take
from sktorch_tab._utils.scales import is_discrete
from sktorch_tab._utils.serialization import stored

SMOOTHING = (1.0, 20.0)  # Bounds on m, the overall mean's weight in an encoding, in rows.
# A group of one row would reveal that row: its values in the group's number, and its target.
MIN_GROUP_ROWS = 2
# A column may identify entities if it has this many distinct values, with enough rows for each.
MIN_VALUES = 20
MIN_ROWS_EACH = 2.9
MIN_ENTITIES = 30
MAX_COMPARED = 8  # Only pairs among this many columns, those with the most values, are tried.
# Two entities may agree in a pair of columns by chance. So a further column still counts as
# constant within entities if it multiplies their number by less than this.
MAX_SPLIT = 1.3
# Columns that are more correlated than this repeat together even if there are no entities.
MAX_CORRELATION = 0.9
# Shuffling one column of the pair must multiply the number of distinct pairs by at least this.
BEYOND_CHANCE = 2.0
# The fraction of the target's variance that only the identity of the entity must explain.
MIN_ENTITY_VARIANCE = 0.1


@dataclass(frozen=True)
class Entities:
    """Hidden groups of rows, such as the visits of one customer in a table with no customer ID.

    `numbers` gives each row's entity. `constant_columns` are the column encoders whose values are
    constant within an entity, such as a height and an income.
    """

    numbers: np.ndarray
    constant_columns: list[int]

    def units(self, duplicates: np.ndarray | None) -> np.ndarray:
        """Return validation groups that keep every second entity whole, and split the others.

        Validation then measures the error on both new and known entities.
        """
        rows = np.arange(len(self.numbers)) if duplicates is None else duplicates
        return np.where(self.numbers % 2, -self.numbers, rows)


def find_entities(
    numbers: dict[int, np.ndarray], rows: np.ndarray, target: np.ndarray
) -> Entities | None:
    """Return the entities among `rows`, if there are any whose targets a model could memorise.

    The search looks for two numeric columns whose pairs of values repeat far more often than they
    would by chance. It then adds each column that is nearly constant within those pairs.
    """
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
        constant_columns = [a, b]
        for position, found in values.items():
            finer = _combined(entities, found)
            if position not in constant_columns and found.any() and finer.max() < MAX_SPLIT * count:
                entities = finer
                constant_columns.append(position)
        # Two rounded columns, such as a timetable's departure and arrival, repeat anyway.
        is_convincing = len(constant_columns) > 2 or not (
            is_discrete(some[a]) or is_discrete(some[b])
        )
        is_convincing &= entities.max() < len(entities) / MIN_ROWS_EACH
        if is_convincing and _have_own_targets(entities, [*some.values()], target[rows]):
            of_all_rows = reduce(_combined, (_numbered(numbers[p]) for p in constant_columns))
            return Entities(of_all_rows, sorted(constant_columns))
    return None


def _have_own_targets(entities: np.ndarray, numbers: list[np.ndarray], target: np.ndarray) -> bool:
    """Return whether the residuals of a quadratic fit to `numbers` covary within entities."""
    ranks = pd.DataFrame(np.column_stack(numbers)).rank(pct=True).fillna(0.5).to_numpy()
    basis = np.c_[np.ones(len(target)), ranks, ranks**2]
    rest = target - basis @ np.linalg.lstsq(basis.T @ basis, basis.T @ target)[0]
    sizes = np.bincount(entities)
    sums = np.bincount(entities, rest)
    others = (sums[entities] - rest) / np.maximum(sizes[entities] - 1, 1)
    return bool(np.mean(rest * others) > MIN_ENTITY_VARIANCE * target.var())


def _numbered(values: np.ndarray) -> np.ndarray:
    return pd.factorize(values, use_na_sentinel=False)[0]


def _combined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return _numbered(first * (second.max() + 1) + second)


@dataclass(frozen=True)
class CrossFitting:
    """What target encoding learns from. `summaries` are numeric versions of the target."""

    summaries: list[np.ndarray]
    weights: np.ndarray | None
    folds: np.ndarray

    def __getitem__(self, rows: Any) -> CrossFitting:
        summaries = [summary[rows] for summary in self.summaries]
        return CrossFitting(summaries, take(self.weights, rows), self.folds[rows])

    def means(
        self, groups: np.ndarray, n_groups: int, min_rows: int = 1, distinct: Any = slice(None)
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the target encodings for new rows, (summaries, groups), and for the training rows.

        Group 0 stands for no group, and is encoded as zero. So is any group that has fewer than
        `min_rows` of the rows `distinct`.
        """
        n_folds = int(self.folds.max()) + 1
        slots = groups.astype(np.int64) * n_folds + self.folds
        weights = None if self.weights is None else self.weights / self.weights.mean()

        def totals(values: np.ndarray | None, rows: Any = slice(None)) -> np.ndarray:
            """Return sums by group: without each fold in turn, and then over all rows."""
            sums = np.bincount(slots[rows], values, n_groups * n_folds).reshape(-1, n_folds)
            whole = sums.sum(1, keepdims=True)
            return np.hstack([whole - sums, whole])

        counts = totals(weights)
        tables = []
        out_of_fold = []
        has_enough = min_rows == 1 or totals(None, distinct) >= min_rows
        for summary in self.summaries:
            sums = totals(summary if weights is None else summary * weights)
            # Each fold has its own overall mean; a shared one would leak the fold's labels.
            overall = sums.sum(0) / np.maximum(counts.sum(0), 1e-12)
            smoothing = _smoothing(summary, sums[:, -1], counts[:, -1], weights)
            shifts = (sums - counts * overall) / (counts + smoothing)
            shifts *= has_enough
            shifts[0] = 0
            tables.append(shifts[:, -1])
            out_of_fold.append(shifts[groups, self.folds])
        return np.array(tables), out_of_fold


def _smoothing(
    values: np.ndarray, sums: np.ndarray, counts: np.ndarray, weights: np.ndarray | None
) -> float:
    """Return the variance within the groups over that between them, by one-way ANOVA."""
    n_rows = len(values)
    n_groups = np.count_nonzero(counts)
    mean = sums.sum() / counts.sum()
    total = n_rows * np.average((values - mean) ** 2, weights=weights)
    explained = ((sums - counts * mean) ** 2 / np.maximum(counts, 1e-12)).sum()
    within = (total - explained) / max(n_rows - n_groups, 1)
    between = (explained - (n_groups - 1) * within) / n_rows
    return float(np.clip(within / max(between, 1e-12), *SMOOTHING))


@stored("key")
@dataclass(frozen=True)
class Grouping:
    """Numbers the groups of one column encoder's values from 1 to `size - 1`, with 0 for none.

    The groups are its categories or, given `edges`, the bins between and beyond those.
    """

    column_index: int
    size: int
    edges: np.ndarray | None = None

    @classmethod
    def between(cls, column_index: int, edges: np.ndarray) -> Self:
        """Return a grouping of numbers or times into bins."""
        return cls(column_index, len(edges) + 2, edges)

    def of(self, values: np.ndarray) -> np.ndarray:
        """Return each row's group."""
        if self.edges is None:
            return values
        return (self.edges.searchsorted(values, "right") + 1) * ~np.isnan(values)

    def to_onnx(self, graph: Graph, values: str) -> str:
        """Return what `of` gives."""
        if self.edges is None:
            return values
        # No comparison with NaN holds, so a missing value is in group 0.
        passed = graph("GreaterOrEqual", values, np.r_[-np.inf, self.edges])
        return graph("ReduceSum", graph.cast(passed, np.int64), [1])


@dataclass(frozen=True)
class Search:
    """What a column encoder needs to propose its groupings."""

    distinct: np.ndarray  # The training rows, with only the first of any duplicates.
    rows: np.ndarray  # A sample of those, on which candidates are tested.
    cross_fitting: CrossFitting | None  # That of `rows`, or None without target encoding.
    entities: Entities | None
    is_piecewise_linear: bool  # Whether numbers get a piecewise-linear encoding.
    ranked: set[int]  # The positions of the columns whose categories are also encoded as ranks.


def joint_groups(groupings: list[Grouping], values: dict[int, Any]) -> np.ndarray:
    """Return a number for each row's combination of groups, or 0 if it lacks one of them."""
    first, *others = groupings
    joint = first.of(values[first.column_index])
    for grouping in others:
        joint = joined(joint, grouping.of(values[grouping.column_index]), grouping.size)
    return joint


def joined(first: np.ndarray, second: np.ndarray, size: int) -> np.ndarray:
    """Return a number for each pair of groups, or 0 if either is 0. `second` is below `size`."""
    return (first.astype(np.int64) * size + second) * ((first > 0) & (second > 0))
