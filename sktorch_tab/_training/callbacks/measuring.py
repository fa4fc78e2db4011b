"""Callbacks that measure and report each epoch. None of them changes the network."""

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
from sktorch_tab._training.loader import EncodedRows

# With this many held-out rows, `Validation` tolerates a rise in the loss of one standard error.
TOLERANCE_ROWS = 40
# Correct predictions are counted for this many batches at once, which saves calls to torch.
COUNTED_BATCHES = 16
METRICS = ("train_loss", "valid_loss", "train_acc", "valid_acc", "valid_score")


@dataclass
class EpochMetrics:
    """The losses of one sub-model in one epoch."""

    train_loss: float
    valid_loss: float = math.nan
    is_best: bool = True


class Validation:
    """Compares each epoch's held-out losses with those of the best epoch so far, row by row.

    The lowest loss on few rows is mostly luck, and choosing it would stop the training too early.
    So an epoch counts as the best unless its mean loss exceeds the lowest by more than
    `TOLERANCE_ROWS / n_rows` standard errors of the paired differences.
    """

    lowest: np.ndarray | None = None

    def evaluate(self, head: Any, outputs: Tensor, held_out: EncodedRows) -> tuple[float, bool]:
        """Return the loss of `outputs`, (outputs, rows), and whether it counts as the best."""
        weights = held_out.sample_weights
        # The best of a few temperatures is used, as calibration will mend overconfidence later.
        temperatures = outputs.new_tensor(head.trial_temperatures)[:, None, None]
        trials = head.losses(outputs / temperatures, torch.from_numpy(held_out.y), 0.0).numpy()
        losses = min(trials, key=weights.mean)
        rise = losses - (losses if self.lowest is None else self.lowest)
        if weights.mean(rise) <= 0:
            self.lowest = losses
        tolerance = TOLERANCE_ROWS / weights.n_rows * weights.error(rise)
        return weights.mean(losses), weights.mean(rise) <= tolerance


class MeasureSubModels(Callback):
    """Measure each sub-model that trained in the epoch, for the callbacks that run after this one.

    `metrics_` has their losses, and `outputs_` their held-out outputs, of shape (outputs, rows).
    Both are keyed by the sub-model's index. A plain network is its own only sub-model.
    """

    def initialize(self) -> MeasureSubModels:
        self.validations_: dict[int, Validation] = defaultdict(Validation)
        return self

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        self.batch_losses_: list[Tensor] = []
        self.batch_outputs_: list[Tensor] = []
        self.outputs_: dict[int, Tensor] = {}

    def on_batch_end(self, net: Any, training: bool = False, **step: Any) -> None:
        if training:
            self.batch_losses_.append(step["sub_model_losses"])
        else:
            self.batch_outputs_.append(step["sub_model_outputs"])

    def on_epoch_end(self, net: Any, dataset_valid: Any = None, **kwargs: Any) -> None:
        active = net.module_.active
        sizes = net.history[-1, "batches", :, "train_batch_size"]
        losses = np.average(
            torch.stack(self.batch_losses_).cpu().numpy(), 0, np.array(sizes, float)
        )
        self.metrics_ = dict(zip(active, map(EpochMetrics, losses.tolist()), strict=True))
        if not self.batch_outputs_:
            return
        outputs = torch.cat(self.batch_outputs_, 2).cpu().double()
        self.batch_outputs_.clear()
        if not outputs.isfinite().all():
            raise diverged(len(net.history))
        self.outputs_ = dict(zip(active, outputs, strict=True))
        for index, metrics in self.metrics_.items():
            metrics.valid_loss, metrics.is_best = self.validations_[index].evaluate(
                net.criterion_.head, self.outputs_[index], dataset_valid
            )


