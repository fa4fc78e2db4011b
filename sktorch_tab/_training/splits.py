"""Which rows each member trains on, and which it is judged on."""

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
    """Member k trains on the rows marked in `trains[:, k % n]`, and is judged on `held[k % n]`."""

    trains: np.ndarray
    held: list[np.ndarray]
    n_folds: int  # How many the rows were dealt to, or the number of splits that were used.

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
        """Run a splitter or read index pairs, which count all rows, and keep the rows in `kept`."""
        trains, held = [], []
        splitter = check_cv(cv)
        # scikit-learn's splitters warn of groups that they do not use.
        ignores = type(splitter).__module__.startswith("sklearn.") and not (
            splitter.get_metadata_routing().consumes("split", ["groups"])
        )
        for pair in islice(splitter.split(X, y, None if ignores else groups), n_members):
            train, test = (_mark(rows, len(kept))[kept] for rows in pair)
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
            held.append(np.flatnonzero(test))
        if not held:
            raise ValueError("cv holds no splits. A generator serves once only: pass a list.")
        return cls(np.column_stack(trains), held, len(held))

    @property
    def leaves_rows_out(self) -> bool:
        """Whether some row trains no member."""
        return not self.trains.any(1).all()

    @property
    def look_forward(self) -> bool:
        """Whether every split holds out rows that come after all those that it trains on."""
        lasts = (np.flatnonzero(marks)[-1] for marks in self.trains.T)
        return all(last < rows[0] for last, rows in zip(lasts, self.held, strict=True))

    def folds(self) -> np.ndarray | None:
        """Return each row's fold, if each split holds out its own fold and trains on the rest."""
        n_rows, n_splits = self.trains.shape
        folds = np.full(n_rows, n_splits)
        for split, rows in enumerate(self.held):
            if (folds[rows] < n_splits).any() or self.trains[:, split].sum() + len(rows) < n_rows:
                return None
            folds[rows] = split
        return folds if n_splits > 1 else None


def deals_own_folds(cv: Any) -> bool:
    """Return whether `cv` leaves the choice of rows to `deal_folds`."""
    return isinstance(cv, str | Integral)


def deal_folds(
    n_rows: int,
    n_folds: int,
    strata: np.ndarray | None,
    groups: np.ndarray | None,
    rng: np.random.Generator,
) -> np.ndarray:
    """Deal rows, or whole groups, to the folds in turn, one class after another.

    A class that lands in a single fold is never held out, so every member learns it.
    """
    units = np.arange(n_rows) if groups is None else pd.factorize(groups)[0]
    order = rng.permutation(units.max() + 1)
    # By size, so that the folds get equal numbers of rows.
    order = order[np.argsort(np.bincount(units)[order], kind="stable")]
    if strata is not None:
        # A group goes with its rarest class, which has the most need to be spread out.
        rank = np.argsort(np.argsort(np.bincount(strata), kind="stable"))[strata]
        rarest = np.full(len(order), rank.max())
        np.minimum.at(rarest, units, rank)
        order = order[np.argsort(rarest[order], kind="stable")]
    dealt = np.empty(len(order), np.int64)
    dealt[order] = np.arange(len(order)) % n_folds
    folds = dealt[units]
    classes = np.zeros(n_rows, np.int64) if strata is None else strata
    cells = np.bincount(classes * n_folds + folds, minlength=(classes.max() + 1) * n_folds)
    confined = np.count_nonzero(cells.reshape(-1, n_folds), axis=1) == 1
    return np.where(np.isin(units, units[confined[classes]]), NEVER_HELD, folds)


def _mark(rows: Any, n_rows: int) -> np.ndarray:
    marks = np.zeros(n_rows, bool)
    try:
        marks[rows] = True
    except IndexError as error:
        raise ValueError(f"cv must hold positions among the {n_rows} rows: {error}.") from None
    return marks
