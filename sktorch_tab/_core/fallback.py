"""The last check of a fit: on held-out rows, it must not be clearly worse than a simple model.

The simple models are the best constant and the linear sub-model. The comparison is a paired test
on each row's loss. If the network fails it, the simple model takes its place, with a warning.
"""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from sktorch_tab._core.model import Model
from sktorch_tab._core.parameters import decided, is_auto
from sktorch_tab._heads.head import CalibrationData, Head, Predictions
from sktorch_tab._training.inference import predicted
from sktorch_tab._training.loader import EncodedRows
from sktorch_tab._training.net import MemberNet

# "Clearly worse" is by this many standard errors, and by this share of the simple model's loss.
STANDARD_ERRORS = 2.0
MIN_GAIN = 0.02
# A value this many times its default, or this many times smaller, may be why a fit failed.
UNUSUAL_FACTOR = 3.0
# The parameters that can ruin a fit, the likeliest first.
SUSPECTS = ("learning_rate", "optimizer", "weight_decay", "dropout", "max_epochs", "batch_size")


@dataclass(frozen=True)
class LinearModel:
    """The linear sub-model as a net of its own, its held-out outputs, and its weight in the mix."""

    net: MemberNet
    outputs: np.ndarray
    weight: float


def no_worse_than_simple(
    model: Model,
    calibration: CalibrationData,
    rows: EncodedRows,
    constant: np.ndarray,
    linear: LinearModel | None,
    given: Mapping[str, Any],
    defaults: Mapping[str, Any],
) -> Model:
    """Return `model` calibrated, or a simple model in its place.

    `constant` has the constant's outputs for the held-out rows. `given` are the user's parameters,
    and `defaults` what "auto" would have been.
    """
    held_out = calibration.held_out
    assert held_out
    head = model.head.calibrated(calibration)
    # Calibration serves the whole ensemble and the training total, so it may not suit one member.
    candidates = [held_out.outputs, head.corrected(held_out.outputs / calibration.disagreement())]
    is_rate_high = decided(given["learning_rate"], 0) > UNUSUAL_FACTOR * defaults["learning_rate"]
    if linear and is_rate_high and linear.weight < 1:
        # The mix would hide that the rate has ruined the networks, so they are checked alone.
        candidates = [(held_out.outputs - linear.weight * linear.outputs) / (1 - linear.weight)]
    simple = {"constant": constant} | ({"linear": linear.outputs} if linear else {})
    name = _clearly_better(head, held_out, candidates, simple)
    report = replace(model.report, resolved=model.report.resolved | {"fallback": name})
    if not name:
        return replace(model, head=head, report=report)

    _warn(name, given, defaults)
    net = linear.net if linear and name == "linear" else model.net
    if name == "constant":
        net.module_.rescale(0.0, head.baseline(*rows.in_use()))
    calibration = replace(
        calibration,
        held_out=replace(held_out, outputs=simple[name]),
        whole=lambda: predicted(net.module_, rows, report.device),
        disagreement=lambda: np.ones(1),
        fit_slope=False,
    )
    return replace(model, net=net, head=model.head.calibrated(calibration), report=report)


def held_out_constants(head: Head, training: EncodedRows, held_out: EncodedRows) -> np.ndarray:
    """Return for each held-out row the best constant on the rows of the members that predict it."""
    parts = []
    for positions, members in held_out.parts:
        trains = training.trains
        rows = training.positions if trains is None else np.flatnonzero(trains[:, members][:, 0])
        weights = None if training.weights is None else training.weights[rows]
        parts.append(np.tile(head.baseline(training.targets[rows], weights), (len(positions), 1)))
    return np.concatenate(parts)


def _clearly_better(
    head: Head, rows: Predictions, candidates: list[np.ndarray], simple: dict[str, np.ndarray]
) -> str | None:
    """Return the name of the best `simple` outputs, if all `candidates` are clearly worse."""
    weights = rows.sample_weights
    own = min((head.each_loss(replace(rows, outputs=o)) for o in candidates), key=weights.mean)
    losses = {name: head.each_loss(replace(rows, outputs=o)) for name, o in simple.items()}
    if not losses["constant"].any():  # A constant target is predicted exactly in any case.
        return None
    best = min(losses, key=lambda name: weights.mean(losses[name]))
    excess = own - losses[best]
    # A few ruinous errors would raise the standard error as much as the mean, so they are capped.
    excess = excess.clip(max=np.quantile(np.abs(excess), 0.95))
    needed = max(
        STANDARD_ERRORS * weights.clustered(excess).error(excess),
        MIN_GAIN * weights.mean(losses[best]),
        1e-6 * weights.mean(losses["constant"]),
    )
    return best if weights.mean(excess) > needed else None


def _warn(simple: str, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
    advice = "There may be too few rows, or held-out rows that are unlike the others."
    if causes := [name for name in SUSPECTS if _is_unusual(given[name], defaults[name])]:
        name = causes[0]
        advice = f"The likely cause is {name}={given[name]!r}. "
        default = defaults[name]
        advice += 'Try "auto".' if is_auto(default) else f'"auto" would be {default!r}.'
    warnings.warn(
        f"On held-out rows the network did clearly worse than a {simple} model, so that is used "
        f"instead. {advice}",
        UserWarning,
        stacklevel=2,
    )


def _is_unusual(value: Any, default: Any) -> bool:
    if not isinstance(value, Real):
        return bool(value != "auto")
    low, high = sorted([float(value), default])
    return bool(high > UNUSUAL_FACTOR * low)
