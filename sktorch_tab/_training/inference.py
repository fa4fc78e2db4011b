"""A trained module's outputs, a chunk of rows at a time."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sktorch_tab._inputs.rows import Inputs, batch_of, values_per_row
from sktorch_tab._training.batches import EncodedRows, as_tensor
from sktorch_tab.nn._members import ALL, MemberModule
from sktorch_tab.nn._remembered import remembered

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
