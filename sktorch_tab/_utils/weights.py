"""Targets and weights, checked but not yet encoded.

How much some rows can tell, given their weights and their copies.
"""

from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_array

from sktorch_tab._utils.records import from_native, is_native, with_usual_dtype


def read_target(y: Any, name: str = "y") -> np.ndarray:
    """Return `y` as an array with no gaps."""
    if y is None:
        raise ValueError(f"This estimator requires {name} to be passed, but the target y is None.")
    y = with_usual_dtype(y)
    if sparse.issparse(y):
        y = y.toarray()
    elif not isinstance(y, pd.DataFrame) and is_native(y):
        y = from_native(y, name).to_numpy()
    # NumPy would turn a NaN in a list of text into the label "nan".
    gaps = pd.isna(np.array(y, dtype=object) if isinstance(y, list | tuple) else np.asarray(y))
    y = np.asarray(y)
    if y.ndim not in (1, 2):
        raise ValueError(f"{name} must have one or two dimensions. Got shape {y.shape}.")
    if gaps.any():
        raise ValueError(
            f"Input {name} contains NaN: the target is missing at position "
            f"{np.nonzero(gaps)[0][0]}. Drop the rows that have no target."
        )
    if y.dtype == object and not isinstance(y.flat[0] if y.size else "", str | Decimal):
        y = pd.Series(y.ravel()).infer_objects().to_numpy().reshape(y.shape)
    return check_array(y, dtype=None, ensure_2d=False, input_name=name)


def read_weights(weights: Any, n_rows: int, name: str = "sample_weight") -> np.ndarray | None:
    """Return one weight for each row, or None for equal weights."""
    if weights is None:
        return None
    if np.isscalar(weights):
        weights = np.full(n_rows, weights)
    weights = with_usual_dtype(weights)
    weights = check_array(weights, dtype=np.float64, ensure_2d=False, input_name=name)
    if weights.shape != (n_rows,):
        raise ValueError(f"{name} has shape {weights.shape}; expected ({n_rows},).")
    if weights.min() < 0:
        raise ValueError(f"Negative values in {name}, such as {weights.min():g}, are not allowed.")
    if not weights.any():
        raise ValueError(f"{name} is zero in every row. At least one weight must be positive.")
    return weights


# Groups count as single rows once they raise a standard error by this factor.
CLUSTERED, MIN_GROUPS = 1.4, 3
# A tail's quantile needs about this many rows, so that many share the highest weight.
HEAVIEST_ROWS = 50


@dataclass(frozen=True)
class SampleWeights:
    """Rows whose `shares` sum to one. Those with the same number in `duplicates` count as one."""

    shares: np.ndarray
    duplicates: np.ndarray | None
    groups: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        n_rows: int,
        weights: np.ndarray | None,
        duplicates: np.ndarray | None,
        groups: np.ndarray | None = None,
    ) -> Self:
        """Return the evidence of rows with these weights."""
        shares = np.full(n_rows, 1 / n_rows) if weights is None else weights / weights.sum()
        return cls(shares, None if duplicates is None else pd.factorize(duplicates)[0], groups)

    def clustered(self, values: np.ndarray) -> SampleWeights:
        """Return evidence in which groups are copies, if their rows are alike in `values`."""
        if self.groups is None or len(np.unique(self.groups)) < MIN_GROUPS:
            return self
        grouped = SampleWeights(self.shares, pd.factorize(self.groups)[0])
        return grouped if grouped.error(values) > CLUSTERED * self.error(values) else self

    def trimmed(self) -> SampleWeights:
        """Return evidence in which no few rows outweigh all the others."""
        if self.n_rows >= 2 * HEAVIEST_ROWS:
            return self
        shares = self.shares.clip(max=np.sort(self.shares)[-HEAVIEST_ROWS:][0])
        return replace(self, shares=shares / shares.sum())

    @property
    def n_rows(self) -> float:
        """How many independent rows of equal weight would tell as much (Kish 1965)."""
        return float(1 / (self._merged(self.shares) ** 2).sum())

    def mean(self, values: np.ndarray) -> float:
        """Return the weighted mean of one value for each row."""
        return float(self.shares @ values)

    def error(self, values: np.ndarray) -> float:
        """Return the standard error of `mean`."""
        deviations = self._merged(self.shares * (values - self.mean(values)))
        # A row that outweighs the rest draws the mean to itself, and so hides its deviation.
        unhidden = deviations / np.maximum(1 - self._merged(self.shares), 1e-9)
        return float(np.linalg.norm(unhidden))

    def _merged(self, values: np.ndarray) -> np.ndarray:
        return values if self.duplicates is None else np.bincount(self.duplicates, values)
