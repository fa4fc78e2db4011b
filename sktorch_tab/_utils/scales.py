"""How one series of numbers is brought to a network's scale.

Far values pulled in, so that a few of them cannot decide a mean or a deviation.
"""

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
# Knots closer than this, in spreads, would make a ramp of rounding errors.
_MIN_KNOT_GAP = 1e-5
# A value this many times as common as the typical one is a round sum or a tariff.
_COMMON = 50
# A later chunk earns new knots if this share of it lies beyond the old by this share of their span.
_GROWTH_SHARE, _GROWTH_MARGIN = 0.02, 0.05
_NEW_KNOTS, MAX_KNOTS = 8, 64


@stored("scale")
@dataclass
class Scale:
    """`(value - center) / spread`, kept between `low` and `high`. Gaps become `fill`."""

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
            values, weights = values[present], None if weights is None else weights[present]
        if not len(values) or (low := float(values.min())) == (high := float(values.max())):
            return None
        # Between 0 and 1, neither tiny nor huge values overflow when they are squared.
        unit = (values - low) / (high - low)
        share = float(np.average(unit, weights=weights))
        mean = low + share * (high - low)
        if encoding == "none":
            return cls(fill=mean)
        if encoding == "standard":
            variance = float(np.average((unit - share) ** 2, weights=weights))
            return cls(mean, variance**0.5 * (high - low))
        if ((unit == 0) | (unit == 1)).all():
            return cls(mean, high - low, -share, 1 - share)
        if len(values) > MAX_QUANTILE_ROWS:
            values = np.r_[low, high, np.random.default_rng(0).choice(values, MAX_QUANTILE_ROWS)]
        return cls._robust(np.sort(values), n_bins)

    @classmethod
    def _robust(cls, ordered: np.ndarray, n_bins: int) -> Self:
        lower, median, upper = _quantiles(ordered, 4)[1:4].tolist()
        # Where most values are one and the same, the others give the spread.
        spread = upper - lower or float(np.median(np.abs(ordered[ordered != median] - median)))
        scale = cls(median, spread)
        scale.low, scale.high = scale.apply(ordered[[0, -1]]).tolist()
        if n_bins:
            knots = scale.apply(even_points(ordered, n_bins))
            apart = np.diff(knots, prepend=-np.inf) > _MIN_KNOT_GAP * (1 + np.abs(knots))
            scale.knots = knots[apart].tolist()
        return scale

    def widened(self, values: np.ndarray) -> Self:
        """Return a scale that covers `values` too, with new knots where many lie beyond the old."""
        scaled = np.sort(replace(self, low=-MAX_SCALED, high=MAX_SCALED).apply(values))
        knots = self.knots
        if len(knots) > 1:
            margin = _GROWTH_MARGIN * (knots[-1] - knots[0])
            for beyond in (scaled[scaled < knots[0] - margin], scaled[scaled > knots[-1] + margin]):
                if (share := len(beyond) / len(scaled)) >= _GROWTH_SHARE:
                    added = even_points(beyond, math.ceil(share * _NEW_KNOTS))
                    knots = np.union1d(knots, added.astype(np.float32)).tolist()
        while len(knots) > MAX_KNOTS:
            narrowest = int(np.argmin(np.subtract(knots[2:], knots[:-2]))) + 1
            knots = knots[:narrowest] + knots[narrowest + 1 :]
        low, high = min(self.low, float(scaled[0])), max(self.high, float(scaled[-1]))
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
    """Return a scale for each place on the last axis, as one. None leaves its values alone."""
    present = [scale or Scale(low=-np.inf, high=np.inf) for scale in scales]
    fields = np.array([(s.center, s.spread, s.low, s.high, s.fill) for s in present], float)
    return Scale(*fields.reshape(-1, 5).T.copy())


def scale_in_onnx(graph: Graph, values: str, scales: Sequence[Scale | None]) -> str:
    """Apply one scale to each place on the last axis, as `Scale.apply` does, and give float32."""
    return stacked(scales).apply(Term(graph, values)).astype(np.float32).name


