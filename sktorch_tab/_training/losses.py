"""The losses, for each member and row."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sktorch_tab._inputs.targets import MAX_LOG

REGRESSION_LOSSES = ("squared_error", "absolute_error", "poisson", "gamma", "quantile")


class MemberLoss(nn.Module):
    """Maps outputs of shape (members, outputs, rows) and targets to losses: (members, rows).

    Each is zero for a perfect prediction, so that relative gains mean something.
    """

    def __init__(self, name: str, quantile: float | None = None, smoothing: float = 0.0) -> None:
        super().__init__()
        self.name, self.quantile, self.smoothing = name, quantile, smoothing

    def forward(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self.name == "cross_entropy":
            logs = outputs.log_softmax(1)
            losses = -logs.gather(1, targets.expand(outputs.shape[0], 1, -1)).squeeze(1)
            if self.training and self.smoothing:
                return losses.lerp(-logs.mean(1), self.smoothing)
            return losses
        return self._by_output(outputs, targets.T.expand_as(outputs)).mean(1)

    def _by_output(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self.name == "binary_cross_entropy":
            return functional.binary_cross_entropy_with_logits(outputs, targets, reduction="none")
        if self.name == "squared_error":
            return functional.mse_loss(outputs, targets, reduction="none")
        if self.name == "absolute_error":
            return functional.l1_loss(outputs, targets, reduction="none")
        if self.quantile is not None:
            errors = targets - outputs
            return torch.maximum(self.quantile * errors, (self.quantile - 1) * errors)
        logs = outputs.clamp(-MAX_LOG, MAX_LOG)
        if self.name == "poisson":
            return logs.exp() - targets * (logs + 1) + targets.xlogy(targets)
        return targets * (-logs).exp() + logs - targets.log() - 1

    def mean(self, outputs: np.ndarray, targets: np.ndarray, weights: np.ndarray | None) -> float:
        """Return the mean loss of outputs of shape (rows, outputs)."""
        by_row = torch.tensor(outputs.T[None], dtype=torch.float64)
        return float(np.average(self.eval()(by_row, torch.tensor(targets))[0], weights=weights))
