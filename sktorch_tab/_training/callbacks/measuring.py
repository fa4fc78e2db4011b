"""Callbacks that measure each epoch and report it."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from skorch.callbacks import Callback
from torch import Tensor
from tqdm.auto import tqdm

from sktorch_tab._heads.head import Predictions
from sktorch_tab._training.callbacks.mixing import Mixer
from sktorch_tab._training.loader import EncodedRows

# From this many held-out rows, a loss counts as worse once it is a standard error above the
# lowest. From half as many it takes two, and from thousands next to none.
FEW_ROWS = 40
_COUNTED_TOGETHER = 16
METRICS = ("train_loss", "valid_loss", "train_acc", "valid_acc", "valid_score")


@dataclass
class EpochMetrics:
    """How one recipe fared in an epoch."""

    train_loss: float
    valid_loss: float = math.nan
    is_best: bool = True


class Validation:
    """Compares held-out outputs with the best so far."""

    lowest: np.ndarray | None = None

    def judge(self, head: Any, outputs: Tensor, held: EncodedRows) -> tuple[float, bool]:
        """Return the loss, and whether it is a best: it is unless the rows can tell it is worse."""
        # About the loss after calibration, so that overconfidence alone stops nothing.
        divisors = outputs.new_tensor(head.trial_temperatures)[:, None, None]
        trials = head.losses(outputs / divisors, torch.from_numpy(held.y), 0.0).numpy()
        losses, evidence = min(trials, key=held.evidence.mean), held.evidence
        rise = losses - (losses if self.lowest is None else self.lowest)
        if evidence.mean(rise) <= 0:
            self.lowest = losses
        doubt = FEW_ROWS / evidence.n_rows * evidence.error(rise)
        return evidence.mean(losses), evidence.mean(rise) <= doubt


class Measure(Callback):
    """Record each epoch's losses, accuracy, score, rate and duration in the net's history.

    `score` maps the held-out outputs, of shape (rows, outputs), to a number to be raised.
    """

    def __init__(
        self, score: Callable[[np.ndarray], float] | None = None, mixer: Mixer | None = None
    ) -> None:
        self.score, self.mixer = score, mixer

    def initialize(self) -> Measure:
        self.best_: dict[str, float] = {}
        self.validations_: dict[int | None, Validation] = defaultdict(Validation)
        return self

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        self.start_ = time.perf_counter()
        self.hits_: list[Tensor] = []
        self.uncounted_: list[tuple[Tensor, Tensor]] = []
        self.outputs_: list[Tensor] = []
        self.losses_: list[Tensor] = []
        self.metrics_: dict[int, EpochMetrics] = {}  # On each recipe that trained in this epoch.

    def on_batch_end(
        self, net: Any, batch: Any = None, training: bool = False, **step: Any
    ) -> None:
        if training:
            self.losses_.append(step["recipe_losses"])
            self.uncounted_.append((step["y_pred"], batch[1]))
            if len(self.uncounted_) == _COUNTED_TOGETHER:
                self._count_hits(net)
        else:
            self.outputs_.append(step["recipe_outputs"])

    def on_epoch_end(self, net: Any, dataset_valid: Any = None, **kwargs: Any) -> None:
        batches = net.history[-1]["batches"]
        for batch in batches:
            batch.update({k: float(batch[k]) for k in batch.keys() & {"train_loss", "valid_loss"}})
        pairs = [(b["train_loss"], b["train_batch_size"]) for b in batches if "train_loss" in b]
        losses, sizes = np.transpose(pairs)
        self._record(net, "train_loss", float(np.average(losses, weights=sizes)))
        if hits := self._count_hits(net):
            self._record(net, "train_acc", sum(map(int, hits)) / float(sizes.sum()))
        own = np.average(torch.stack(self.losses_).cpu().numpy(), 0, sizes)
        self.metrics_ = {
            p: EpochMetrics(float(loss)) for p, loss in zip(net.module_.active, own, strict=True)
        }
        outputs = self._judge(net, dataset_valid) if self.outputs_ else None
        if self.score and outputs is not None:
            score = self.score(outputs.T.numpy())
            # A score that stands still, as F1 does at zero, leaves the choice to the loss.
            is_tied = -score == self.best_.get("valid_score")
            self._record(net, "valid_score", score, is_tied and net.history[-1, "valid_loss_best"])
        net.history.record("lr", float(net.optimizer_.param_groups[-1]["lr"]))
        net.history.record("dur", time.perf_counter() - self.start_)
        self.hits_, self.outputs_, self.losses_ = [], [], []

    def _count_hits(self, net: Any) -> list[Tensor]:
        if self.uncounted_:
            hits = net.criterion_.head.hits(*map(torch.cat, zip(*self.uncounted_, strict=True)))
            self.hits_ += [] if hits is None else [hits]
            self.uncounted_.clear()
        return self.hits_

    def _judge(self, net: Any, held: EncodedRows) -> Tensor:
        """Record how the held-out rows fare, and return their outputs: (outputs, rows)."""
        head, each = net.criterion_.head, torch.cat(self.outputs_, 2).cpu().double()
        if not each.isfinite().all():
            raise diverged(len(net.history))
        for metrics, outputs, place in zip(
            self.metrics_.values(), each, self.metrics_, strict=True
        ):
            metrics.valid_loss, metrics.is_best = self.validations_[place].judge(
                head, outputs, held
            )
        loss, is_best = metrics.valid_loss, metrics.is_best
        if self.mixer:
            outputs = self.mixer.mix(net, each)
            loss, is_best = self.validations_[None].judge(head, outputs, held)
        self._record(net, "valid_loss", loss, is_best)
        if (hits := head.hits(outputs.T, torch.from_numpy(held.y))) is not None:
            self._record(net, "valid_acc", int(hits) / len(held))
        return outputs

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
        self.bar_.write(_in_words(net.history[-1]))

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        self.bar_.close()


def record_solution(net: Any, seconds: float, **outcomes: Predictions | None) -> None:
    """Give a net that was solved for one epoch. `outcomes` are named "train" and "valid"."""
    head, history = net.criterion_.head, net.history
    history.new_epoch()
    history.record("epoch", 1)
    for name, rows in outcomes.items():
        if rows:
            history.record(f"{name}_loss", head.mean_loss(rows))
            hits = head.hits(torch.from_numpy(rows.outputs), torch.from_numpy(rows.targets))
            if hits is not None:
                history.record(f"{name}_acc", int(hits) / len(rows.targets))
    history.record("lr", 0.0)
    history.record("dur", seconds)
    if net.verbose:
        tqdm.write(_in_words(history[-1]))


def _in_words(epoch: dict[str, Any]) -> str:
    metrics = "  ".join(f"{name} {epoch[name]:.4f}" for name in METRICS if name in epoch)
    return f"epoch {epoch['epoch']:3}  {metrics}"


def diverged(epoch: int) -> ValueError:
    """Return the error for a loss or a weight that is not finite."""
    return ValueError(
        f"The loss became NaN or infinite in epoch {epoch}. The likely cause is a learning_rate "
        "that is too high, or unscaled inputs, as with numeric_encoding='none'."
    )
