"""A trained module's outputs, a chunk of rows at a time.

What a trained network shows of itself, gathered for its head.
"""

from collections.abc import Callable
from copy import deepcopy
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sktorch_tab._heads.head import CalibrationData, Predictions
from sktorch_tab._layers.members import ALL, MemberModule
from sktorch_tab._layers.tensors import remembered
from sktorch_tab._training.loader import EncodedRows, as_tensor
from sktorch_tab._utils.rows import Inputs, batch_of, values_per_row

# A chunk's activations should stay in the processor's cache.
# Rows that lie a power of two apart would compete for the same few places in it.
CHUNK_ROWS = 1008
CHUNK_VALUES = 2**17
GPU_CHUNK_FACTOR = 32
# Up to here float64 costs next to nothing, and a row's answer is the same among any others.
SMALL_REQUEST = 4096
MANY_ROWS = 512
KEPT_BYTES = 2**25


def module_outputs(
    module: MemberModule, inputs: Inputs, device: str, members: slice = ALL
) -> np.ndarray:
    """Return the mean outputs of `members`, of shape (rows, outputs)."""

    def mean(module: MemberModule, batch: dict[str, Tensor]) -> Tensor:
        return module.member_outputs(**batch, members=members).mean(0)

    return by_chunks(mean, module, inputs, device, members)


def by_chunks(
    function: Callable[[Any, dict[str, Tensor]], Tensor],
    module: MemberModule,
    inputs: Inputs,
    device: str,
    members: slice = ALL,
) -> np.ndarray:
    """Apply `function`, which gives (values, rows), in float32 or better: (rows, values)."""
    n_rows, width = len(inputs["X"]), values_per_row(inputs)
    chunk = chunk_rows(width)
    if is_small := n_rows * width <= SMALL_REQUEST:
        module, dtype, device = module.in_float64(), torch.float64, "cpu"
    elif device != "cpu":
        module, dtype, chunk = _uploaded(module, device), module.dtype, chunk * GPU_CHUNK_FACTOR
    else:
        dtype = module.dtype
    outputs = []
    with torch.inference_mode():
        if n_rows >= MANY_ROWS and not is_small:
            module = module.for_many_rows(members, n_rows)
            _keep_freed_memory()
        for start in range(0, n_rows, chunk):
            batch = {
                name: as_tensor(values, device)
                for name, values in batch_of(inputs, slice(start, start + chunk)).items()
            }
            batch = {
                name: x.to(dtype=dtype) if x.is_floating_point() else x for name, x in batch.items()
            }
            outputs.append(function(module, batch))
        joined = torch.cat(outputs, 1) if len(outputs) > 1 else outputs[0]
        result = joined.cpu().numpy().T.astype(np.float64, order="C")
    if not np.isfinite(result).all():
        row = np.nonzero(~np.isfinite(result))[0][0]
        raise ValueError(f"Row {row} of X holds values so far from those of fit that it overflows.")
    return result


def _uploaded(module: MemberModule, device: str) -> MemberModule:
    """Return a copy of `module` on a GPU, which later requests share."""
    weights = [*module.state_dict().values()]
    return remembered(module, device, weights, lambda: deepcopy(module).to(device))


def _keep_freed_memory() -> None:
    """Spare each chunk the page faults of fresh memory, which can double the time.

    glibc hands free memory back to the system beyond twice the largest block that it has freed.
    This block is never touched, so it takes up none.
    """
    np.empty(KEPT_BYTES // 2, np.uint8)


def chunk_rows(width: int) -> int:
    """Return how many rows of `width` values to predict at a time."""
    return max(1, min(CHUNK_ROWS, CHUNK_VALUES // width))


def held_out_outputs(module: MemberModule, held: EncodedRows, device: str) -> np.ndarray:
    """Return each held-out row's outputs from the members that never trained on it."""
    parts = [
        module_outputs(
            module, {name: data[rows] for name, data in held.inputs.items()}, device, members
        )
        for rows, members in held.parts
    ]
    return np.concatenate(parts)


_SAMPLE_ROWS = 1024


def calibration_data(
    module: MemberModule,
    covariates_of: Callable[[Inputs], tuple[list[np.ndarray], list[np.ndarray]]],
    rows: EncodedRows,
    held: EncodedRows | None,
    device: str,
    *,
    may_stretch: bool,
    may_balance: bool,
) -> CalibrationData:
    """Return the checkup of a network that learnt from `rows`."""

    def covariates() -> tuple[list[np.ndarray], list[np.ndarray]]:
        assert held
        positions = held.positions
        numbers, codes = covariates_of(held.inputs)
        return [values[positions] for values in numbers], [values[positions] for values in codes]

    return CalibrationData(
        held=Predictions(held_out_outputs(module, held, device), held.y, held.evidence)
        if held
        else None,
        whole=lambda: predicted(module, rows, device),
        covariates=covariates,
        disagreement=cache(lambda: _disagreement(module, rows, device)),
        may_stretch=may_stretch,
        may_balance=may_balance,
    )


def predicted(module: MemberModule, rows: EncodedRows, device: str) -> Predictions:
    """Return the whole network's outputs for rows that are all in use."""
    return Predictions(module_outputs(module, rows.inputs, device), rows.targets, rows.evidence)


def _disagreement(module: MemberModule, rows: EncodedRows, device: str) -> np.ndarray:
    """A held-out row is judged by one member, whose own noise flattens a slope by this factor."""
    if module.n_members == 1:
        return np.ones(1)
    some = np.s_[:: 1 + len(rows) // _SAMPLE_ROWS]
    inputs = {name: data[some] for name, data in rows.inputs.items()}
    each = by_chunks(
        lambda m, batch: m.member_outputs(**batch).flatten(0, 1), module, inputs, device
    )
    each, shares = each.reshape(len(each), module.n_members, -1), rows.evidence.shares[some]
    each -= np.average(each, 0, shares)
    return (shares @ (each**2).mean(1) + 1e-12) / (shares @ each.mean(1) ** 2 + 1e-12)
