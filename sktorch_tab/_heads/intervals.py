"""Prediction intervals from out-of-fold errors, in the manner of normalised conformal prediction.

An error is modelled as `scale(x) * z`. The scale is a product of piecewise-linear factors, one for
each covariate that matters, fitted to the absolute errors by gradient boosting. The distribution
of z is the empirical one of the errors divided by their scales, and two of its quantiles bound
the interval. Two more boosted models scale z below and above its median, so that the skew may
depend on x too.

The covariates are the prediction, then the numeric inputs, and then the category codes.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from sktorch_tab._utils.onnx import Values
from sktorch_tab._utils.serialization import stored
from sktorch_tab._utils.weights import SampleWeights

# Boosting scores all binnings every `SCAN_EVERY` steps, and only the `N_BEST` of them in between.
SCAN_EVERY = 7
N_BEST = 8
# The z-score that a step needs rises by this over the number of rows, because in a small sample a
# few large errors look like a pattern.
SMALL_SAMPLE_PENALTY = 500
# A covariate's lowest value gets a bin of its own if more rows than this have it.
MIN_BIN_ROWS = 30
# Boosting uses a sample of at most this many rows, and about this many rows times covariates.
MAX_ROWS = 20_000
MAX_VALUES = 2**20
N_FOLDS = 3
N_QUANTILES = 1001
# Errors whose mean exceeds this fraction of their standard deviation show a biased network.
MAX_BIAS = 0.5


class BoostingParameters(NamedTuple):
    """The settings of one boosted model of absolute errors."""

    power: float  # The mean of |error| ** power is fitted. A higher power stresses the tail.
    cap: float  # Absolute errors are clipped at this multiple of their mean.
    smoothing: float  # A bin's mean is shrunk as if the bin had this many more average rows.
    rate: float = 0.25
    max_steps: int = 56
    min_score: float = -1.0  # The z-score that a step needs, before the penalties in `boosted`.
    score_power: float = 1.0  # Below one, the largest errors have less effect on that z-score.


SCALE = BoostingParameters(power=1.5, cap=6.0, smoothing=20.0)
# The half of the rows on the other side count as zero, so a side needs a higher cap and smoothing.
SIDE = BoostingParameters(power=2.0, cap=10.0, smoothing=60.0)
COARSE = BoostingParameters(1.0, 10.0, 10.0, rate=1.0, max_steps=6, min_score=2.5, score_power=0.5)
# Each number is binned in several ways: few bins detect a weak trend, and many a sharp change.
N_BINS = (3, 8, 32)
COARSE_BINS = (8,)


@stored("error term")
@dataclass(frozen=True)
class ErrorTerm:
    """A factor on the errors' scale, whose logarithm is piecewise linear in one covariate."""

    covariate: int  # Its position among the covariates.
    points: np.ndarray
    log_factors: np.ndarray

    def logs(self, values: Values) -> Values:
        """Return the logarithm of each row's factor."""
        return np.interp(values, self.points, self.log_factors)

    def times(self, other: Self) -> ErrorTerm:
        """Return the product with another term of the same covariate."""
        points = np.union1d(self.points, other.points)
        return ErrorTerm(self.covariate, points, self.logs(points) + other.logs(points))


def factors(terms: list[ErrorTerm], covariates: list[Values]) -> Values:
    """Return each row's product of the terms."""
    zeros = np.zeros_like(covariates[0], np.float64)
    return np.exp(sum((term.logs(covariates[term.covariate]) for term in terms), zeros))


class Binning:
    """The rows in bins along one covariate. No bin is empty."""

    def __init__(self, covariate: int, values: np.ndarray, bins: np.ndarray) -> None:
        counts = np.bincount(bins)
        self.covariate = covariate
        self.values = values
        self.bins = (np.cumsum(counts > 0) - 1)[bins]
        self.counts = counts[counts > 0]
        self.points = np.bincount(self.bins, values) / self.counts

    def score(self, standardised: np.ndarray) -> float:
        """Return the chi-squared statistic for equal means in all bins, as a z-score."""
        sums = np.bincount(self.bins, standardised)
        freedom = len(self.counts) - 1
        return float(((sums**2 / self.counts).sum() - freedom) / (2 * freedom) ** 0.5)

    def step(self, sizes: np.ndarray, boosting: BoostingParameters) -> ErrorTerm:
        """Return a term that goes part of the way to each bin's mean of `sizes`."""
        sums = np.bincount(self.bins, sizes)
        means = (sums + boosting.smoothing) / (self.counts + boosting.smoothing)
        log_factors = boosting.rate / boosting.power * np.log(means)
        return ErrorTerm(self.covariate, self.points, log_factors)


