"""The linear sub-model: a ridge regression for each member, solved on that member's rows.

Each Newton step on the head's loss is a weighted least-squares problem. One step from the best
constant is exact for squared errors, and a good direction for classes and quantiles. Under a log
link the steps are repeated, which is the iteratively reweighted least squares of a generalised
linear model. The held-out rows choose the penalty, and then a factor on the outputs.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sktorch_tab._heads.calibration import fit_line
from sktorch_tab._heads.head import Head, Predictions
from sktorch_tab._heads.means import LogLinkHead
from sktorch_tab._training.inference import held_out_outputs
from sktorch_tab._training.loader import EncodedRows

# The candidate L2 penalties, on standardised features and beside a loss that is summed over rows.
PENALTIES = (1e-3, 0.1, 3.0, 30.0, 300.0, 3000.0)
# A rare one-hot feature is penalised as if it had this variance.
MIN_VARIANCE = 0.1
# The penalty is chosen on the held-out rows of only this many members, to save time.
VALIDATED_MEMBERS = 3
# Rows are subsampled until the feature matrix has at most this many values.
MAX_VALUES = 2**22
# Under a log link: the most Newton steps, and the most that one may change a row's log mean.
NEWTON_STEPS = 10
MAX_STEP = 2.0
# The bounds of the final factor on the outputs, and the prior deviation of its logarithm.
FACTORS = (0.05, 150.0)
FACTOR_PRIOR = 3.0


@dataclass(frozen=True)
class _Sample:
    """Some rows, as features of shape (features, rows). The last feature is the intercept's."""

    features: Tensor
    targets: Tensor
    weights: Tensor

    def gradients(self, head: Head, outputs: Tensor) -> Tensor:
        """Return the loss's gradient with respect to `outputs`: (members, outputs, rows)."""
        outputs = outputs.clone().requires_grad_()
        return torch.autograd.grad(head.losses(outputs, self.targets, 0.0).sum(), outputs)[0]


def solve_linear(
    network: Any, head: Head, training: EncodedRows, held_out: EncodedRows, barred: list[int]
) -> Tensor:
    """Fit a network that has no hidden layer. Return its held-out outputs: (outputs, rows).

    The inputs whose positions are in `barred` get a weight of zero.
    """
    layer = network.dense.output
    baseline = layer.bias.detach()[0, :, 0].to(torch.float64, copy=True)
    ridge = _Ridge(network, head, baseline, training, barred)
    penalty = ridge.best_penalty(held_out)
    slopes = ridge.first_step(penalty)
    if isinstance(head, LogLinkHead):
        slopes = ridge.converged(head, slopes, penalty)
    layer.weight.detach().copy_(slopes[..., :-1] @ ridge.basis)
    layer.bias.detach().copy_(slopes[..., -1:] - slopes[..., :-1] @ ridge.basis @ ridge.means)
    steps = Predictions(
        held_out_outputs(network, held_out, "cpu"), held_out.y, held_out.sample_weights
    )
    factor, shift = fit_line(head, steps, FACTORS, FACTOR_PRIOR, baseline.numpy())
    network.rescale(factor, shift)
    return torch.from_numpy(steps.outputs * factor + shift).T


