"""How much the loss rises when a raw column is shuffled among some rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sktorch_tab._inputs.rows import Inputs
from sktorch_tab._inputs.tables import TableEncoder
from sktorch_tab._training.batches import Loader, Part, Rows
from sktorch_tab._training.losses import MemberLoss
from sktorch_tab.nn import EmbeddingMLP

# Rows times columns stay under this, within the limits below, so that a fit does not feel it.
MAX_CELLS = 2**16
MIN_ROWS, MAX_ROWS = 256, 2048
# A column's gain counts from this many standard errors on, and in full from one more.
DOUBT = 1.5


def added_losses(
    module: EmbeddingMLP,
    loss: MemberLoss,
    encoder: TableEncoder,
    rows: Rows,
    n_columns: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the loss that shuffling each column adds, up to a common factor."""
    sources, features = encoder.sources, dict[int, list[int]]()
    for feature, source in enumerate(module.sources):
        for column in sources[source] if source < len(sources) else ():
            features.setdefault(column, []).append(feature)
    n_rows = np.clip(MAX_CELLS // max(len(features), 1), MIN_ROWS, MAX_ROWS) // len(rows.parts) + 2
    added, squares = np.zeros((2, n_columns))
    with torch.inference_mode():
        for positions, judged in rows.parts:
            member = slice(judged.start or 0, (judged.start or 0) + 1)
            some = replace(
                rows, parts=[Part(rng.permutation(positions)[:n_rows], member)], trains=None
            )
            batch = next(iter(Loader(some, int(n_rows), dtype=module.dense.first.weight.dtype)))
            sums = module.first_layer(**batch[0], members=member)
            before = loss.eval()(module.dense.finish(sums, member), batch[1])
            weights = 1 if batch.weights is None else batch.weights
            for columns, shares, change in _shuffles(module, encoder, features, batch[0], member):
                after = loss(module.dense.finish(sums + change, member), batch[1])
                rises = (after - before) * weights
                np.add.at(added, columns, shares * float(rises.sum()))
                np.add.at(squares, columns, shares**2 * float(rises.square().sum()))
    sure = (added - DOUBT * np.sqrt(squares)).clip(0)
    # What stands out from chance keeps its whole value, so that the shares stay true.
    return added * np.minimum(sure / (np.sqrt(squares) + 1e-300), 1) if sure.any() else added


def _shuffles(
    module: EmbeddingMLP,
    encoder: TableEncoder,
    features: dict[int, list[int]],
    inputs: Inputs,
    member: slice,
) -> Iterator[tuple[int | np.ndarray, float | np.ndarray, Tensor]]:
    """Yield columns, their shares of the credit, and what shuffling them adds to the first layer.

    The rows are in random order already, so each takes the values of the one before it.
    """
    shared, own = module.features(**inputs, members=member)
    values = shared if own is None else torch.cat([shared, own[0]])
    changes, weight = values.roll(1, 1) - values, module.first_weight(member, values.dtype)[0]
    for column, used in features.items():
        yield column, 1.0, weight[:, used] @ changes[used]
    if module.bag:
        tokens, amounts, start = inputs["tokens"], inputs["token_weights"], 0
        use = np.bincount(tokens.flatten(), amounts.abs().flatten(), len(module.bag.weight))
        effects = use * module.bag.weight[:, member.start].norm(dim=1).numpy() + 1e-12
        for bag in encoder.bags:
            stop = start + len(bag.owners)
            vectors = module.bag(tokens, amounts * ((tokens >= start) & (tokens < stop)))[
                member.start
            ]
            change = weight[:, -len(vectors) :] @ (vectors.roll(1, 1) - vectors)
            yield bag.owners, effects[start:stop] / effects[start:stop].sum(), change
            start = stop
