"""A small boosted model of how large errors are: a product with a factor for each clue.

Prediction intervals from held-out errors, scaled by small models of their size and shape.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from sktorch_tab._utils.onnx import Values
from sktorch_tab._utils.serialization import stored
from sktorch_tab._utils.weights import SampleWeights

# The best few binnings share some steps before all are compared again.
N_BEST, N_STEPS = 8, 7
# With this many rows the evidence must be one higher: a few large errors then pass for a pattern.
FEW_ROWS = 500
MIN_BIN_ROWS = 30


class BoostingParameters(NamedTuple):
    """Which errors a model follows."""

    power: float  # Of the errors whose mean is fitted. A higher one looks further into the tail.
    cap: float  # In mean errors, the most that one counts for.
    smoothing: float  # A bin's effect is shrunk as if it had this many more typical rows.
    rate: float = 0.25
    max_steps: int = 56
    # In deviations, what a binning's evidence must exceed, besides an allowance for many clues.
    min_evidence: float = -1.0
    evidence_power: float = 1.0  # A lower one lets the largest errors prove less.


class GraphCovariates(NamedTuple):
    """A graph's matrix of inputs, which has the codes before the numbers."""

    X: str
    n_codes: int
    width: int


@stored("error term")
@dataclass(frozen=True)
class Term:
    """A factor on the size of the error, which follows one clue between some points."""

    clue: int  # The prediction is the first, then come the numbers, and then the codes.
    points: np.ndarray
    log_factors: np.ndarray

    def logs(self, values: Values) -> Values:
        """Return the logarithm of each row's factor."""
        return np.interp(values, self.points, self.log_factors)

    def times(self, other: Self) -> Term:
        """Return the product with another term of the same clue."""
        points = np.union1d(self.points, other.points)
        return Term(self.clue, points, self.logs(points) + other.logs(points))


def factors(terms: list[Term], covariates: list[Values]) -> Values:
    """Return each row's product of the terms."""
    zeros = np.zeros_like(covariates[0], np.float64)
    return np.exp(sum((term.logs(covariates[term.clue]) for term in terms), zeros))


class Binning:
    """The rows in bins along one clue, none of them empty."""

    def __init__(self, clue: int, values: np.ndarray, bins: np.ndarray) -> None:
        counts = np.bincount(bins)
        self.clue, self.values = clue, values
        self.bins, self.counts = (np.cumsum(counts > 0) - 1)[bins], counts[counts > 0]
        self.points = np.bincount(self.bins, values) / self.counts

    def evidence(self, standardised: np.ndarray) -> float:
        """Return by how many deviations the bins' means differ more than chance would have them."""
        sums, freedom = np.bincount(self.bins, standardised), len(self.counts) - 1
        return float(((sums**2 / self.counts).sum() - freedom) / (2 * freedom) ** 0.5)

    def step(self, sizes: np.ndarray, boosting: BoostingParameters) -> Term:
        """Return a term that goes part of the way to each bin's mean of `sizes`."""
        means = (np.bincount(self.bins, sizes) + boosting.smoothing) / (
            self.counts + boosting.smoothing
        )
        return Term(self.clue, self.points, boosting.rate / boosting.power * np.log(means))


def binnings(covariates: list[np.ndarray], n_codes: int, n_bins: tuple[int, ...]) -> list[Binning]:
    """Return the ways to bin the rows. The last `n_codes` clues are level codes."""
    found: list[Binning] = []
    for clue, values in enumerate(covariates):
        ways = (
            [values.astype(np.intp)]
            if clue >= len(covariates) - n_codes
            else _quantile_bins(values, n_bins)
        )
        own = [Binning(clue, values, bins) for bins in ways]
        found += {len(way.counts): way for way in own if len(way.counts) > 1}.values()
    return found


def boosted(
    ways: list[Binning], distances: np.ndarray, boosting: BoostingParameters, repeats: float
) -> list[Term]:
    """Return a term for each clue that tells long distances from short ones.

    A row appears `repeats` times on average, which makes chance look like evidence.
    """
    terms: dict[int, Term] = {}
    needed = boosting.min_evidence + np.log(max(len({way.clue for way in ways}), 1)) / 2
    needed += FEW_ROWS * repeats / len(distances)
    best: list[Binning] = []
    for step in range(boosting.max_steps if ways and distances.any() else 0):
        sizes = np.minimum(distances / distances.mean(), boosting.cap) ** boosting.power
        sizes /= sizes.mean()
        judged = sizes**boosting.evidence_power
        standardised = (judged - judged.mean()) / (judged.std() * repeats**0.5 + 1e-9)
        is_scan = step % N_STEPS == 0
        evidence = {way: way.evidence(standardised) for way in (ways if is_scan else best)}
        best = sorted(evidence, key=evidence.__getitem__, reverse=True)[:N_BEST]
        if evidence[best[0]] >= needed:
            term = best[0].step(sizes, boosting)
            distances = distances / np.exp(term.logs(best[0].values))
            terms[term.clue] = term.times(terms[term.clue]) if term.clue in terms else term
        elif is_scan:
            break
    return list(terms.values())