class _Ridge:
    """Solves for slopes of shape (members, outputs, features), on standardised features."""

    def __init__(
        self, network: Any, head: Head, baseline: Tensor, rows: EncodedRows, barred: list[int]
    ) -> None:
        self.network = network
        self.head = head
        self.baseline = baseline[None, :, None]
        positions = self._subsampled(rows.positions)
        features = self._raw_features(rows, positions)
        weights = torch.from_numpy(rows.sample_weights_at(positions).shares)
        self.means = features @ weights[:, None]
        scales = ((features - self.means).square() @ weights).clamp(min=MIN_VARIANCE).rsqrt()
        scales[torch.from_numpy(np.isin(network.sources, barred))] = 0
        self.basis = scales.diag()
        if len(features) > len(positions):
            # The solution lies in the span of the rows, so a basis of that gives a smaller problem.
            self.basis = torch.linalg.qr((features - self.means) * scales[:, None]).Q.T * scales
        self.sample = self._sample(rows, positions)
        trains = np.ones((len(rows.targets), 1), bool) if rows.trains is None else rows.trains
        self.trains = torch.from_numpy(trains[positions].T.copy())
        self.weights = weights * rows.sample_weights.n_rows
        self.grams = self._grams(self.weights)
        self.sums = self._sums(self.baseline.expand(-1, -1, len(positions)))

    def best_penalty(self, held_out: EncodedRows) -> float:
        """Return the largest penalty whose first step fits the held-out gradients about best.

        "About" is within one unit of log-likelihood.
        """
        samples = [
            self._sample(held_out, self._subsampled(part.positions)) for part in held_out.parts
        ]
        samples = samples[:VALIDATED_MEMBERS]
        responses = [
            -sample.gradients(self.head, self.baseline.expand(-1, -1, len(sample.weights)))[0]
            for sample in samples
        ]

        def error(penalty: float) -> float:
            each = zip(self.first_step(penalty, len(samples)), samples, responses, strict=True)
            return sum(
                float((slopes @ sample.features - own).square().sum(0) @ sample.weights)
                for slopes, sample, own in each
            )

        errors = {penalty: error(penalty) for penalty in PENALTIES}
        # A rare category has too few held-out rows to show that it needs a penalty.
        limit = min(errors.values()) * (1 + 2 / held_out.sample_weights.n_rows)
        return max(penalty for penalty in PENALTIES if errors[penalty] <= limit)

    def first_step(self, penalty: float, n_members: int | None = None) -> Tensor:
        """Return the least-squares fit to the loss's negative gradient at the baseline."""
        grams = self.grams[:n_members] + self._penalties(penalty).diag()
        return torch.linalg.solve(grams, self.sums[:n_members]).mT

    def converged(self, head: LogLinkHead, slopes: Tensor, penalty: float) -> Tensor:
        """Return the slopes that minimise the penalised loss, starting along `slopes`."""
        features = self.sample.features
        penalties = self._penalties(penalty)
        step = slopes
        slopes = torch.zeros_like(step)
        for _ in range(NEWTON_STEPS):
            largest = (step @ features).abs().amax(2, keepdim=True)
            slopes = slopes + step * (MAX_STEP / largest).clamp(max=1)
            if largest.max() < 0.05:
                break
            outputs = self.baseline + slopes @ features
            # All members use the Fisher information at their mean outputs. That can slow the
            # convergence but not move the optimum, which depends on each one's gradient alone.
            information = (outputs.mean(0) * (2 - 2 * head.noise_power())).exp()
            sums = self._sums(outputs) - (slopes * penalties).mT
            steps = [
                torch.linalg.solve(self._grams(self.weights * own) + penalties.diag(), total)
                for own, total in zip(information, sums.unbind(2), strict=True)
            ]
            step = torch.stack(steps, 1)
        return slopes

    def _grams(self, weights: Tensor) -> Tensor:
        """Return each member's Gram matrix: that of all rows minus that of its held-out rows."""
        features = self.sample.features
        weighted = features * weights
        whole = weighted @ features.T
        return torch.stack([whole - weighted[:, out] @ features[:, out].T for out in ~self.trains])

    def _sums(self, outputs: Tensor) -> Tensor:
        """Return the loss's negative gradient in the slopes: (members, features, outputs)."""
        gradients = self.sample.gradients(self.head, outputs) * self.weights
        return -self.sample.features @ (gradients * self.trains[:, None]).mT

    def _penalties(self, penalty: float) -> Tensor:
        penalties = self.basis.new_full((len(self.basis) + 1,), penalty)
        penalties[-1] = 1e-9  # The intercept is not penalised.
        return penalties

    def _subsampled(self, positions: np.ndarray) -> np.ndarray:
        return positions[:: 1 + len(positions) * len(self.network.sources) // MAX_VALUES]

    def _raw_features(self, rows: EncodedRows, positions: np.ndarray) -> Tensor:
        X, codes = (torch.from_numpy(rows.inputs[name][positions]) for name in ("X", "codes"))
        return self.network.features(X.double(), codes=codes)[0]

    def _sample(self, rows: EncodedRows, positions: np.ndarray) -> _Sample:
        features = self.basis @ (self._raw_features(rows, positions) - self.means)
        weights = np.ones(len(positions)) if rows.weights is None else rows.weights[positions]
        return _Sample(
            torch.cat([features, features.new_ones(1, len(positions))]),
            torch.from_numpy(rows.targets[positions]),
            torch.from_numpy(weights),
        )
