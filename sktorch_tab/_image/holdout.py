"""Rows that are held out for most of a training, and then trained on.

One network cannot have out-of-fold predictions, and a refit would double the time. So a few rows
sit out until the learning rate has fallen far. The network of that moment is close to the final
one, and its errors on those rows serve for calibration and intervals. The last epochs learn them.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from skorch.callbacks import Callback

from sktorch_tab._heads.head import Head
from sktorch_tab._layers.members import ALL
from sktorch_tab._training.loader import EncodedRows, MemberRows
from sktorch_tab._training.net import MemberNet
from sktorch_tab._training.splits import SINGLE_MEMBER_FOLDS, Splits, deal_folds
from sktorch_tab._training.trainer import TrainingConfig, snapshot_of

# So many rows put the coverage of a 90% interval within about 1.3 points.
MAX_HELD_ROWS = 500
# The share of the epochs for which they are held out.
HELD_SHARE = 0.8


def choose_holdout(rows: EncodedRows, head: Head, rng: np.random.Generator) -> EncodedRows | None:
    """Return a stratified sample that splits no group and no duplicates, if one can be spared."""
    n_rows = len(rows.targets)
    n_folds = min(n_rows, max(SINGLE_MEMBER_FOLDS, math.ceil(n_rows / MAX_HELD_ROWS)))
    groups = rows.duplicates if rows.groups is None else rows.groups
    splits = Splits.from_folds(
        deal_folds(n_rows, n_folds, head.strata(rows.targets), groups, rng), 1
    )
    return rows.split(splits, 1)[1] if splits else None


@dataclass(eq=False)
class TemporaryHoldout(Callback):
    """Keep `held` out of the first epochs of a net that trains on this callback's `training`.

    `snapshot` is the net at the end of those epochs, or None if the training ended sooner.
    """

    rows: EncodedRows
    held: EncodedRows
    head: Head
    config: TrainingConfig
    seed: int

    def __post_init__(self) -> None:
        # This list of parts changes from epoch to epoch, so it is not shared with `rows`.
        self.training = replace(self.rows, parts=list(self.rows.parts))
        self.other_rows = np.setdiff1d(self.rows.positions, self.held.positions)
        self.rng = np.random.default_rng(self.seed)
        self.epochs_left = math.ceil(HELD_SHARE * self.config.max_epochs)
        self.snapshot: MemberNet | None = None

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        positions = self.rows.positions
        if self.epochs_left > 0:
            # Other rows take the free places, so that every epoch has the steps that were planned.
            positions = np.resize(self.rng.permutation(self.other_rows), len(positions))
        self.training.parts[:] = [MemberRows(positions, ALL)]
        self.epochs_left -= 1

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        if self.epochs_left == 0:
            self.snapshot = snapshot_of(net, self.head, self.config)
