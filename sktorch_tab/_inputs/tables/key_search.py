"""Which groups of rows are worth a count and a target mean."""

from itertools import combinations

import numpy as np
import pandas as pd

from sktorch_tab._inputs.scales import are_steps, even_points
from sktorch_tab._inputs.tables.keys import Key, cells_of
from sktorch_tab._inputs.tables.target_means import Supervision

# With fewer levels than this, the network learns them well enough by itself.
MIN_LEVELS = 20
FINE_BINS, COARSE_BINS = 255, 16
MIN_ROWS_FOR_FINE_BINS = 1000
MAX_PAIRED, MAX_PAIRS = 12, 8
# How many standard errors a gain must have. A useless mean is one more thing to overfit.
FINE_EVIDENCE, PAIR_EVIDENCE = 8.0, 5.0


def fine_keys(
    reading: int, values: np.ndarray, supervision: Supervision, entities: np.ndarray | None
) -> list[Key]:
    """Return a key of narrow intervals, if the target has steps that ramps are too wide for."""
    if len(supervision.summaries) > 1 or len(values) < MIN_ROWS_FOR_FINE_BINS:
        return []
    ordered = np.sort(values[~np.isnan(values)])
    if not len(ordered) or len(points := even_points(ordered, FINE_BINS)) < 2 * COARSE_BINS:
        return []
    key = Key.between(reading, points[:-1] + np.diff(points) / 2)
    cells = key.of(values)
    knots = points.searchsorted(even_points(ordered, COARSE_BINS)) + 1
    rest = _beyond_ramps(supervision.summaries[0], cells, key.size, knots)
    # A mean must hold for rows that it has not seen: another entity's or, unless the values are
    # steps that new rows will take again, another value's.
    units = np.arange(len(values)) if entities is None else entities
    if not are_steps(ordered):
        units = pd.factorize(values, use_na_sentinel=False)[0]
    folds = supervision.folds[np.unique(units, return_index=True)[1]][units]
    guesses = Supervision([rest], supervision.weights, folds).means(cells, key.size)[1][0]
    products = np.bincount(units, rest * guesses)
    return [key] if products.sum() > FINE_EVIDENCE * np.linalg.norm(products) else []


def _beyond_ramps(
    target: np.ndarray, cells: np.ndarray, n_cells: int, knots: np.ndarray
) -> np.ndarray:
    """Return what is left of `target` after a least-squares fit of ramps between some cells."""
    cell = np.arange(n_cells)
    ramps = ((cell[:, None] - knots[:-1]) / np.diff(knots).clip(1)).clip(0, 1)
    is_gap = cell == 0
    basis = np.c_[np.ones(n_cells), is_gap, ramps]
    # The rows of a cell share their ramps, so the cells' counts and sums are enough.
    counts, sums = np.bincount(cells, minlength=n_cells), np.bincount(cells, target, n_cells)
    weights = np.linalg.lstsq(basis.T * counts @ basis, basis.T @ sums)[0]
    return target - (basis @ weights)[cells]


def key_pairs(
    keys: list[Key], read: dict[int, np.ndarray], supervision: Supervision
) -> list[list[Key]]:
    """Return, one after another, the pairs whose means say the most that is not yet known."""
    keys = sorted(keys, key=lambda key: -key.size)[:MAX_PAIRED]
    pairs = [
        [a, b] for a, b in combinations(keys, 2) if a.reading != b.reading and a.size > MIN_LEVELS
    ]
    if not pairs or len(supervision.summaries) > 1:
        return []

    def means(keys: list[Key]) -> np.ndarray:
        places, known = pd.factorize(np.r_[0, cells_of(keys, read)])
        return supervision.means(places[1:], len(known))[1][0]

    target = supervision.summaries[0]
    singles = np.column_stack([np.ones(len(target)), *(means([key]) for key in keys)])
    basis = np.linalg.qr(singles).Q
    rest = np.array([target, *map(means, pairs)])
    rest -= rest @ basis @ basis.T
    chosen = []
    for _ in range(MAX_PAIRS):
        norms = np.linalg.norm(rest, axis=1) + 1e-6
        evidence = rest[1:] @ rest[0] / norms[1:] / norms[0] * len(target) ** 0.5
        if evidence[best := evidence.argmax()] < PAIR_EVIDENCE:
            break
        chosen.append(pairs[best])
        unit = rest[best + 1] / norms[best + 1]
        rest -= np.outer(rest @ unit, unit)
    return chosen
