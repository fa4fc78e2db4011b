"""Runs a trained module on encoded rows, a chunk at a time, for predictions and calibration."""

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

# Chunks are small enough for their activations to stay in the processor's cache. The number of
# rows is not a power of two, because then the features would all map to the same cache sets.
CHUNK_ROWS = 1008
CHUNK_VALUES = 2**17
GPU_CHUNK_FACTOR = 32
# Inputs of up to this many values are predicted in float64. That is cheap at this size, and it
# keeps float32 rounding from making a row's prediction depend on the other rows in the call.
SMALL_REQUEST = 4096
# From this many rows on, it pays to build lookup tables with `for_many_rows`.
MANY_ROWS = 512
KEPT_BYTES = 2**25
DISAGREEMENT_ROWS = 1024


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
    """Apply `function`, which maps a chunk to (values, rows), and return (rows, values)."""
    n_rows = len(inputs["X"])
    width = values_per_row(inputs)
    chunk = chunk_rows(width)
    is_small = n_rows * width <= SMALL_REQUEST
    dtype = torch.float64 if is_small else module.dtype
    if is_small:
        module = module.in_float64()
        device = "cpu"
    elif device != "cpu":
        module = _uploaded(module, device)
        chunk *= GPU_CHUNK_FACTOR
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
    """Stop the allocator from returning each chunk's memory to the system, only to ask again.

    Fresh memory causes page faults. glibc keeps free memory up to twice the size of the largest
    block that has been freed, so this frees a large one. It is never written, and so costs nothing.
    """
    np.empty(KEPT_BYTES // 2, np.uint8)


def chunk_rows(width: int) -> int:
    """Return how many rows of `width` values to predict at a time."""
    return max(1, min(CHUNK_ROWS, CHUNK_VALUES // width))


def held_out_outputs(module: MemberModule, held_out: EncodedRows, device: str) -> np.ndarray:
    """Return each held-out row's outputs from the members that never trained on it."""
    parts = [
        module_outputs(
            module, {name: data[rows] for name, data in held_out.inputs.items()}, device, members
        )
        for rows, members in held_out.parts
    ]
    return np.concatenate(parts)


def calibration_data(
    module: MemberModule,
    covariates_of: Callable[[Inputs], tuple[list[np.ndarray], list[np.ndarray]]],
    rows: EncodedRows,
    held_out: EncodedRows | None,
    device: str,
    *,
    fit_slope: bool,
    fit_intercept: bool,
) -> CalibrationData:
    """Return what a head needs to calibrate a network that was trained on `rows`."""

    def covariates() -> tuple[list[np.ndarray], list[np.ndarray]]:
        assert held_out
        positions = held_out.positions
        numbers, codes = covariates_of(held_out.inputs)
        return [values[positions] for values in numbers], [values[positions] for values in codes]

    held_predictions = None
    if held_out:
        held_predictions = Predictions(
            held_out_outputs(module, held_out, device), held_out.y, held_out.sample_weights
        )
    return CalibrationData(
        held_out=held_predictions,
        whole=lambda: predicted(module, rows, device),
        covariates=covariates,
        disagreement=cache(lambda: _disagreement(module, rows, device)),
        fit_slope=fit_slope,
        fit_intercept=fit_intercept,
    )


def predicted(module: MemberModule, rows: EncodedRows, device: str) -> Predictions:
    """Return the whole network's outputs for rows that are all in use."""
    return Predictions(
        module_outputs(module, rows.inputs, device), rows.targets, rows.sample_weights
    )


def _disagreement(module: MemberModule, rows: EncodedRows, device: str) -> np.ndarray:
    """Return, for each output, a single member's variance divided by that of the members' mean.

    A held-out row is predicted by one member, which is noisier than the mean that users get. That
    noise makes a calibration slope fitted to held-out rows too small by this ratio.
    """
    if module.n_members == 1:
        return np.ones(1)
    some = np.s_[:: 1 + len(rows) // DISAGREEMENT_ROWS]
    inputs = {name: data[some] for name, data in rows.inputs.items()}
    each = by_chunks(
        lambda m, batch: m.member_outputs(**batch).flatten(0, 1), module, inputs, device
    )
    each = each.reshape(len(each), module.n_members, -1)
    weights = rows.sample_weights.shares[some]
    each -= np.average(each, 0, weights)
    return (weights @ (each**2).mean(1) + 1e-12) / (weights @ each.mean(1) ** 2 + 1e-12)
