"""Which rows each member trains on, and which it is validated on."""

from dataclasses import dataclass
from itertools import islice
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.model_selection import check_cv

# A single member holds out one of this many folds.
SINGLE_MEMBER_FOLDS = 5
NEVER_HELD = -1


@dataclass(frozen=True)
class Splits:
    """Of n splits, member k trains on the mask `trains[:, k % n]` and holds out `held[k % n]`."""

    trains: np.ndarray
    held_out: list[np.ndarray]
    n_folds: int  # This exceeds n where there are more folds than members.

    @classmethod
    def from_folds(cls, folds: np.ndarray, n_members: int) -> Self | None:
        """Hold out one fold for each member. Return None if there is none."""
        used = np.unique(folds[folds != NEVER_HELD])[:n_members]
        if not len(used):
            return None
        return cls(
            folds[:, None] != used,
            [np.flatnonzero(folds == fold) for fold in used],
            int(folds.max()) + 1,
        )

    @classmethod
    def from_cv(
        cls, cv: Any, X: Any, y: np.ndarray, groups: Any, kept: np.ndarray, n_members: int
    ) -> Self:
        """Return the splits of a splitter or of index pairs, restricted to the mask `kept`."""
        trains = []
        held_out = []
        splitter = check_cv(cv)
        # scikit-learn's splitters warn of groups that they do not use.
        ignores_groups = type(splitter).__module__.startswith("sklearn.") and not (
            splitter.get_metadata_routing().consumes("split", ["groups"])
        )
        for pair in islice(splitter.split(X, y, None if ignores_groups else groups), n_members):
            train, test = (_as_mask(rows, len(kept))[kept] for rows in pair)
            if not train.any() or not test.any():
                raise ValueError("A split in cv has no rows to train on, or none to hold out.")
            if (train & test).any():
                raise ValueError("A split in cv trains on rows that it also holds out.")
            if groups is not None and np.isin(groups[kept][test], groups[kept][train]).any():
                raise ValueError(
                    "A split in cv puts one group on both sides. With groups, use cv='auto', an "
                    "integer, or a splitter such as GroupKFold."
                )
            trains.append(train)
            held_out.append(np.flatnonzero(test))
        if not held_out:
            raise ValueError("cv holds no splits. A generator serves once only: pass a list.")
        return cls(np.column_stack(trains), held_out, len(held_out))

    @property
    def leaves_rows_out(self) -> bool:
        """Whether some row trains no member."""
        return not self.trains.any(1).all()

    @property
    def is_time_ordered(self) -> bool:
        """Whether every split holds out rows that come after all those that it trains on."""
        lasts = (np.flatnonzero(mask)[-1] for mask in self.trains.T)
        return all(last < rows[0] for last, rows in zip(lasts, self.held_out, strict=True))

    def folds(self) -> np.ndarray | None:
        """Return each row's fold, if each split holds out its own fold and trains on the rest."""
        n_rows, n_splits = self.trains.shape
        folds = np.full(n_rows, n_splits)
        for split, rows in enumerate(self.held_out):
            if (folds[rows] < n_splits).any() or self.trains[:, split].sum() + len(rows) < n_rows:
                return None
            folds[rows] = split
        return folds if n_splits > 1 else None


def uses_own_folds(cv: Any) -> bool:
    """Return whether `cv` leaves the choice of rows to `assign_folds`."""
    return isinstance(cv, str | Integral)


def assign_folds(
    n_rows: int,
    n_folds: int,
    strata: np.ndarray | None,
    groups: np.ndarray | None,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return each row's fold, stratified and with each group in one fold.

    The groups, or the single rows, are shuffled, sorted by class and size, and assigned to the
    folds in turn. A class that lands in a single fold is marked `NEVER_HELD`, so that every member
    learns it. `StratifiedKFold` raises or warns on such small classes.
    """
    group_ids = np.arange(n_rows) if groups is None else pd.factorize(groups)[0]
    order = rng.permutation(group_ids.max() + 1)
    # Assigning groups in order of size gives the folds about equal numbers of rows.
    order = order[np.argsort(np.bincount(group_ids)[order], kind="stable")]
    if strata is not None:
        # A group of several classes counts as its rarest, which most needs to be in every fold.
        rank = np.argsort(np.argsort(np.bincount(strata), kind="stable"))[strata]
        rarest = np.full(len(order), rank.max())
        np.minimum.at(rarest, group_ids, rank)
        order = order[np.argsort(rarest[order], kind="stable")]
    fold_of_group = np.empty(len(order), np.int64)
    fold_of_group[order] = np.arange(len(order)) % n_folds
    folds = fold_of_group[group_ids]
    classes = np.zeros(n_rows, np.int64) if strata is None else strata
    counts = np.bincount(classes * n_folds + folds, minlength=(classes.max() + 1) * n_folds)
    confined = np.count_nonzero(counts.reshape(-1, n_folds), axis=1) == 1
    return np.where(np.isin(group_ids, group_ids[confined[classes]]), NEVER_HELD, folds)


def _as_mask(rows: Any, n_rows: int) -> np.ndarray:
    mask = np.zeros(n_rows, bool)
    try:
        mask[rows] = True
    except IndexError as error:
        raise ValueError(f"cv must hold positions among the {n_rows} rows: {error}.") from None
    return mask
