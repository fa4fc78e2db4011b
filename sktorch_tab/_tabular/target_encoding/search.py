"""Which groups of rows are worth a count and a target mean."""

from dataclasses import replace
from itertools import combinations
from math import prod

import numpy as np
import pandas as pd

from sktorch_tab._tabular.target_encoding.groupings import (
    MIN_CELL_ROWS,
    CrossFitting,
    Grouping,
    joined,
)
from sktorch_tab._utils.scales import are_steps, even_points

# With fewer levels than this, the network learns them well enough by itself.
MIN_LEVELS = 20
FINE_BINS, COARSE_BINS = 255, 16
MIN_ROWS_FOR_FINE_BINS = 1000
MAX_PAIRED, MAX_CHOSEN, MAX_COMBINED = 12, 8, 4
# This many of the best combinations of each length are tried with one key more.
N_GROWN = 2
# Each summary of the target costs a search of its own, so only the first few have a say,
# and fewer where they would hold more values than this.
MAX_JUDGES, MAX_JUDGED_VALUES = 2, 250_000
# How many standard errors a gain must have. A useless mean is one more thing to overfit.
FINE_EVIDENCE, PAIR_EVIDENCE, GROWTH_EVIDENCE = 8.0, 5.0, 2.0


def fine_keys(
    reading: int, values: np.ndarray, cross_fitting: CrossFitting, entities: np.ndarray | None
) -> list[Grouping]:
    """Return a key of narrow intervals, if the target has steps that ramps are too wide for."""
    if len(cross_fitting.summaries) > 1 or len(values) < MIN_ROWS_FOR_FINE_BINS:
        return []
    ordered = np.sort(values[~np.isnan(values)])
    if not len(ordered) or len(points := even_points(ordered, FINE_BINS)) < 2 * COARSE_BINS:
        return []
    key = Grouping.between(reading, points[:-1] + np.diff(points) / 2)
    cells = key.of(values)
    knots = points.searchsorted(even_points(ordered, COARSE_BINS)) + 1
    rest = _beyond_ramps(cross_fitting.summaries[0], cells, key.size, knots)
    # A mean must hold for rows that it has not seen: another entity's or, unless the values are
    # steps that new rows will take again, another value's.
    units = np.arange(len(values)) if entities is None else entities
    if not are_steps(ordered):
        units = pd.factorize(values, use_na_sentinel=False)[0]
    folds = cross_fitting.folds[np.unique(units, return_index=True)[1]][units]
    guesses = CrossFitting([rest], cross_fitting.weights, folds).means(cells, key.size)[1][0]
    products = np.bincount(units, rest * guesses)
    return [key] if products.sum() > FINE_EVIDENCE * np.linalg.norm(products) else []


def _beyond_ramps(
    target: np.ndarray, cells: np.ndarray, n_cells: int, knots: np.ndarray
) -> np.ndarray:
    """Return what is left of `target` after a least-squares fit of ramps between some cells."""
    cell = np.arange(n_cells)
    ramps = ((cell[:, None] - knots[:-1]) / np.diff(knots).clip(1)).clip(0, 1)
    is_missing = cell == 0
    basis = np.c_[np.ones(n_cells), is_missing, ramps]
    # The rows of a cell share their ramps, so the cells' counts and sums are enough.
    counts, sums = np.bincount(cells, minlength=n_cells), np.bincount(cells, target, n_cells)
    weights = np.linalg.lstsq(basis.T * counts @ basis, basis.T @ sums)[0]
    return target - (basis @ weights)[cells]


def key_combinations(
    keys: list[Grouping], read: dict[int, np.ndarray], cross_fitting: CrossFitting
) -> list[list[Grouping]]:
    """Return, one after another, the combinations whose means say the most that is not known."""
    keys = sorted(keys, key=lambda key: -key.size)[:MAX_PAIRED]

    def is_allowed(members: tuple[int, ...]) -> bool:
        sizes = [keys[i].size for i in members]
        is_varied = len({keys[i].reading for i in members}) == len(members)
        return is_varied and max(sizes) > MIN_LEVELS and prod(sizes) <= np.iinfo(np.int64).max

    fresh: list[tuple[int, ...]] = [*filter(is_allowed, combinations(range(len(keys)), 2))]
    if not fresh:
        return []
    n_judges = np.clip(MAX_JUDGED_VALUES // len(cross_fitting.folds), 1, MAX_JUDGES)
    judges = replace(cross_fitting, summaries=cross_fitting.summaries[:n_judges])
    groups = [key.of(read[key.reading]) for key in keys]

    def means(members: tuple[int, ...]) -> list[np.ndarray]:
        cells = groups[members[0]]
        for i in members[1:]:
            cells = joined(cells, groups[i], keys[i].size)
        places, known = pd.factorize(np.r_[0, cells])
        return judges.means(places[1:], len(known), MIN_CELL_ROWS)[1]

    singles = np.stack([np.ones_like(judges.summaries, float), *map(means, np.ndindex(len(keys)))])
    basis = np.linalg.qr(singles.transpose(1, 2, 0)).Q

    def beyond_singles(candidates: list[list[np.ndarray]]) -> np.ndarray:
        """Return what the keys alone leave, of shape (summaries, candidates, rows)."""
        values = np.stack(candidates, axis=1, dtype=float)
        return values - values @ basis @ basis.transpose(0, 2, 1)

    target, tried, rests = beyond_singles([judges.summaries]), [], []
    while fresh:
        tried += fresh
        rests.append(beyond_singles([*map(means, fresh)]))
        evidence = _evidence(rests[-1], target)
        best = [fresh[i] for i in np.argsort(-evidence)[:N_GROWN] if evidence[i] > GROWTH_EVIDENCE]
        grown = {tuple(sorted((*members, i))) for members in best for i in range(len(keys))}
        fresh = [m for m in sorted(grown) if len(m) <= MAX_COMBINED and is_allowed(m)]
    chosen = _most_telling(np.concatenate(rests, axis=1), target)
    return [[keys[i] for i in tried[place]] for place in chosen]


def _evidence(candidates: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return each candidate's agreement with the target, in standard errors over all summaries."""
    products = (candidates @ target.transpose(0, 2, 1))[..., 0]
    n_summaries, _, n_rows = target.shape
    return (products / _norms(candidates) / _norms(target)).sum(0) * (n_rows / n_summaries) ** 0.5


def _norms(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...i,...i", values, values)) + 1e-6


def _most_telling(candidates: np.ndarray, target: np.ndarray) -> list[int]:
    """Return the places of the best candidates, each judged by what the earlier ones leave."""
    chosen = []
    for _ in range(MAX_CHOSEN):
        evidence = _evidence(candidates, target)
        if evidence[best := int(evidence.argmax())] < PAIR_EVIDENCE:
            break
        chosen.append(best)
        unit = candidates[:, [best]] / _norms(candidates[:, [best]])[..., None]
        for values in (candidates, target):
            values -= values @ unit.transpose(0, 2, 1) * unit
    return chosen
