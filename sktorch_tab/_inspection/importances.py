"""How much the loss rises when a raw column is shuffled among some rows."""

from dataclasses import replace

import numpy as np
import torch

from sktorch_tab._heads.head import Head
from sktorch_tab._inputs.blocks import Layout
from sktorch_tab._training.batches import EncodedRows, Loader, MemberRows
from sktorch_tab.nn._paths import Group, Path

# Rows times columns stay under this, within the limits below, so that a fit does not feel it.
MAX_CELLS = 2**15
MIN_ROWS, MAX_ROWS = 256, 8192
# A column's gain counts from this many standard errors on, and in full from one more.
DOUBT = 2.0


def importances(
    module: Path,
    head: Head,
    layout: Layout,
    rows: EncodedRows,
    n_columns: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return each column's share of the loss that shuffling adds."""
    inputs_of: dict[int, list[int]] = {}
    for place, block in enumerate(layout.dense):
        for column in block.columns:
            inputs_of.setdefault(column, []).append(place)
    groups: list[Group] = [*inputs_of.values(), *layout.token_ranges]
    n_rows = (
        int(np.clip(MAX_CELLS // max(len(inputs_of), 1), MIN_ROWS, MAX_ROWS)) // len(rows.parts) + 2
    )
    added, squares = np.zeros((2, n_columns))
    with torch.inference_mode():
        for positions, judged in rows.parts:
            member = slice(judged.start or 0, (judged.start or 0) + 1)
            some = replace(
                rows, parts=[MemberRows(rng.permutation(positions)[:n_rows], member)], trains=None
            )
            batch = next(iter(Loader(some, n_rows, dtype=module.dtype)))
            inputs, targets = batch.inputs, batch[1]
            sums = module.first_layer(**inputs, members=member)
            before = head.losses(module.finish(sums, member), targets, 0.0)
            credits = [(column, 1.0) for column in inputs_of] + _token_credits(
                module, layout, inputs, member
            )
            for (columns, shares), part in zip(
                credits, module.parts(groups, **inputs, members=member), strict=True
            ):
                # The rows are in random order already, so each takes the values of the one before.
                after = head.losses(
                    module.finish(sums + (part.roll(1, 2) - part), member), targets, 0.0
                )
                rises = (after - before) * (1 if batch.weights is None else batch.weights)
                np.add.at(added, columns, shares * float(rises.sum()))
                np.add.at(squares, columns, shares**2 * float(rises.square().sum()))
    beliefs = (added / (np.sqrt(squares) + 1e-300) - DOUBT).clip(0, 1)
    added = (added * beliefs if beliefs.any() else added).clip(0)
    return added / (added.sum() or 1)


def _token_credits(
    module: Path, layout: Layout, inputs: dict[str, torch.Tensor], member: slice
) -> list:
    """Return for each block of tokens its columns, and their shares by use and by strength."""
    if not layout.tokens:
        return []
    sizes = module.token_sizes(member).numpy()
    use = np.bincount(
        inputs["tokens"].flatten(), inputs["token_weights"].abs().flatten(), len(sizes)
    )
    effects = [(use * sizes + 1e-12)[tokens] for tokens in layout.token_ranges]
    return [(block.columns, e / e.sum()) for block, e in zip(layout.tokens, effects, strict=True)]
