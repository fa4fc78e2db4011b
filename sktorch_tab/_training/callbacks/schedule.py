"""What changes in the course of a training: the learning rate, the regularisation, and its end.

The regularisation adapts to the losses, so that one default suits noisy and precise targets.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from skorch.callbacks import Callback
from torch import Tensor

from sktorch_tab._heads.head import Predictions
from sktorch_tab._training.callbacks.averaging import overwrite, snapshot, weights_of
from sktorch_tab._training.callbacks.measuring import EpochMetrics, MeasureSubModels
from sktorch_tab._training.loader import EncodedRows
from sktorch_tab._training.net import StopTraining
from sktorch_tab._training.optimizer import GATE_L1
from sktorch_tab._utils.rows import take
from sktorch_tab._utils.weights import SampleWeights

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
        if net.progress > 0.98:  # Too little is left for another epoch.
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
        elif not is_best or dataset_valid.sample_weights.n_rows >= MIN_PLATEAU_ROWS:
            self.misses_ += 1
        if self.misses_ >= self.patience:
            raise StopTraining


# The docstring of `Regularize` has the formulas that use these.
DROPOUT_PER_NOISE = 0.4
DROPOUT_OFFSET = -0.05
DECAY_PER_NOISE = 0.2
GROWTH = 0.8
LOW_NOISE = 0.2
MAX_RISE = 0.05
MAX_GATE_L1 = 0.4
MAX_DECAY = 1.0
# A loss on few rows is unreliable, so the noise is multiplied by n_rows / (n_rows + PRIOR_ROWS).
PRIOR_ROWS = 20
# The loss of a constant prediction is computed on a sample of at most this many outputs.
BASELINE_VALUES = 2**20


@dataclass(eq=False)
class Regularize(Callback):
    """After each epoch, set each sub-model's gate penalty and, if asked, its dropout and decay.

    Noisy targets gain from strong regularisation, and precise ones lose by any. The noise is
    estimated as the sub-model's loss divided by that of a constant prediction. Then

        dropout = DROPOUT_OFFSET + DROPOUT_PER_NOISE * noise
        weight decay = factor * (initial decay + DECAY_PER_NOISE * noise * sqrt(1000 / n_rows))
        L1 penalty on the input gates = factor * GATE_L1

    with the square root capped at 1. The factor starts at 1. It is multiplied by 1 + GROWTH after
    an epoch that overfits, and by less if the noise is under LOW_NOISE. It is divided again if the
    training loss rises by more than the fraction MAX_RISE, which shows too much regularisation.
    """

    sub_models: MeasureSubModels
    sets_dropout: bool
    sets_decay: bool
    uses_held_out: bool

    def on_train_begin(self, net: Any, X: Any = None, **kwargs: Any) -> None:
        training, held_out = X
        self.has_held_out_ = self.uses_held_out and bool(held_out)
        rows = held_out if self.has_held_out_ else training
        self.train_losses_: dict[int, float] = {}
        self.factors_ = dict.fromkeys(net.module_.active, 1.0)
        self.baseline_ = max(_constant_loss(net, rows, training.offsets), 1e-12)
        self.size_factor_ = min(1, 1000 / training.sample_weights.n_rows) ** 0.5
        self.reliability_ = rows.sample_weights.n_rows / (rows.sample_weights.n_rows + PRIOR_ROWS)

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        for index, metrics in self.sub_models.metrics_.items():
            self._regularize(net, index, metrics)

    def _regularize(self, net: Any, index: int, metrics: EpochMetrics) -> None:
        loss = metrics.valid_loss if self.has_held_out_ else metrics.train_loss
        noise = self.reliability_ * float(np.clip(loss / self.baseline_, 0, 1))
        growth = 1 + GROWTH * self.reliability_**2 * min(noise / LOW_NOISE, 1)
        rise = metrics.train_loss / (self.train_losses_.get(index, math.inf) + 1e-300) - 1
        self.train_losses_[index] = metrics.train_loss
        # A sub-model may overfit for as long as the whole mixture's held-out loss still falls.
        has_improved = metrics.is_best or net.history[-1].get("valid_loss_best")
        if rise > MAX_RISE:
            self.factors_[index] = max(1.0, self.factors_[index] / growth)
        elif rise < 0 and loss > metrics.train_loss and not has_improved:
            self.factors_[index] *= growth
        if self.sets_dropout:
            rate = DROPOUT_OFFSET + DROPOUT_PER_NOISE * noise
            net.module_.sub_models[index].set_dropout(max(0.0, round(rate, 2)))
        for group in net.optimizer_.param_groups:
            if group.get("sub_model", 0) != index:
                continue
            if group.get("rule") == "gate":
                group["l1"] = min(GATE_L1 * self.factors_[index], MAX_GATE_L1)
            elif group.get("rule") == "muon" and self.sets_decay:
                decay = net.optimizer__weight_decay + DECAY_PER_NOISE * noise * self.size_factor_
                group["weight_decay"] = min(decay * self.factors_[index], MAX_DECAY)


def _constant_loss(net: Any, rows: EncodedRows, offsets: np.ndarray | None) -> float:
    """Return the loss of predicting the network's initial output bias for every row."""
    targets, weights = rows.in_use()
    sample = np.s_[:: 1 + len(targets) * len(net.module__output_bias) // BASELINE_VALUES]
    outputs = np.tile(net.module__output_bias, (len(targets[sample]), 1))
    if offsets is not None:
        outputs += offsets[rows.positions[sample], 1]
    sample_weights = SampleWeights.of(len(outputs), take(weights, sample), None)
    return net.criterion_.head.mean_loss(Predictions(outputs, targets[sample], sample_weights))


def regularization_reached(net: Any) -> dict[str, Any]:
    """Return the highest dropout and weight decay that a training ended with."""
    decay = max(group.get("weight_decay", 0.0) for group in net.optimizer_.param_groups)
    dropout = max(sub_model.dropout_rate for sub_model in net.module_.sub_models)
    return {"dropout": dropout, "weight_decay": decay}
