"""Which groups of rows are worth a count and a target mean."""

from itertools import combinations

import numpy as np
import pandas as pd

from sktorch_tab._inputs.groups import Key, cells_of
from sktorch_tab._inputs.means import Supervision
from sktorch_tab._inputs.quantities import DAY
from sktorch_tab._inputs.scales import are_steps, even_points

# With fewer levels than this, the network learns them well enough by itself.
MIN_LEVELS = 20
MIN_ROWS_PER_SPAN = 8
FINE_BINS, COARSE_BINS = 255, 16
MIN_ROWS_FOR_FINE_BINS = 1000
MAX_PAIRED, MAX_PAIRS = 12, 8
# How many standard errors a gain must have. A useless mean is one more thing to overfit.
FINE_EVIDENCE, PAIR_EVIDENCE = 8.0, 5.0


def span_keys(position: int, seconds: np.ndarray) -> list[Key]:
    """Return keys for the days and the hours, where they hold enough rows to have a mean."""
    distinct = pd.unique(seconds[~np.isnan(seconds)])
    # Days are cut in the night if the rows show one, and otherwise at midnight in UTC.
    by_hour = np.bincount((distinct // 3600 % 24).astype(int), minlength=24)
    night = 3600 * by_hour.argmin() * (4 * by_hour.min() < by_hour.mean())
    start, n_distinct = (distinct.min() - night) // DAY * DAY + night, len(distinct)
    keys: list[Key] = []
    for width in (DAY, DAY / 24):
        size = (distinct.max() - start) // width + 2
        if size * MIN_ROWS_PER_SPAN <= len(seconds) and (not keys or keys[-1].size < n_distinct):
            keys.append(Key.between(position, start + width * np.arange(size)))
    return keys


def fine_keys(
    position: int, values: np.ndarray, supervision: Supervision, entities: np.ndarray | None
) -> list[Key]:
    """Return a key of narrow intervals, if the target has steps that ramps are too wide for."""
    if len(supervision.summaries) > 1 or len(values) < MIN_ROWS_FOR_FINE_BINS:
        return []
    ordered = np.sort(values[~np.isnan(values)])
    if not len(ordered) or len(points := even_points(ordered, FINE_BINS)) < 2 * COARSE_BINS:
        return []
    key = Key.between(position, points[:-1] + np.diff(points) / 2)
    cells, target = key.of(values), supervision.summaries[0]
    # Fit ramps to the narrow intervals' means, and look for a pattern in what is left.
    knots = points.searchsorted(even_points(ordered, COARSE_BINS)) + 1
    ramps = np.clip((np.arange(key.size)[:, None] - knots[:-1]) / np.diff(knots).clip(1), 0, 1)
    basis = np.c_[np.ones(key.size), np.arange(key.size) == 0, ramps]
    counts, sums = (np.bincount(cells, weights, key.size) for weights in (None, target))
    rest = target - (basis @ np.linalg.lstsq(basis.T * counts @ basis, basis.T @ sums)[0])[cells]
    # A mean must hold for rows that it has not seen: another entity's or, unless the values are
    # steps that new rows will take again, another value's.
    units = np.arange(len(values)) if entities is None else entities
    if not are_steps(ordered):
        units = pd.factorize(values, use_na_sentinel=False)[0]
    folds = supervision.folds[np.unique(units, return_index=True)[1]][units]
    guesses = Supervision([rest], supervision.weights, folds).means(cells, key.size)[1][0]
    products = np.bincount(units, rest * guesses)
    return [key] if products.sum() > FINE_EVIDENCE * np.linalg.norm(products) else []


def key_pairs(
    keys: list[Key], read: dict[int, np.ndarray], supervision: Supervision
) -> list[list[Key]]:
    """Return, one after another, the pairs whose means say the most that is not yet known."""
    keys = sorted(keys, key=lambda key: -key.size)[:MAX_PAIRED]
    pairs = [
        [a, b] for a, b in combinations(keys, 2) if a.column != b.column and a.size > MIN_LEVELS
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
