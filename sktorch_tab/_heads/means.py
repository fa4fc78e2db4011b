"""Losses that estimate the target's mean, and the calibration that keeps them unbiased.

Dropout, averaging members on the log scale and a learning rate that is still high all bias the
outputs. So a slope is fitted on the held-out rows, and under a log link a calibration curve too.
Then an intercept makes the mean prediction over all rows equal the mean target.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from torch import Tensor
from torch.nn import functional

from sktorch_tab._heads.calibration import CalibrationCurve, fit_line
from sktorch_tab._heads.head import CalibrationData, Predictions
from sktorch_tab._heads.regression import RegressionHead
from sktorch_tab._utils.onnx import Values

# Outputs under a log link are clipped to this magnitude, so that their exponential stays finite.
MAX_LOG = 50.0
# The standard deviation of the calibration slope's prior around one, and the slope's bounds.
SLOPE_PRIOR = 0.5
SLOPE_BOUNDS = (0.25, 2.0)
# Under `partial_fit`, the intercept is a moving average over about this many rows.
BALANCE_MEMORY = 4000
# The fraction of the mean that is added to the targets, so that a zero has a logarithm.
ZERO_OFFSET = 0.1
# The limit of a row's Newton step under a log link, which explodes where its mean is near zero.
MAX_STEP = 4.0


@dataclass(frozen=True, kw_only=True)
class MeanHead(RegressionHead):
    """A head whose outputs are calibrated as `curve(outputs * slope) + shift`."""

    slope: np.ndarray | float = 1.0
    curve: CalibrationCurve | None = None
    shift: np.ndarray | float = 0.0

    def corrected(self, outputs: Values) -> Values:
        """Return the calibrated outputs, before the inverse link."""
        outputs = outputs * self.slope
        return (self.curve.apply(outputs) if self.curve else outputs) + self.shift

    def linked(self, outputs: Values) -> Values:
        return self.corrected(outputs)

    def link_derivative(self, linked: np.ndarray) -> np.ndarray:
        """Return the derivative of the prediction with respect to the calibrated output."""
        return np.ones_like(linked)

    def line(self) -> tuple[np.ndarray, np.ndarray]:
        return self.spread, self.center + self.spread * self.shift

    def calibrated(self, calibration: CalibrationData) -> Self:
        head = self
        held_out = calibration.held_out
        if held_out and calibration.fit_slope:
            absolute_errors = np.abs(self.errors_of(held_out)).mean(1)
            held_out = replace(
                held_out, sample_weights=held_out.sample_weights.clustered(absolute_errors)
            )
            head = replace(head, slope=self._best_slopes(held_out, calibration.disagreement()))
            head = replace(head, curve=head.learn_curve(held_out))
        if self.errors and not held_out:
            head = replace(head, errors=[model.for_refit() for model in self.errors])
        if calibration.fit_intercept:
            whole = calibration.whole()
            head = head.capped(whole.targets) if held_out and calibration.fit_slope else head
            head = head.balanced(whole)
        return RegressionHead.calibrated(head, calibration)

    def learn_curve(self, held_out: Predictions) -> CalibrationCurve | None:
        """Return the calibration curve that follows the slope. Only a log link needs one."""
        return None

    def capped(self, targets: np.ndarray) -> Self:
        """Return this head with an upper limit on its predictions, if its link needs one."""
        return self

    def balanced(self, rows: Predictions, gain: float = 1.0, max_iter: int = 8) -> Self:
        """Return the head whose mean prediction has moved `gain` of the way to the mean target.

        One step on the intercept is exact, unless predictions lie at the floor or the ceiling.
        """
        head = self
        weights = rows.sample_weights.shares
        floors = self.encoded_floors
        start = weights @ np.maximum(self.linked(rows.outputs), floors)
        wanted = start + gain * (weights @ rows.targets - start)
        for _ in range(max_iter):
            means = head.linked(rows.outputs)
            above_floor = weights @ (means >= floors)
            step = self.shift_between(weights @ np.maximum(means, floors), wanted)
            # With non_negative=True the mean target may lie below the floor, out of reach.
            step = np.where(wanted > floors, step / np.maximum(above_floor, 0.1), 0)
            head = replace(head, shift=head.shift + step)
            if np.abs(step).max() < 1e-9:
                break
        return head

    def shift_between(self, found: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Return the shift that takes a mean prediction from `found` to `wanted`."""
        return wanted - found

    def rebalanced(self, chunk: Callable[[], Predictions]) -> Self:
        rows = chunk()
        return self.balanced(
            rows, rows.sample_weights.n_rows / (rows.sample_weights.n_rows + BALANCE_MEMORY)
        )

    def resumed(self, y: np.ndarray, weights: np.ndarray | None) -> tuple[Self, Any, Any]:
        """Move the slope into the network, since it would also scale what is learnt from now on."""
        head, factor, shift = super().resumed(y, weights)
        curve = self.curve if np.all(factor == 1) else None
        head = replace(head, slope=1.0, curve=curve, shift=self.shift * factor)
        return head, self.slope * factor, shift

    def _best_slopes(self, held_out: Predictions, disagreement: np.ndarray) -> np.ndarray:
        """Return the calibration slopes, shrunk towards one according to their standard errors.

        The standard errors are sandwich estimates, which stay valid for heavy-tailed targets.
        """
        slopes, shifts = fit_line(self, held_out, SLOPE_BOUNDS, prior=np.inf)
        means = replace(self, slope=slopes, shift=shifts).linked(held_out.outputs)
        derivative = self.link_derivative(means)
        variance = self.noise(means) ** 2
        weights = held_out.sample_weights.shares[:, None] * derivative**2 / variance
        centred = held_out.outputs - np.average(held_out.outputs, 0, weights)
        scores = (held_out.targets - means) * derivative / variance * centred
        information = (weights * centred**2).sum(0) + 1e-12
        errors = np.array([held_out.sample_weights.error(own) for own in scores.T]) / information
        credibility = SLOPE_PRIOR**2 / (SLOPE_PRIOR**2 + (errors * disagreement) ** 2)
        return 1 + credibility * ((slopes * disagreement).clip(*SLOPE_BOUNDS) - 1)