def binnings(covariates: list[np.ndarray], n_codes: int, n_bins: tuple[int, ...]) -> list[Binning]:
    """Return the distinct binnings of each covariate. The last `n_codes` are category codes."""
    found: list[Binning] = []
    for covariate, values in enumerate(covariates):
        is_code = covariate >= len(covariates) - n_codes
        ways = [values.astype(np.intp)] if is_code else _quantile_bins(values, n_bins)
        own = [Binning(covariate, values, bins) for bins in ways]
        found += {len(way.counts): way for way in own if len(way.counts) > 1}.values()
    return found


def boosted(
    ways: list[Binning], distances: np.ndarray, boosting: BoostingParameters, repeats: float
) -> list[ErrorTerm]:
    """Return the terms of a multiplicative model of `distances`, at most one for each covariate.

    Each step fits the binning with the highest z-score, and divides the distances by the result.
    Boosting stops when no score reaches a threshold, which rises with the number of covariates
    tested. `repeats` is the mean number of duplicates of a row, which would inflate the scores.
    """
    terms: dict[int, ErrorTerm] = {}
    needed = boosting.min_score + np.log(max(len({way.covariate for way in ways}), 1)) / 2
    needed += SMALL_SAMPLE_PENALTY * repeats / len(distances)
    best: list[Binning] = []
    for step in range(boosting.max_steps if ways and distances.any() else 0):
        sizes = np.minimum(distances / distances.mean(), boosting.cap) ** boosting.power
        sizes /= sizes.mean()
        damped = sizes**boosting.score_power
        standardised = (damped - damped.mean()) / (damped.std() * repeats**0.5 + 1e-9)
        is_scan = step % SCAN_EVERY == 0
        scores = {way: way.score(standardised) for way in (ways if is_scan else best)}
        best = sorted(scores, key=scores.__getitem__, reverse=True)[:N_BEST]
        if scores[best[0]] >= needed:
            term = best[0].step(sizes, boosting)
            distances = distances / np.exp(term.logs(best[0].values))
            earlier = terms.get(term.covariate)
            terms[term.covariate] = term.times(earlier) if earlier else term
        elif is_scan:
            break
    return list(terms.values())


