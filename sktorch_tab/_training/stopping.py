"""When the training ends, and which epoch it keeps."""

import math
from typing import Any

from skorch.callbacks import Callback
from torch import Tensor

from sktorch_tab._training.averaging import floats, overwrite, snapshot
from sktorch_tab._training.net import StopTraining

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
