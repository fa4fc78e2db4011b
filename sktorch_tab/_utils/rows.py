"""Containers of rows, and how to take some rows from any of them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

# What a module's `forward` takes, by keyword.
Inputs = dict[str, Any]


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

    def each(self) -> Iterator[np.ndarray]:
        """Yield the values of each row."""
        for start, length in zip(self.starts.tolist(), self.lengths.tolist(), strict=True):
            yield self.values[start : start + length]

    def chunks(self, n_values: int = 2**18, max_rows: int = 2**16) -> Iterator[Self]:
        """Yield the rows in order, in chunks that hold at most `n_values` once they are padded."""
        start = 0
        n_steps = n_values // math.prod(self.values.shape[1:])
        while start < len(self):
            most = min(max_rows, n_steps // max(self.lengths[start], 1))
            longest = np.maximum.accumulate(self.lengths[start : start + most])
            n_rows = max(1, int(np.sum(longest * np.arange(1, len(longest) + 1) <= n_steps)))
            yield self[start : start + n_rows]
            start += n_rows

    def packed(self) -> Ragged:
        """Return the rows with no unused values between them."""
        starts = np.cumsum(self.lengths) - self.lengths
        steps = np.arange(self.lengths.sum()) + np.repeat(self.starts - starts, self.lengths)
        return replace(self, values=self.values[steps], starts=starts)

    def padded(self) -> np.ndarray:
        """Return the rows as one array, as wide as the longest."""
        array = np.full(self.shape, self.padding, self.values.dtype)
        array[np.arange(array.shape[1]) < self.lengths[:, None]] = self.packed().values
        return array


def take_inputs(inputs: Inputs, rows: Any) -> Inputs:
    """Return these rows of each input."""
    return {name: data[rows] for name, data in inputs.items()}


def is_tokens(name: str) -> bool:
    """Return whether this input has a value for each token."""
    return name.startswith("token")


def batch_of(inputs: Inputs, rows: Any) -> dict[str, np.ndarray]:
    """Return these rows as arrays. Tokens stay end to end, since one text may be very long."""
    batch = take_inputs(inputs, rows)
    starts = {}
    if "tokens" in batch:
        tokens = batch["tokens"].packed()
        weights = batch["token_weights"].packed()
        starts = {"token_starts": tokens.starts.astype(tokens.values.dtype)}
        batch |= {"tokens": tokens.values, "token_weights": weights.values}
    return {n: d.padded() if isinstance(d, Ragged) else d for n, d in batch.items()} | starts


def values_per_row(inputs: Inputs) -> int:
    """Return how many values a row of `batch_of` has on average, and at least one."""
    n_values = sum(
        math.ceil(data.lengths.mean()) if is_tokens(name) else math.prod(data.shape[1:])
        for name, data in inputs.items()
    )
    return max(1, n_values)


def is_list(X: Any) -> bool:
    """Return whether `X` holds one object for each row, such as a sequence or an image."""
    return isinstance(X, list | tuple | pd.Series) or (
        isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 1
    )


def take(data: Any, rows: Any) -> Any:
    """Return the rows at these positions, or None for None."""
    if data is None:
        return None
    return data.iloc[rows] if isinstance(data, pd.DataFrame | pd.Series) else data[rows]