def _quantile_bins(values: np.ndarray, counts: tuple[int, ...]) -> list[np.ndarray]:
    ordered = np.sort(values)
    ways = []
    for n_bins in counts:
        edges = ordered[np.arange(1, n_bins) * len(values) // n_bins]
        # A value that many rows share gets a bin of its own.
        shared = edges[1:][edges[1:] == edges[:-1]]
        # So does the lowest value, since an unseen category is encoded as the lowest count.
        shared = np.r_[shared, np.intersect1d(ordered[0], ordered[MIN_BIN_ROWS:][:1])]
        edges = np.unique(np.r_[edges, np.nextafter(shared, np.inf)])
        ways.append(edges.searchsorted(values, "right"))
    return ways


@stored("error model")
@dataclass(frozen=True)
class ErrorModel:
    """One target's errors: the product of `terms`, times a draw from `quantiles`.

    A draw's distance from the median, `middle`, is first scaled by the terms `below` or `above`.
    """

    terms: list[ErrorTerm]
    quantiles: np.ndarray
    middle: float = 0.0
    below: list[ErrorTerm] = field(default_factory=list)
    above: list[ErrorTerm] = field(default_factory=list)

    @classmethod
    def learn(
        cls,
        covariates: list[np.ndarray],
        n_codes: int,
        errors: np.ndarray,
        sample_weights: SampleWeights,
    ) -> ErrorModel:
        """Learn the terms and the quantiles. The last `n_codes` covariates are category codes."""
        rows = np.arange(len(errors))
        step = _stride(covariates)
        originals = rows if sample_weights.duplicates is None else sample_weights.duplicates

        def fit(chosen: np.ndarray) -> ErrorModel:
            repeats = len(chosen) / len(np.unique(originals[chosen]))
            return cls._shaped([v[chosen] for v in covariates], n_codes, errors[chosen], repeats)

        model = fit(rows[::step])
        draws = errors.copy()
        # Errors normalised in-sample would give too narrow intervals, so they are cross-fitted.
        for fold in range(N_FOLDS if model.all_terms else 0):
            is_own = originals % N_FOLDS == fold
            own = [values[is_own] for values in covariates]
            draws[is_own] = fit(rows[~is_own][::step])._draws(own, errors[is_own])
        # The folds' models had fewer rows and give intervals that are too wide, so average both.
        in_sample = model._draws(covariates, errors)
        both = [_quantiles(found, sample_weights.shares) for found in (draws, in_sample)]
        return replace(model, quantiles=np.mean(both, 0))

    @classmethod
    def learn_coarse(
        cls,
        covariates: list[np.ndarray],
        n_codes: int,
        errors: np.ndarray,
        sample_weights: SampleWeights,
    ) -> Self:
        """Learn only highly significant terms of the scale, with no cross-fitting or skew."""
        step = _stride(covariates)
        ways = binnings([values[::step] for values in covariates], n_codes, COARSE_BINS)
        terms = boosted(ways, np.abs(errors[::step]), COARSE, 1.0)
        return cls(terms, _quantiles(errors / factors(terms, covariates), sample_weights.shares))

    @classmethod
    def _shaped(
        cls, covariates: list[np.ndarray], n_codes: int, errors: np.ndarray, repeats: float
    ) -> Self:
        """Return a model with the terms of the scale and of each side, but no quantiles yet."""
        ways = binnings(covariates, n_codes, N_BINS)
        terms = boosted(ways, np.abs(errors), SCALE, repeats)
        errors = errors / factors(terms, covariates)
        middle = float(np.median(errors))
        below, above = (
            boosted(ways, (side * (errors - middle)).clip(0), SIDE, repeats) for side in (-1, 1)
        )
        return cls(terms, np.zeros(0), middle, below, above)

    def _draws(self, covariates: list[np.ndarray], errors: np.ndarray) -> np.ndarray:
        """Return the draws that would give these errors."""
        offset = errors / factors(self.terms, covariates) - self.middle
        below, above = (factors(side, covariates) for side in (self.below, self.above))
        return self.middle + offset / np.where(offset < 0, below, above)

    @property
    def all_terms(self) -> list[ErrorTerm]:
        """The terms of the scale and of both sides."""
        return self.terms + self.below + self.above

    def for_refit(self) -> Self:
        """Return the model for a refitted network: made symmetric if the errors were biased.

        The bias of one network says nothing about the sign of the next one's.
        """
        if abs(self.quantiles.mean()) <= MAX_BIAS * self.quantiles.std():
            return self
        both = np.r_[self.quantiles, -self.quantiles]
        return type(self)(self.terms, _quantiles(both, np.ones(len(both))))

    def bounds(self, covariates: list[Values], coverage: float) -> Values:
        """Return the lowest and the highest error to expect, of shape (rows, 2)."""
        ends = [offset * factors(side, covariates) for offset, side in self._ends(coverage)]
        return (np.stack(ends, 1) + self.middle) * factors(self.terms, covariates)[:, None]

    def _ends(self, coverage: float) -> list[tuple[float, list[ErrorTerm]]]:
        """Return how far each end lies from the middle, and the terms of its side."""
        probabilities = np.linspace(0, 1, len(self.quantiles))
        ends = np.interp([(1 - coverage) / 2, (1 + coverage) / 2], probabilities, self.quantiles)
        return [(offset, self.below if offset < 0 else self.above) for offset in ends - self.middle]


def _stride(covariates: list[np.ndarray]) -> int:
    """Return the step between the rows that boosting uses."""
    return 1 + len(covariates[0]) // min(MAX_ROWS, max(MAX_VALUES // len(covariates), 1000))


def _quantiles(draws: np.ndarray, weights: np.ndarray) -> np.ndarray:
    order = np.argsort(draws)
    counted = weights[order] / weights.mean()
    # A new error is as likely to fall in any of the n + 1 intervals that the known ones bound.
    probabilities = (np.cumsum(counted) - counted / 2 + 0.5) / (len(draws) + 1)
    return np.interp(np.linspace(0, 1, N_QUANTILES), probabilities, draws[order])
