"""Prediction intervals from held-out errors, scaled by small models of their size and shape."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from sktorch_tab._graph import Graph
from sktorch_tab._heads.error_terms import (
    GraphClues,
    Taste,
    Term,
    binnings,
    boosted,
    factors,
    onnx_factors,
)
from sktorch_tab._inputs.evidence import Evidence
from sktorch_tab._storage.records import stored

MAX_CELLS = 2**20
MAX_ROWS = 20_000
SIZE = Taste(power=1.5, cap=6.0, smoothing=20.0)
# Half of the rows lie on the other side and count as zero, so a side needs more of each.
SIDE = Taste(power=2.0, cap=10.0, smoothing=60.0)
COARSE = Taste(1.0, 10.0, 10.0, rate=1.0, max_steps=6, min_evidence=2.5, evidence_power=0.5)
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
        cls, clues: list[np.ndarray], n_codes: int, errors: np.ndarray, evidence: Evidence
    ) -> ErrorModel:
        """Learn the terms, and the quantiles of what they leave. The last `n_codes` are codes."""
        rows, step = np.arange(len(errors)), _stride(clues)
        originals = rows if evidence.copies is None else evidence.copies

        def shape(chosen: np.ndarray) -> ErrorModel:
            repeats = len(chosen) / len(np.unique(originals[chosen]))
            return cls._shaped([v[chosen] for v in clues], n_codes, errors[chosen], repeats)

        model, draws = shape(rows[::step]), errors.copy()
        # Terms flatter the rows that they were learnt from, so each row is judged by others.
        for fold in range(N_FOLDS if model.terms or model.below or model.above else 0):
            is_own = originals % N_FOLDS == fold
            own = [values[is_own] for values in clues]
            draws[is_own] = shape(rows[~is_own][::step])._draws(own, errors[is_own])
        # Those judges had fewer rows and are too harsh, so the truth lies between the two.
        both = [
            _quantiles(found, evidence.shares) for found in (draws, model._draws(clues, errors))
        ]
        return replace(model, quantiles=np.mean(both, 0))

    @classmethod
    def learn_coarse(
        cls, clues: list[np.ndarray], n_codes: int, errors: np.ndarray, evidence: Evidence
    ) -> Self:
        """Learn only the clearest terms of the size, and none of the sides."""
        step = _stride(clues)
        ways = binnings([values[::step] for values in clues], n_codes, COARSE_BINS)
        terms = boosted(ways, np.abs(errors[::step]), COARSE, 1.0)
        return cls(terms, _quantiles(errors / factors(terms, clues), evidence.shares))

    @classmethod
    def _shaped(
        cls, clues: list[np.ndarray], n_codes: int, errors: np.ndarray, repeats: float
    ) -> Self:
        """Return a model with the terms of the size and of each side, but no quantiles yet."""
        ways = binnings(clues, n_codes, N_BINS)
        terms = boosted(ways, np.abs(errors), SIZE, repeats)
        errors = errors / factors(terms, clues)
        middle = float(np.median(errors))
        below, above = (
            boosted(ways, (side * (errors - middle)).clip(0), SIDE, repeats) for side in (-1, 1)
        )
        return cls(terms, np.zeros(0), middle, below, above)

    def _draws(self, clues: list[np.ndarray], errors: np.ndarray) -> np.ndarray:
        """Return the draws that would give these errors."""
        off = errors / factors(self.terms, clues) - self.middle
        sides = np.where(off < 0, factors(self.below, clues), factors(self.above, clues))
        return self.middle + off / sides

    def for_refit(self) -> Self:
        """Return this model for a new network, whose errors may lean to either side."""
        if abs(self.quantiles.mean()) <= MAX_LEAN * self.quantiles.std():
            return self
        both = np.r_[self.quantiles, -self.quantiles]
        return type(self)(self.terms, _quantiles(both, np.ones(len(both))))

    def bounds(self, clues: list[np.ndarray], coverage: float) -> np.ndarray:
        """Return the lowest and the highest error to expect, of shape (rows, 2)."""
        ends = [off * factors(side, clues) for off, side in self._ends(coverage)]
        return (np.stack(ends, 1) + self.middle) * factors(self.terms, clues)[:, None]

    def to_onnx(self, graph: Graph, mean: str, clues: GraphClues, coverage: float) -> str:
        """Return what `bounds` gives."""
        ends = [
            graph("Mul", onnx_factors(graph, side, mean, clues), off)
            for off, side in self._ends(coverage)
        ]
        draws = graph("Add", graph("Concat", *ends, axis=1), self.middle)
        return graph("Mul", draws, onnx_factors(graph, self.terms, mean, clues))

    def _ends(self, coverage: float) -> list[tuple[float, list[Term]]]:
        """Return how far each end lies from the middle, and the terms of its side."""
        levels = np.linspace(0, 1, len(self.quantiles))
        ends = np.interp([(1 - coverage) / 2, (1 + coverage) / 2], levels, self.quantiles)
        return [(off, self.below if off < 0 else self.above) for off in ends - self.middle]


def _stride(clues: list[np.ndarray]) -> int:
    return 1 + len(clues[0]) // min(MAX_ROWS, max(MAX_CELLS // len(clues), 1000))


def _quantiles(draws: np.ndarray, weights: np.ndarray) -> np.ndarray:
    order = np.argsort(draws)
    counted = weights[order] / weights.mean()
    # A new error is as likely to fall in any of the n + 1 gaps between the known ones.
    levels = (np.cumsum(counted) - counted / 2 + 0.5) / (len(draws) + 1)
    return np.interp(np.linspace(0, 1, N_QUANTILES), levels, draws[order])
