"""Scaling of a numeric feature, the knots of its piecewise-linear encoding, and winsorizing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from sktorch_tab._utils.onnx import Graph, Term, Values
from sktorch_tab._utils.serialization import stored

MAX_QUANTILE_ROWS = 100_000
# Keeps every scaled value, and its square, finite in float32.
MAX_SCALED = 1e15
# Knots closer than this are merged, since a bin between them would encode only rounding errors.
_MIN_KNOT_DISTANCE = 1e-5
# A value this many times as frequent as the median value marks a feature as discrete.
_SPIKE_RATIO = 50
# `partial_fit` adds knots if this fraction of a chunk lies outside the old knots, by more than this
# fraction of their range.
_MIN_OUTSIDE = 0.02
_OUTSIDE_MARGIN = 0.05
# The bins that are added for a chunk that lies wholly outside, and the limit on all knots.
_NEW_BINS = 8
MAX_KNOTS = 64
# For winsorizing, the bulk of the values is all but this fraction at either end. The quantiles
# are powers of two, so that integer weights and repeated rows break their ties in the same way.
_TAIL = 1 / 16
# The bulk is at least as wide as this quantile of the non-zero distances from the median.
_MIN_WIDTH_QUANTILE = 1 / 8
# An outlier lies more than this many widths of the bulk outside it.
_OUTLIER_WIDTHS = 3.0
# One exact value that makes up this fraction of the outliers is a sentinel, such as -999.
_SENTINEL_FRACTION = 1 / 8


@stored("scale")
@dataclass
class Scale:
    """Computes `(value - center) / spread`, clipped to `low` and `high`. NaN becomes `fill`.

    `knots` are the bin edges of the piecewise-linear encoding, in scaled values.
    """

    center: float = 0.0
    spread: float = 1.0
    low: float = -MAX_SCALED
    high: float = MAX_SCALED
    fill: float = 0.0
    knots: list[float] = field(default_factory=list)

    @classmethod
    def learn(
        cls, values: np.ndarray, weights: np.ndarray | None, encoding: str, n_bins: int
    ) -> Self | None:
        """Return the scale of `values`, or None if they do not vary."""
        present = ~np.isnan(values)
        if not present.all():
            values = values[present]
            weights = None if weights is None else weights[present]
        if not len(values) or (low := float(values.min())) == (high := float(values.max())):
            return None
        # Mapped to [0, 1], the values neither overflow nor underflow when they are squared.
        unit = (values - low) / (high - low)
        unit_mean = float(np.average(unit, weights=weights))
        mean = low + unit_mean * (high - low)
        if encoding == "none":
            return cls(fill=mean)
        if encoding == "standard":
            variance = float(np.average((unit - unit_mean) ** 2, weights=weights))
            return cls(mean, variance**0.5 * (high - low))
        if ((unit == 0) | (unit == 1)).all():
            return cls(mean, high - low, -unit_mean, 1 - unit_mean)
        if len(values) > MAX_QUANTILE_ROWS:
            values = np.r_[low, high, np.random.default_rng(0).choice(values, MAX_QUANTILE_ROWS)]
        return cls._robust(np.sort(values), n_bins)

    @classmethod
    def _robust(cls, ordered: np.ndarray, n_bins: int) -> Self:
        """Scale sorted values by their median and interquartile range."""
        quartiles = np.linspace(0, len(ordered) - 1, 5).round().astype(int)
        lower, median, upper = ordered[quartiles[1:4]].tolist()
        # If most values are equal, that range is zero, and the other values give the spread.
        spread = upper - lower or float(np.median(np.abs(ordered[ordered != median] - median)))
        scale = cls(median, spread)
        scale.low, scale.high = scale.apply(ordered[[0, -1]]).tolist()
        if n_bins:
            knots = scale.apply(quantile_edges(ordered, n_bins))
            apart = np.diff(knots, prepend=-np.inf) > _MIN_KNOT_DISTANCE * (1 + np.abs(knots))
            scale.knots = knots[apart].tolist()
        return scale

    def widened(self, values: np.ndarray) -> Self:
        """Return a scale that covers `values` too, with new knots where many lie beyond the old."""
        scaled = np.sort(replace(self, low=-MAX_SCALED, high=MAX_SCALED).apply(values))
        knots = self.knots
        if len(knots) > 1:
            margin = _OUTSIDE_MARGIN * (knots[-1] - knots[0])
            for beyond in (scaled[scaled < knots[0] - margin], scaled[scaled > knots[-1] + margin]):
                if (fraction := len(beyond) / len(scaled)) >= _MIN_OUTSIDE:
                    added = quantile_edges(beyond, math.ceil(fraction * _NEW_BINS))
                    knots = np.union1d(knots, added.astype(np.float32)).tolist()
        while len(knots) > MAX_KNOTS:
            narrowest = int(np.argmin(np.subtract(knots[2:], knots[:-2]))) + 1
            knots = knots[:narrowest] + knots[narrowest + 1 :]
        low = min(self.low, float(scaled[0]))
        high = max(self.high, float(scaled[-1]))
        return replace(self, low=low, high=high, knots=knots)

    def apply(self, values: Values) -> Values:
        """Return `values` scaled, with missing ones filled in."""
        scaled = values - self.center
        scaled = np.maximum(scaled, self.low * self.spread, out=scaled)
        scaled = np.minimum(scaled, self.high * self.spread, out=scaled)
        scaled /= self.spread
        if isinstance(values, Term):
            return np.where(np.isnan(values), self.fill, scaled)
        np.copyto(scaled, self.fill, where=np.isnan(scaled))  # In place, which saves a copy.
        return scaled


def stacked(scales: Sequence[Scale | None]) -> Scale:
    """Return one scale of arrays, which scales each feature by its own. None means no scaling."""
    present = [scale or Scale(low=-np.inf, high=np.inf) for scale in scales]
    fields = np.array([(s.center, s.spread, s.low, s.high, s.fill) for s in present], float)
    return Scale(*fields.reshape(-1, 5).T.copy())


def scale_in_onnx(graph: Graph, values: str, scales: Sequence[Scale | None]) -> str:
    """Apply a scale to each feature on the last axis, and return float32."""
    return stacked(scales).apply(Term(graph, values)).astype(np.float32).name


def is_discrete(values: np.ndarray) -> bool:
    """Return whether values look discrete: evenly spaced, or with spikes as at round prices."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    spacing = np.diff(distinct)
    is_even = np.median(spacing) < 1.5 * spacing.min()
    return bool(is_even or counts.max() > _SPIKE_RATIO * np.median(counts))


