"""The rows given to `fit`, and the choice of those to hold out."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from sktorch_tab._core.parameters import is_auto
from sktorch_tab._training.splits import SINGLE_MEMBER_FOLDS, Splits, assign_folds, uses_own_folds
from sktorch_tab._utils.records import with_usual_dtype
from sktorch_tab._utils.rows import take
from sktorch_tab._utils.weights import read_target, read_weights


@dataclass(frozen=True)
class RawRows:
    """Rows that were checked but not encoded."""

    X: Any
    y: np.ndarray
    weights: np.ndarray | None
    groups: np.ndarray | None = None

    @classmethod
    def read(cls, X: Any, y: Any, weights: Any, groups: Any = None, suffix: str = "") -> Self:
        """Check the target, weights and groups against `X`. `suffix` ends the names in errors."""
        n_rows = X.shape[0]
        y = read_target(y, f"y{suffix}")
        if len(y) != n_rows:
            raise ValueError(
                f"Found input variables with inconsistent numbers of samples: X{suffix} has "
                f"{n_rows} rows and y{suffix} has {len(y)}."
            )
        if groups is not None:
            groups = np.asarray(with_usual_dtype(groups))
            if groups.shape not in [(n_rows,), (n_rows, 1)] or pd.isna(groups).any():
                raise ValueError(f"groups must name one group for each of the {n_rows} rows.")
            groups = pd.factorize(groups.ravel(), sort=True)[0]
        return cls(X, y, read_weights(weights, n_rows, f"sample_weight{suffix}"), groups)

    @property
    def counted(self) -> np.ndarray:
        """Marks the rows whose weight is not zero."""
        return np.ones(len(self.y), bool) if self.weights is None else self.weights > 0

    def without_weightless(self) -> RawRows:
        """Return the rows whose weight is not zero."""
        return self if self.counted.all() else self[np.flatnonzero(self.counted)]

    def __getitem__(self, rows: np.ndarray) -> RawRows:
        return RawRows(*(take(data, rows) for data in (self.X, self.y, self.weights, self.groups)))


def hold_out(
    cv: Any,
    rows: RawRows,
    validation_groups: np.ndarray | None,
    strata: np.ndarray | None,
    n_members: int,
    rng: np.random.Generator,
) -> tuple[Splits | None, np.ndarray | None]:
    """Return the splits of the weighted rows, and any folds that target encoding may use."""
    counted = rows.counted
    if cv is not None and not uses_own_folds(cv):
        given = Splits.from_cv(cv, rows.X, rows.y, rows.groups, counted, n_members)
        return given, given.folds()
    n_folds = cv
    if cv is None or is_auto(cv):
        n_folds = n_members if n_members > 1 else SINGLE_MEMBER_FOLDS
    n_rows = int(counted.sum())
    folds = assign_folds(n_rows, min(n_folds, n_rows), strata, validation_groups, rng)
    splits = None if cv is None else Splits.from_folds(folds, n_members)
    return splits, folds - folds.min()
