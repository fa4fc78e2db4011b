"""The default course of the learning rate.

When the training ends, and which epoch it keeps.
"""

import math
from typing import Any

from skorch.callbacks import Callback
from torch import Tensor

from sktorch_tab._training.callbacks.averaging import floats, overwrite, snapshot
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


# A smaller relative gain than this does not renew the patience.
MIN_GAIN = 1e-3
# With fewer held-out rows, only an epoch that is plainly worse uses up the patience.
ROWS_TO_SEE_A_PLATEAU = 100


class KeepBest(Callback):
    """Go back to the best epoch by `monitor` when the training ends."""

    def __init__(self, monitor: str) -> None:
        self.monitor = monitor

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.weights_: list[Tensor] = []
        self.epoch_ = 0

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        if net.history[-1, f"{self.monitor}_best"]:
            self.weights_, self.epoch_ = snapshot(net.module_), len(net.history)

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
