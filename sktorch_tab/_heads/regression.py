"""The base class of regression heads, and the registry of their losses."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_array
from torch import Tensor

from sktorch_tab._heads.head import MAX_SUMMARIES, CalibrationData, Head, Predictions
from sktorch_tab._heads.intervals import ErrorModel
from sktorch_tab._utils.onnx import Graph, Term, Values
from sktorch_tab._utils.serialization import stored

LOSSES: dict[str, type[RegressionHead]] = {}
# `partial_fit` rescales the target if a chunk's median distance from the centre exceeds this many
# times the spread.
MAX_DRIFT = 4.0


@dataclass(frozen=True, kw_only=True)
class RegressionHead(Head):
    """A head that encodes targets as `(y - center) / spread`.

    A loss is a subclass that defines `name` and `row_losses`.
    """

    name: ClassVar[str]
    # The estimator's parameters that are fields of this head, if they are not None.
    options: ClassVar[tuple[str, ...]] = ()
    lowest: ClassVar[float] = -np.inf  # The lowest target that the loss allows.

    center: np.ndarray
    spread: np.ndarray  # Zero for a constant target, which is then predicted exactly.
    errors: list[ErrorModel] | None = None  # One for each target, if rows were held out.
    non_negative: np.ndarray | bool = False  # Whether each output is clipped at zero.

    @classmethod
    def learn(cls, y: np.ndarray, weights: np.ndarray | None, **options: Any) -> RegressionHead:
        """Return the head with the centre and the spread that suit its loss."""
        blank = cls(center=np.zeros(0), spread=np.zeros(0), **options)
        center, spread = blank.scale_of(blank.columns(y, "y"), weights)
        return replace(blank, center=center, spread=spread)

    def columns(self, y: np.ndarray, name: str) -> np.ndarray:
        """Return the target of each output, in the user's units."""
        return _as_columns(y, name)

    def scale_of(self, y: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the centre and the spread of each column. By default, mean and deviation."""
        mean = y[0] + np.average(y - y[0], 0, weights)
        # Dividing by the largest deviation keeps the squares from overflowing or underflowing.
        largest = np.abs(y - mean).max(0)
        relative = (y - mean) / np.where(largest, largest, 1)
        return mean, largest * np.sqrt(np.average(relative**2, 0, weights))

    @abstractmethod
    def row_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the loss of each output. All three have shape (members, outputs, rows)."""

    def linked(self, outputs: Values) -> Values:
        """Apply calibration and the inverse link: return predictions of the encoded target."""
        return outputs

    def noise_power(self) -> float:
        """Return p such that the loss implies a standard deviation proportional to mean ** p."""
        return 0.0

    def noise(self, linked: Values) -> Values:
        """Return the standard deviation that the loss implies, up to a constant factor."""
        return linked ** self.noise_power()

    @property
    def floor(self) -> float:
        """The lowest target that the loss allows with this head's options."""
        return self.lowest

    @property
    def floors(self) -> np.ndarray:
        """The lowest prediction for each output, in the user's units."""
        return np.where(self.non_negative, 0.0, np.full(self.n_outputs, -np.inf))

    @property
    def encoded_floors(self) -> np.ndarray:
        """`floors` on the scale of the encoded target."""
        return np.where(self.spread, self._scaled(self.floors), -np.inf)

    @property
    def anchors(self) -> list[int]:
        """For each target, the output around which its intervals lie."""
        return list(range(self.n_outputs))

    def line(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the factor and the offset from outputs to the user's units, or their logs."""
        return self.spread, self.center

    @property
    def n_outputs(self) -> int:
        return len(self.center)

    def encode(self, y: np.ndarray, name: str = "y") -> np.ndarray:
        y = self.columns(y, name)
        if y.shape[1] != len(self.center):
            raise ValueError(f"{name} has {y.shape[1]} columns; expected {len(self.center)}.")
        if (lowest := y.min()) < self.floor:
            allowed = "positive" if self.floor else "zero or more"
            raise ValueError(f"loss={self.name!r} needs {name} to be {allowed}. Got {lowest:g}.")
        return self._scaled(y)

    def _scaled(self, y: np.ndarray) -> np.ndarray:
        return (y - self.center) / np.where(self.spread, self.spread, 1)

    def baseline(self, targets: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        return np.average(targets, 0, weights)

    def summaries(self, targets: np.ndarray) -> list[np.ndarray]:
        return list(targets.T[:MAX_SUMMARIES])

    def losses(self, outputs: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        return self.row_losses(outputs, targets.T.expand_as(outputs)).mean(1)

    def zeros(self, targets: np.ndarray) -> np.ndarray | None:
        zeros = self._scaled(np.zeros(self.n_outputs))
        return zeros if (targets >= zeros - 1e-9).all() else None

    def calibrated(self, calibration: CalibrationData) -> Self:
        if not calibration.held_out:
            return self
        held_out = replace(
            calibration.held_out, sample_weights=calibration.held_out.sample_weights.trimmed()
        )
        return replace(self, errors=self.error_models(held_out, calibration.covariates()))

    def errors_of(self, rows: Predictions) -> np.ndarray:
        """Return the Pearson residuals: the errors divided by `noise`."""
        means = self.linked(rows.outputs)
        return (rows.targets - means) / self.noise(means)

    def error_models(
        self,
        held_out: Predictions,
        covariates: tuple[list[np.ndarray], list[np.ndarray]],
        sizes: Any = 1.0,
        learn: Callable[..., ErrorModel] = ErrorModel.learn,
    ) -> list[ErrorModel]:
        """Return a model of each target's errors, after those were divided by known `sizes`."""
        numbers, codes = covariates
        means = self.linked(held_out.outputs).T
        errors = self.errors_of(held_out).T / sizes
        return [
            learn(
                [means[k], *numbers, *codes],
                len(codes),
                errors[k],
                held_out.sample_weights.clustered(np.abs(errors[k])),
            )
            for k in self.anchors
        ]

    def resumed(self, y: np.ndarray, weights: np.ndarray | None) -> tuple[Self, Any, Any]:
        """Rescale the target if most of `y` lies far outside the old scale.

        The network would need too many steps to reach such values.
        """
        self.encode(y)  # Validates y.
        y = self.columns(y, "y")
        distances = np.abs(y - self.center)
        typical = np.where(self.spread, np.median(distances, 0), distances.max(0))
        has_drifted = typical > MAX_DRIFT * self.spread
        center, spread = self.scale_of(y, weights)
        center = np.where(has_drifted, center, self.center)
        spread = np.where(has_drifted, np.where(spread, spread, typical), self.spread)
        divisor = np.where(has_drifted, spread, 1)
        factor = np.where(has_drifted, self.spread / divisor, 1)
        shift = np.where(self.spread, self.center - center, 0) / divisor
        # More training changes the errors, so their models are dropped.
        return replace(self, center=center, spread=spread, errors=None), factor, shift

    def values(self, outputs: Values) -> Values:
        """Return each output in the user's units."""
        return np.maximum(self.linked(outputs) * self.spread + self.center, self.floors)

    def predictions(self, outputs: Values) -> Values:
        values = self.values(outputs)
        return values[:, 0] if self.n_outputs == 1 else values

    def score(self, y: Any, predictions: np.ndarray, weights: Any) -> float:
        """Return what the estimator's `score` gives."""
        return float(r2_score(y, predictions, sample_weight=weights))

    def intervals(
        self,
        outputs: Values,
        covariates: list[Values],
        coverage: float,
        sizes: Values = 1.0,
        margins: Values = 0.0,
        deviations: Values = 0.0,
    ) -> Values:
        """Return bounds of shape (rows, 2), or (rows, targets, 2).

        The error model's bounds are widened in three ways. They are multiplied by each row's
        `sizes`. Independent normal errors in the outputs, with the standard `deviations`, are added
        in quadrature. Last, each bound moves out by `margins`, on the scale of the encoded target.
        """
        if self.errors is None:
            raise ValueError(
                "Intervals need held-out rows, and there were none, as with cv=None or after "
                "partial_fit. Set cv, such as cv=5, and call fit, or pass X_val and y_val to fit."
            )
        means = self.linked(outputs)
        half_width = special.ndtri((1 + coverage) / 2) * deviations
        normal = np.stack([self.linked(outputs + side * half_width) - means for side in (-1, 1)], 2)
        bounds = []
        for output, model in zip(self.anchors, self.errors, strict=True):
            mean = means[:, output]
            scale = self.noise(mean) * sizes
            errors = model.bounds([mean, *covariates], coverage) * scale[:, None]
            added = np.hypot(errors, normal[:, output]) - np.abs(errors)
            ends = mean[:, None] + errors + (added + np.reshape(margins, (-1, 1))) * [-1, 1]
            ends = ends * self.spread[output] + self.center[output]
            bounds.append(np.maximum(ends, max(self.floor, self.floors[output])))
        return bounds[0] if len(bounds) == 1 else np.stack(bounds, axis=1)

    @property
    def interval_shape(self) -> tuple[int, ...]:
        """The shape of one row's bounds."""
        return (2,) if len(self.anchors) == 1 else (len(self.anchors), 2)

    def to_onnx(self, graph: Graph, outputs: str) -> None:
        shape = () if self.n_outputs == 1 else (self.n_outputs,)
        graph.output("prediction", self.predictions(Term(graph, outputs)).name, np.float64, *shape)


def register_losses(*losses: type[RegressionHead]) -> None:
    """Let a regressor's `loss` name these heads, and let them be saved."""
    LOSSES.update({loss.name: stored(f"{loss.name} loss")(loss) for loss in losses})


def _as_columns(y: np.ndarray, name: str) -> np.ndarray:
    if y.dtype.kind in "mM":
        raise ValueError(f"{name} holds times. Convert them to numbers, such as seconds.")
    try:
        numbers = y.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"A regressor needs numbers in {name}: {error}.") from None
    return check_array(numbers.reshape(len(y), -1), input_name=name)
