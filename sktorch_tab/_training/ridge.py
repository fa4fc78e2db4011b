"""A linear recipe in closed form: a ridge regression for each member, on that member's rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from sktorch_tab._heads.head import Head, Outcome
from sktorch_tab._training.batches import EncodedRows
from sktorch_tab._training.inference import held_out_outputs

# In rows, for a feature that has a variance of one.
PENALTIES = (1e-3, 0.1, 3.0, 30.0, 300.0, 3000.0)
# A rare flag is penalised as if it had this variance.
MIN_VARIANCE = 0.1
JUDGING_SPLITS = 3
MAX_VALUES = 2**22


@dataclass(frozen=True)
class _Sample:
    """Some rows as features, with a last one of ones, and as the loss's pull on the baseline."""

    positions: np.ndarray
    features: Tensor
    pulls: Tensor
    weights: Tensor

    def products(self, chosen: Any = slice(None)) -> Tensor:
        features = self.features[:, chosen]
        return features * self.weights[chosen] @ torch.cat([features, self.pulls[:, chosen]]).T

    def error(self, slopes: Tensor) -> float:
        return float((slopes @ self.features - self.pulls).square().sum(0) @ self.weights)


def solve_linear(
    path: Any, head: Head, training: EncodedRows, held: EncodedRows, barred: list[int]
) -> Tensor:
    """Set the weights of a path with no hidden layer. Return its held-out outputs: (outputs, rows).

    One Newton step from the baseline is exact for squared errors, and a good direction for other
    losses. The held-out rows choose the penalty, and how far to go. The inputs in `barred` get no
    weight.
    """
    layer = path.dense.output
    baseline = layer.bias.detach()[0, :, 0].to(torch.float64, copy=True)
    sample = _sample(path, head, baseline, training, training.positions)
    whole, size = sample.products(), len(sample.features)
    # Each split leaves few rows out, so it is quicker to take those off.
    left_out = [slice(0)] if training.trains is None else ~training.trains[sample.positions].T
    own = torch.stack([whole - sample.products(rows) for rows in left_out])
    grams, sums = (own * training.evidence.n_rows / sample.weights.sum()).tensor_split(
        [size], dim=2
    )
    moments = whole[:, :size] / sample.weights.sum()
    variances = (moments.diagonal() - moments[-1] ** 2).clamp(min=MIN_VARIANCE)
    variances[:-1][torch.from_numpy(np.isin(path.sources, barred))] = 1e20
    variances[-1] = 1e-6  # The bias is free.

    def solved(penalty: float, n_members: int) -> Tensor:
        return torch.linalg.solve(
            grams[:n_members] + penalty * variances.diag(), sums[:n_members]
        ).mT

    judges = [
        _sample(path, head, baseline, held, part.positions) for part in held.parts[:JUDGING_SPLITS]
    ]

    def error(penalty: float) -> float:
        return sum(map(_Sample.error, judges, solved(penalty, len(judges)), strict=True))

    best = min(PENALTIES, key=error)
    weights, biases = solved(best, len(grams)).tensor_split([size - 1], dim=2)
    layer.weight.detach().copy_(weights)
    layer.bias.detach().copy_(biases)
    steps = held_out_outputs(path, held, "cpu")

    def outputs(log_length: float) -> np.ndarray:
        return baseline.numpy() + np.exp(log_length) * steps

    def loss(log_length: float) -> float:
        return head.mean_loss(Outcome(outputs(log_length), held.y, held.evidence))

    # Rounding keeps the last digits of the sums above out of the model.
    log_length = round(minimize_scalar(loss, bounds=(-3, 5), options={"xatol": 2e-3}).x, 4)
    path.rescale(np.exp(log_length), baseline.tolist())
    return torch.from_numpy(outputs(log_length)).T


def _sample(
    path: Any, head: Head, baseline: Tensor, rows: EncodedRows, positions: np.ndarray
) -> _Sample:
    positions = positions[:: 1 + len(positions) * len(path.sources) // MAX_VALUES]
    X, codes = (torch.from_numpy(rows.inputs[name][positions]) for name in ("X", "codes"))
    features = path.features(X.double(), codes=codes)[0]
    outputs = baseline[None, :, None].repeat(1, 1, len(positions)).requires_grad_()
    loss = head.losses(outputs, torch.from_numpy(rows.targets[positions]), 0.0).sum()
    weights = np.ones(len(positions)) if rows.weights is None else rows.weights[positions]
    return _Sample(
        positions,
        torch.cat([features, features.new_ones(1, len(positions))]),
        -torch.autograd.grad(loss, outputs)[0][0],
        torch.from_numpy(weights),
    )
