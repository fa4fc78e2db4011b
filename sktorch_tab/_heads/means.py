"""Losses that estimate the target's mean, and the corrections that keep them unbiased.

Dropout, a mean of logs and a rate that is still high all move the outputs off the mean. The
held-out rows set the outputs' spread, and all rows then set their level.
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

MAX_LOG = 50.0
# How far from one a slope is expected to be before the rows are seen, and how far it may be.
SLOPE_PRIOR, SLOPES = 0.5, (0.25, 2.0)
# In a stream, the level rests on about this many of the latest rows.
BALANCE_MEMORY = 4000
# In means, what is added to targets so that a zero has a logarithm.
ZERO_OFFSET, MAX_STEP = 0.1, 4.0
# Newton's steps towards the targets' total, of which more than one matter only at a limit.
BALANCE_STEPS = 8


@dataclass(frozen=True, kw_only=True)
class MeanHead(RegressionHead):
    """Outputs that are stretched by `slope`, bent by `bends` and moved by `shift`."""

    slope: np.ndarray | float = 1.0
    bends: CalibrationCurve | None = None
    shift: np.ndarray | float = 0.0

    def corrected(self, outputs: Values) -> Values:
        """Return the outputs that the link takes."""
        outputs = outputs * self.slope
        return (self.bends.apply(outputs) if self.bends else outputs) + self.shift

    def linked(self, outputs: Values) -> Values:
        return self.corrected(outputs)

    def growth(self, linked: np.ndarray) -> np.ndarray:
        """Return the derivative of the prediction by the corrected output."""
        return np.ones_like(linked)

    def line(self) -> tuple[np.ndarray, np.ndarray]:
        return self.spread, self.center + self.spread * self.shift

    def checked(self, calibration: CalibrationData) -> Self:
        head, held = self, calibration.held
        if held and calibration.may_stretch:
            misses = np.abs(self.errors_of(held)).mean(1)
            held = replace(held, evidence=held.evidence.clustered(misses))
            head = replace(head, slope=self._best_slopes(held, calibration.disagreement()))
            head = replace(head, bends=head.curve(held))
        if self.errors and not held:
            head = replace(head, errors=[model.for_refit() for model in self.errors])
        if calibration.may_balance:
            whole = calibration.whole()
            head = head.capped(whole.targets) if held and calibration.may_stretch else head
            head = head.balanced(whole)
        return RegressionHead.checked(head, calibration)

    def curve(self, held: Predictions) -> CalibrationCurve | None:
        """Return the calibration curve for the stretched outputs. Without a link, none pays."""
        return None

    def capped(self, targets: np.ndarray) -> Self:
        """Return this head with the highest prediction that these targets justify, if any."""
        return self

    def balanced(self, rows: Predictions, gain: float = 1.0) -> Self:
        """Return the head that closes the share `gain` of the gap to the targets' total."""
        head, shares, floors = self, rows.evidence.shares, self.encoded_floors
        start = shares @ np.maximum(self.linked(rows.outputs), floors)
        wanted = start + gain * (shares @ rows.targets - start)
        for _ in range(BALANCE_STEPS):
            means = head.linked(rows.outputs)
            moving = shares @ (means >= floors)
            step = self.shift_between(shares @ np.maximum(means, floors), wanted)
            # No shift reaches a total below the floor, which non_negative=True may ask for.
            step = np.where(wanted > floors, step / np.maximum(moving, 0.1), 0)
            head = replace(head, shift=head.shift + step)
            if np.abs(step).max() < 1e-9:
                break
        return head

    def shift_between(self, found: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Return the shift that takes a mean prediction from `found` to `wanted`."""
        return wanted - found

    def rebalanced(self, chunk: Callable[[], Predictions]) -> Self:
        rows = chunk()
        return self.balanced(rows, rows.evidence.n_rows / (rows.evidence.n_rows + BALANCE_MEMORY))

    def resumed(self, y: np.ndarray, weights: np.ndarray | None) -> tuple[Self, Any, Any]:
        """The network takes over the slope, since it would otherwise shrink any drift as well."""
        head, factor, shift = super().resumed(y, weights)
        bends = self.bends if np.all(factor == 1) else None
        return (
            replace(head, slope=1.0, bends=bends, shift=self.shift * factor),
            self.slope * factor,
            shift,
        )

    def _best_slopes(self, held: Predictions, disagreement: np.ndarray) -> np.ndarray:
        """Return the best slopes, shrunk towards one by their standard errors.

        Those are sandwich estimates, which hold for the heavy tails of claims too.
        """
        slopes, shifts = fit_line(self, held, SLOPES, prior=np.inf)
        means = replace(self, slope=slopes, shift=shifts).linked(held.outputs)
        growth, variance = self.growth(means), self.noise(means) ** 2
        weights = held.evidence.shares[:, None] * growth**2 / variance
        centred = held.outputs - np.average(held.outputs, 0, weights)
        scores = (held.targets - means) * growth / variance * centred
        information = (weights * centred**2).sum(0) + 1e-12
        errors = np.array([held.evidence.error(own) for own in scores.T]) / information
        belief = SLOPE_PRIOR**2 / (SLOPE_PRIOR**2 + (errors * disagreement) ** 2)
        return 1 + belief * ((slopes * disagreement).clip(*SLOPES) - 1)


@dataclass(frozen=True, kw_only=True)
class SquaredError(MeanHead):
    """Least squares."""

    name = "squared_error"
    newton_steps = 1

    def row_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.mse_loss(outputs, targets, reduction="none")


@dataclass(frozen=True, kw_only=True)
class LogLinkHead(MeanHead):
    """Outputs are the logarithms of targets that have a mean of one."""

    lowest = 0.0
    largest_shift = 2.0
    keeps_totals = True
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
        """A mean above the largest target is an extrapolation, which the link makes explosive."""
        return replace(self, ceiling=np.maximum(targets.max(0), 1.0))

    def uncapped(self) -> Self:
        return replace(self, ceiling=np.inf)

    def working_response(self, targets: np.ndarray, outputs: np.ndarray | None) -> np.ndarray:
        if outputs is None:
            return np.log(targets + ZERO_OFFSET)
        # A Newton step, which is cut short where a mean is small and its row says little.
        return outputs + ((targets + 1e-9) / self.linked(outputs) - 1).clip(max=MAX_STEP)

    def curve(self, held: Predictions) -> CalibrationCurve | None:
        means = self.balanced(held).linked(held.outputs)
        return CalibrationCurve.learn(held.outputs * self.slope, means, self.noise(means), held)

    def zeros(self, targets: np.ndarray) -> None:
        """What is added to a logarithm is a factor already."""

    def growth(self, linked: np.ndarray) -> np.ndarray:
        return linked

    def line(self) -> tuple[np.ndarray, np.ndarray]:
        return np.ones(self.n_outputs), np.log(self.spread) + self.shift

    def shift_between(self, found: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(wanted / found, 1e-6))

    def resumed(self, y: np.ndarray, weights: np.ndarray | None) -> tuple[Self, Any, Any]:
        head, ratio, _ = RegressionHead.resumed(self, y, weights)
        bends = self.bends if np.all(ratio == 1) else None
        head = replace(head.uncapped(), slope=1.0, bends=bends)
        return head, self.slope, np.log(np.where(ratio, ratio, 1))


@dataclass(frozen=True, kw_only=True)
class Poisson(LogLinkHead):
    """Half the Poisson deviance."""

    name = "poisson"

    def row_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        logs = outputs.clamp(-self.max_log, self.max_log)
        # Unclamped, the second term brings back an output that has gone far too low.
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
        # Above 2, the loss takes a multiple of the logarithm, which must not overflow either.
        return super().learn(y, weights, power=power, max_log=MAX_LOG / max(power - 1, 1))

    @property
    def floor(self) -> float:
        return self.lowest if self.power < 2 else Gamma.lowest

    def row_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        logs = outputs.clamp(-self.max_log, self.max_log)
        # A target of zero cancels the second term, unless that is infinite.
        positive = targets.where(targets > 0, 1)
        first = _box_cox(logs, 2 - self.power) - _box_cox(targets.log(), 2 - self.power)
        second = _box_cox(logs, 1 - self.power) - _box_cox(positive.log(), 1 - self.power)
        return first - targets * second

    def noise_power(self) -> float:
        return self.power / 2


def _box_cox(logs: Tensor, power: float) -> Tensor:
    """Return `(x**power - 1) / power` from the logs of x, with no digits lost near a power of 0."""
    return (power * logs).expm1() / power if power else logs
