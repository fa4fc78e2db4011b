"""Losses that estimate a quantile of the target."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.metrics import d2_pinball_score
from torch import Tensor
from torch.nn import functional

from sktorch_tab._heads.regression import RegressionHead
from sktorch_tab._utils.onnx import Graph, Term, Values
from sktorch_tab._utils.serialization import stored

# Scaled targets are clipped to this magnitude for target encoding and for least-squares fits.
MAX_SUMMARY = 5.0
# The width, in median absolute deviations, over which the pinball loss's kink is smoothed.
BAND = 3.0


@dataclass(frozen=True, kw_only=True)
class Quantile(RegressionHead):
    """The pinball loss. Users choose it for robustness, so its statistics are all robust too."""

    name = "quantile"
    options = ("quantile",)
    n_refits = 4

    quantile: float = 0.5

    @classmethod
    def learn(cls, y: np.ndarray, weights: np.ndarray | None, **options: Any) -> RegressionHead:
        if np.ndim(options.get("quantile", cls.quantile)):
            return Quantiles.learn(y, weights, levels=[float(q) for q in options["quantile"]])
        return super().learn(y, weights, **options)

    def scale_of(self, y: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        center = np.quantile(y, self.quantile, axis=0, weights=weights, method="inverted_cdf")
        distances = np.abs(y - center)
        typical = np.quantile(distances, 0.7, axis=0, weights=weights, method="inverted_cdf")
        return center, np.where(typical, typical, distances.max(0))

    def baseline(self, targets: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        levels = np.broadcast_to(getattr(self, "levels", self.quantile), self.n_outputs)
        quantile = partial(np.quantile, weights=weights, method="inverted_cdf")
        return np.array(list(map(quantile, targets.T, levels, strict=True)))

    def summaries(self, targets: np.ndarray) -> list[np.ndarray]:
        return super().summaries(targets.clip(-MAX_SUMMARY, MAX_SUMMARY))

    def working_response(self, targets: np.ndarray, outputs: np.ndarray | None) -> np.ndarray:
        if outputs is None:
            return targets.clip(-MAX_SUMMARY, MAX_SUMMARY)
        # A Newton step on the pinball loss, with its kink rounded off.
        errors = targets - outputs
        levels = np.array(getattr(self, "levels", self.quantile))
        band = BAND * np.median(np.abs(errors - np.median(errors, 0)), 0) + 1e-9
        descent = (errors / band).clip(-0.5, 0.5) + levels - 0.5
        return outputs + descent * band / np.maximum((np.abs(errors) < band / 2).mean(0), 0.1)

    def row_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return _pinball(targets - outputs, self.quantile)


@dataclass(frozen=True, kw_only=True)
class AbsoluteError(Quantile):
    """The median."""

    name = "absolute_error"
    options = ()  # type: ignore[assignment]

    def row_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.l1_loss(outputs, targets, reduction="none")


@stored("quantiles loss")
@dataclass(frozen=True, kw_only=True)
class Quantiles(Quantile):
    """Several quantiles of one target, with an output for each probability in `levels`.

    Each row's predictions are sorted, so that the quantiles never cross. Sorting cannot raise the
    summed pinball loss, and it preserves monotonic constraints.
    """

    levels: list[float]

    def columns(self, y: np.ndarray, name: str) -> np.ndarray:
        y = super().columns(y, name)
        if y.shape[1] > 1:
            raise ValueError(
                f"A list as quantile needs one target, but {name} has {y.shape[1]} columns. "
                "Fit a model for each."
            )
        return y.repeat(len(self.levels), axis=1)

    def scale_of(self, y: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        centers = np.quantile(y[:, 0], self.levels, weights=weights, method="inverted_cdf")
        # One scale for all outputs gives their losses the same weights as in the user's units.
        return centers, super().scale_of(y[:, :1], weights)[1].repeat(len(centers))

    @property
    def anchors(self) -> list[int]:
        return [int(np.abs(np.subtract(self.levels, 0.5)).argmin())]

    def summaries(self, targets: np.ndarray) -> list[np.ndarray]:
        return super().summaries(targets[:, self.anchors])

    def row_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        errors = targets - outputs
        # `new_full` creates the values on the device, which avoids a copy from the CPU each step.
        levels = torch.stack([errors.new_full((1,), level) for level in self.levels])
        return _pinball(errors, levels)

    def predictions(self, outputs: Values) -> Values:
        return np.sort(self.values(outputs), axis=1)[:, self._ranks]

    def score(self, y: Any, predictions: np.ndarray, weights: Any) -> float:
        scores = [
            d2_pinball_score(y, column, sample_weight=weights, alpha=level)
            for level, column in zip(self.levels, predictions.T, strict=True)
        ]
        return float(np.mean(scores))

    def to_onnx(self, graph: Graph, outputs: str) -> None:
        graph.metadata["quantiles"] = self.levels
        predictions = self.predictions(Term(graph, outputs))
        graph.output("prediction", predictions.name, np.float64, self.n_outputs)

    @property
    def _ranks(self) -> np.ndarray:
        return np.argsort(np.argsort(self.levels))


def _pinball(errors: Tensor, levels: Tensor | float) -> Tensor:
    return torch.maximum(levels * errors, (levels - 1) * errors)
