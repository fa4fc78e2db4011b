"""A calibration curve for outputs under a log link, where a few high ones carry the total.

Held-out rows are binned by their outputs, more finely towards the top. Each bin's ratio of
observed to predicted totals is shrunk towards one by its credibility (Bühlmann 1967), and the
logarithms of those ratios are interpolated.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sktorch_tab._graph import Graph, onnx_ramps
from sktorch_tab._heads.head import Outcome
from sktorch_tab._inputs.evidence import Evidence
from sktorch_tab._storage.records import stored

EDGES = (0.05, 0.15, 0.35, 0.65, 0.85, 0.95, 0.98, 0.993)
MIN_ROWS, MIN_BIN_ROWS = 400, 12
# The bins' squared bias, in variances, that is put down to chance.
DOUBT = 1.5
# A bend may flatten the outputs by this much at most, so that their order stays.
MAX_FLATTENING = 0.9


@stored("bends")
@dataclass(frozen=True)
class Bends:
    """What is `added` to each target's outputs at `points`, both of shape (targets, points)."""

    points: np.ndarray
    added: np.ndarray

    @classmethod
    def learn(
        cls, logs: np.ndarray, means: np.ndarray, noise: np.ndarray, held: Outcome
    ) -> Self | None:
        """Return the curve that held-out rows call for, if any.

        `means` are their predictions, and `noise` the deviations that the loss expects of those.
        """
        n_rows = held.evidence.n_rows
        if n_rows < MIN_ROWS:
            return None
        edges = np.unique(np.minimum(EDGES, 1 - MIN_BIN_ROWS / n_rows))
        columns = zip(logs.T, means.T, noise.T, held.targets.T, strict=True)
        curves = [_curve(*column, held.evidence, edges) for column in columns]
        points, added = np.swapaxes(curves, 0, 1)
        return cls(points, added) if added.any() else None

    def apply(self, outputs: np.ndarray) -> np.ndarray:
        """Return the outputs, bent."""
        added = map(np.interp, outputs.T, self.points, self.added, strict=True)
        return outputs + np.transpose(list(added))

    def to_onnx(self, graph: Graph, outputs: str) -> str:
        """Return what `apply` gives."""
        ramps = onnx_ramps(graph, graph("Unsqueeze", outputs, [2]), self.points)
        rise = graph("ReduceSum", graph("Mul", ramps, np.diff(self.added)), [2], keepdims=0)
        return graph("Add", outputs, graph("Add", rise, self.added[:, 0]))


def _curve(
    logs: np.ndarray,
    means: np.ndarray,
    noise: np.ndarray,
    targets: np.ndarray,
    evidence: Evidence,
    quantiles: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    edges = np.quantile(logs, quantiles, weights=evidence.shares, method="inverted_cdf")
    bins = edges.searchsorted(logs) == np.arange(len(edges) + 1)[:, None]
    if not bins.any(1).all():
        return np.arange(len(bins)), np.zeros(len(bins))
    weights = bins * evidence.shares
    points = weights @ logs / weights.sum(1)
    ratios = weights @ targets / (weights @ means)
    dispersion = evidence.error((targets - means) / noise) ** 2 / (evidence.shares**2).sum()
    chance = dispersion * (weights**2 @ noise**2) / (weights @ means) ** 2 + 1e-12
    # The variance of the true ratios is what the bins show beyond chance.
    excess = np.average((ratios - 1) ** 2 - DOUBT * chance, weights=1 / (chance + 0.01))
    credibility = max(excess, 0) / (max(excess, 0) + chance)
    added = np.log(1 + credibility * (ratios.clip(0.01) - 1))
    return points, np.maximum.accumulate(MAX_FLATTENING * points + added) - MAX_FLATTENING * points
