"""Callbacks that measure each epoch and report it."""

import math
import operator
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from skorch.callbacks import Callback
from torch import Tensor
from tqdm.auto import tqdm

from sktorch_tab._training.batches import EncodedRows

# From this many held-out rows, a loss counts as worse once it is a standard error above the
# lowest. From half as many it takes two, and from thousands next to none.
FEW_ROWS = 40
_COUNTED_TOGETHER = 16
METRICS = ("train_loss", "valid_loss", "train_acc", "valid_acc", "valid_score")


class Measure(Callback):
    """Record each epoch's losses, accuracy, score, rate and duration in the net's history.

    `score` maps the held-out outputs, of shape (rows, outputs), to a number to be raised.
    """

    def __init__(self, score: Callable[[np.ndarray], float] | None = None) -> None:
        self.score = score

    def initialize(self) -> "Measure":
        self.best_: dict[str, float] = {}
        self.lowest_losses_: np.ndarray | None = None
        return self

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        self.start_ = time.perf_counter()
        self.hits_: dict[bool, list[Tensor]] = {True: [], False: []}
        self.uncounted_: dict[bool, list[tuple[Tensor, Tensor]]] = {True: [], False: []}
        self.outputs_: list[Tensor] = []

    def on_batch_end(
        self, net: Any, batch: Any = None, training: bool = False, **step: Any
    ) -> None:
        self.uncounted_[training].append((step["y_pred"], batch[1]))
        if len(self.uncounted_[training]) == _COUNTED_TOGETHER:
            self._count_hits(net, training)
        if not training:
            self.outputs_.append(step["y_pred"])

    def on_epoch_end(self, net: Any, dataset_valid: Any = None, **kwargs: Any) -> None:
        for prefix, training in [("train", True), ("valid", False)]:
            loss, size = f"{prefix}_loss", f"{prefix}_batch_size"
            if batches := [batch for batch in net.history[-1]["batches"] if loss in batch]:
                for batch in batches:
                    batch[loss] = float(batch[loss])
                losses, sizes = ([batch[key] for batch in batches] for key in (loss, size))
                value = sum(map(operator.mul, losses, sizes)) / sum(sizes)
                if training:
                    self._record(net, loss, value)
                else:
                    self._judge(net, dataset_valid)
                if hits := self._count_hits(net, training):
                    self._record(net, f"{prefix}_acc", sum(map(int, hits)) / sum(sizes))
        if self.score:
            score = self.score(torch.cat(self.outputs_).cpu().numpy())
            # A score that stands still, as F1 does at zero, leaves the choice to the loss.
            is_tied = -score == self.best_.get("valid_score")
            self._record(net, "valid_score", score, is_tied and net.history[-1, "valid_loss_best"])
        net.history.record("lr", float(net.optimizer_.param_groups[-1]["lr"]))
        net.history.record("dur", time.perf_counter() - self.start_)
        self.hits_, self.outputs_ = {}, []

    def _count_hits(self, net: Any, training: bool) -> list[Tensor]:
        if pairs := self.uncounted_[training]:
            hits = net.criterion_.head.hits(*map(torch.cat, zip(*pairs, strict=True)))
            self.hits_[training] += [] if hits is None else [hits]
            pairs.clear()
        return self.hits_[training]

    def _judge(self, net: Any, held: EncodedRows) -> None:
        """Record the held-out loss, which is a best unless the rows can tell that it is worse."""
        outputs = torch.cat([outputs.T for outputs in self.outputs_], 1).cpu().double()
        # About the loss after calibration, so that overconfidence alone stops nothing.
        divisors = torch.tensor(net.criterion_.head.trial_temperatures, dtype=outputs.dtype)
        trials = net.criterion_(outputs / divisors[:, None, None], torch.from_numpy(held.y)).numpy()
        losses = min(trials, key=held.evidence.mean)
        rise = losses - (losses if self.lowest_losses_ is None else self.lowest_losses_)
        if held.evidence.mean(rise) <= 0:
            self.lowest_losses_ = losses
        doubt = FEW_ROWS / held.evidence.n_rows
        is_tied = held.evidence.mean(rise) <= doubt * held.evidence.error(rise)
        self._record(net, "valid_loss", held.evidence.mean(losses), is_tied)

    def _record(self, net: Any, name: str, value: float, is_tied: bool = False) -> None:
        if name == "valid_score" and math.isnan(value):
            raise ValueError("scoring gave NaN on the held-out rows. Choose another scorer or cv.")
        if name != "valid_score" and not math.isfinite(value):
            raise diverged(len(net.history))
        loss = value if name.endswith("loss") else -value
        net.history.record(name, value)
        net.history.record(f"{name}_best", is_tied or loss < self.best_.get(name, math.inf))
        self.best_[name] = min(loss, self.best_.get(name, math.inf))


class Progress(Callback):
    """Show a progress bar, and print a line for each epoch."""

    def on_train_begin(self, net: Any, X: Any = None, **kwargs: Any) -> None:
        n_steps = math.ceil(len(X[0]) / net.batch_size) * net.max_epochs
        self.bar_ = tqdm(total=n_steps, unit="batch", leave=False)

    def on_batch_end(self, net: Any, training: bool = False, **kwargs: Any) -> None:
        self.bar_.update(training)

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        epoch = net.history[-1]
        metrics = "  ".join(f"{name} {epoch[name]:.4f}" for name in METRICS if name in epoch)
        self.bar_.write(f"epoch {epoch['epoch']:3}  {metrics}")

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        self.bar_.close()


def diverged(epoch: int) -> ValueError:
    """Return the error for a loss or a weight that is not finite."""
    return ValueError(
        f"The loss became NaN or infinite in epoch {epoch}. The likely cause is a learning_rate "
        "that is too high, or unscaled inputs, as with numeric_encoding='none'."
    )
