"""Which bins of numbers, and which combinations of columns, are worth a target encoding.

A useless encoding is one more input to overfit. So a candidate's out-of-fold encoding must
correlate, by several standard errors, with what simpler encodings leave of the target.
"""

from dataclasses import replace
from itertools import combinations
from math import prod

import numpy as np
import pandas as pd

from sktorch_tab._tabular.target_encoding.groupings import (
    MIN_GROUP_ROWS,
    CrossFitting,
    Grouping,
    joined,
)
from sktorch_tab._utils.scales import is_discrete, quantile_edges

# With fewer categories than this, the network learns their effects well enough by itself.
MIN_CATEGORIES = 20
FINE_BINS = 255
COARSE_BINS = 16
MIN_ROWS_FOR_FINE_BINS = 1000
MAX_PAIRED = 12  # Only this many groupings, those with the most groups, are combined.
MAX_COMBINED = 4  # The most groupings in one combination.
MAX_CHOSEN = 8
N_GROWN = 2  # This many of the best combinations of each length are extended by one grouping.
# The search uses the first two summaries of the target, or only one if two hold more values.
MAX_SEARCHED_VALUES = 250_000
# The z-scores needed to keep fine bins, to keep a combination, and to extend a combination.
FINE_Z = 8.0
KEEP_Z = 5.0
GROW_Z = 2.0


def fine_groupings(
    column_index: int, values: np.ndarray, cross_fitting: CrossFitting, entities: np.ndarray | None
) -> list[Grouping]:
    """Return a grouping into narrow bins, if the target has steps that coarse bins would miss."""
    if len(cross_fitting.summaries) > 1 or len(values) < MIN_ROWS_FOR_FINE_BINS:
        return []
    ordered = np.sort(values[~np.isnan(values)])
    if not len(ordered) or len(points := quantile_edges(ordered, FINE_BINS)) < 2 * COARSE_BINS:
        return []
    grouping = Grouping.between(column_index, points[:-1] + np.diff(points) / 2)
    bins = grouping.of(values)
    knots = points.searchsorted(quantile_edges(ordered, COARSE_BINS)) + 1
    target = cross_fitting.summaries[0]
    residuals = _piecewise_linear_residuals(target, bins, grouping.size, knots)
    # The encoding must generalise, so the rows of an entity stay in one fold. So do the rows that
    # share a value, unless the values are discrete steps that new rows will have too.
    groups = np.arange(len(values)) if entities is None else entities
    if not is_discrete(ordered):
        groups = pd.factorize(values, use_na_sentinel=False)[0]
    folds = cross_fitting.folds[np.unique(groups, return_index=True)[1]][groups]
    refolded = CrossFitting([residuals], cross_fitting.weights, folds)
    _, (encoded,) = refolded.means(bins, grouping.size)
    products = np.bincount(groups, residuals * encoded)
    return [grouping] if products.sum() > FINE_Z * np.linalg.norm(products) else []


def _piecewise_linear_residuals(
    target: np.ndarray, bins: np.ndarray, n_bins: int, knots: np.ndarray
) -> np.ndarray:
    """Return the residuals of a least-squares fit that is linear between the bins `knots`."""
    index = np.arange(n_bins)
    pieces = ((index[:, None] - knots[:-1]) / np.diff(knots).clip(1)).clip(0, 1)
    is_missing = index == 0
    basis = np.c_[np.ones(n_bins), is_missing, pieces]
    # All rows of a bin have the same inputs, so the bins' counts and sums are enough.
    counts = np.bincount(bins, minlength=n_bins)
    sums = np.bincount(bins, target, n_bins)
    weights = np.linalg.lstsq(basis.T * counts @ basis, basis.T @ sums)[0]
    return target - (basis @ weights)[bins]


def best_combinations(
    groupings: list[Grouping], read: dict[int, np.ndarray], cross_fitting: CrossFitting
) -> list[list[Grouping]]:
    """Return the combinations of groupings whose joint target encoding adds the most.

    A beam search tries all pairs, and extends the best ones by one grouping at a time. The target
    and every candidate's encoding are first made orthogonal to the encodings of single groupings,
    so that only interactions score. Forward selection then picks among all that were tried.
    """
    groupings = sorted(groupings, key=lambda grouping: -grouping.size)[:MAX_PAIRED]

    def is_allowed(members: tuple[int, ...]) -> bool:
        sizes = [groupings[i].size for i in members]
        is_varied = len({groupings[i].column_index for i in members}) == len(members)
        return is_varied and max(sizes) > MIN_CATEGORIES and prod(sizes) <= np.iinfo(np.int64).max

    untried: list[tuple[int, ...]] = [*filter(is_allowed, combinations(range(len(groupings)), 2))]
    if not untried:
        return []
    n_summaries = 2 if 2 * len(cross_fitting.folds) <= MAX_SEARCHED_VALUES else 1
    searched = replace(cross_fitting, summaries=cross_fitting.summaries[:n_summaries])
    groups = [grouping.of(read[grouping.column_index]) for grouping in groupings]

    def means(members: tuple[int, ...]) -> list[np.ndarray]:
        joint = groups[members[0]]
        for i in members[1:]:
            joint = joined(joint, groups[i], groupings[i].size)
        indices, known = pd.factorize(np.r_[0, joint])
        return searched.means(indices[1:], len(known), MIN_GROUP_ROWS)[1]

    singles = [means((i,)) for i in range(len(groupings))]
    design = np.stack([np.ones_like(searched.summaries, float), *singles])
    basis = np.linalg.qr(design.transpose(1, 2, 0)).Q

    def beyond_singles(candidates: list[list[np.ndarray]]) -> np.ndarray:
        """Project out the single groupings. The result has shape (summaries, candidates, rows)."""
        values = np.stack(candidates, axis=1, dtype=float)
        return values - values @ basis @ basis.mT

    target = beyond_singles([searched.summaries])
    tried = []
    residuals = []
    while untried:
        tried += untried
        residuals.append(beyond_singles([*map(means, untried)]))
        scores = _z_scores(residuals[-1], target)
        best = [untried[i] for i in np.argsort(-scores)[:N_GROWN] if scores[i] > GROW_Z]
        grown = {tuple(sorted((*members, i))) for members in best for i in range(len(groupings))}
        untried = [m for m in sorted(grown) if len(m) <= MAX_COMBINED and is_allowed(m)]
    chosen = _forward_selection(np.concatenate(residuals, axis=1), target)
    return [[groupings[i] for i in tried[index]] for index in chosen]


def _z_scores(candidates: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return each candidate's correlation with the summaries of the target, in standard errors."""
    products = (candidates @ target.mT)[..., 0]
    n_summaries, _, n_rows = target.shape
    return (products / _norms(candidates) / _norms(target)).sum(0) * (n_rows / n_summaries) ** 0.5


def _norms(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...i,...i", values, values)) + 1e-6


def _forward_selection(candidates: np.ndarray, target: np.ndarray) -> list[int]:
    """Pick the best candidate, project it out of the others and of the target, and repeat."""
    chosen = []
    for _ in range(MAX_CHOSEN):
        scores = _z_scores(candidates, target)
        if scores[best := int(scores.argmax())] < KEEP_Z:
            break
        chosen.append(best)
        unit = candidates[:, [best]] / _norms(candidates[:, [best]])[..., None]
        for values in (candidates, target):
            values -= values @ unit.mT * unit
    return chosen
