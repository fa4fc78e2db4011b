"""Regularisation that follows what the losses show, so that one default serves all tables."""

import math
from typing import Any

import numpy as np
from skorch.callbacks import Callback

from sktorch_tab._heads.head import Predictions
from sktorch_tab._training.callbacks.measuring import EpochMetrics, Measure
from sktorch_tab._training.optimizer import GATE_PULL
from sktorch_tab._utils.rows import take
from sktorch_tab._utils.weights import SampleWeights

# Below, the noise is the share of a constant prediction's loss that the network still has.
DROPOUT_PER_NOISE = 0.4
DROPOUT_OFFSET = -0.05
# Falls with the square root of the rows, from this at a thousand or fewer.
DECAY_PER_NOISE = 0.2
# An epoch that overfits multiplies the decay and the gates' pull by one plus this, or by less
# where the noise is under `LOW_NOISE`.
GROWTH = 0.8
LOW_NOISE = 0.2
# A training loss that rises has been regularised enough, and one that rises by this too much.
MAX_RISE = 0.05
MAX_PULL = 0.4
MAX_DECAY = 1.0
# The noise that this many rows show is believed by half.
FEW_ROWS = 20
_BASELINE_VALUES = 2**20


class Regularize(Callback):
    """After each epoch, set the gates' pull and, if asked, the dropout and the weight decay.

    Noisy targets gain from much regularisation, and precise ones lose by any.
    """

    def __init__(self, measure: Measure, dropout: bool, decay: bool, heeds_held_out: bool) -> None:
        self.measure = measure
        self.dropout, self.decay, self.heeds_held_out = dropout, decay, heeds_held_out

    def on_train_begin(self, net: Any, X: Any = None, **kwargs: Any) -> None:
        training, held = X[0], X[1] if self.heeds_held_out else None
        self.losses_: dict[int, float] = {}
        self.is_held_, self.factors_ = bool(held), dict.fromkeys(net.module_.active, 1.0)
        targets, weights = (held or training).in_use()
        some = np.s_[:: 1 + len(targets) * len(net.module__output_bias) // _BASELINE_VALUES]
        constant = np.tile(net.module__output_bias, (len(targets[some]), 1))
        if training.offsets is not None:
            constant += training.offsets[(held or training).positions[some], 1]
        evidence = SampleWeights.of(len(constant), take(weights, some), None)
        self.baseline_ = max(
            net.criterion_.head.mean_loss(Predictions(constant, targets[some], evidence)), 1e-12
        )
        self.scarcity_ = min(1, 1000 / training.evidence.n_rows) ** 0.5
        n_rows = (held or training).evidence.n_rows
        self.trust_ = n_rows / (n_rows + FEW_ROWS)

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        for place, metrics in self.measure.metrics_.items():
            self._regularize(net, place, metrics)

    def _regularize(self, net: Any, place: int, metrics: EpochMetrics) -> None:
        loss = metrics.valid_loss if self.is_held_ else metrics.train_loss
        noise = self.trust_ * float(np.clip(loss / self.baseline_, 0, 1))
        growth = 1 + GROWTH * self.trust_**2 * min(noise / LOW_NOISE, 1)
        rise = metrics.train_loss / (self.losses_.get(place, math.inf) + 1e-300) - 1
        self.losses_[place] = metrics.train_loss
        # A recipe may overfit for as long as the mix gains by it.
        is_gain = metrics.is_best or net.history[-1].get("valid_loss_best")
        if rise > MAX_RISE:
            self.factors_[place] = max(1.0, self.factors_[place] / growth)
        elif rise < 0 and loss > metrics.train_loss and not is_gain:
            self.factors_[place] *= growth
        if self.dropout:
            rate = DROPOUT_OFFSET + DROPOUT_PER_NOISE * noise
            net.module_.recipes[place].set_dropout(max(0.0, round(rate, 2)))
        for group in net.optimizer_.param_groups:
            if group.get("recipe", 0) != place:
                continue
            if group.get("rule") == "gate":
                group["pull"] = min(GATE_PULL * self.factors_[place], MAX_PULL)
            elif group.get("rule") == "muon" and self.decay:
                decay = net.optimizer__weight_decay + DECAY_PER_NOISE * noise * self.scarcity_
                group["weight_decay"] = min(decay * self.factors_[place], MAX_DECAY)


def regularization_reached(net: Any) -> dict[str, Any]:
    """Return the highest dropout and weight decay that a training ended with."""
    decay = max(group.get("weight_decay", 0.0) for group in net.optimizer_.param_groups)
    dropout = max(recipe.dropout_rate for recipe in net.module_.recipes)
    return {"dropout": dropout, "weight_decay": decay}