@dataclass(eq=False)
class Measure(Callback):
    """Record the whole network's losses, accuracy, score, rate and duration in the net's history.

    `score` maps the held-out outputs, of shape (rows, outputs), to a number, where higher is
    better. `combine` makes the outputs of a mixture from those of its sub-models.
    """

    sub_models: MeasureSubModels
    score: Callable[[np.ndarray], float] | None
    combine: Callable[[dict[int, Tensor]], Tensor] | None

    def initialize(self) -> Measure:
        self.best_: dict[str, float] = {}  # Scores are negated, so that lower is always better.
        self.validation_ = Validation()
        return self

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        self.start_ = time.perf_counter()
        self.hits_: list[Tensor] = []
        self.uncounted_: list[tuple[Tensor, Tensor]] = []

    def on_batch_end(
        self, net: Any, batch: Any = None, training: bool = False, **step: Any
    ) -> None:
        if training:
            self.uncounted_.append((step["y_pred"], batch[1]))
            if len(self.uncounted_) == COUNTED_BATCHES:
                self._count_hits(net)

    def on_epoch_end(self, net: Any, dataset_valid: Any = None, **kwargs: Any) -> None:
        # On a GPU the losses are still tensors, since reading each would have stalled its step.
        for batch in net.history[-1]["batches"]:
            for name in batch.keys() & {"train_loss", "valid_loss"}:
                batch[name] = float(batch[name])
        pairs = net.history[-1, "batches", :, ("train_loss", "train_batch_size")]
        losses, sizes = np.transpose(pairs)
        self._record(net, "train_loss", float(np.average(losses, weights=sizes)))
        self._count_hits(net)
        if self.hits_:
            self._record(net, "train_acc", sum(map(int, self.hits_)) / float(sizes.sum()))
        if self.sub_models.outputs_:
            self._record_held_out(net, dataset_valid)
        net.history.record("lr", float(net.optimizer_.param_groups[-1]["lr"]))
        net.history.record("dur", time.perf_counter() - self.start_)

    def _count_hits(self, net: Any) -> None:
        if self.uncounted_:
            outputs, targets = map(torch.cat, zip(*self.uncounted_, strict=True))
            self.uncounted_.clear()
            if (n_correct := net.criterion_.head.n_correct(outputs, targets)) is not None:
                self.hits_.append(n_correct)

    def _record_held_out(self, net: Any, held_out: EncodedRows) -> None:
        head = net.criterion_.head
        if self.combine:
            outputs = self.combine(self.sub_models.outputs_)
            self._record(net, "valid_loss", *self.validation_.evaluate(head, outputs, held_out))
        else:
            *_, outputs = self.sub_models.outputs_.values()
            *_, metrics = self.sub_models.metrics_.values()
            self._record(net, "valid_loss", metrics.valid_loss, metrics.is_best)
        if (n_correct := head.n_correct(outputs.T, torch.from_numpy(held_out.y))) is not None:
            self._record(net, "valid_acc", int(n_correct) / len(held_out))
        if self.score:
            score = self.score(outputs.T.numpy())
            # Between epochs with the same score, such as an F1 that is still 0, the loss decides.
            is_tied = -score == self.best_.get("valid_score")
            self._record(net, "valid_score", score, is_tied and net.history[-1, "valid_loss_best"])

    def _record(self, net: Any, name: str, value: float, counts_as_best: bool = False) -> None:
        if name == "valid_score" and math.isnan(value):
            raise ValueError("scoring gave NaN on the held-out rows. Choose another scorer or cv.")
        if name != "valid_score" and not math.isfinite(value):
            raise diverged(len(net.history))
        loss = value if name.endswith("loss") else -value
        best = self.best_.get(name, math.inf)
        net.history.record(name, value)
        net.history.record(f"{name}_best", counts_as_best or loss < best)
        self.best_[name] = min(loss, best)


class Progress(Callback):
    """Show a progress bar, and print a line for each epoch."""

    def on_train_begin(self, net: Any, X: Any = None, **kwargs: Any) -> None:
        n_steps = math.ceil(len(X[0]) / net.batch_size) * net.max_epochs
        self.bar_ = tqdm(total=n_steps, unit="batch", leave=False)

    def on_batch_end(self, net: Any, training: bool = False, **kwargs: Any) -> None:
        self.bar_.update(training)

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        self.bar_.write(_format_epoch(net.history[-1]))

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        self.bar_.close()


def record_solution(net: Any, seconds: float, **predictions: Predictions | None) -> None:
    """Record a closed-form fit as one epoch, given the predictions named "train" and "valid"."""
    head = net.criterion_.head
    history = net.history
    history.new_epoch()
    history.record("epoch", 1)
    for name, rows in predictions.items():
        if rows:
            history.record(f"{name}_loss", head.mean_loss(rows))
            n_correct = head.n_correct(
                torch.from_numpy(rows.outputs), torch.from_numpy(rows.targets)
            )
            if n_correct is not None:
                history.record(f"{name}_acc", int(n_correct) / len(rows.targets))
    history.record("lr", 0.0)
    history.record("dur", seconds)
    if net.verbose:
        tqdm.write(_format_epoch(history[-1]))


def _format_epoch(epoch: dict[str, Any]) -> str:
    metrics = "  ".join(f"{name} {epoch[name]:.4f}" for name in METRICS if name in epoch)
    return f"epoch {epoch['epoch']:3}  {metrics}"


def diverged(epoch: int) -> ValueError:
    """Return the error for a loss or a weight that is not finite."""
    return ValueError(
        f"The loss became NaN or infinite in epoch {epoch}. The likely cause is a learning_rate "
        "that is too high, or unscaled inputs, as with numeric_encoding='none'."
    )
