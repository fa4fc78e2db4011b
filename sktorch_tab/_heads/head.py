"""What a head must do."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from sktorch_tab._utils.onnx import Graph
from sktorch_tab._utils.weights import SampleWeights

# Target means are taken for at most this many classes or targets.
MAX_SUMMARIES = 16
SECANT = 0.3


@dataclass(frozen=True)
class Predictions:
    """A network's outputs for some rows, of shape (rows, outputs), beside their targets."""

    outputs: np.ndarray
    targets: np.ndarray
    evidence: SampleWeights


@dataclass(frozen=True)
class CalibrationData:
    """What a head may learn from once the network is trained. The functions take time."""

    held: Predictions | None  # Each row from the members that never trained on it.
    whole: Callable[[], Predictions]  # All rows, from the whole network.
    covariates: Callable[[], tuple[list[np.ndarray], list[np.ndarray]]]  # Of the held-out rows.
    # How much more each output varies in a held-out row's members than in the whole network.
    disagreement: Callable[[], np.ndarray]
    may_stretch: bool  # Whether the held-out rows may correct the outputs' spread.
    may_balance: bool  # Whether all rows may correct their level.

    def on(self, left_out: Predictions, head: Head) -> CalibrationData:
        """Return the checkup of a single member, whose rows were each left out in turn."""
        whole = self.whole if head.keeps_totals else lambda: left_out
        return replace(self, held=left_out, whole=whole, covariates=lambda: ([], []))


class Head(ABC):
    """A frozen dataclass. Its fields are what a saved model holds of it."""

    is_classifier: ClassVar[bool] = False
    # Divisors of the outputs that stand in for calibration while the training is judged.
    trial_temperatures: ClassVar[tuple[float, ...]] = (1.0,)

    # A bound on how much more the loss curves when all outputs move than when one does.
    coupling: ClassVar[float] = 1.0
    # How far a level may move an output, beyond which a parabola is no guide to the loss.
    largest_shift: ClassVar[float] = np.inf
    # How many of Newton's steps find a level. The first overshoots where the loss is no parabola.
    newton_steps: ClassVar[int] = 2
    # Whether it is balanced on the rows as `predict` encodes them, with their own target means.
    keeps_totals: ClassVar[bool] = False
    # How often `working_response` can gain from the outputs that the last ones led to.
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
        """Return the columns whose mean is worth knowing for a level."""

    def working_response(self, targets: np.ndarray, outputs: np.ndarray | None) -> np.ndarray:
        """Return values whose least-squares fit is good outputs, but for a factor and a shift."""
        return targets

    def strata(self, targets: np.ndarray) -> np.ndarray | None:
        """Return what the folds should keep in balance."""
        return None

    @abstractmethod
    def losses(self, outputs: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        """Map outputs of shape (members, outputs, rows) to losses of shape (members, rows).

        Each is zero for a perfect prediction, so that relative gains mean something.
        """

    def each_loss(self, predicted: Predictions) -> np.ndarray:
        """Return the loss of each row."""
        outputs = torch.tensor(predicted.outputs.T[None], dtype=torch.float64)
        return self.losses(outputs, torch.tensor(predicted.targets), 0.0)[0].numpy()

    def mean_loss(self, predicted: Predictions) -> float:
        """Return the weighted mean of the losses."""
        return predicted.evidence.mean(self.each_loss(predicted))

    def calibration_loss(
        self, targets: np.ndarray, evidence: SampleWeights
    ) -> Callable[[Tensor], Tensor]:
        """Return the mean loss for calibration, as a function of outputs: (outputs, rows)."""
        known, shares = torch.tensor(targets), torch.tensor(evidence.shares)
        return lambda outputs: self.losses(outputs[None], known, 0.0)[0] @ shares

    def corrected(self, outputs: np.ndarray) -> np.ndarray:
        """Return the outputs after calibration, but before any link."""
        return outputs

    def uncapped(self) -> Self:
        """Return this head for answers that may outgrow every target so far."""
        return self

    def zeros(self, targets: np.ndarray) -> np.ndarray | None:
        """Return the outputs that stand for zero, if it makes sense to multiply what is above."""
        return None

    def gradients_and_hessians(
        self, rows: Predictions, n_outputs: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return minus the slope, and the curvature, of each row's loss in its first outputs."""
        outputs = torch.from_numpy(self.corrected(rows.outputs).T[None].copy())
        targets, weights = torch.from_numpy(rows.targets), rows.evidence.shares[:, None]

        def slopes(output: int, step: float) -> np.ndarray:
            moved = outputs.clone()
            moved[0, output] += step
            loss = self.losses(moved.requires_grad_(), targets, 0.0).sum()
            return torch.autograd.grad(loss, moved)[0][0, output].numpy()

        chosen = range(min(n_outputs, self.n_outputs))
        # A wide step gives even the kink of a quantile's loss a curvature.
        below, here, above = (
            np.transpose([slopes(k, step) for k in chosen]) for step in (-SECANT, 0, SECANT)
        )
        hessians = (above - below) / (2 * SECANT) * self.coupling
        return -here * weights, np.maximum(hessians, 0.05 * hessians.mean(0) + 1e-9) * weights

    def hits(self, outputs: Tensor, targets: Tensor) -> Tensor | None:
        """Return how many rows of outputs are right, if this head has an accuracy."""
        return None

    @staticmethod
    def read_out(outputs: Tensor) -> Tensor:
        """Return what the skorch net gives by itself for outputs of shape (rows, outputs)."""
        return outputs

    @abstractmethod
    def checked(self, calibration: CalibrationData) -> Self:
        """Return this head with its calibration, and whatever else the errors show."""

    @abstractmethod
    def resumed(self, y: np.ndarray, weights: np.ndarray | None) -> tuple[Self, Any, Any]:
        """Return a head to train on with, and a factor and a shift for the network's outputs."""

    def rebalanced(self, chunk: Callable[[], Predictions]) -> Self:
        """Return this head after a chunk that was just learnt has had its say in the level."""
        return self

    @abstractmethod
    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        """Return what `predict` gives."""

    @abstractmethod
    def to_onnx(self, graph: Graph, outputs: str) -> None:
        """Add the graph's outputs, given the network's in float64."""
