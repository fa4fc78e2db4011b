"""Sequences that are held out together: overlapping windows, and groups that share duplicates."""

import math
from itertools import pairwise

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from sktorch_tab._utils.rows import Ragged

# A run of overlapping windows is cut into validation groups of at most this fraction of the rows.
BLOCK_FRACTION = 0.1
MIN_OVERLAP = 3  # In steps.
N_PROBES = 16  # How many pairs of rows, and how many shifts in each, are tried.


def overlapping_blocks(sequences: Ragged) -> np.ndarray | None:
    """Return validation groups if most rows are sliding windows over a longer series.

    Neighbouring windows share steps, so a random split would validate on data that it trained on.
    """
    rows = list(sequences.each())
    probes = range(1, len(rows), 1 + len(rows) // N_PROBES)
    shifts = [_shift(rows[row - 1], rows[row]) for row in probes]
    if not any(shifts):
        return None
    shift = int(np.bincount(shifts)[1:].argmax()) + 1
    follows = np.array([False, *(_follows(*pair, shift) for pair in pairwise(rows))])
    if follows.mean() < 0.5:
        return None
    is_cut = np.arange(len(rows)) % math.ceil(BLOCK_FRACTION * len(rows)) == 0
    return np.cumsum(~follows | is_cut)


def joined_by_duplicates(
    groups: np.ndarray, duplicates: np.ndarray | None, sequences: Ragged
) -> np.ndarray:
    """Return validation groups in which all duplicates of a sequence lie together.

    Groups that share a sequence become one. A flat sequence, such as that of an idle sensor, joins
    nothing, since every group may have it. If joining would put most rows into one group, too
    little would be left to validate on. Then each duplicate moves to the group of its first row.
    """
    if duplicates is None:
        return groups
    _, first_rows, numbers = np.unique(duplicates, return_index=True, return_inverse=True)
    is_flat = np.array([_is_flat(steps) for steps in sequences.each()])
    moved = np.where(is_flat, groups, groups[first_rows[numbers]])
    n_groups = groups.max() + 1
    links = coo_array((np.ones(len(groups)), (groups, moved)), shape=(n_groups, n_groups))
    joined = connected_components(links, directed=False)[1][groups]
    return joined if np.bincount(joined).max() <= len(groups) / 2 else moved


def _is_flat(steps: np.ndarray) -> bool:
    return not (np.fmax.reduce(steps) > np.fmin.reduce(steps)).any()


def _shift(first: np.ndarray, second: np.ndarray) -> int:
    """Return by how many steps `second` lies after `first`, or zero if they do not overlap."""
    matches = np.flatnonzero((first[1:] == second[0]).all(1))[:N_PROBES] + 1
    return next((shift for shift in matches.tolist() if _follows(first, second, shift)), 0)


def _follows(first: np.ndarray, second: np.ndarray, shift: int) -> bool:
    """Return whether `second` repeats `first[shift:]`. Flat or short overlaps may be chance."""
    shared = first[shift:]
    return (
        len(shared) >= max(MIN_OVERLAP, len(first) // 4)
        and np.array_equal(shared, second[: len(shared)], equal_nan=True)
        and bool((shared != shared[0]).any())
    )