@dataclass(frozen=True, kw_only=True)
class SquaredError(MeanHead):
    """Least squares."""

    name = "squared_error"
    newton_steps = 1

    def row_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.mse_loss(outputs, targets, reduction="none")


@dataclass(frozen=True, kw_only=True)
class LogLinkHead(MeanHead):
    """A head whose outputs are the logarithm of the prediction divided by the mean target."""

    lowest = 0.0
    largest_shift = 2.0
    matches_total = True
    n_refits = 3

    max_log: float = MAX_LOG
    ceiling: np.ndarray | float = np.inf  # On the scale of the encoded target.

    def scale_of(self, y: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(y.shape[1]), super().scale_of(y, weights)[0]

    def baseline(self, targets: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        means = super().baseline(targets, weights)
        return np.log(np.where(self.spread, np.maximum(means, 1e-6), 1))

    def linked(self, outputs: Values) -> Values:
        means = np.exp(self.corrected(outputs).clip(-self.max_log, self.max_log))
        return np.minimum(means, self.ceiling)

    def capped(self, targets: np.ndarray) -> Self:
        """Limit predictions to the largest target, since the link extrapolates exponentially."""
        return replace(self, ceiling=np.maximum(targets.max(0), 1.0))

    def uncapped(self) -> Self:
        return replace(self, ceiling=np.inf)

    def working_response(self, targets: np.ndarray, outputs: np.ndarray | None) -> np.ndarray:
        if outputs is None:
            return np.log(targets + ZERO_OFFSET)
        return outputs + ((targets + 1e-9) / self.linked(outputs) - 1).clip(max=MAX_STEP)

    def learn_curve(self, held_out: Predictions) -> CalibrationCurve | None:
        means = self.balanced(held_out).linked(held_out.outputs)
        return CalibrationCurve.learn(
            held_out.outputs * self.slope, means, self.noise(means), held_out
        )

    def zeros(self, targets: np.ndarray) -> None:
        """Return None: under a log link, additive effects are multiplicative already."""

    def link_derivative(self, linked: np.ndarray) -> np.ndarray:
        return linked

    def line(self) -> tuple[np.ndarray, np.ndarray]:
        return np.ones(self.n_outputs), np.log(self.spread) + self.shift

    def shift_between(self, found: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(wanted / found, 1e-6))

    def resumed(self, y: np.ndarray, weights: np.ndarray | None) -> tuple[Self, Any, Any]:
        head, ratio, _ = RegressionHead.resumed(self, y, weights)
        curve = self.curve if np.all(ratio == 1) else None
        head = replace(head.uncapped(), slope=1.0, curve=curve)
        return head, self.slope, np.log(np.where(ratio, ratio, 1))


@dataclass(frozen=True, kw_only=True)
class Poisson(LogLinkHead):
    """Half the Poisson deviance."""

    name = "poisson"

    def row_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        logs = outputs.clamp(-self.max_log, self.max_log)
        # The second term is not clamped below, so an output that is far too low keeps a gradient.
        return logs.exp() - targets * (outputs.minimum(logs) + 1) + targets.xlogy(targets)

    def noise_power(self) -> float:
        return 0.5


@dataclass(frozen=True, kw_only=True)
class Gamma(LogLinkHead):
    """Half the gamma deviance."""

    name = "gamma"
    lowest = float(np.finfo(float).tiny)

    def row_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        logs = outputs.clamp(-self.max_log, self.max_log)
        return targets * (-logs).exp() + logs - targets.log() - 1

    def noise_power(self) -> float:
        return 1.0


@dataclass(frozen=True, kw_only=True)
class Tweedie(LogLinkHead):
    """Half the deviance of a target whose variance grows as its mean to the `power`."""

    name = "tweedie"
    options = ("power",)

    power: float = 1.5

    @classmethod
    def learn(cls, y: np.ndarray, weights: np.ndarray | None, **options: Any) -> RegressionHead:
        power = float(options.get("power", cls.power))
        # The loss holds exp((1 - power) * output), so a power above 2 needs a tighter clip.
        return super().learn(y, weights, power=power, max_log=MAX_LOG / max(power - 1, 1))

    @property
    def floor(self) -> float:
        return self.lowest if self.power < 2 else Gamma.lowest

    def row_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        logs = outputs.clamp(-self.max_log, self.max_log)
        # A zero target must cancel the second term, but 0 * inf would be NaN.
        positive = targets.where(targets > 0, 1)
        first = _box_cox(logs, 2 - self.power) - _box_cox(targets.log(), 2 - self.power)
        second = _box_cox(logs, 1 - self.power) - _box_cox(positive.log(), 1 - self.power)
        return first - targets * second

    def noise_power(self) -> float:
        return self.power / 2


def _box_cox(logs: Tensor, power: float) -> Tensor:
    """Return `(x**power - 1) / power` from the logs of x, with no digits lost near a power of 0."""
    return (power * logs).expm1() / power if power else logs
