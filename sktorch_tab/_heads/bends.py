"""Corrections along the outputs, for a bias that no slope mends."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sktorch_tab._graph import Graph, onnx_ramps
from sktorch_tab._inputs.evidence import Evidence
from sktorch_tab._storage.records import stored

EDGES = (0.05, 0.15, 0.35, 0.65, 0.85, 0.95)
MIN_ROWS = 400
# The bins' mean squared bias, in standard errors, that is put down to chance.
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
        cls, outputs: np.ndarray, errors: np.ndarray, growth: np.ndarray, evidence: Evidence
    ) -> Self | None:
        """Return the bends that held-out rows call for, if any. `growth` is the link's slope."""
        if evidence.n_rows < MIN_ROWS:
            return None
        columns = zip(outputs.T, errors.T, growth.T, strict=True)
        points, added = np.swapaxes([_bend(*column, evidence) for column in columns], 0, 1)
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


def _bend(
    outputs: np.ndarray, errors: np.ndarray, growth: np.ndarray, evidence: Evidence
) -> tuple[np.ndarray, np.ndarray]:
    edges = np.quantile(outputs, EDGES, weights=evidence.shares, method="inverted_cdf")
    bins = edges.searchsorted(outputs) == np.arange(len(edges) + 1)[:, None]
    if not bins.any(1).all():
        return np.arange(len(bins)), np.zeros(len(bins))
    points = bins @ (evidence.shares * outputs) / (bins @ evidence.shares)
    biases = np.array([evidence.mean(errors * rows) for rows in bins])
    doubts = np.array([evidence.error(errors * rows) for rows in bins])
    # The rule of James and Stein: nothing is added unless the bins differ beyond chance.
    belief = max(0, 1 - DOUBT / (np.mean((biases / (doubts + 1e-12)) ** 2) + 1e-12))
    added = belief * biases / (bins @ (evidence.shares * growth))
    return points, np.maximum.accumulate(MAX_FLATTENING * points + added) - MAX_FLATTENING * points
