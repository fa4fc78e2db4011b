"""The one fit of a factor and a shift to outputs, on rows that the model did not train on.

It minimises the head's own loss, so it cannot do harm on those rows. Two things keep a few rows
from proving too much. A normal prior holds the factor's logarithm and the shift near zero, and
a classifier's labels are smoothed as in Platt (1999), "Probabilistic outputs for support vector
machines", so that classes which happen to separate still leave the doubt of about one row.

A calibration curve for outputs under a log link, where a few high ones carry the total.

Held-out rows are binned by their outputs, more finely towards the top. Each bin's ratio of
observed to predicted totals is shrunk towards one by its credibility (Bühlmann 1967), and the
logarithms of those ratios are interpolated.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.optimize import minimize

from sktorch_tab._heads.head import Head, Predictions
from sktorch_tab._utils.onnx import Values
from sktorch_tab._utils.serialization import stored
from sktorch_tab._utils.weights import SampleWeights

# In the units of the outputs: logits, logarithms or deviations of the target.
MAX_SHIFT = 5.0


class Line(NamedTuple):
    """Maps outputs to `outputs * factor + shift`."""

    factor: np.ndarray
    shift: np.ndarray


def fit_line(
    head: Head,
    rows: Predictions,
    factors: tuple[float, float],
    prior: float,
    offset: np.ndarray | float = 0.0,
    loss_of: Callable[[torch.Tensor], torch.Tensor] | None = None,
) -> Line:
    """Return the line with the lowest loss, whose shift is near `offset`.

    `factors` bound the factor, and `prior` is the deviation expected of its logarithm. All of a
    classifier's outputs share one factor. `loss_of` replaces the head's `calibration_loss`.
    """
    outputs = torch.from_numpy(np.ascontiguousarray(rows.outputs.T))
    start = torch.from_numpy(np.zeros(head.n_outputs) + offset)
    loss_of = loss_of or head.calibration_loss(rows.targets, rows.evidence)
    n_factors = 1 if head.is_classifier else head.n_outputs
    n_rows = rows.evidence.n_rows

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        values = torch.from_numpy(point).requires_grad_()
        logs, shifts = values.tensor_split([n_factors])
        loss = loss_of(outputs * logs.exp()[:, None] + (start + shifts)[:, None])
        # A regressor's noise has an unknown variance, so its log-likelihood is this logarithm.
        nats = loss if head.is_classifier else (loss + 1e-12).log() / 2
        total = nats + ((logs / prior).square().sum() + shifts.square().sum()) / (2 * n_rows)
        return total.item(), torch.autograd.grad(total, values)[0].numpy()

    bounds = [np.log(factors)] * n_factors + [(-MAX_SHIFT, MAX_SHIFT)] * head.n_outputs
    found = minimize(objective, np.zeros(len(bounds)), jac=True, bounds=bounds, tol=1e-6).x
    # Rounding keeps the last digits of the sums, which depend on their order, out of the model.
    found = found.round(5)
    return Line(np.exp(found[:n_factors]), offset + found[n_factors:])


EDGES = (0.05, 0.15, 0.35, 0.65, 0.85, 0.95, 0.98, 0.993)
MIN_ROWS, MIN_BIN_ROWS = 400, 12
# The bins' squared bias, in variances, that is put down to chance.
DOUBT = 1.5
# A bend may flatten the outputs by this much at most, so that their order stays.
MAX_FLATTENING = 0.9


@stored("bends")
@dataclass(frozen=True)
class CalibrationCurve:
    """What is `added` to each target's outputs at `points`, both of shape (targets, points)."""

    points: np.ndarray
    added: np.ndarray

    @classmethod
    def learn(
        cls, logs: np.ndarray, means: np.ndarray, noise: np.ndarray, held: Predictions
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

    def apply(self, outputs: Values) -> Values:
        """Return the corrected outputs."""
        curves = enumerate(zip(self.points, self.added, strict=True))
        return outputs + np.stack([np.interp(outputs[:, k], *curve) for k, curve in curves]).T


def _curve(
    logs: np.ndarray,
    means: np.ndarray,
    noise: np.ndarray,
    targets: np.ndarray,
    evidence: SampleWeights,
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
