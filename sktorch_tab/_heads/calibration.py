"""The one fit of a factor and a shift to outputs, on rows that the model did not train on.

It minimises the head's own loss, so it cannot do harm on those rows. Two things keep a few rows
from proving too much. A normal prior holds the factor's logarithm and the shift near zero, and
a classifier's labels are smoothed as in Platt (1999), "Probabilistic outputs for support vector
machines", so that classes which happen to separate still leave the doubt of about one row.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize

from sktorch_tab._heads.head import Head, Outcome

# In the units of the outputs: logits, logarithms or deviations of the target.
MAX_SHIFT = 5.0


class Line(NamedTuple):
    """Maps outputs to `outputs * factor + shift`."""

    factor: np.ndarray
    shift: np.ndarray


def fit_line(
    head: Head,
    rows: Outcome,
    factors: tuple[float, float],
    prior: float,
    offset: np.ndarray | float = 0.0,
) -> Line:
    """Return the line with the lowest loss, whose shift is near `offset`.

    `factors` bound the factor, and `prior` is the deviation expected of its logarithm. All of a
    classifier's outputs share one factor.
    """
    outputs = torch.from_numpy(np.ascontiguousarray(rows.outputs.T))
    start = torch.from_numpy(np.zeros(head.n_outputs) + offset)
    loss_of = head.calibration_loss(rows.targets, rows.evidence)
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
