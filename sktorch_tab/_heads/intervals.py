"""Prediction intervals from held-out errors, scaled by a small model of their size."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sktorch_tab._storage.records import stored

N_BINS = 8
MAX_TERMS = 6
MAX_CELLS = 2**20
MAX_ROWS = 20_000
# A bin's effect is shrunk as if it had this many more rows of typical size.
SMOOTHING = 10.0
N_QUANTILES = 1001


@stored("error term")
@dataclass(frozen=True)
class Term:
    """A factor on the size of the error, which follows one clue between some points."""

    clue: int
    points: np.ndarray
    log_factors: np.ndarray

    def factors(self, values: np.ndarray) -> np.ndarray:
        """Return each row's factor."""
        return np.exp(np.interp(values, self.points, self.log_factors))


@stored("error model")
@dataclass(frozen=True)
class ErrorModel:
    """One target's errors: a product of `terms`, times a draw from `quantiles`."""

    terms: list[Term]
    quantiles: np.ndarray

    @classmethod
    def learn(
        cls, clues: list[np.ndarray], n_codes: int, errors: np.ndarray, weights: np.ndarray
    ) -> Self:
        """Add a term for each clue that tells large errors from small ones beyond chance.

        The last `n_codes` clues are level codes.
        """
        step = 1 + len(errors) // min(MAX_ROWS, max(MAX_CELLS // len(clues), 1000))
        few = [values[::step] for values in clues]
        bins = [
            values.astype(np.intp) if clue >= len(clues) - n_codes else _quantile_bins(values)
            for clue, values in enumerate(few)
        ]
        terms: list[Term] = []
        while len(terms) < MAX_TERMS and (typical := np.abs(errors[::step]).mean()):
            sizes = np.minimum(np.abs(errors[::step]) / typical, 10)
            evidence = [_evidence(where, np.sqrt(sizes)) for where in bins]
            clue = int(np.argmax(evidence))
            if evidence[clue] < 2.5 + np.log(len(clues)) / 2:
                break
            counts = np.bincount(bins[clue])
            means = (np.bincount(bins[clue], sizes) + SMOOTHING) / (counts + SMOOTHING)
            points = np.bincount(bins[clue], few[clue])[counts > 0] / counts[counts > 0]
            terms.append(Term(clue, points, np.log(means[counts > 0])))
            errors = errors / terms[-1].factors(clues[clue])
        order = np.argsort(errors)
        counted = weights[order] / weights.mean()
        # A new error is as likely to fall in any of the n + 1 gaps between the known ones.
        levels = (np.cumsum(counted) - counted / 2 + 0.5) / (len(errors) + 1)
        return cls(terms, np.interp(np.linspace(0, 1, N_QUANTILES), levels, errors[order]))

    def bounds(self, clues: list[np.ndarray], coverage: float) -> np.ndarray:
        """Return the lowest and the highest error to expect, of shape (rows, 2)."""
        sizes = np.ones(len(clues[0]))
        for term in self.terms:
            sizes *= term.factors(clues[term.clue])
        levels = np.linspace(0, 1, len(self.quantiles))
        ends = np.interp([(1 - coverage) / 2, (1 + coverage) / 2], levels, self.quantiles)
        return np.outer(sizes, ends)


def _quantile_bins(values: np.ndarray) -> np.ndarray:
    edges = np.sort(values)[np.arange(1, N_BINS) * len(values) // N_BINS]
    # A value that many rows share gets a bin of its own.
    shared = edges[1:][edges[1:] == edges[:-1]]
    return np.unique(np.r_[edges, np.nextafter(shared, np.inf)]).searchsorted(values, "right")


def _evidence(bins: np.ndarray, values: np.ndarray) -> float:
    """Return by how many deviations the bins' means differ more than chance would have them."""
    counts = np.bincount(bins)
    freedom = int(np.count_nonzero(counts)) - 1
    if not freedom or not values.var():
        return 0.0
    sums = np.bincount(bins, values - values.mean())
    return float(
        ((sums**2 / np.maximum(counts, 1)).sum() / values.var() - freedom) / (2 * freedom) ** 0.5
    )
