"""Losses that estimate a quantile of the target."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sktorch_tab._heads.numbers import Numbers

# In spreads, the most that one row counts for in a target mean.
MAX_SUMMARY = 5.0


@dataclass(frozen=True, kw_only=True)
class Quantile(Numbers):
    """The pinball loss. It is chosen for its indifference to outliers, so all here ignores them."""

    name = "quantile"
    options = ("quantile",)

    quantile: float = 0.5

    def scale_of(self, y: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        center = np.quantile(y, self.quantile, axis=0, weights=weights, method="inverted_cdf")
        distances = np.abs(y - center)
        typical = np.quantile(distances, 0.7, axis=0, weights=weights, method="inverted_cdf")
        return center, np.where(typical, typical, distances.max(0))

    def summaries(self, targets: np.ndarray) -> list[np.ndarray]:
        return super().summaries(targets.clip(-MAX_SUMMARY, MAX_SUMMARY))

    def row_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        errors = targets - outputs
        return torch.maximum(self.quantile * errors, (self.quantile - 1) * errors)


@dataclass(frozen=True, kw_only=True)
class AbsoluteError(Quantile):
    """The median."""

    name = "absolute_error"
    options = ()  # type: ignore[assignment]

    def row_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.l1_loss(outputs, targets, reduction="none")
