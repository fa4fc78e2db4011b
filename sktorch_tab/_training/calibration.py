"""Corrections that make a trained net's probabilities and means true to the targets.

Dropout, the averaging of members in logs and a rate that is still high all move the outputs off
their mean. The held-out rows set the outputs' spread, and all rows then set their level.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from sktorch_tab._inputs.evidence import Evidence
from sktorch_tab._inputs.targets import LOG_LINK_LOSSES, ClassTarget, NumberTarget
from sktorch_tab._training.batches import Rows
from sktorch_tab._training.inference import by_chunks
from sktorch_tab._training.losses import MemberLoss

_LOG_TEMPERATURES = (np.log(0.25), np.log(8.0))
# Holds the temperature near one where few rows were held out, in nats for a factor of e.
_TEMPERATURE_PRIOR = 1.0
# How far from one a slope is expected to be before the rows are seen.
SLOPE_PRIOR = 0.5
SLOPES = (0.25, 2.0)
# Holds a logit's shift near zero where the classes are all but separate, in rows.
_SHIFT_PRIOR = 1.0
# In a stream, the level rests on about this many of the latest rows.
BALANCE_MEMORY = 4000
BEND_EDGES, BEND_DOUBT, MIN_ROWS_FOR_BENDS = (0.05, 0.15, 0.35, 0.65, 0.85, 0.95), 1.5, 400
_NEWTON_STEPS = 6
_SAMPLE_ROWS = 1024


def disagreement(module: Any, rows: Rows, device: str) -> np.ndarray:
    """Return how much more each output varies in one member than in the mean of all.

    A held-out row is judged by one member, whose own noise flattens the slope by this factor.
    """
    some = np.s_[:: 1 + len(rows) // _SAMPLE_ROWS]
    inputs = {name: data[some] for name, data in rows.inputs.items()}
    each = by_chunks(
        lambda m, batch: m.member_outputs(**batch).flatten(0, 1), module, inputs, device
    )
    each, shares = each.reshape(len(each), module.n_members, -1), rows.evidence.shares[some]
    each -= np.average(each, 0, shares)
    return (shares @ (each**2).mean(1) + 1e-12) / (shares @ each.mean(1) ** 2 + 1e-12)


def best_temperature(loss: MemberLoss, logits: np.ndarray, held: Rows) -> float:
    """Return the divisor of held-out logits that gives them the lowest loss."""
    targets, weights = held.in_use()

    def objective(log_temperature: float) -> float:
        prior = _TEMPERATURE_PRIOR * log_temperature**2 / held.evidence.n_rows
        return loss.mean(logits / np.exp(log_temperature), targets, weights) + prior

    # Rounding keeps the last digits of the sums above out of the model.
    found = minimize_scalar(objective, bounds=_LOG_TEMPERATURES, options={"xatol": 1e-3})
    return float(np.exp(round(found.x, 3)))


def balancing_logits(target: ClassTarget, outputs: np.ndarray, rows: Rows) -> np.ndarray:
    """Return the shift of the logits that makes each class's mean probability its share."""
    shares, prior = rows.evidence.shares, _SHIFT_PRIOR / rows.evidence.n_rows
    y, shift = rows.targets, np.zeros(target.n_outputs)
    wanted = shares @ y if target.multilabel else np.bincount(y, shares, target.n_outputs)
    for _ in range(_NEWTON_STEPS):
        p = replace(target, shift=shift).probabilities(outputs)
        # The classes of a softmax all move at once, which doubles each one's effect at most.
        curvature = (1 if target.multilabel else 2) * shares @ (p * (1 - p))
        shift += ((wanted - shares @ p - prior * shift) / (curvature + prior)).clip(-1, 1)
    return shift


def best_slopes(
    target: NumberTarget, outputs: np.ndarray, held: Rows, factors: np.ndarray
) -> np.ndarray:
    """Return by how much each output should be stretched, as far as the held-out rows can tell."""
    y, evidence = held.y, held.evidence
    slopes, shifts = np.ones(target.n_outputs), np.zeros(target.n_outputs)
    for _ in range(_NEWTON_STEPS):
        trial = replace(target, slope=slopes, shift=shifts)
        means = trial.linked(outputs)
        # Fisher scoring, as for a generalised linear model.
        growth = means if target.loss in LOG_LINK_LOSSES else np.ones_like(means)
        variance = trial.noise(means) ** 2
        scores, information = (y - means) * growth / variance, growth**2 / variance
        total = evidence.shares @ information
        center = evidence.shares @ (information * outputs) / total
        spread = evidence.shares @ (information * (outputs - center) ** 2) + 1e-12
        pulls = scores * (outputs - center) / spread
        step = (slopes + evidence.shares @ pulls).clip(*SLOPES) - slopes
        slopes, shifts = (
            slopes + step,
            shifts + (evidence.shares @ scores / total).clip(-1, 1) - step * center,
        )
    errors = np.array([evidence.error(pull) for pull in pulls.T]) * factors
    belief = SLOPE_PRIOR**2 / (SLOPE_PRIOR**2 + errors**2)
    return 1 + belief * ((slopes * factors).clip(*SLOPES) - 1)


def best_bends(target: NumberTarget, outputs: np.ndarray, held: Rows) -> np.ndarray | None:
    """Return what to add along the outputs where held-out rows show a bias that no slope mends."""
    evidence = held.evidence
    if evidence.n_rows < MIN_ROWS_FOR_BENDS:
        return None
    means = replace(target, shift=balancing_shift(target, outputs, held)).linked(outputs)
    units = means if target.loss in LOG_LINK_LOSSES else np.ones_like(means)
    columns = zip((outputs * target.slope).T, (held.y - means).T, units.T, strict=True)
    bends = np.array([_bend(*column, evidence) for column in columns])
    return bends if bends[:, 1].any() else None


def _bend(
    outputs: np.ndarray, errors: np.ndarray, units: np.ndarray, evidence: Evidence
) -> np.ndarray:
    edges = np.quantile(outputs, BEND_EDGES, weights=evidence.shares, method="inverted_cdf")
    bins = edges.searchsorted(outputs) == np.arange(len(edges) + 1)[:, None]
    if not bins.any(1).all():
        return np.array([np.arange(len(bins)), np.zeros(len(bins))])
    points = bins @ (evidence.shares * outputs) / (bins @ evidence.shares)
    sums, doubts = np.array(
        [(evidence.mean(errors * rows), evidence.error(errors * rows)) for rows in bins]
    ).T
    squares = (sums / (doubts + 1e-12)) ** 2
    # The rule of James and Stein: nothing is added unless the bins differ beyond chance.
    belief = max(0, 1 - BEND_DOUBT * len(bins) / (squares.sum() + 1e-12))
    added = belief * sums / (bins @ (evidence.shares * units))
    return np.array([points, np.maximum.accumulate(points * 0.9 + added) - points * 0.9])


def balancing_shift(
    target: NumberTarget, outputs: np.ndarray, rows: Rows, gain: float = 1
) -> np.ndarray:
    """Return the further shift that closes the share `gain` of the gap to the targets' total."""
    wanted, found = (rows.evidence.shares @ y for y in (rows.targets, target.linked(outputs)))
    if target.loss in LOG_LINK_LOSSES:
        return np.log(np.maximum(1 + gain * (wanted / found - 1), 1e-6))
    return gain * (wanted - found)
