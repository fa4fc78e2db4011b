"""A moving average of the weights, and the copies of weights that callbacks keep."""

import math
from typing import Any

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
