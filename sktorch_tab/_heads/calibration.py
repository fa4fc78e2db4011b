"""Calibration of a model's outputs on rows that it did not train on."""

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

# The limit of an intercept, in the outputs' units: logits, logarithms or standard deviations.
MAX_SHIFT = 5.0
# The quantiles that bound the calibration curve's bins. They are closer towards the top, where a
# few predictions make up much of the total.
BIN_EDGES = (0.05, 0.15, 0.35, 0.65, 0.85, 0.95, 0.98, 0.993)
# The fewest held-out rows that a curve needs, in all and in its top bin.
MIN_ROWS = 400
MIN_BIN_ROWS = 12
# A bin's squared bias counts as noise up to this many times its sampling variance.
NOISE_ALLOWANCE = 1.5
# The curve may reduce the outputs' slope by at most this fraction, so that it keeps their order.
MAX_FLATTENING = 0.9


class Line(NamedTuple):
    """Maps outputs to `outputs * factor + shift`."""

    factor: np.ndarray
    shift: np.ndarray


def fit_line(
    head: Head,
    rows: Predictions,
    factors: tuple[float, float],
    prior: float = 1.0,
    offset: np.ndarray | float = 0.0,
    loss_of: Callable[[torch.Tensor], torch.Tensor] | None = None,
) -> Line:
    """Return the slope and the intercept that minimise the head's own loss on `rows`.

    For a classifier this is temperature scaling, with one factor for all outputs. The estimate is
    a posterior mode, so that a few rows cannot move it far: the factor's logarithm has a normal
    prior around zero with the standard deviation `prior`, and the intercept a standard normal one
    around `offset`. `factors` are the bounds on the factor.
    `loss_of` replaces the head's `calibration_loss`.
    """
    outputs = torch.from_numpy(np.ascontiguousarray(rows.outputs.T))
    start = torch.from_numpy(np.zeros(head.n_outputs) + offset)
    loss_of = loss_of or head.calibration_loss(rows.targets, rows.sample_weights)
    n_factors = 1 if head.is_classifier else head.n_outputs
    n_rows = rows.sample_weights.n_rows

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        values = torch.from_numpy(point).requires_grad_()
        logs, shifts = values.tensor_split([n_factors])
        loss = loss_of(outputs * logs.exp()[:, None] + (start + shifts)[:, None])
        # With an unknown noise variance, the negative log-likelihood is half the log of the loss.
        nats = loss if head.is_classifier else (loss + 1e-12).log() / 2
        total = nats + ((logs / prior).square().sum() + shifts.square().sum()) / (2 * n_rows)
        return total.item(), torch.autograd.grad(total, values)[0].numpy()

    bounds = [np.log(factors)] * n_factors + [(-MAX_SHIFT, MAX_SHIFT)] * head.n_outputs
    found = minimize(objective, np.zeros(len(bounds)), jac=True, bounds=bounds, tol=1e-6).x
    # The last digits depend on the order of summation. Rounding makes the result reproducible.
    found = found.round(5)
    return Line(np.exp(found[:n_factors]), offset + found[n_factors:])


@stored("bends")
@dataclass(frozen=True)
class CalibrationCurve:
    """A piecewise-linear correction of outputs under a log link.

    Held-out rows are binned by their outputs. Each bin's ratio of observed to predicted totals is
    shrunk towards one by its Bühlmann credibility, `between / (between + sampling)`, where those
    are the variance of the true ratios and the sampling variance of the bin's own. The logarithms
    of the results are `added` to the outputs at the bins' mean outputs, `points`, and interpolated
    in between. Both have the shape (targets, points).
    """

    points: np.ndarray
    added: np.ndarray

    @classmethod
    def learn(
        cls, logs: np.ndarray, means: np.ndarray, noise: np.ndarray, held_out: Predictions
    ) -> Self | None:
        """Return the curve, or None if the held-out rows show no bias.

        `logs` are their outputs, `means` their predictions, and `noise` the standard deviations
        that the loss implies, up to a factor.
        """
        n_rows = held_out.sample_weights.n_rows
        if n_rows < MIN_ROWS:
            return None
        edges = np.unique(np.minimum(BIN_EDGES, 1 - MIN_BIN_ROWS / n_rows))
        columns = zip(logs.T, means.T, noise.T, held_out.targets.T, strict=True)
        curves = [_curve(*column, held_out.sample_weights, edges) for column in columns]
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
    sample_weights: SampleWeights,
    quantiles: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the points and the corrections of one target."""
    edges = np.quantile(logs, quantiles, weights=sample_weights.shares, method="inverted_cdf")
    bins = edges.searchsorted(logs) == np.arange(len(edges) + 1)[:, None]
    if not bins.any(1).all():
        return np.arange(len(bins)), np.zeros(len(bins))
    weights = bins * sample_weights.shares
    points = weights @ logs / weights.sum(1)
    ratios = weights @ targets / (weights @ means)
    dispersion = (
        sample_weights.error((targets - means) / noise) ** 2 / (sample_weights.shares**2).sum()
    )
    sampling = dispersion * (weights**2 @ noise**2) / (weights @ means) ** 2 + 1e-12
    excess = np.average(
        (ratios - 1) ** 2 - NOISE_ALLOWANCE * sampling, weights=1 / (sampling + 0.01)
    )
    between = max(excess, 0)
    credibility = between / (between + sampling)
    added = np.log(1 + credibility * (ratios.clip(0.01) - 1))
    return points, np.maximum.accumulate(MAX_FLATTENING * points + added) - MAX_FLATTENING * points
