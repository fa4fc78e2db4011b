"""Callbacks that steer the training: its rate, its average and its end."""

import math
from typing import Any

import torch
from skorch.callbacks import Callback
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from sktorch_tab._training.net import StopTraining

AVERAGE_DECAY = 0.95
# A smaller relative gain than this does not renew the patience.
MIN_GAIN = 1e-3
# With fewer held-out rows, only an epoch that is plainly worse uses up the patience.
ROWS_TO_SEE_A_PLATEAU = 100


class CosineSchedule(Callback):
    """Raise the rate over the share `warm_up` of the steps, and lower it to zero over the rest."""

    def __init__(self, n_steps: int, warm_up: float) -> None:
        self.n_steps, self.warm_up = n_steps, warm_up

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.step_ = 0
        self.peaks_ = [group["lr"] for group in net.optimizer_.param_groups]

    def on_batch_begin(self, net: Any, training: bool = False, **kwargs: Any) -> None:
        if training:
            rising = (self.step_ + 1) / (self.warm_up * self.n_steps + 1)
            falling = (1 + math.cos(math.pi * self.step_ / self.n_steps)) / 2
            self._set(net, min(rising, falling))
            self.step_ += 1

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        self._set(net, 1.0)

    def _set(self, net: Any, factor: float) -> None:
        for group, peak in zip(net.optimizer_.param_groups, self.peaks_, strict=True):
            group["lr"] = peak * factor


class WeightAverage(Callback):
    """Keep a moving average of the weights. The module holds it except while it trains."""

    def initialize(self) -> "WeightAverage":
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


class KeepBest(Callback):
    """Go back to the best epoch by `monitor` when the training ends."""

    def __init__(self, monitor: str) -> None:
        self.monitor = monitor

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.weights_: list[Tensor] = []

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        if net.history[-1, f"{self.monitor}_best"]:
            self.weights_ = snapshot(net.module_)

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        if self.weights_:
            overwrite(floats(net.module_), self.weights_)
        self.weights_ = []


class Patience(Callback):
    """Stop after `patience` epochs without a gain in `monitor`."""

    def __init__(self, monitor: str, patience: int) -> None:
        self.monitor, self.patience = monitor, patience

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.to_beat_: dict[str, float] = {}
        self.misses_ = 0

    def on_epoch_end(self, net: Any, dataset_valid: Any = None, **kwargs: Any) -> None:
        epoch = net.history[-1]
        gains = {
            name: self._gains(name, epoch[name] * (1 if name == "valid_loss" else -1))
            for name in {"valid_loss", self.monitor}
        }
        is_kept = epoch[f"{self.monitor}_best"]
        if gains[self.monitor] or (is_kept and gains["valid_loss"]):
            self.misses_ = 0
        elif not is_kept or dataset_valid.evidence.n_rows >= ROWS_TO_SEE_A_PLATEAU:
            self.misses_ += 1
        if self.misses_ >= self.patience:
            raise StopTraining

    def _gains(self, name: str, loss: float) -> bool:
        if gains := loss < self.to_beat_.get(name, math.inf):
            self.to_beat_[name] = loss - MIN_GAIN * abs(loss)
        return gains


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
