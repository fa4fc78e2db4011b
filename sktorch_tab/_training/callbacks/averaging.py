"""A moving average of the weights, and the copies of weights that callbacks keep.

How far new rows may move a model that `fit` has settled.
"""

import math
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from skorch.callbacks import Callback
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

AVERAGE_DECAY = 0.95


class WeightAverage(Callback):
    """Keep a moving average of the weights. The module holds it except while it trains."""

    def initialize(self) -> WeightAverage:
        self.aside_: list[Tensor] = []
        self.n_updates_ = 0
        return self

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.aside_ = [w.to(net.device) for w in self.aside_] or snapshot(net.module_)

    def on_epoch_begin(self, net: Any, dataset_train: Any = None, **kwargs: Any) -> None:
        self.weights_ = floats(net.module_)
        self.steps_left_ = math.ceil(len(dataset_train) / net.batch_size)
        self._swap()

    def on_batch_end(self, net: Any, training: bool = False, **kwargs: Any) -> None:
        if training:
            # The average starts short, so that the random first weights leave it quickly.
            decay = min(AVERAGE_DECAY, self.n_updates_ / (self.n_updates_ + 4))
            get_ema_multi_avg_fn(decay)(self.aside_, self.weights_, None)
            self.n_updates_ += 1
            self.steps_left_ -= 1
            if not self.steps_left_:
                self._swap()

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        self.aside_, self.weights_ = [weight.cpu() for weight in self.aside_], []

    def _swap(self) -> None:
        held = [weight.clone() for weight in self.weights_]
        overwrite(self.weights_, self.aside_)
        self.aside_ = held


def floats(module: nn.Module) -> list[Tensor]:
    """Return the weights and the running statistics of `module`."""
    return [value for value in module.state_dict().values() if torch.is_floating_point(value)]


def snapshot(module: nn.Module) -> list[Tensor]:
    """Return copies of what `floats` gives."""
    return [value.clone() for value in floats(module)]


def overwrite(weights: list[Tensor], values: list[Tensor]) -> None:
    """Copy `values` into `weights`."""
    for weight, value in zip(weights, values, strict=True):
        weight.copy_(value)


# The shares of the way from the settled weights to the trained ones that are tried.
SHARES = (0.0, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1.0)
# A share's gain counts after this many standard errors are taken off.
DOUBT = 2.0
# Without a gain, each new row still moves the weights this share of the way, up to the limit.
SHARE_PER_ROW, MAX_FREE_SHARE = 1e-4, 1 / 16
# The trial's end is a mean over about the last of this many parts of the pass.
RECENCY = 4
# Smaller chunks add to one trial, until it has this many rows.
TRIAL_ROWS = 128
# One pass must be able to cover a drift, so it takes small batches until there are many.
BATCH_SIZE, MAX_BATCHES = 32, 128


def refresh_batch_size(n_rows: int, usual: int) -> int:
    """Return the size of a batch in a refresh, given the size that a stream would take."""
    return min(usual, max(BATCH_SIZE, n_rows // MAX_BATCHES))


class Refresh(Callback):
    """Train a trial of the weights, and keep the share of its change that the new rows bear out.

    Each batch judges the trial before the trial learns from it. More of the same data shows no
    gain, so the noise of the steps is not kept. Drift shows one, and is followed.
    """

    def initialize(self) -> Refresh:
        self.settled_: list[Tensor] = []
        self.trial_: list[Tensor] = []
        self.n_rows_, self.sums_ = 0, np.zeros((2, len(SHARES)))
        return self

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.judge_: Any = deepcopy(net.module_).eval()
        if self.settled_:
            overwrite(floats(self.judge_), self.settled_)
            overwrite(floats(net.module_), self.trial_)

    def on_epoch_begin(self, net: Any, dataset_train: Any = None, **kwargs: Any) -> None:
        self.weights_, self.means_, self.n_steps_ = floats(net.module_), snapshot(net.module_), 0
        self.weight_ = np.mean(1 if dataset_train.weights is None else dataset_train.weights)

    def on_batch_begin(self, net: Any, batch: Any = None, **kwargs: Any) -> None:
        with torch.no_grad():
            before, after = (
                module.member_outputs(**batch.inputs).mean(0, keepdim=True)
                for module in (self.judge_, net.module_.eval())
            )
            shares = before.new_tensor(SHARES)[:, None, None]
            losses = net.criterion_.eval()(batch.with_offsets(before.lerp(after, shares)), batch[1])
        gains = (losses[0] - losses) * (1 if batch.weights is None else batch.weights)
        gains = gains.cpu().double().numpy() * self.weight_
        self.sums_ += gains.sum(1), np.square(gains).sum(1)
        self.n_rows_ += gains.shape[1]

    def on_batch_end(self, net: Any, **kwargs: Any) -> None:
        self.n_steps_ += 1
        for mean, weight in zip(self.means_, self.weights_, strict=True):
            mean.lerp_(weight, min(1, RECENCY / self.n_steps_))

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        total, squares = self.sums_
        sure = np.nan_to_num(total - DOUBT * np.sqrt(squares), nan=-np.inf)
        share = max(SHARES[sure.argmax()], min(SHARE_PER_ROW * self.n_rows_, MAX_FREE_SHARE))
        settled, trial = floats(self.judge_), snapshot(net.module_)
        overwrite(
            floats(net.module_),
            [a.lerp(b, share) for a, b in zip(settled, self.means_, strict=True)],
        )
        self.settled_, self.trial_ = ([w.cpu() for w in weights] for weights in (settled, trial))
        self.judge_, self.weights_, self.means_ = None, [], []
        if self.n_rows_ >= TRIAL_ROWS:
            self.initialize()
