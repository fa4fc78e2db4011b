"""What is special in training on images: a temporary holdout, and the control of augmentation.

A single network has no out-of-fold predictions, and a refit on all rows would double the time.
So a few rows are held out for most of the epochs, and trained on in the last ones. By then the
learning rate is low and the network is close to the final one, so its predictions for those rows
serve for calibration and intervals. They also show whether augmentation destroys the target.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from sktorch_tab._heads.head import Head, Predictions
from sktorch_tab._image.nn.convnet import ConvNet
from sktorch_tab._layers.members import ALL
from sktorch_tab._training.callbacks import Callback
from sktorch_tab._training.inference import by_chunks
from sktorch_tab._training.loader import EncodedRows, MemberRows
from sktorch_tab._training.net import MemberNet
from sktorch_tab._training.splits import SINGLE_MEMBER_FOLDS, Splits, assign_folds
from sktorch_tab._training.trainer import TrainingConfig, snapshot_of
from sktorch_tab._utils.rows import take_inputs

# With this many held-out rows, the coverage of a 90% interval has a standard error of 1.3 points.
MAX_HELD_ROWS = 500
# The fractions of the epochs in which rows are held out, and in which images are augmented.
HELD_FRACTION = 0.8
AUGMENTED_FRACTION = 0.7
# A network's skill is the fraction of a constant prediction's loss that it removes. Augmentation
# is trusted if the skill on augmented images is at least this fraction of that on plain ones.
KEPT_SKILL = 0.85
# A lower skill than this may mean that augmentation kept the network from learning.
MIN_SKILL = 0.2
# As a cheap calibration, outputs are shrunk towards the constant by the best of these factors.
SHRINKAGES = (0.0, 0.125, 0.25, 0.5, 0.75, 1.0)


class StopAugmenting(Callback):
    """Switch augmentation off for the last epochs, so that they can learn the details it hides."""

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.n_epochs_ = 0
        self.augments_ = net.module_.augment

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        is_early = self.n_epochs_ < AUGMENTED_FRACTION * net.max_epochs
        net.module_.augment = self.augments_ and is_early
        self.n_epochs_ += 1

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        net.module_.augment = self.augments_


def may_hide_target(
    module: ConvNet, head: Head, held_out: EncodedRows, predicted: Predictions, device: str
) -> bool:
    """Return whether augmentation may have done harm, so that a network without it is worth trying.

    `predicted` holds the outputs of `module` for the images `held_out`. If augmentation preserves
    the target, the network does nearly as well on augmented versions of them. If the target depends
    on particular pixels, the network has either learnt little, or does much worse on those.
    """
    rng = np.random.default_rng(0)
    outputs = by_chunks(
        lambda own, batch: own.distorted_outputs(batch["X"], rng)[0],
        module,
        take_inputs(held_out.inputs, held_out.positions),
        device,
    )
    constant = head.mean_loss(replace(predicted, outputs=_constant(head, predicted)))
    explained, kept = (
        constant - predicted.sample_weights.mean(_calibrated_losses(head, rows))
        for rows in (predicted, replace(predicted, outputs=outputs))
    )
    return kept < KEPT_SKILL * max(explained, MIN_SKILL * constant)


def is_clearly_better(head: Head, first: Predictions, second: Predictions) -> bool:
    """Return whether `first` has the lower loss on the same rows, by one standard error."""
    gains = _calibrated_losses(head, second) - _calibrated_losses(head, first)
    return bool(first.sample_weights.mean(gains) > first.sample_weights.error(gains))


def _constant(head: Head, rows: Predictions) -> np.ndarray:
    return np.broadcast_to(
        head.baseline(rows.targets, rows.sample_weights.shares), rows.outputs.shape
    )


def _calibrated_losses(head: Head, rows: Predictions) -> np.ndarray:
    """Return each row's loss after shrinkage, so that overconfidence decides no comparison."""
    constant = _constant(head, rows)
    trials = np.stack([constant + factor * (rows.outputs - constant) for factor in SHRINKAGES])
    losses = head.losses(torch.from_numpy(trials).mT, torch.from_numpy(rows.targets), 0.0)
    return min(losses.numpy(), key=rows.sample_weights.mean)


def choose_holdout(rows: EncodedRows, head: Head, rng: np.random.Generator) -> EncodedRows | None:
    """Return a stratified sample that splits no group of rows, or None if no row can be spared."""
    n_rows = len(rows.targets)
    n_folds = min(n_rows, max(SINGLE_MEMBER_FOLDS, math.ceil(n_rows / MAX_HELD_ROWS)))
    groups = rows.duplicates if rows.groups is None else rows.groups
    splits = Splits.from_folds(
        assign_folds(n_rows, n_folds, head.strata(rows.targets), groups, rng), 1
    )
    return rows.split(splits, 1)[1] if splits else None


@dataclass(eq=False)
class TemporaryHoldout(Callback):
    """Keep the rows `held_out` out of the first epochs. The net must be fitted on `self.training`.

    `snapshot` is a copy of the net at the end of those epochs, or None if training ended sooner.
    """

    rows: EncodedRows
    held_out: EncodedRows
    head: Head
    config: TrainingConfig
    seed: int

    def __post_init__(self) -> None:
        # This list of parts changes from epoch to epoch, so it is not shared with `rows`.
        self.training = replace(self.rows, parts=list(self.rows.parts))
        self.other_rows = np.setdiff1d(self.rows.positions, self.held_out.positions)
        self.rng = np.random.default_rng(self.seed)
        self.epochs_left = math.ceil(HELD_FRACTION * self.config.max_epochs)
        self.snapshot: MemberNet | None = None

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        positions = self.rows.positions
        if self.epochs_left > 0:
            # Some rows repeat, so that the epoch has as many steps as the schedule expects.
            positions = np.resize(self.rng.permutation(self.other_rows), len(positions))
        self.training.parts[:] = [MemberRows(positions, ALL)]
        self.epochs_left -= 1

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        if self.epochs_left == 0:
            self.snapshot = snapshot_of(net, self.head, self.config)
