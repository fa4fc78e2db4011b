"""Containers of rows, and how to take some rows from any of them."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Ragged:
    """Rows of unequal length, stored end to end and padded only when a batch is made."""

    values: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    padding: float

    @classmethod
    def from_lengths(cls, values: np.ndarray, lengths: np.ndarray, padding: float) -> Self:
        """Cut `values` into consecutive rows."""
        return cls(values, np.cumsum(lengths) - lengths, lengths, padding)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape once padded."""
        return len(self), int(self.lengths.max(initial=1)), *self.values.shape[1:]

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, starts=self.starts[rows], lengths=self.lengths[rows])

    def packed(self) -> "Ragged":
        """Return the rows with no unused values between them."""
        starts = np.cumsum(self.lengths) - self.lengths
        steps = np.arange(self.lengths.sum()) + np.repeat(self.starts - starts, self.lengths)
        return replace(self, values=self.values[steps], starts=starts)

    def padded(self) -> np.ndarray:
        """Return the rows as one array, as wide as the longest."""
        array = np.full(self.shape, self.padding, self.values.dtype)
        array[np.arange(array.shape[1]) < self.lengths[:, None]] = self.packed().values
        return array


# What a module's `forward` takes, by keyword.
Inputs = dict[str, Any]


def take_inputs(inputs: Inputs, rows: Any) -> Inputs:
    """Return these rows of each input."""
    return {name: data[rows] for name, data in inputs.items()}


def take(data: Any, rows: Any) -> Any:
    """Return the rows at these positions, or None for None."""
    if data is None:
        return None
    return data.iloc[rows] if isinstance(data, pd.DataFrame | pd.Series) else data[rows]
