"""When in a training the images are distorted, and whether that suits the target."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from skorch.callbacks import Callback

from sktorch_tab._heads.head import Head, Predictions
from sktorch_tab._image.nn.convnet import ConvNet
from sktorch_tab._training.inference import by_chunks
from sktorch_tab._training.loader import EncodedRows
from sktorch_tab._utils.rows import take_inputs

# The share of the epochs that distort.
AUGMENTED_SHARE = 0.7
# Distortion is trusted where it keeps this share of the loss that a network explains.
KEPT_SKILL = 0.85
# A network that explains less of the loss than this may have been kept from learning.
MIN_SKILL = 0.2
# Outputs are compared at the best of these shares of their distance from a constant.
SHRINKAGES = (0.0, 0.125, 0.25, 0.5, 0.75, 1.0)


class EndUndistorted(Callback):
    """Show the last epochs the images as they are, to win back what distortion hides."""

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.n_epochs_, self.augments_ = 0, net.module_.augment

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        net.module_.augment = self.augments_ and self.n_epochs_ < AUGMENTED_SHARE * net.max_epochs
        self.n_epochs_ += 1

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        net.module_.augment = self.augments_


def may_hide_target(
    module: ConvNet, head: Head, held: EncodedRows, predicted: Predictions, device: str
) -> bool:
    """Return whether a network without augmentation is worth trying.

    `predicted` is that of `module` on the images `held`. If the target survives distortion, the
    network does nearly as well on distorted copies of them. If it lies in particular pixels, the
    network has learnt either little, or something that the copies have lost.
    """
    rng = np.random.default_rng(0)
    outputs = by_chunks(
        lambda own, batch: own.distorted_outputs(batch["X"], rng)[0],
        module,
        take_inputs(held.inputs, held.positions),
        device,
    )
    constant = head.mean_loss(replace(predicted, outputs=_constant(head, predicted)))
    explained, kept = (
        constant - predicted.evidence.mean(_calibrated_losses(head, rows))
        for rows in (predicted, replace(predicted, outputs=outputs))
    )
    return kept < KEPT_SKILL * max(explained, MIN_SKILL * constant)


def is_clearly_better(head: Head, first: Predictions, second: Predictions) -> bool:
    """Return whether `first` has the lower loss on the same rows, by a standard error."""
    gains = _calibrated_losses(head, second) - _calibrated_losses(head, first)
    return bool(first.evidence.mean(gains) > first.evidence.error(gains))


def _constant(head: Head, rows: Predictions) -> np.ndarray:
    return np.broadcast_to(head.baseline(rows.targets, rows.evidence.shares), rows.outputs.shape)


def _calibrated_losses(head: Head, rows: Predictions) -> np.ndarray:
    """Return each row's loss without the overconfidence that calibration would take out."""
    constant = _constant(head, rows)
    trials = np.stack([constant + share * (rows.outputs - constant) for share in SHRINKAGES])
    losses = head.losses(torch.from_numpy(trials).mT, torch.from_numpy(rows.targets), 0.0)
    return min(losses.numpy(), key=rows.evidence.mean)
