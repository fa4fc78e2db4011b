"""Far values pulled in, so that a few of them cannot decide a mean or a deviation."""

import numpy as np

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
    low, median, high = _quantiles(values, weights, present, [_TAIL, 0.5, 1 - _TAIL])
    distances = np.abs(values - median)
    if not (departs := distances > 0).any():
        return values
    # Where nearly all values are one and the same, the others are the signal and give the width.
    (departure,) = _quantiles(distances, weights, departs, [_SMALL_DEPARTURE])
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
    return _quantiles(means * (counts > 1), weights, lengths > 0, [0.5])[0]


def _quantiles(
    values: np.ndarray, weights: np.ndarray | None, chosen: np.ndarray, shares: list[float]
) -> list[float]:
    weights = None if weights is None else weights[chosen]
    return np.quantile(values[chosen], shares, weights=weights, method="inverted_cdf").tolist()
