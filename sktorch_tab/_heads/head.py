"""The interface of a head: it encodes the target, defines the loss and decodes the outputs.

A classifier and a regressor share all other code. A new regression loss subclasses
`RegressionHead`, and is registered in this package's `__init__.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from sktorch_tab._utils.onnx import Graph
from sktorch_tab._utils.weights import SampleWeights

# Target encoding is done for at most this many classes or targets.
MAX_SUMMARIES = 16
# The step of the finite difference that estimates a Hessian. It is wide, so that a loss with a
# kink, such as the pinball loss, gets a Hessian above zero.
HESSIAN_STEP = 0.3


@dataclass(frozen=True)
class Predictions:
    """A network's outputs for some rows, of shape (rows, outputs), beside their targets."""

    outputs: np.ndarray
    targets: np.ndarray
    sample_weights: SampleWeights


@dataclass(frozen=True)
class CalibrationData:
    """The predictions that a head is calibrated on. The costly ones are computed on demand."""

    # Out-of-fold: each row is predicted by the ensemble members that did not train on it.
    held_out: Predictions | None
    # All rows, predicted by the whole ensemble.
    whole: Callable[[], Predictions]
    # The numeric inputs and the category codes of the held-out rows.
    covariates: Callable[[], tuple[list[np.ndarray], list[np.ndarray]]]
    # For each output, how much more the out-of-fold predictions vary than the whole ensemble's.
    disagreement: Callable[[], np.ndarray]
    fit_slope: bool  # Whether to fit a calibration slope on the held-out rows.
    fit_intercept: bool  # Whether to fit an intercept on all rows.

    def on(self, left_out: Predictions, head: Head) -> CalibrationData:
        """Return the calibration data of a single model with leave-one-out predictions."""
        whole = self.whole if head.matches_total else lambda: left_out
        return replace(self, held_out=left_out, whole=whole, covariates=lambda: ([], []))


class Head(ABC):
    """The base of all heads. Subclasses are frozen dataclasses, whose fields are saved."""

    is_classifier: ClassVar[bool] = False
    # Validation takes the lowest loss over these temperatures, so that early stopping does not
    # react to overconfidence that calibration will remove.
    trial_temperatures: ClassVar[tuple[float, ...]] = (1.0,)
    # The factor on the Hessian's diagonal that keeps a Newton step on all outputs at once stable.
    coupling: ClassVar[float] = 1.0
    # The limit of a Newton step on an offset. The quadratic approximation fails for longer ones.
    largest_shift: ClassVar[float] = np.inf
    # The number of Newton steps that fit an offset. One is exact only for a quadratic loss.
    newton_steps: ClassVar[int] = 2
    # Whether the predictions for the training rows must add up to the total of their targets.
    matches_total: ClassVar[bool] = False
    # How many times a least-squares model is refitted to an updated `working_response`.
    n_refits: ClassVar[int] = 0

    @property
    @abstractmethod
    def n_outputs(self) -> int:
        """How many outputs the network needs."""

    @abstractmethod
    def encode(self, y: np.ndarray, name: str = "y") -> np.ndarray:
        """Return `y` as `losses` takes it."""

    @abstractmethod
    def baseline(self, targets: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """Return the best constant outputs."""

    @abstractmethod
    def summaries(self, targets: np.ndarray) -> list[np.ndarray]:
        """Return the functions of the target whose means target encoding computes."""

    def working_response(self, targets: np.ndarray, outputs: np.ndarray | None) -> np.ndarray:
        """Return the response for a least-squares fit that approximates this head's loss.

        As in iteratively reweighted least squares, it may depend on the last fit's `outputs`. The
        result of the fit still needs a slope and an intercept.
        """
        return targets

    def strata(self, targets: np.ndarray) -> np.ndarray | None:
        """Return the labels by which folds are stratified, if any."""
        return None

    @abstractmethod
    def losses(self, outputs: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        """Map outputs of shape (members, outputs, rows) to losses of shape (members, rows).

        Each is zero for a perfect prediction, so that losses can be compared by their ratio.
        """

    def each_loss(self, predicted: Predictions) -> np.ndarray:
        """Return the loss of each row."""
        outputs = torch.tensor(predicted.outputs.T[None], dtype=torch.float64)
        return self.losses(outputs, torch.tensor(predicted.targets), 0.0)[0].numpy()

    def mean_loss(self, predicted: Predictions) -> float:
        """Return the weighted mean of the losses."""
        return predicted.sample_weights.mean(self.each_loss(predicted))

    def calibration_loss(
        self, targets: np.ndarray, sample_weights: SampleWeights
    ) -> Callable[[Tensor], Tensor]:
        """Return the mean loss for calibration, as a function of outputs: (outputs, rows)."""
        known = torch.tensor(targets)
        weights = torch.tensor(sample_weights.shares)
        return lambda outputs: self.losses(outputs[None], known, 0.0)[0] @ weights

    def corrected(self, outputs: np.ndarray) -> np.ndarray:
        """Return the outputs after calibration, but before any link."""
        return outputs

    def uncapped(self) -> Self:
        """Return this head without an upper limit on its predictions."""
        return self

    def zeros(self, targets: np.ndarray) -> np.ndarray | None:
        """Return the outputs that mean a target of zero, or None if a factor makes no sense.

        A forecast's multiplicative effects scale the part of an output that lies above these.
        """
        return None

    def gradients_and_hessians(
        self, rows: Predictions, n_outputs: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's weighted negative gradient and Hessian for the first `n_outputs`."""
        outputs = torch.from_numpy(self.corrected(rows.outputs).T[None].copy())
        targets = torch.from_numpy(rows.targets)
        weights = rows.sample_weights.shares[:, None]

        def gradients(output: int, step: float) -> np.ndarray:
            moved = outputs.clone()
            moved[0, output] += step
            loss = self.losses(moved.requires_grad_(), targets, 0.0).sum()
            return torch.autograd.grad(loss, moved)[0][0, output].numpy()

        chosen = range(min(n_outputs, self.n_outputs))
        below, here, above = (
            np.transpose([gradients(k, step) for k in chosen])
            for step in (-HESSIAN_STEP, 0, HESSIAN_STEP)
        )
        hessians = (above - below) / (2 * HESSIAN_STEP) * self.coupling
        return -here * weights, np.maximum(hessians, 0.05 * hessians.mean(0) + 1e-9) * weights

    def n_correct(self, outputs: Tensor, targets: Tensor) -> Tensor | None:
        """Return the number of rows that are classified correctly, if accuracy applies."""
        return None

    @staticmethod
    def read_out(outputs: Tensor) -> Tensor:
        """Return the skorch net's own `predict_proba` for outputs of shape (rows, outputs)."""
        return outputs

    @abstractmethod
    def calibrated(self, calibration: CalibrationData) -> Self:
        """Return this head calibrated, and for a regressor with its error models."""

    @abstractmethod
    def resumed(self, y: np.ndarray, weights: np.ndarray | None) -> tuple[Self, Any, Any]:
        """Return the head for `partial_fit`, and a factor and a shift for the network's outputs."""

    def rebalanced(self, chunk: Callable[[], Predictions]) -> Self:
        """Return this head with its intercept updated after `partial_fit` on `chunk`."""
        return self

    @abstractmethod
    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        """Return what `predict` gives."""

    @abstractmethod
    def to_onnx(self, graph: Graph, outputs: str) -> None:
        """Add the graph's outputs, given the network's in float64."""
