"""Windows that slide along one recording, and so are near copies of their neighbours."""

import math
from itertools import pairwise

import numpy as np

from sktorch_tab._inputs.rows import Ragged

# A run of windows is cut into blocks of at most this share of all rows.
BLOCK_SHARE = 0.1
MIN_OVERLAP, N_PROBES = 3, 16


def overlapping_blocks(sequences: Ragged) -> np.ndarray | None:
    """Return a number that neighbouring windows share, if most rows go on from the one before."""
    rows = list(sequences.each())
    probes = range(1, len(rows), 1 + len(rows) // N_PROBES)
    shifts = [_shift(rows[row - 1], rows[row]) for row in probes]
    if not any(shifts):
        return None
    shift = int(np.bincount(shifts)[1:].argmax()) + 1
    follows = np.array([False, *(_follows(*pair, shift) for pair in pairwise(rows))])
    if follows.mean() < 0.5:
        return None
    is_cut = np.arange(len(rows)) % math.ceil(BLOCK_SHARE * len(rows)) == 0
    return np.cumsum(~follows | is_cut)


def _shift(first: np.ndarray, second: np.ndarray) -> int:
    """Return by how many steps `second` lies after `first`, or zero if they do not overlap."""
    matches = np.flatnonzero((first[1:] == second[0]).all(1))[:N_PROBES] + 1
    return next((shift for shift in matches.tolist() if _follows(first, second, shift)), 0)


def _follows(first: np.ndarray, second: np.ndarray, shift: int) -> bool:
    """What is flat, or short beside the window, could match by chance."""
    shared = first[shift:]
    return (
        len(shared) >= max(MIN_OVERLAP, len(first) // 4)
        and np.array_equal(shared, second[: len(shared)], equal_nan=True)
        and bool((shared != shared[0]).any())
    )
