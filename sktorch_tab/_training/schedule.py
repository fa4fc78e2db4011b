"""The default course of the learning rate."""

import math
from typing import Any

from skorch.callbacks import Callback

from sktorch_tab._training.net import StopTraining

# Between these shares of the way, the schedule slows down while the held-out loss falls by this
# share of itself in the time of a twentieth of the way.
SLOW_FROM, SLOW_UNTIL, FALL = 0.25, 0.75, 0.01


class CosineSchedule(Callback):
    """Raise the rate over the share `warm_up` of the way, and lower it to zero over the rest.

    The way takes `n_steps`, and up to `stretch` times as many while the held-out loss falls.
    """

    def __init__(self, n_steps: int, warm_up: float, stretch: float) -> None:
        self.n_steps, self.warm_up, self.stretch = n_steps, warm_up, stretch

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.step_, self.pace_, self.losses_ = 0.0, 1.0, list[float]()
        self.peaks_ = [group["lr"] for group in net.optimizer_.param_groups]

    def on_batch_begin(self, net: Any, training: bool = False, **kwargs: Any) -> None:
        if training:
            rising = (self.step_ + 1) / (self.warm_up * self.n_steps + 1)
            falling = (1 + math.cos(math.pi * min(self.step_ / self.n_steps, 1))) / 2
            self._set(net, min(rising, falling))
            self.step_ += self.pace_

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        if self.stretch == 1:
            return
        epoch, done = net.history[-1], self.step_ / self.n_steps
        self.losses_.append(epoch["valid_loss"])
        per_epoch = 1 - (self.losses_[-1] / (self.losses_[-3:][0] + 1e-300)) ** 0.5
        is_falling = per_epoch > FALL * 20 * epoch["train_batch_count"] / self.n_steps
        # The slow part alone makes up the whole stretch.
        slow = 1 / (1 + (self.stretch - 1) / (SLOW_UNTIL - SLOW_FROM))
        self.pace_ = slow if is_falling and SLOW_FROM <= done < SLOW_UNTIL else 1.0
        net.progress = done

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        self._set(net, 1.0)

    def _set(self, net: Any, factor: float) -> None:
        for group, peak in zip(net.optimizer_.param_groups, self.peaks_, strict=True):
            group["lr"] = peak * factor


class EndOfSchedule(Callback):
    """Stop once a stretched schedule has come to its end. It runs after all other callbacks."""

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        if net.progress > 0.98:
            raise StopTraining
