"""How much some rows can tell, given their weights and their copies."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

# Groups count as single rows once they raise a standard error by this factor.
CLUSTERED, MIN_GROUPS = 1.4, 3
# A tail's quantile needs about this many rows, so that many share the highest weight.
HEAVIEST_ROWS = 50


@dataclass(frozen=True)
class Evidence:
    """Rows whose `shares` sum to one. Those with the same number in `copies` count as one."""

    shares: np.ndarray
    copies: np.ndarray | None
    groups: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        n_rows: int,
        weights: np.ndarray | None,
        copies: np.ndarray | None,
        groups: np.ndarray | None = None,
    ) -> Self:
        """Return the evidence of rows with these weights."""
        shares = np.full(n_rows, 1 / n_rows) if weights is None else weights / weights.sum()
        return cls(shares, None if copies is None else pd.factorize(copies)[0], groups)

    def clustered(self, values: np.ndarray) -> Evidence:
        """Return evidence in which groups are copies, if their rows are alike in `values`."""
        if self.groups is None or len(np.unique(self.groups)) < MIN_GROUPS:
            return self
        grouped = Evidence(self.shares, pd.factorize(self.groups)[0])
        return grouped if grouped.error(values) > CLUSTERED * self.error(values) else self

    def trimmed(self) -> Evidence:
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
        return values if self.copies is None else np.bincount(self.copies, values)
