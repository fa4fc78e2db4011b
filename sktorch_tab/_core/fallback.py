"""The last check of a fit: on held-out rows, it must not be clearly worse than a simple model."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from sktorch_tab._heads.head import CalibrationData, Head
from sktorch_tab._training.loader import EncodedRows
from sktorch_tab._training.net import MemberNet

# "Clearly" is by this many standard errors, and by this share of the simple model's loss.
STANDARD_ERRORS, MIN_GAIN = 2.0, 0.02
# A value this many times its default, or this many times smaller, may be why a fit failed.
UNUSUAL_FACTOR = 3.0
# The parameters that can ruin a fit, the likeliest first.
SUSPECTS = ("learning_rate", "optimizer", "weight_decay", "dropout", "max_epochs", "batch_size")


@dataclass(frozen=True)
class LinearModel:
    """The linear sub-model as a net of its own, its held-out outputs, and its weight in the mix."""

    net: MemberNet
    outputs: np.ndarray
    weight: float = 0.0


def choose_fallback(
    head: Head,
    calibration: CalibrationData,
    constant: np.ndarray,
    linear: LinearModel | None,
    is_rate_high: bool,
) -> str | None:
    """Return "constant" or "linear", if the calibrated model is clearly worse than that one."""
    held = calibration.held
    assert held
    # Calibration serves the whole ensemble and the training total, so it may not suit one member.
    candidates = [held.outputs, head.corrected(held.outputs / calibration.disagreement())]
    if linear and is_rate_high and linear.weight < 1:
        # The mix would hide that the rate has ruined the networks, so they are checked alone.
        candidates = [(held.outputs - linear.weight * linear.outputs) / (1 - linear.weight)]
    each = (head.each_loss(replace(held, outputs=outputs)) for outputs in candidates)
    own = min(each, key=held.evidence.mean)
    simple = {"constant": constant} | ({"linear": linear.outputs} if linear else {})
    losses = {name: head.each_loss(replace(held, outputs=o)) for name, o in simple.items()}
    if not losses["constant"].any():  # A constant target is predicted exactly in any case.
        return None
    best = min(losses, key=lambda name: held.evidence.mean(losses[name]))
    excess = own - losses[best]
    # A few ruinous errors would raise the standard error as much as the mean, so they are capped.
    excess = excess.clip(max=np.quantile(np.abs(excess), 0.95))
    needed = max(
        STANDARD_ERRORS * held.evidence.clustered(excess).error(excess),
        MIN_GAIN * held.evidence.mean(losses[best]),
        1e-6 * held.evidence.mean(losses["constant"]),
    )
    return best if held.evidence.mean(excess) > needed else None


def held_out_constants(head: Head, training: EncodedRows, held: EncodedRows) -> np.ndarray:
    """Return for each held-out row the best constant on the rows of the members that predict it."""
    parts = []
    for positions, members in held.parts:
        trains = training.trains
        rows = training.positions if trains is None else np.flatnonzero(trains[:, members][:, 0])
        weights = None if training.weights is None else training.weights[rows]
        parts.append(np.tile(head.baseline(training.targets[rows], weights), (len(positions), 1)))
    return np.concatenate(parts)


def warn_of_fallback(simple: str, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
    """Say which model is used instead, and name the parameter that is the likely cause."""
    advice = "There may be too few rows, or held-out rows that are unlike the others."
    if causes := [name for name in SUSPECTS if _is_unusual(given[name], defaults[name])]:
        name = causes[0]
        advice = f'The likely cause is {name}={given[name]!r}. "auto" would be {defaults[name]!r}.'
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
