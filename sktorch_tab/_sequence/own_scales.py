"""Per-sequence scaling of features whose offset or scale varies widely between sequences.

One scale for the whole data set would flatten such a feature within each sequence. It is
standardised within each sequence instead, as in instance normalisation, by its median and a
quantile of its absolute deviations. The median and the logarithm of that scale are appended as
two more features, so no information is lost.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sktorch_tab._utils.onnx import Graph, Term, Values
from sktorch_tab._utils.rows import Ragged
from sktorch_tab._utils.serialization import stored

# The quantile of the absolute deviations that serves as the scale. It ignores a few outliers.
SCALE_QUANTILE = 0.9
# A feature is scaled per sequence if, from the 10th to the 90th percentile of the sequences, its
# offset differs by more than this many typical scales, or its scale by more than this factor.
MAX_OFFSET_RANGE = 12.0
MAX_SCALE_RATIO = 300.0
# Sequences shorter than this are too short to estimate a scale from.
MIN_STEPS = 4
# The scale of a constant sequence, as a fraction of the 10th percentile of the scales.
MIN_SCALE = 0.01


@stored("own scale")
@dataclass(frozen=True)
class OwnScale:
    """A feature that is scaled per sequence, and the bounds on that scale.

    The bounds are equal if only the offsets vary, so that the network still sees the amplitude.
    """

    feature: int
    smallest: float
    largest: float


def find_own_scales(sequences: Ragged) -> list[OwnScale]:
    """Return the features that need a scale for each sequence."""
    if np.median(sequences.lengths) < MIN_STEPS:
        return []
    chunks = [_offset_and_scale(chunk.padded()) for chunk in sequences.chunks()]
    offsets, scales = (np.concatenate(part)[:, 0].T for part in zip(*chunks, strict=True))
    found = []
    for feature, (offset, scale) in enumerate(zip(offsets, scales, strict=True)):
        if (varies := scale > 0).mean() > 0.5:
            low, high = np.quantile(offset[varies], [0.1, 0.9])
            small, typical, large = np.quantile(scale[varies], [0.1, 0.5, 0.9])
            if large > MAX_SCALE_RATIO * small:
                found.append(OwnScale(feature, float(MIN_SCALE * small), sys.float_info.max))
            elif high - low > MAX_OFFSET_RANGE * typical:
                found.append(OwnScale(feature, float(typical), float(typical)))
    return found


def expanded(sequences: Ragged, scales: Sequence[OwnScale]) -> np.ndarray:
    """Return all steps end to end in float64, with the offsets and log scales as more features."""
    values = sequences.packed().values.astype(np.float64)
    if not scales:
        return values
    features = [scale.feature for scale in scales]
    statistics = _offset_and_scale(sequences.padded()[..., features])
    offset, scale = (part[:, 0].repeat(sequences.lengths, 0) for part in statistics)
    values[:, features], *added = _standardized(values[:, features], offset, scale, scales)
    return np.concatenate([values, *added], axis=1)


def onnx_expanded(graph: Graph, X: str, scales: Sequence[OwnScale], n_features: int) -> str:
    """Return what `expanded` gives, in the shape (rows, steps, features)."""
    features = [scale.feature for scale in scales]
    padded: Values = Term(graph, X)
    chosen = padded[:, :, features]
    standardized, *added = _standardized(chosen, *_offset_and_scale(chosen), scales)
    # ONNX cannot assign to a slice, so the standardised features are appended and then selected.
    order = np.arange(n_features + 2 * len(scales))
    order[features] = len(order) + np.arange(len(scales))
    joined: Values = np.concatenate([padded, *added, standardized], axis=2)
    return joined[:, :, order].name


def _standardized(
    values: Values, offset: Values, scale: Values, bounds: Sequence[OwnScale]
) -> tuple[Values, Values, Values]:
    """Return the standardised values, the offsets and the log scales, all NaN where missing."""
    scale = scale.clip([own.smallest for own in bounds], [own.largest for own in bounds])
    standardized = (values - offset) / scale
    nan_if_missing = 0 * standardized
    return standardized, offset + nan_if_missing, np.log(scale) + nan_if_missing


def _offset_and_scale(padded: Values) -> tuple[Values, Values]:
    """Return both in shape (rows, 1, features). They are NaN where a feature has no values."""
    last = np.maximum((~np.isnan(padded)).sum(1, keepdims=True) - 1, 0)

    def quantiles(values: Values, *probabilities: float) -> list[Values]:
        ordered = np.sort(values, axis=1)
        return [np.take_along_axis(ordered, (last * p).astype(int), 1) for p in probabilities]

    padded = padded if isinstance(padded, Term) else padded.astype(np.float64, copy=False)
    (median,) = quantiles(padded, 0.5)
    scale, largest = quantiles(np.abs(padded - median), SCALE_QUANTILE, 1.0)
    return median, np.where(scale > 0, scale, largest)
