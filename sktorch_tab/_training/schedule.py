"""The default course of the learning rate."""

import math
from typing import Any

from skorch.callbacks import Callback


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