def quantile_edges(ordered: np.ndarray, n_bins: int) -> np.ndarray:
    """Return bin edges at quantiles, except that a very frequent value takes only one bin."""
    starts = np.flatnonzero(np.r_[True, ordered[1:] > ordered[:-1]])
    if len(starts) <= n_bins + 1:
        return ordered[starts]
    counts = np.diff(starts, append=len(ordered))
    # If the k most frequent values take a bin each, the remaining rows are split evenly among the
    # remaining bins. The smallest such bin size over all k caps the count of any one value.
    commonest = np.sort(counts)[::-1][:n_bins]
    other_rows = len(ordered) - (np.cumsum(commonest) - commonest)
    rows_per_bin = (other_rows / np.arange(n_bins, 0, -1)).min()
    ends = np.cumsum(np.minimum(counts, rows_per_bin))
    indices = ends.searchsorted(np.linspace(0, ends[-1], n_bins + 1)[1:-1])
    return ordered[starts[np.unique(np.r_[0, indices, len(starts) - 1])]]


def winsorized(values: np.ndarray, weights: np.ndarray | None, lengths: np.ndarray) -> np.ndarray:
    """Return `values` with outliers clipped, so that they cannot dominate a mean or a variance.

    `values` holds samples of `lengths` end to end, and `weights` has one weight for each value.
    Missing values stay missing.
    """
    present = ~np.isnan(values)
    if not present.any():
        return values
    low, median, high = _weighted_quantiles(values, weights, present, [_TAIL, 0.5, 1 - _TAIL])
    distances = np.abs(values - median)
    if not (differs := distances > 0).any():
        return values
    # If nearly all values are equal, as in a sparse signal, the others must give the width.
    (min_width,) = _weighted_quantiles(distances, weights, differs, [_MIN_WIDTH_QUANTILE])
    margin = _OUTLIER_WIDTHS * max(high - low, min_width)
    far = (values < low - margin) | (values > high + margin)
    if not far.any():
        return values
    far[far] = ~_are_sentinels(values[far], None if weights is None else weights[far])
    margin = max(
        margin, _OUTLIER_WIDTHS * _typical_outlier_distance(distances, far, weights, lengths)
    )
    return values.clip(low - margin, high + margin)


def _are_sentinels(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    indices = np.unique(values, return_inverse=True)[1]
    totals = np.bincount(indices, weights)
    return (totals >= _SENTINEL_FRACTION * totals.sum())[indices]


def _typical_outlier_distance(
    distances: np.ndarray, far: np.ndarray, weights: np.ndarray | None, lengths: np.ndarray
) -> float:
    """Return the median over samples of their outliers' mean distance, or 0 for a lone outlier.

    If most samples have several outliers, such as the pixels of a star, those are the signal, and
    must not be clipped.
    """
    starts = np.cumsum(lengths) - lengths
    counts = np.add.reduceat(far, starts)
    means = np.add.reduceat(np.where(far, distances, 0), starts) / np.maximum(counts, 1)
    weights = None if weights is None else weights[starts]
    return _weighted_quantiles(means * (counts > 1), weights, lengths > 0, [0.5])[0]


def _weighted_quantiles(
    values: np.ndarray, weights: np.ndarray | None, chosen: np.ndarray, q: list[float]
) -> list[float]:
    weights = None if weights is None else weights[chosen]
    return np.quantile(values[chosen], q, weights=weights, method="inverted_cdf").tolist()
