"""Target means that never see the row, or the fold, that they describe."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sktorch_tab._inputs.rows import take

# A group's mean is shrunk as if it had more rows, all at the overall mean: between these many.
SMOOTHING = (1.0, 20.0)


@dataclass(frozen=True)
class Supervision:
    """The targets that an encoder may learn from, and the folds that keep it honest."""

    summaries: list[np.ndarray]
    weights: np.ndarray | None
    folds: np.ndarray

    def __getitem__(self, rows: Any) -> Supervision:
        summaries = [summary[rows] for summary in self.summaries]
        return Supervision(summaries, take(self.weights, rows), self.folds[rows])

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
