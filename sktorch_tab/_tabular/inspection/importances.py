"""How much the loss rises when a raw column is shuffled among some rows.

How far off a prediction may be when a category is new, or a value is missing for the first time.

Held-out errors cannot show that, since few held-out rows or none are like this. So a column is
blanked in a sample of the rows, and the root mean square by which their outputs move is the
deviation of what the network no longer knows. Intervals add it to their own width, in quadrature.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from sktorch_tab._heads.head import Head
from sktorch_tab._layers.members import MemberModule
from sktorch_tab._tabular.columns.column import Layout
from sktorch_tab._tabular.encoder import TableEncoder
from sktorch_tab._tabular.nn.first_layer import Group, Path
from sktorch_tab._training.inference import module_outputs
from sktorch_tab._training.loader import EncodedRows, Loader, MemberRows
from sktorch_tab._utils.onnx import Graph
from sktorch_tab._utils.rows import Inputs, take_inputs

# Pairs of rows times columns stay under this, within the limits below, so that a fit does not
# feel it.
MAX_CELLS = 2**15
MIN_PAIRS, MAX_PAIRS = 256, 4096
MAX_PAIRS_A_ROW = 4
# Among useless columns, a gain counts from this many standard errors on, in full from one more.
DOUBT = 1.5


def importances(
    module: Path,
    head: Head,
    layout: Layout,
    rows: EncodedRows,
    n_columns: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return each column's share of the loss that shuffling adds.

    Shuffling gives each row the value of a random other one, so its cost is a mean over all pairs
    of rows. That mean is estimated from a sample of pairs, whose two rows exchange their values.
    Where a class or an effect is rare, a few rows carry nearly all of it, and an even sample would
    miss them. So the first row of a pair is drawn more often the more unusual its target is, and
    each pair is weighted by the inverse of its chance to be drawn (importance sampling).
    """
    inputs_of: dict[int, list[int]] = {}
    for place, block in enumerate(layout.dense):
        for column in block.columns:
            inputs_of.setdefault(column, []).append(place)
    groups: list[Group] = [*inputs_of.values(), *layout.token_ranges]
    n_pairs = int(np.clip(MAX_CELLS // max(len(inputs_of), 1), MIN_PAIRS, MAX_PAIRS))
    n_pairs = min(n_pairs, MAX_PAIRS_A_ROW * len(rows)) // len(rows.parts) + 1
    constant = head.baseline(*rows.in_use())
    added, squares = np.zeros((2, n_columns))
    with torch.inference_mode():
        for positions, judged in rows.as_judges(head.n_outputs).parts:
            member = slice(judged.start or 0, (judged.start or 0) + 1)
            chances = _chances(head, constant, rows, positions)
            pairs, factors = _draw_pairs(positions, chances, n_pairs, rng)
            if rows.weights is not None:
                factors = factors * rows.weights[pairs]
            some = replace(
                rows, parts=[MemberRows(pairs.ravel(), member)], weights=None, trains=None
            )
            batch = next(iter(Loader(some, pairs.size, dtype=module.dtype)))
            inputs, targets = batch.inputs, batch[1]
            sums = module.first_layer(**inputs, members=member)
            before = head.losses(module.finish(sums, member), targets, 0.0)
            credits = [(column, 1.0) for column in inputs_of] + _token_credits(
                module, layout, inputs, member
            )
            # A row is one piece of evidence, however often it is drawn.
            owners = np.unique(pairs.ravel(), return_inverse=True)[1]
            for (columns, shares), part in zip(
                credits, module.parts(groups, **inputs, members=member), strict=True
            ):
                exchanged = sums + (part.roll(n_pairs, 2) - part)
                after = head.losses(module.finish(exchanged, member), targets, 0.0)
                each = (after - before).double().numpy().reshape(pairs.shape) * factors
                rises = np.bincount(owners, each.ravel())
                np.add.at(added, columns, shares * rises.sum())
                np.add.at(squares, columns, shares**2 * (rises @ rises))
    return _believed_shares(added, np.sqrt(squares))


def _believed_shares(added: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Return shares of the added loss, without the gains that chance could explain.

    Half of all useless columns seem to gain, and half to lose. So the losers tell how many are
    useless. Where few are, a weak gain is more likely real, and meets less doubt.
    """
    n_useless = 2 * (int(np.sum(added < 0)) + 1)
    doubt = DOUBT * min(1, n_useless / max(int(np.sum(errors > 0)), 1))
    beliefs = (added / (errors + 1e-300) - doubt).clip(0, 1)
    added = (added * beliefs if beliefs.any() else added).clip(0)
    return added / (added.sum() or 1)


def _chances(
    head: Head, constant: np.ndarray, rows: EncodedRows, positions: np.ndarray
) -> np.ndarray:
    """Return how much each row is worth drawing: its weight, times more for an unusual target."""
    outputs = torch.from_numpy(np.tile(constant[:, None], (1, 1, len(positions))).astype(float))
    losses = head.losses(outputs, torch.from_numpy(rows.targets[positions]), 0.0)[0].numpy().clip(0)
    chances = 1 + losses / (losses.mean() or 1)
    return chances if rows.weights is None else chances * rows.weights[positions]


def _draw_pairs(
    positions: np.ndarray, chances: np.ndarray, n_pairs: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return pairs of rows, of shape (2, pairs), and the weight of each pair."""
    order = rng.permutation(len(positions))
    positions = positions[order]
    chances = chances[order] / chances.sum()
    # Even steps through the cumulative chances give each row its due, without the luck of a draw.
    steps = (np.arange(n_pairs) + 0.5) / n_pairs
    firsts = chances.cumsum().searchsorted(steps)
    seconds = np.resize(rng.permutation(len(positions)), n_pairs)
    # Either row of a pair could have been drawn as its first.
    return positions[np.stack([firsts, seconds])], 1 / (chances[firsts] + chances[seconds])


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


SAMPLE_ROWS, MAX_COLUMNS = 128, 24
# From this many unknown values in a column on, their held-out errors speak for themselves.
ENOUGH_UNKNOWN = 100


def is_unknown(values: np.ndarray) -> np.ndarray:
    """Mark the missing numbers, or the unseen categories, among the values of a column."""
    return np.isnan(values) if values.dtype.kind == "f" else values == 0


def onnx_is_unknown(graph: Graph, values: str, is_categorical: bool) -> str:
    """Return what `is_unknown` gives."""
    return graph("Equal", values, 0) if is_categorical else graph("IsNaN", values)


def unknown_counts(read: dict[int, Any]) -> dict[int, int]:
    """Return how many values are unknown in each reading that has one value a row."""
    return {
        place: int(is_unknown(values).sum())
        for place, values in read.items()
        if isinstance(values, np.ndarray)
    }


def blank_row(encoder: TableEncoder, table: Any, places: dict[int, int]) -> Inputs:
    """Return the inputs for one row of `table`, with the readings at `places` unknown."""
    read = {place: r.read_quietly(r.take(table[:1])) for place, r in encoder.used.items()}
    for place in places:
        read[place] = np.full_like(read[place], np.nan if read[place].dtype.kind == "f" else 0)
    return encoder.inputs_of(read, 1)


def unknown_deviations(
    module: MemberModule,
    encoder: TableEncoder,
    inputs: Inputs,
    blank: Inputs,
    counts: dict[int, int],
    importances: np.ndarray,
    rng: np.random.Generator,
) -> dict[int, np.ndarray]:
    """Return the deviation of each output, by the place of the reading whose value is unknown."""
    firsts = {encoder.readings[place].position: place for place in sorted(counts, reverse=True)}
    columns = [c for c in firsts if importances[c] > 0 and counts[firsts[c]] < ENOUGH_UNKNOWN]
    columns = sorted(columns, key=lambda column: -importances[column])[:MAX_COLUMNS]
    rows = rng.permutation(len(inputs["X"]))[:SAMPLE_ROWS]
    # The sample once for each column, and last as it is.
    duplicates = take_inputs(inputs, np.tile(rows, len(columns) + 1))
    for name, blocks in [("X", encoder.layout.numbers), ("codes", encoder.layout.codes)]:
        for values, column in zip(
            np.split(duplicates[name], len(columns) + 1), columns, strict=False
        ):
            own = [place for place, block in enumerate(blocks) if column in block.columns]
            values[:, own] = blank[name][:, own]
    *blanked, usual = np.split(module_outputs(module, duplicates, "cpu"), len(columns) + 1)
    deviations = {}
    for column, outputs in zip(columns, blanked, strict=True):
        place = firsts[column]
        variance = ((outputs - usual) ** 2).mean(0) * (1 - counts[place] / ENOUGH_UNKNOWN)
        # A new category lies further from the mean of a few known ones than they do themselves.
        if (n_known := len(encoder.readings[place].known_levels())) > 1:
            variance *= (n_known + 1) / (n_known - 1)
        deviations[place] = np.sqrt(variance)
    return deviations
