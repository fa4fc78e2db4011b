"""Weights for a network's recipes, from their held-out outputs."""

from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import softmax
from torch import Tensor

from sktorch_tab._training.loader import EncodedRows

# The pull of the weights towards equal parts, in nats for each recipe.
PULL = 1.0
# A recipe that has been behind for so many epochs is given up, once this much of the way is done.
N_EPOCHS, PROGRESS = 2, 0.35
MAX_VALUES, MIN_ROWS = 2**15, 1000
_ITERATIONS = 6


class Mixer:
    """Sets a `Mixture`'s weights after each epoch, and gives up recipes that fall behind.

    `fixed` has the held-out outputs of recipes that were solved before the training. A recipe is
    behind if it has less than `min_share` of an equal part. The fixed ones count from a weight of
    `min_fixed_share` on.
    """

    def __init__(
        self,
        held: EncodedRows,
        n_outputs: int,
        fixed: dict[int, Tensor],
        min_share: float = 0.0,
        min_fixed_share: float = 0.0,
    ) -> None:
        self.min_fixed_share = min_fixed_share
        self.fixed, self.min_share, self.n_rows = fixed, min_share, held.evidence.n_rows
        n_kept = max(MAX_VALUES // n_outputs, MIN_ROWS)
        self.rows = np.sort(np.random.default_rng(0).permutation(len(held))[:n_kept])
        self.targets = held.y[self.rows]
        self.evidence = held.sample_weights_at(held.positions[self.rows])
        self.logits: dict[int, float] = {}
        self.log_scale, self.misses = 0.0, dict[int, int]()

    def mix(self, net: Any, outputs: Tensor) -> Tensor:
        """Return the best mix of the active recipes' outputs, of shape (recipes, outputs, rows)."""
        module = net.module_
        each = dict(zip(module.active, outputs, strict=True)) | self.fixed
        shares = self.best_shares(net.criterion_.head, each)
        if 0 < sum(shares[place] for place in self.fixed) < self.min_fixed_share:
            shares = self.best_shares(net.criterion_.head, {p: each[p] for p in module.active})
            self.fixed = {} if net.progress >= PROGRESS else self.fixed
        for place in list(module.active):
            is_behind = shares[place] < self.min_share / len(shares)
            self.misses[place] = (self.misses.get(place, 0) + 1) * is_behind
            is_best = shares[place] == max(shares[other] for other in module.active)
            if self.misses[place] >= N_EPOCHS and net.progress >= PROGRESS and not is_best:
                module.active.remove(place)
                del shares[place]
        total = sum(shares.values())
        module.shares.copy_(
            torch.tensor([shares.get(p, 0) / total for p in range(len(module.shares))])
        )
        return sum(share / total * each[place] for place, share in shares.items())  # type: ignore[return-value]

    def best_shares(self, head: Any, each: dict[int, Tensor]) -> dict[int, float]:
        """Minimise the loss over a softmax of weights, and a scale that stands for calibration."""
        if len(each) == 1:
            return dict.fromkeys(each, 1.0)
        rows = torch.from_numpy(self.rows)
        outputs = torch.stack([values[:, rows] for values in each.values()])
        # A classifier's loss is in nats already, and a regressor's is in units of its variance.
        loss_of = head.calibration_loss(self.targets, self.evidence)
        lowest = min(float(loss_of(own)) for own in outputs)
        unit = 1.0 if head.is_classifier else 2 * lowest + 1e-12

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            shares, scale = softmax(point[:-1]), np.exp(point[-1] * head.is_classifier)
            factors = torch.from_numpy(shares * scale).requires_grad_()
            loss = loss_of(torch.tensordot(factors, outputs, 1))
            slopes = (
                torch.autograd.grad(loss, factors)[0].numpy() * shares * scale * self.n_rows / unit
            )
            value = loss.item() * self.n_rows / unit - PULL * np.log(shares).sum() + point[-1] ** 2
            by_logit = slopes - shares * slopes.sum() + PULL * (len(shares) * shares - 1)
            return value, np.r_[by_logit, slopes.sum() * head.is_classifier + 2 * point[-1]]

        start = [*(self.logits.get(place, 0.0) for place in each), self.log_scale]
        bounds, options = [(-5, 5)] * len(each) + [(-2, 1)], {"maxfun": _ITERATIONS, "gtol": 0.3}
        *logits, self.log_scale = minimize(
            objective, start, jac=True, bounds=bounds, options=options
        ).x
        self.logits |= dict(zip(each, logits, strict=True))
        return dict(zip(each, softmax(logits).tolist(), strict=True))
