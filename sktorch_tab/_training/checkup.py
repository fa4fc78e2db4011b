"""What a trained network shows of itself, gathered for its head."""

from functools import cache

import numpy as np

from sktorch_tab._heads.head import Checkup, Outcome
from sktorch_tab._inputs.encoder import Encoder
from sktorch_tab._training.batches import EncodedRows
from sktorch_tab._training.inference import by_chunks, held_out_outputs, module_outputs
from sktorch_tab.nn._members import MemberModule

_SAMPLE_ROWS = 1024


def check_up(
    module: MemberModule,
    encoder: Encoder,
    rows: EncodedRows,
    held: EncodedRows | None,
    device: str,
    *,
    may_stretch: bool,
    may_balance: bool,
) -> Checkup:
    """Return the checkup of a network that learnt from `rows`."""

    def clues() -> tuple[list[np.ndarray], list[np.ndarray]]:
        assert held
        positions = held.positions
        numbers, codes = encoder.clues(held.inputs)
        return [values[positions] for values in numbers], [values[positions] for values in codes]

    return Checkup(
        held=Outcome(held_out_outputs(module, held, device), held.y, held.evidence)
        if held
        else None,
        whole=lambda: outcome(module, rows, device),
        clues=clues,
        disagreement=cache(lambda: _disagreement(module, rows, device)),
        may_stretch=may_stretch,
        may_balance=may_balance,
    )


def outcome(module: MemberModule, rows: EncodedRows, device: str) -> Outcome:
    """Return the whole network's outputs for rows that are all in use."""
    return Outcome(module_outputs(module, rows.inputs, device), rows.targets, rows.evidence)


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
