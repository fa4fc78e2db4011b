"""Rows to train on, and the loader that cuts batches from whole tensors."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from skorch.dataset import Dataset
from torch import Tensor

from sktorch_tab._inputs.evidence import Evidence
from sktorch_tab._inputs.rows import Inputs, Ragged, take
from sktorch_tab._training.splits import Splits
from sktorch_tab.nn._members import ALL

# Rows are gathered and sent to the device in blocks of about this many values.
BLOCK_VALUES = 2**21
# Data stays on a GPU if it takes no more than this share of the free memory.
RESIDENT_SHARE = 0.5


class MemberRows(NamedTuple):
    """Some rows of a `EncodedRows`, and the members that are judged on them."""

    positions: np.ndarray
    members: slice


@dataclass(frozen=True, eq=False)
class EncodedRows(Dataset):
    """Encoded rows, of which `parts` are in use. `trains` marks each member's share of them."""

    inputs: Inputs
    targets: np.ndarray
    weights: np.ndarray | None
    parts: list[MemberRows]
    trains: np.ndarray | None = None
    copies: np.ndarray | None = None
    groups: np.ndarray | None = None
    # A factor on the outputs before the loss, and then an offset: (rows, 2, outputs).
    offsets: np.ndarray | None = None

    @classmethod
    def whole(
        cls,
        inputs: Inputs,
        targets: np.ndarray,
        weights: np.ndarray | None,
        copies: np.ndarray | None = None,
    ) -> "EncodedRows":
        """Use every row for every member."""
        return cls(
            inputs, targets, weights, [MemberRows(np.arange(len(targets)), ALL)], copies=copies
        )

    def split(self, splits: Splits, n_members: int) -> tuple["EncodedRows", "EncodedRows"]:
        """Return the rows to train on and those held out."""
        n_splits = len(splits.held)
        used = [MemberRows(np.flatnonzero(splits.trains.any(1)), ALL)]
        trains = splits.trains[:, np.arange(n_members) % n_splits] if n_splits > 1 else None
        held = [
            MemberRows(rows, slice(split, None, n_splits)) for split, rows in enumerate(splits.held)
        ]
        return replace(self, parts=used, trains=trains), replace(self, parts=held)

    @property
    def positions(self) -> np.ndarray:
        """The rows in use, in the order in which an unshuffled loader gives them."""
        return np.concatenate([part.positions for part in self.parts])

    def in_use(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the targets and the weights at `positions`."""
        rows = self.positions
        return self.targets[rows], None if self.weights is None else self.weights[rows]

    @cached_property
    def evidence(self) -> Evidence:
        """How much the rows at `positions` can tell."""
        return self.evidence_at(self.positions)

    def evidence_at(self, rows: np.ndarray) -> Evidence:
        """Return how much these rows can tell."""
        return Evidence.of(
            len(rows), *(take(data, rows) for data in (self.weights, self.copies, self.groups))
        )

    # skorch's scoring callbacks ask a dataset for these two.
    @property
    def X(self) -> "EncodedRows":
        return self

    @property
    def y(self) -> np.ndarray:
        return self.in_use()[0]

    def __len__(self) -> int:
        return sum(len(part.positions) for part in self.parts)

    def __getitem__(self, index: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
        rows = self.positions[[index]]
        inputs = {name: dense(data[rows])[0] for name, data in self.inputs.items()}
        return inputs, self.targets[rows[0]]


class WeightedBatch(tuple):
    """skorch's pair of inputs and targets, which also knows who is trained on it and how much."""

    weights: Tensor | None = None  # Of shape (members or 1, rows), and 1 on average.
    members: slice = ALL
    offsets: Tensor | None = None  # As in `EncodedRows`.

    def with_offsets(self, outputs: Tensor) -> Tensor:
        """Return outputs, whose last axes are the outputs and the rows, as the loss takes them."""
        return (
            outputs
            if self.offsets is None
            else outputs * self.offsets[:, 0].T + self.offsets[:, 1].T
        )


class Loader:
    """Batches of `EncodedRows`, shuffled if there is a generator to shuffle with."""

    def __init__(
        self,
        dataset: EncodedRows,
        batch_size: int,
        device: str = "cpu",
        dtype: torch.dtype = torch.float32,
        rng: np.random.Generator | None = None,
    ) -> None:
        self.rows, self.device, self.rng = dataset, torch.device(device), rng
        self.batch_size = batch_size
        targets = dataset.targets
        arrays = {**dataset.inputs, "_targets": targets, **_weight_factors(dataset)}
        arrays |= {} if dataset.offsets is None else {"_offsets": dataset.offsets}
        resident = _fits(arrays, self.device)
        self.data = {
            name: data
            if isinstance(data, Ragged)
            else as_tensor(data, self.device if resident else "cpu")
            for name, data in arrays.items()
        }
        self.dtype = dtype
        n_batches = BLOCK_VALUES // (values_per_row(arrays) * batch_size)
        self.block_size = batch_size * max(n_batches, 1)
        self.norms: Any = self.data.pop("_norms", None)

    def __len__(self) -> int:
        return sum(-(-len(part.positions) // self.batch_size) for part in self.rows.parts)

    def __iter__(self) -> Iterator[WeightedBatch]:
        for positions, members in self.rows.parts:
            order = self.rng.permutation(positions) if self.rng else positions
            for start in range(0, len(order), self.block_size):
                yield from self._batches(order[start : start + self.block_size], members)

    def _batches(self, rows: np.ndarray, members: slice) -> Iterator[WeightedBatch]:
        block = {name: self._gather(data, rows) for name, data in self.data.items()}
        factors = [block.pop(name) for name in ("_weights", "_trains") if name in block]
        weights: Any = [None] * len(rows)
        if factors:
            product = self.norms.to(self.device, self.dtype, non_blocking=True)
            for factor in factors:
                product = product * factor
            weights = product.T.contiguous().split(self.batch_size, 1)
        targets = block.pop("_targets").split(self.batch_size)
        inputs = {name: tensor.split(self.batch_size) for name, tensor in block.items()}
        for index, target in enumerate(targets):
            batch = WeightedBatch(({name: parts[index] for name, parts in inputs.items()}, target))
            batch.offsets = batch[0].pop("_offsets", None)
            batch.weights, batch.members = weights[index], members
            yield batch

    def _gather(self, data: Tensor | Ragged, rows: np.ndarray) -> Tensor:
        if isinstance(data, Ragged):
            block = torch.from_numpy(data[rows].padded())
        else:
            block = data.index_select(0, torch.from_numpy(rows).to(data.device, non_blocking=True))
        dtype = self.dtype if block.is_floating_point() else block.dtype
        return block.to(self.device, dtype, non_blocking=True)


def dense(data: np.ndarray | Ragged) -> np.ndarray:
    """Return rows as one array."""
    return data.padded() if isinstance(data, Ragged) else data


def as_tensor(array: np.ndarray, device: Any) -> Tensor:
    """Return `array` on `device`, sharing its memory where torch can."""
    shareable = array.flags.writeable and min(array.strides, default=0) >= 0
    return torch.from_numpy(array if shareable else array.copy()).to(device)


def values_per_row(inputs: Inputs) -> int:
    """Return how many values a row has once padded, and at least one."""
    return max(1, sum(int(np.prod(data.shape[1:])) for data in inputs.values()))


def _weight_factors(rows: EncodedRows) -> dict[str, np.ndarray]:
    """Return the factors of each row's weight for each member, which averages one."""
    factors = {}
    if rows.weights is not None:
        factors["_weights"] = (rows.weights / rows.weights[rows.positions].mean())[:, None]
    if rows.trains is not None:
        factors["_trains"] = rows.trains
        weights = factors.get("_weights", np.ones((len(rows.trains), 1)))[:, 0]
        totals = np.array([weights[marks].sum() for marks in rows.trains.T])
        factors["_norms"] = len(rows) / np.maximum(totals, 1e-12)
    elif factors:
        factors["_norms"] = np.ones(1)
    return factors


def _fits(arrays: Inputs, device: torch.device) -> bool:
    if device.type != "cuda":
        return True
    size = sum(data.nbytes for data in arrays.values() if not isinstance(data, Ragged))
    return size <= RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]
