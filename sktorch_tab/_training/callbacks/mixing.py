"""The weights of a mixture's sub-models, fitted to their held-out outputs (stacking)."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import softmax
from skorch.callbacks import Callback
from torch import Tensor

from sktorch_tab._training.callbacks.measuring import MeasureSubModels
from sktorch_tab._training.loader import EncodedRows

# The strength of the Dirichlet prior that favours equal weights.
PRIOR = 1.0
# A sub-model is dropped once its weight has been too low for this many epochs in a row.
DROP_PATIENCE = 2
# Nothing is dropped before this fraction of the training is done, since some start slowly.
DROP_FROM = 0.35
# The weights are fitted to a sample of this many held-out outputs, but of no fewer rows than this.
SAMPLE_VALUES = 2**15
MIN_SAMPLE_ROWS = 1000
# Few evaluations of the loss suffice, because each search starts from the last one's result.
MAX_EVALUATIONS = 6


class Mixer:
    """Fits the weights of a mixture, and decides which sub-models are not worth training on.

    The weights w are a softmax, and with a log scale s that stands in for the later calibration
    of a classifier, they minimise

        n_rows * loss(exp(s) * sum(w[k] * outputs[k])) - PRIOR * sum(log(w[k])) + s**2

    `fixed` has the held-out outputs of the sub-models that were solved in closed form, by their
    index. A sub-model's weight is too low if it is under `min_weight` times the mean one.
    """

    def __init__(
        self,
        held_out: EncodedRows,
        n_outputs: int,
        fixed: dict[int, Tensor],
        min_weight: float = 0.0,
    ) -> None:
        self.fixed = dict(fixed)
        self.min_weight = min_weight
        self.n_rows = held_out.sample_weights.n_rows
        n_sampled = max(SAMPLE_VALUES // n_outputs, MIN_SAMPLE_ROWS)
        self.rows = np.sort(np.random.default_rng(0).permutation(len(held_out))[:n_sampled])
        self.targets = held_out.y[self.rows]
        self.sample_weights = held_out.sample_weights_at(held_out.positions[self.rows])
        self.logits: dict[int, float] = {}
        self.log_scale = 0.0
        self.weights: dict[int, float] = {}
        self.low_epochs = Counter[int]()

    def update(self, head: Any, trained: dict[int, Tensor], may_drop: bool) -> None:
        """Set `weights`, given the trained sub-models' outputs. It omits those that are dropped."""
        weights = self.best_weights(head, trained | self.fixed)
        highest = max(weights[index] for index in trained)
        for index in [*trained, *self.fixed]:
            is_low = weights[index] < self.min_weight / len(weights)
            self.low_epochs[index] = self.low_epochs[index] + 1 if is_low else 0
            if may_drop and self.low_epochs[index] >= DROP_PATIENCE and weights[index] != highest:
                del weights[index]
                self.fixed.pop(index, None)
        total = sum(weights.values())
        self.weights = {index: weight / total for index, weight in weights.items()}

    def combine(self, trained: dict[int, Tensor]) -> Any:
        """Return the mixture's held-out outputs, given those of the trained sub-models."""
        outputs = trained | self.fixed
        return sum(weight * outputs[index] for index, weight in self.weights.items())

    def best_weights(self, head: Any, each: dict[int, Tensor]) -> dict[int, float]:
        """Return the best weight of each sub-model, given its held-out outputs: (outputs, rows)."""
        if len(each) == 1:
            return dict.fromkeys(each, 1.0)
        rows = torch.from_numpy(self.rows)
        outputs = torch.stack([values[:, rows] for values in each.values()])
        loss_of = head.calibration_loss(self.targets, self.sample_weights)
        # The prior needs a negative log-likelihood. A classifier's loss is one, and a squared
        # error becomes one when it is divided by twice the residual variance.
        unit = 1.0 if head.is_classifier else 2 * min(map(float, map(loss_of, outputs))) + 1e-12

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            weights = softmax(point[:-1])
            log_scale = point[-1]
            scale = np.exp(log_scale * head.is_classifier)
            factors = torch.from_numpy(weights * scale).requires_grad_()
            loss = loss_of(torch.tensordot(factors, outputs, 1))
            value = loss.item() * self.n_rows / unit - PRIOR * np.log(weights).sum() + log_scale**2
            by_factor = torch.autograd.grad(loss, factors)[0].numpy()
            by_log = by_factor * weights * scale * self.n_rows / unit
            by_logit = by_log - weights * by_log.sum() + PRIOR * (len(weights) * weights - 1)
            return value, np.r_[by_logit, by_log.sum() * head.is_classifier + 2 * log_scale]

        *logits, self.log_scale = minimize(
            objective,
            [*(self.logits.get(index, 0.0) for index in each), self.log_scale],
            jac=True,
            bounds=[(-5, 5)] * len(each) + [(-2, 1)],
            options={"maxfun": MAX_EVALUATIONS, "gtol": 0.3},
        ).x
        self.logits |= dict(zip(each, logits, strict=True))
        return dict(zip(each, softmax(logits).tolist(), strict=True))


@dataclass(eq=False)
class Reweight(Callback):
    """After each epoch, set the mixture's weights and stop training the sub-models without one."""

    sub_models: MeasureSubModels
    mixer: Mixer

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        module = net.module_
        self.mixer.update(net.criterion_.head, self.sub_models.outputs_, net.progress >= DROP_FROM)
        weights = self.mixer.weights
        module.active = [index for index in module.active if index in weights]
        module.mixing_weights.copy_(
            torch.tensor([weights.get(k, 0.0) for k in range(len(module.mixing_weights))])
        )