def _quantiles(ordered: np.ndarray, n_bins: int) -> np.ndarray:
    return ordered[np.linspace(0, len(ordered) - 1, n_bins + 1).round().astype(int)]


def are_steps(values: np.ndarray) -> bool:
    """Return whether values fill the grid that they lie on, or a few are far commoner than most."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    gaps = np.diff(distinct)
    return bool(np.median(gaps) < 1.5 * gaps.min() or counts.max() > _COMMON * np.median(counts))


def even_points(ordered: np.ndarray, n_bins: int) -> np.ndarray:
    """Return quantiles, except that a value which many rows share takes up only one bin."""
    starts = np.flatnonzero(np.r_[True, ordered[1:] > ordered[:-1]])
    if len(starts) <= n_bins + 1:
        return ordered[starts]
    counts = np.diff(starts, append=len(ordered))
    # If the k commonest values take a bin each, the other bins share the other rows. The smallest
    # such share is the most that one value may count for.
    commonest = np.sort(counts)[::-1][:n_bins]
    other_rows = len(ordered) - (np.cumsum(commonest) - commonest)
    rows_per_bin = (other_rows / np.arange(n_bins, 0, -1)).min()
    ends = np.cumsum(np.minimum(counts, rows_per_bin))
    places = ends.searchsorted(np.linspace(0, ends[-1], n_bins + 1)[1:-1])
    return ordered[starts[np.unique(np.r_[0, places, len(starts) - 1])]]


# Powers of two, so that whole weights and repeated rows break a quantile's ties alike.
_TAIL = 1 / 16
_SMALL_DEPARTURE = 1 / 8
# A value is far once it lies this many widths of the bulk beyond the bulk.
_REACH = 3.0
# One exact value that makes up this share of the far ones is a sentinel.
_SENTINEL_SHARE = 1 / 8


def winsorized(values: np.ndarray, weights: np.ndarray | None, lengths: np.ndarray) -> np.ndarray:
    """Return `values` with those far from the bulk clipped, and their gaps kept.

    `values` holds samples of `lengths` end to end, and `weights` has one weight for each value.
    """
    present = ~np.isnan(values)
    if not present.any():
        return values
    low, median, high = _weighted_quantiles(values, weights, present, [_TAIL, 0.5, 1 - _TAIL])
    distances = np.abs(values - median)
    if not (departs := distances > 0).any():
        return values
    # Where nearly all values are one and the same, the others are the signal and give the width.
    (departure,) = _weighted_quantiles(distances, weights, departs, [_SMALL_DEPARTURE])
    reach = _REACH * max(high - low, departure)
    far = (values < low - reach) | (values > high + reach)
    if not far.any():
        return values
    far[far] = ~_are_sentinels(values[far], None if weights is None else weights[far])
    reach = max(reach, _REACH * _usual_burst(distances, far, weights, lengths))
    return values.clip(low - reach, high + reach)


def _are_sentinels(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    places = np.unique(values, return_inverse=True)[1]
    totals = np.bincount(places, weights)
    return (totals >= _SENTINEL_SHARE * totals.sum())[places]


def _usual_burst(
    distances: np.ndarray, far: np.ndarray, weights: np.ndarray | None, lengths: np.ndarray
) -> float:
    """Return the mean far distance in the median sample, or zero if it has at most one.

    What most samples hold several of, such as the pixels of a star, is signal and no fault.
    """
    starts = np.cumsum(lengths) - lengths
    counts = np.add.reduceat(far, starts)
    means = np.add.reduceat(np.where(far, distances, 0), starts) / np.maximum(counts, 1)
    weights = None if weights is None else weights[starts]
    return _weighted_quantiles(means * (counts > 1), weights, lengths > 0, [0.5])[0]


def _weighted_quantiles(
    values: np.ndarray, weights: np.ndarray | None, chosen: np.ndarray, shares: list[float]
) -> list[float]:
    weights = None if weights is None else weights[chosen]
    return np.quantile(values[chosen], shares, weights=weights, method="inverted_cdf").tolist()
