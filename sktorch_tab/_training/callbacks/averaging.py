"""Callbacks that replace the trained weights with an average of earlier and later ones."""

import math
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from skorch.callbacks import Callback
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

AVERAGE_DECAY = 0.95
# The steps that `Refresh` compares: 0 keeps the old weights, and 1 takes the newly trained ones.
STEP_SIZES = (0.0, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1.0)
# This many standard errors are subtracted from each step's gain, so that chance rarely wins.
STANDARD_ERRORS = 2.0
# Without any gain, a step is still this much for each new row, up to the smallest step above.
STEP_PER_ROW = 1e-4
# After n batches the newest weights enter the trial's average with a factor of RECENCY / n.
RECENCY = 4
# Calls with few rows go on with the same trial, until it has seen this many.
TRIAL_ROWS = 128
REFRESH_BATCH_SIZE = 32
REFRESH_BATCHES = 128


class WeightAverage(Callback):
    """Keep an exponential moving average of the weights.

    The module holds the raw weights during an epoch's training batches, and the average at all
    other times, so that validation and the other callbacks see the model that will predict.
    """

    def initialize(self) -> WeightAverage:
        self.aside_: list[Tensor] = []  # Whichever of the two the module does not hold.
        self.n_updates_ = 0
        return self

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.aside_ = [weight.to(net.device) for weight in self.aside_] or snapshot(net.module_)

    def on_epoch_begin(self, net: Any, dataset_train: Any = None, **kwargs: Any) -> None:
        self.weights_ = weights_of(net.module_)
        self.steps_left_ = math.ceil(len(dataset_train) / net.batch_size)
        self._swap()

    def on_batch_end(self, net: Any, training: bool = False, **kwargs: Any) -> None:
        if training:
            # The decay starts at zero, so that the average soon forgets the random first weights.
            decay = min(AVERAGE_DECAY, self.n_updates_ / (self.n_updates_ + 4))
            get_ema_multi_avg_fn(decay)(self.aside_, self.weights_, None)
            self.n_updates_ += 1
            self.steps_left_ -= 1
            if not self.steps_left_:
                self._swap()

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        self.aside_ = [weight.cpu() for weight in self.aside_]
        self.weights_ = []

    def _swap(self) -> None:
        current = [weight.clone() for weight in self.weights_]
        overwrite(self.weights_, self.aside_)
        self.aside_ = current


class Refresh(Callback):
    """Limit how far `partial_fit` moves a model that `fit` has trained to convergence.

    The pass over the new rows is only a trial. Before the trial learns from a batch, the batch
    serves as test data for `(1 - step) * old outputs + step * trial outputs`, at each of
    `STEP_SIZES`. After the pass, the weights move from the old ones towards the trial's by the step
    with the largest significant gain. Rows like the earlier ones show no gain, so the noise of
    the gradient steps is discarded. Rows that have drifted show one, and the model follows them.
    """

    def initialize(self) -> Refresh:
        self.old_weights_: list[Tensor] = []
        self.trial_weights_: list[Tensor] = []
        self.n_rows_ = 0
        self.gains_ = np.zeros(len(STEP_SIZES))
        self.squared_gains_ = np.zeros(len(STEP_SIZES))
        return self

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.old_module_: Any = deepcopy(net.module_).eval()
        if self.old_weights_:
            overwrite(weights_of(self.old_module_), self.old_weights_)
            overwrite(weights_of(net.module_), self.trial_weights_)

    def on_epoch_begin(self, net: Any, dataset_train: Any = None, **kwargs: Any) -> None:
        self.weights_ = weights_of(net.module_)
        self.means_ = snapshot(net.module_)
        self.n_steps_ = 0
        self.mean_weight_ = np.mean(1 if dataset_train.weights is None else dataset_train.weights)

    def on_batch_begin(self, net: Any, batch: Any = None, **kwargs: Any) -> None:
        with torch.no_grad():
            old = self.old_module_.member_outputs(**batch.inputs).mean(0, keepdim=True)
            trial = net.module_.eval().member_outputs(**batch.inputs).mean(0, keepdim=True)
            outputs = old.lerp(trial, old.new_tensor(STEP_SIZES)[:, None, None])
            losses = net.criterion_.eval()(batch.with_offsets(outputs), batch[1])
        gains = (losses[0] - losses) * (1 if batch.weights is None else batch.weights)
        gains = gains.cpu().double().numpy() * self.mean_weight_
        self.gains_ += gains.sum(1)
        self.squared_gains_ += np.square(gains).sum(1)
        self.n_rows_ += gains.shape[1]

    def on_batch_end(self, net: Any, **kwargs: Any) -> None:
        self.n_steps_ += 1
        for mean, weight in zip(self.means_, self.weights_, strict=True):
            mean.lerp_(weight, min(1, RECENCY / self.n_steps_))

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        lower_bounds = self.gains_ - STANDARD_ERRORS * np.sqrt(self.squared_gains_)
        best_step = STEP_SIZES[np.nan_to_num(lower_bounds, nan=-np.inf).argmax()]
        step = max(best_step, min(STEP_PER_ROW * self.n_rows_, STEP_SIZES[1]))
        old = weights_of(self.old_module_)
        self.old_weights_ = [weight.cpu() for weight in old]
        self.trial_weights_ = [weight.cpu() for weight in snapshot(net.module_)]
        moved = [weight.lerp(mean, step) for weight, mean in zip(old, self.means_, strict=True)]
        overwrite(weights_of(net.module_), moved)
        del self.old_module_, self.weights_, self.means_
        if self.n_rows_ >= TRIAL_ROWS:
            self.initialize()


def refresh_batch_size(n_rows: int, usual: int) -> int:
    """Return a batch size, at most `usual`, that gives one pass enough steps to follow a drift."""
    return min(usual, max(REFRESH_BATCH_SIZE, n_rows // REFRESH_BATCHES))


def weights_of(module: nn.Module) -> list[Tensor]:
    """Return the weights and the running statistics of `module`, sharing their memory."""
    return [value for value in module.state_dict().values() if torch.is_floating_point(value)]


def snapshot(module: nn.Module) -> list[Tensor]:
    """Return copies of the weights and the running statistics of `module`."""
    return [value.clone() for value in weights_of(module)]


def overwrite(weights: list[Tensor], values: list[Tensor]) -> None:
    """Copy `values` into `weights`."""
    for weight, value in zip(weights, values, strict=True):
        weight.copy_(value)
