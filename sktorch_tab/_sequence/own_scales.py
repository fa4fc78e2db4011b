"""Features whose level or size differs so much between sequences that it would hide their shape."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sktorch_tab._utils.onnx import Graph
from sktorch_tab._utils.rows import Ragged
from sktorch_tab._utils.serialization import stored

# A size is this quantile of the distances from the level, so that a few bad readings leave it be.
SIZE_QUANTILE = 0.9
# Between the tenths of the sequences at either end, levels may differ by this many usual sizes,
# and sizes by this factor, before each sequence gets its own.
MAX_LEVELS, MAX_SIZES = 12.0, 300.0
MIN_STEPS = 4
# In small sizes, what a constant sequence's size counts as.
FLOOR = 0.01


@stored("own scale")
@dataclass(frozen=True)
class OwnScale:
    """A feature that becomes three: its shape, its level, and the logarithm of its size."""

    feature: int
    # Bounds on a size. They are equal where only the levels differ, so that sizes stay in view.
    smallest: float
    largest: float


def find_own_scales(sequences: Ragged) -> list[OwnScale]:
    """Return the features that need a scale for each sequence."""
    if np.median(sequences.lengths) < MIN_STEPS:
        return []
    found = [_level_and_size(chunk.padded()) for chunk in sequences.chunks()]
    levels, sizes = (np.concatenate(part)[:, 0].T for part in zip(*found, strict=True))
    scales = []
    for feature, (level, size) in enumerate(zip(levels, sizes, strict=True)):
        if (moves := size > 0).mean() > 0.5:
            low, high = np.quantile(level[moves], [0.1, 0.9])
            small, usual, large = np.quantile(size[moves], [0.1, 0.5, 0.9])
            if large > MAX_SIZES * small:
                scales.append(OwnScale(feature, float(FLOOR * small), sys.float_info.max))
            elif high - low > MAX_LEVELS * usual:
                scales.append(OwnScale(feature, float(usual), float(usual)))
    return scales


def expanded(sequences: Ragged, scales: Sequence[OwnScale]) -> np.ndarray:
    """Return all steps end to end in float64, with the levels and the sizes as further features."""
    values = sequences.packed().values.astype(np.float64)
    if not scales:
        return values
    features = [scale.feature for scale in scales]
    level, size = (
        part[:, 0].repeat(sequences.lengths, 0)
        for part in _level_and_size(sequences.padded()[..., features])
    )
    size = size.clip([scale.smallest for scale in scales], [scale.largest for scale in scales])
    values[:, features] = (values[:, features] - level) / size
    gaps = 0 * values[:, features]
    return np.c_[values, level + gaps, np.log(size) + gaps]


def onnx_expanded(graph: Graph, X: str, scales: Sequence[OwnScale], n_features: int) -> str:
    """Return what `expanded` gives, in the shape (rows, steps, features)."""
    features = [scale.feature for scale in scales]
    own = graph("Gather", X, features, axis=2)
    gaps = graph("IsNaN", own)
    counts = graph("ReduceSum", graph.cast(graph("Not", gaps), np.float64), [1])
    last = graph("Max", graph("Sub", counts, 1.0), 0.0)
    n_steps = graph("Shape", own, start=1, end=2)

    def quantiles(values: str, *shares: float) -> list[str]:
        values = graph("Where", gaps, np.inf, values)
        ordered = graph("TopK", values, n_steps, axis=1, largest=0, n_outputs=2)[0]
        places = (graph.cast(graph("Mul", last, share), np.int64) for share in shares)
        return [graph("GatherElements", ordered, place, axis=1) for place in places]

    (level,) = quantiles(own, 0.5)
    moved = graph("Sub", own, level)
    usual, largest = quantiles(graph("Abs", moved), SIZE_QUANTILE, 1.0)
    size = graph("Where", graph("Greater", usual, 0.0), usual, largest)
    size = graph("Max", size, [scale.smallest for scale in scales])
    size = graph("Min", size, [scale.largest for scale in scales])
    added = (graph("Where", gaps, np.nan, values) for values in (level, graph("Log", size)))
    whole = graph("Concat", X, graph("Div", moved, size), *added, axis=2)
    order = np.delete(np.arange(n_features + 3 * len(scales)), n_features + np.arange(len(scales)))
    order[features] = n_features + np.arange(len(scales))
    return graph("Gather", whole, order, axis=2)


def _level_and_size(padded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return both in shape (rows, 1, features). They are NaN where a feature is all gaps."""
    last = np.maximum((~np.isnan(padded)).sum(1, keepdims=True) - 1, 0)

    def quantiles(values: Any, *shares: float) -> list[np.ndarray]:
        ordered = np.sort(values, axis=1)
        return [np.take_along_axis(ordered, (last * share).astype(int), 1) for share in shares]

    padded = padded.astype(np.float64, copy=False)
    (level,) = quantiles(padded, 0.5)
    usual, largest = quantiles(np.abs(padded - level), SIZE_QUANTILE, 1.0)
    return level, np.where(usual > 0, usual, largest)
