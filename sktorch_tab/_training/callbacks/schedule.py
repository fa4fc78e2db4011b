"""The timing of a training: its learning rate schedule, its end, and the epoch that it keeps."""

import math
from dataclasses import dataclass
from typing import Any

from skorch.callbacks import Callback
from torch import Tensor

from sktorch_tab._training.callbacks.averaging import overwrite, snapshot, weights_of
from sktorch_tab._training.net import StopTraining

# The schedule may slow down only between these two fractions of its length.
SLOW_FROM = 0.25
SLOW_UNTIL = 0.75
# It slows down while the held-out loss falls fast enough to lose this fraction in `n_steps`.
MIN_FALL = 0.2
# Fewer held-out rows cannot show a plateau, so there only a clearly worse epoch uses up patience.
MIN_PLATEAU_ROWS = 100


@dataclass(eq=False)
class CosineSchedule(Callback):
    """Anneal the learning rate along a cosine, after a linear warm-up over the fraction `warm_up`.

    The schedule is `n_steps` long, and a batch usually advances it by one step. While the held-out
    loss is still falling fast, a batch in the schedule's middle advances it by less, so that a
    training which needs more time takes up to `stretch` times as many batches.
    """

    n_steps: int
    warm_up: float
    stretch: float

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.step_ = 0.0
        self.pace_ = 1.0
        self.losses_: list[float] = []
        self.peaks_ = [group["lr"] for group in net.optimizer_.param_groups]

    def on_batch_begin(self, net: Any, training: bool = False, **kwargs: Any) -> None:
        if training:
            rising = (self.step_ + 1) / (self.warm_up * self.n_steps + 1)
            falling = (1 + math.cos(math.pi * min(self.step_ / self.n_steps, 1))) / 2
            self._scale_rates(net, min(rising, falling))
            self.step_ += self.pace_

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        if self.stretch == 1:
            return
        epoch = net.history[-1]
        net.progress = self.step_ / self.n_steps
        self.losses_.append(epoch["valid_loss"])
        # The fall is averaged over the last two epochs, because a single one is noisy.
        fall_per_epoch = 1 - (self.losses_[-1] / (self.losses_[-3:][0] + 1e-300)) ** 0.5
        is_falling = fall_per_epoch > MIN_FALL * epoch["train_batch_count"] / self.n_steps
        # At this pace throughout its middle, the whole schedule takes `stretch` times as long.
        slow = 1 / (1 + (self.stretch - 1) / (SLOW_UNTIL - SLOW_FROM))
        self.pace_ = slow if is_falling and SLOW_FROM <= net.progress < SLOW_UNTIL else 1.0

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        self._scale_rates(net, 1.0)

    def _scale_rates(self, net: Any, factor: float) -> None:
        for group, peak in zip(net.optimizer_.param_groups, self.peaks_, strict=True):
            group["lr"] = peak * factor


class EndOfSchedule(Callback):
    """Stop at the end of a stretched schedule. It must follow the callbacks that use the epoch."""

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        if net.progress > 0.98:
            raise StopTraining


@dataclass(eq=False)
class KeepBest(Callback):
    """When the training ends, restore the weights of the epoch with the best `monitor`."""

    monitor: str

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.weights_: list[Tensor] = []
        self.epoch_ = 0

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        if net.history[-1, f"{self.monitor}_best"]:
            self.weights_ = snapshot(net.module_)
            self.epoch_ = len(net.history)

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        if self.weights_:
            overwrite(weights_of(net.module_), self.weights_)
        self.weights_ = []


@dataclass(eq=False)
class Patience(Callback):
    """Stop after `patience` epochs in which `monitor` has not improved by the fraction `tol`.

    A score such as accuracy often ties with its best. Then a lower loss counts as an improvement.
    """

    monitor: str
    patience: int
    tol: float = 1e-3

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.to_beat_: dict[str, float] = {}
        self.misses_ = 0

    def on_epoch_end(self, net: Any, dataset_valid: Any = None, **kwargs: Any) -> None:
        epoch = net.history[-1]
        improved = set()
        for name in {"valid_loss", self.monitor}:
            loss = epoch[name] if name == "valid_loss" else -epoch[name]
            if loss < self.to_beat_.get(name, math.inf):
                self.to_beat_[name] = loss - self.tol * abs(loss)
                improved.add(name)
        is_best = epoch[f"{self.monitor}_best"]
        if self.monitor in improved or (is_best and "valid_loss" in improved):
            self.misses_ = 0
        elif not is_best or dataset_valid.evidence.n_rows >= MIN_PLATEAU_ROWS:
            self.misses_ += 1
        if self.misses_ >= self.patience:
            raise StopTraining
