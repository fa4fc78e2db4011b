"""Checking targets and sample weights, and weighted means with their standard errors."""

from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_array

from sktorch_tab._utils.records import from_native, is_native, with_usual_dtype

# The rows of a group count as one observation if that raises a standard error by this factor.
CLUSTERED = 1.4
MIN_GROUPS = 3
# A quantile in a tail needs about this many rows, so `trimmed` gives that many the top weight.
HEAVIEST_ROWS = 50


def read_target(y: Any, name: str = "y") -> np.ndarray:
    """Return `y` as an array, after checking that no value is missing."""
    if y is None:
        raise ValueError(f"This estimator requires {name} to be passed, but the target y is None.")
    y = with_usual_dtype(y)
    if sparse.issparse(y):
        y = y.toarray()
    elif not isinstance(y, pd.DataFrame) and is_native(y):
        y = from_native(y, name).to_numpy()
    # NumPy would turn a NaN in a list of text into the label "nan".
    is_missing = pd.isna(np.asarray(y, dtype=object if isinstance(y, list | tuple) else None))
    y = np.asarray(y)
    if y.ndim not in (1, 2):
        raise ValueError(f"{name} must have one or two dimensions. Got shape {y.shape}.")
    if is_missing.any():
        raise ValueError(
            f"Input {name} contains NaN: the target is missing at position "
            f"{np.nonzero(is_missing)[0][0]}. Drop the rows that have no target."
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


@dataclass(frozen=True)
class SampleWeights:
    """Row weights (`shares`) that sum to one. Rows with one number in `duplicates` count once."""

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
        """Normalise `weights`. None gives equal weights."""
        shares = np.full(n_rows, 1 / n_rows) if weights is None else weights / weights.sum()
        return cls(shares, None if duplicates is None else pd.factorize(duplicates)[0], groups)

    def clustered(self, values: np.ndarray) -> SampleWeights:
        """Count each group as one observation, if its rows are correlated in `values`."""
        if self.groups is None or len(np.unique(self.groups)) < MIN_GROUPS:
            return self
        grouped = SampleWeights(self.shares, pd.factorize(self.groups)[0])
        return grouped if grouped.error(values) > CLUSTERED * self.error(values) else self

    def trimmed(self) -> SampleWeights:
        """Cap the largest weights, if a few rows dominate the effective sample size."""
        if self.n_rows >= 2 * HEAVIEST_ROWS:
            return self
        shares = self.shares.clip(max=np.sort(self.shares)[-HEAVIEST_ROWS:][0])
        return replace(self, shares=shares / shares.sum())

    @property
    def n_rows(self) -> float:
        """The effective sample size, `1 / sum(weight**2)` (Kish 1965)."""
        return float(1 / (self._merged(self.shares) ** 2).sum())

    def mean(self, values: np.ndarray) -> float:
        """Return the weighted mean of one value for each row."""
        return float(self.shares @ values)

    def error(self, values: np.ndarray) -> float:
        """Return the standard error of `mean`."""
        deviations = self._merged(self.shares * (values - self.mean(values)))
        # A heavy row pulls the mean towards itself, which shrinks its residual. Dividing by one
        # minus its leverage undoes that, as in the HC3 estimator.
        corrected = deviations / np.maximum(1 - self._merged(self.shares), 1e-9)
        return float(np.linalg.norm(corrected))

    def _merged(self, values: np.ndarray) -> np.ndarray:
        return values if self.duplicates is None else np.bincount(self.duplicates, values)