def _quantile_bins(values: np.ndarray, counts: tuple[int, ...]) -> list[np.ndarray]:
    ordered, ways = np.sort(values), []
    for n_bins in counts:
        edges = ordered[np.arange(1, n_bins) * len(values) // n_bins]
        # A value that many rows share gets a bin of its own.
        shared = edges[1:][edges[1:] == edges[:-1]]
        # So does the lowest, which is the count of every unseen category.
        shared = np.r_[shared, np.intersect1d(ordered[0], ordered[MIN_BIN_ROWS:][:1])]
        edges = np.unique(np.r_[edges, np.nextafter(shared, np.inf)])
        ways.append(edges.searchsorted(values, "right"))
    return ways


MAX_CELLS = 2**20
MAX_ROWS = 20_000
SIZE = BoostingParameters(power=1.5, cap=6.0, smoothing=20.0)
# Half of the rows lie on the other side and count as zero, so a side needs more of each.
SIDE = BoostingParameters(power=2.0, cap=10.0, smoothing=60.0)
COARSE = BoostingParameters(
    1.0, 10.0, 10.0, rate=1.0, max_steps=6, min_evidence=2.5, evidence_power=0.5
)
# Few bins find a weak trend, and many a sharp one.
N_BINS, COARSE_BINS = (3, 8, 32), (8,)
N_FOLDS = 3
# Errors whose mean is more than this share of their deviation show one network's bias.
MAX_LEAN = 0.5
N_QUANTILES = 1001


@stored("error model")
@dataclass(frozen=True)
class ErrorModel:
    """One target's errors: a product of `terms`, times a draw from `quantiles`.

    A draw's distance from `middle` is first stretched by the terms `below` or `above`.
    """

    terms: list[Term]
    quantiles: np.ndarray
    middle: float = 0.0
    below: list[Term] = field(default_factory=list)
    above: list[Term] = field(default_factory=list)

    @classmethod
    def learn(
        cls, covariates: list[np.ndarray], n_codes: int, errors: np.ndarray, evidence: SampleWeights
    ) -> ErrorModel:
        """Learn the terms, and the quantiles of what they leave. The last `n_codes` are codes."""
        rows, step = np.arange(len(errors)), _stride(covariates)
        originals = rows if evidence.duplicates is None else evidence.duplicates

        def shape(chosen: np.ndarray) -> ErrorModel:
            repeats = len(chosen) / len(np.unique(originals[chosen]))
            return cls._shaped([v[chosen] for v in covariates], n_codes, errors[chosen], repeats)

        model, draws = shape(rows[::step]), errors.copy()
        # Terms flatter the rows that they were learnt from, so each row is judged by others.
        for fold in range(N_FOLDS if model.terms or model.below or model.above else 0):
            is_own = originals % N_FOLDS == fold
            own = [values[is_own] for values in covariates]
            draws[is_own] = shape(rows[~is_own][::step])._draws(own, errors[is_own])
        # Those judges had fewer rows and are too harsh, so the truth lies between the two.
        both = [
            _quantiles(found, evidence.shares)
            for found in (draws, model._draws(covariates, errors))
        ]
        return replace(model, quantiles=np.mean(both, 0))

    @classmethod
    def learn_coarse(
        cls, covariates: list[np.ndarray], n_codes: int, errors: np.ndarray, evidence: SampleWeights
    ) -> Self:
        """Learn only the clearest terms of the size, and none of the sides."""
        step = _stride(covariates)
        ways = binnings([values[::step] for values in covariates], n_codes, COARSE_BINS)
        terms = boosted(ways, np.abs(errors[::step]), COARSE, 1.0)
        return cls(terms, _quantiles(errors / factors(terms, covariates), evidence.shares))

    @classmethod
    def _shaped(
        cls, covariates: list[np.ndarray], n_codes: int, errors: np.ndarray, repeats: float
    ) -> Self:
        """Return a model with the terms of the size and of each side, but no quantiles yet."""
        ways = binnings(covariates, n_codes, N_BINS)
        terms = boosted(ways, np.abs(errors), SIZE, repeats)
        errors = errors / factors(terms, covariates)
        middle = float(np.median(errors))
        below, above = (
            boosted(ways, (side * (errors - middle)).clip(0), SIDE, repeats) for side in (-1, 1)
        )
        return cls(terms, np.zeros(0), middle, below, above)

    def _draws(self, covariates: list[np.ndarray], errors: np.ndarray) -> np.ndarray:
        """Return the draws that would give these errors."""
        off = errors / factors(self.terms, covariates) - self.middle
        sides = np.where(off < 0, factors(self.below, covariates), factors(self.above, covariates))
        return self.middle + off / sides

    def for_refit(self) -> Self:
        """Return this model for a new network, whose errors may lean to either side."""
        if abs(self.quantiles.mean()) <= MAX_LEAN * self.quantiles.std():
            return self
        both = np.r_[self.quantiles, -self.quantiles]
        return type(self)(self.terms, _quantiles(both, np.ones(len(both))))

    def bounds(self, covariates: list[Values], coverage: float) -> Values:
        """Return the lowest and the highest error to expect, of shape (rows, 2)."""
        ends = [off * factors(side, covariates) for off, side in self._ends(coverage)]
        return (np.stack(ends, 1) + self.middle) * factors(self.terms, covariates)[:, None]

    def _ends(self, coverage: float) -> list[tuple[float, list[Term]]]:
        """Return how far each end lies from the middle, and the terms of its side."""
        levels = np.linspace(0, 1, len(self.quantiles))
        ends = np.interp([(1 - coverage) / 2, (1 + coverage) / 2], levels, self.quantiles)
        return [(off, self.below if off < 0 else self.above) for off in ends - self.middle]


def _stride(covariates: list[np.ndarray]) -> int:
    return 1 + len(covariates[0]) // min(MAX_ROWS, max(MAX_CELLS // len(covariates), 1000))


def _quantiles(draws: np.ndarray, weights: np.ndarray) -> np.ndarray:
    order = np.argsort(draws)
    counted = weights[order] / weights.mean()
    # A new error is as likely to fall in any of the n + 1 gaps between the known ones.
    levels = (np.cumsum(counted) - counted / 2 + 0.5) / (len(draws) + 1)
    return np.interp(np.linspace(0, 1, N_QUANTILES), levels, draws[order])
