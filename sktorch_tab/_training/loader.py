"""Rows to train on, and the loader that cuts batches from whole tensors."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from skorch.dataset import Dataset
from torch import Tensor

from sktorch_tab._layers.members import ALL
from sktorch_tab._training.splits import Splits
from sktorch_tab._utils.rows import Inputs, Ragged, batch_of, is_tokens, take, values_per_row
from sktorch_tab._utils.weights import SampleWeights

# Rows are gathered and sent to the device in blocks of about this many values.
BLOCK_VALUES = 2**21
# The data is kept on a GPU if it takes no more than this fraction of the free memory.
RESIDENT_SHARE = 0.5
# Each epoch is validated on a sample of this many held-out outputs, but of no fewer rows than this.
VALIDATED_OUTPUTS = 2**19
MIN_VALIDATED_ROWS = 4000


class MemberRows(NamedTuple):
    """The positions of some rows, and the members that are to be run on them."""

    positions: np.ndarray
    members: slice


@dataclass(frozen=True, eq=False)
class EncodedRows(Dataset):
    """Encoded inputs and targets, of which only the rows listed in `parts` are in use.

    So the training rows and the held-out rows can share their arrays. Where the members train on
    different rows, `trains` is a mask of shape (rows, members).
    """

    inputs: Inputs
    targets: np.ndarray
    weights: np.ndarray | None
    parts: list[MemberRows]
    trains: np.ndarray | None = None
    duplicates: np.ndarray | None = None
    groups: np.ndarray | None = None
    # Of shape (rows, 2, outputs). The loss is taken of outputs * offsets[:, 0] + offsets[:, 1].
    offsets: np.ndarray | None = None

    @classmethod
    def whole(
        cls,
        inputs: Inputs,
        targets: np.ndarray,
        weights: np.ndarray | None,
        duplicates: np.ndarray | None = None,
    ) -> EncodedRows:
        """Use every row for every member."""
        parts = [MemberRows(np.arange(len(targets)), ALL)]
        return cls(inputs, targets, weights, parts, duplicates=duplicates)

    def split(self, splits: Splits, n_members: int) -> tuple[EncodedRows, EncodedRows]:
        """Return the rows to train on and those held out."""
        n_splits = len(splits.held_out)
        used = [MemberRows(np.flatnonzero(splits.trains.any(1)), ALL)]
        trains = splits.trains[:, np.arange(n_members) % n_splits] if n_splits > 1 else None
        held_out = [
            MemberRows(rows, slice(split, None, n_splits))
            for split, rows in enumerate(splits.held_out)
        ]
        return replace(self, parts=used, trains=trains), replace(self, parts=held_out)

    def validation_sample(self, n_outputs: int) -> EncodedRows:
        """Return these rows, or a sample of each part if there are more than validation needs."""
        fraction = max(VALIDATED_OUTPUTS // n_outputs, MIN_VALIDATED_ROWS) / len(self)
        if fraction >= 1:
            return self
        rng = np.random.default_rng(0)
        parts = [
            MemberRows(np.sort(rng.permutation(rows)[: math.ceil(fraction * len(rows))]), members)
            for rows, members in self.parts
        ]
        return replace(self, parts=parts)

    @property
    def positions(self) -> np.ndarray:
        """The rows in use, in the order in which an unshuffled loader gives them."""
        return np.concatenate([part.positions for part in self.parts])

    def in_use(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the targets and the weights at `positions`."""
        rows = self.positions
        return self.targets[rows], None if self.weights is None else self.weights[rows]

    @cached_property
    def sample_weights(self) -> SampleWeights:
        """The sample weights and the effective sample size of the rows at `positions`."""
        return self.sample_weights_at(self.positions)

    def sample_weights_at(self, rows: np.ndarray) -> SampleWeights:
        """Return the sample weights and the effective sample size of these rows."""
        return SampleWeights.of(
            len(rows), *(take(data, rows) for data in (self.weights, self.duplicates, self.groups))
        )

    # skorch's scoring callbacks ask a dataset for these two.
    @property
    def X(self) -> EncodedRows:
        return self

    @property
    def y(self) -> np.ndarray:
        return self.in_use()[0]

    def __len__(self) -> int:
        return sum(len(part.positions) for part in self.parts)

    def __getitem__(self, index: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
        rows = self.positions[[index]]
        inputs = {name: _padded(data[rows])[0] for name, data in self.inputs.items()}
        return inputs, self.targets[rows[0]]


class WeightedBatch(tuple):
    """skorch's pair of inputs and targets, with the sample weights and the members to run."""

    # All inputs. The pair omits the tokens, since skorch requires equal lengths of its inputs.
    inputs: dict[str, Tensor]
    weights: Tensor | None = None  # Of shape (members or 1, rows), and 1 on average.
    members: slice = ALL
    offsets: Tensor | None = None  # As in `EncodedRows`.

    def with_offsets(self, outputs: Tensor) -> Tensor:
        """Apply the offsets to outputs whose last two axes are (outputs, rows)."""
        if self.offsets is None:
            return outputs
        return outputs * self.offsets[:, 0].T + self.offsets[:, 1].T


class Loader:
    """Yields batches of `EncodedRows`, which are shuffled if `rng` is given.

    torch's `DataLoader` fetches rows one by one, which takes longer than a small network's step.
    Loaders with the same `cache` send an array that they share to the device only once.
    """

    def __init__(
        self,
        dataset: EncodedRows,
        batch_size: int,
        device: str = "cpu",
        dtype: torch.dtype = torch.float32,
        rng: np.random.Generator | None = None,
        cache: dict[int, tuple[np.ndarray, Tensor]] | None = None,
    ) -> None:
        self.rows = dataset
        self.batch_size = batch_size
        self.device = torch.device(device)
        self.dtype = dtype
        self.rng = rng
        self.ragged = {n: data for n, data in dataset.inputs.items() if isinstance(data, Ragged)}
        arrays = {name: data for name, data in dataset.inputs.items() if name not in self.ragged}
        arrays |= {"_targets": dataset.targets, **_weight_factors(dataset)}
        if dataset.offsets is not None:
            arrays["_offsets"] = dataset.offsets
        cache = {} if cache is None else cache
        new = {id(array): array for array in arrays.values() if id(array) not in cache}
        home = self.device if _fits(new.values(), self.device) else "cpu"
        # The cache holds the array too. If it were freed, another array could get the same `id`.
        cache |= {key: (array, as_tensor(array, home)) for key, array in new.items()}
        self.data = {name: cache[id(array)][1] for name, array in arrays.items()}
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
        indices = torch.from_numpy(rows)
        block = {
            name: self._sent(data.index_select(0, indices.to(data.device, non_blocking=True)))
            for name, data in self.data.items()
        }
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
            own = {name: parts[index] for name, parts in inputs.items()}
            ragged = batch_of(self.ragged, rows[index * self.batch_size :][: self.batch_size])
            own |= {name: self._sent(torch.from_numpy(values)) for name, values in ragged.items()}
            offsets = own.pop("_offsets", None)
            batch = WeightedBatch(({n: x for n, x in own.items() if not is_tokens(n)}, target))
            batch.inputs = own
            batch.offsets = offsets
            batch.weights = weights[index]
            batch.members = members
            yield batch

    def _sent(self, block: Tensor) -> Tensor:
        dtype = self.dtype if block.is_floating_point() else block.dtype
        return block.to(self.device, dtype, non_blocking=True)


def as_tensor(array: np.ndarray, device: Any) -> Tensor:
    """Return `array` on `device`, sharing its memory where torch can."""
    shareable = array.flags.writeable and min(array.strides, default=0) >= 0
    return torch.from_numpy(array if shareable else array.copy()).to(device)


def _padded(data: np.ndarray | Ragged) -> np.ndarray:
    return data.padded() if isinstance(data, Ragged) else data


def _weight_factors(rows: EncodedRows) -> dict[str, np.ndarray]:
    """Return arrays whose product is each row's weight for each member, with a mean of one."""
    factors = {}
    if rows.weights is not None:
        factors["_weights"] = (rows.weights / rows.weights[rows.positions].mean())[:, None]
    if rows.trains is not None:
        factors["_trains"] = rows.trains
        weights = factors.get("_weights", np.ones((len(rows.trains), 1)))[:, 0]
        totals = np.array([weights[mask].sum() for mask in rows.trains.T])
        factors["_norms"] = len(rows) / np.maximum(totals, 1e-12)
    elif factors:
        factors["_norms"] = np.ones(1)
    return factors


def _fits(arrays: Iterable[np.ndarray], device: torch.device) -> bool:
    if device.type != "cuda":
        return True
    size = sum(array.nbytes for array in arrays)
    return size <= RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]
