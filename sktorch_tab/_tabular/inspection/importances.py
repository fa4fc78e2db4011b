"""What it costs to lose a column's values: permutation importances, and wider intervals."""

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

# To keep `fit` fast, pairs of rows times columns stay below this, within the limits that follow.
MAX_CELLS = 2**15
PAIRS_RANGE = (256, 4096)
MAX_PAIRS_A_ROW = 4
# If most columns are useless, an importance counts from this z-score on, and in full from one more.
MIN_Z = 1.5
# `unknown_deviations` measures this many of the most important columns, on this many rows.
MAX_COLUMNS = 24
SAMPLE_ROWS = 128
# With this many unknown values in a column, the held-out errors already include their effect.
ENOUGH_UNKNOWN = 100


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
    n_pairs = int(np.clip(MAX_CELLS // max(len(inputs_of), 1), *PAIRS_RANGE))
    n_pairs = min(n_pairs, MAX_PAIRS_A_ROW * len(rows)) // len(rows.parts) + 1
    constant = head.baseline(*rows.in_use())
    added, squares = np.zeros((2, n_columns))
    with torch.inference_mode():
        for positions, members in rows.as_judges(head.n_outputs).parts:
            member = slice(members.start or 0, (members.start or 0) + 1)
            chances = _chances(head, constant, rows, positions)
            pairs, factors = _draw_pairs(positions, chances, n_pairs, rng)
            if rows.weights is not None:
                factors = factors * rows.weights[pairs]
            some = replace(
                rows, parts=[MemberRows(pairs.ravel(), member)], weights=None, trains=None
            )
            batch = next(iter(Loader(some, pairs.size, dtype=module.dtype)))
            inputs = batch.inputs
            targets = batch[1]
            sums = module.first_layer(**inputs, members=member)
            before = head.losses(module.finish(sums, member), targets, 0.0)
            credits = [(column, 1.0) for column in inputs_of]
            credits += _token_credits(module, layout, inputs, member)
            # For the standard error, all draws of one row count as one observation.
            owners = np.unique(pairs.ravel(), return_inverse=True)[1]
            parts = module.parts(groups, **inputs, members=member)
            for (columns, shares), part in zip(credits, parts, strict=True):
                exchanged = sums + (part.roll(n_pairs, 2) - part)
                after = head.losses(module.finish(exchanged, member), targets, 0.0)
                each = (after - before).double().numpy().reshape(pairs.shape) * factors
                rises = np.bincount(owners, each.ravel())
                np.add.at(added, columns, shares * rises.sum())
                np.add.at(squares, columns, shares**2 * (rises @ rises))
    return _significant_shares(added, np.sqrt(squares))


def _significant_shares(added: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Normalise the added losses to sum to one, after dropping those that chance could explain.

    Shuffling a useless column lowers the loss half the time, so about twice the number of negative
    values are useless. The fewer those are, the lower the z-score that a column needs.
    """
    n_useless = 2 * (int(np.sum(added < 0)) + 1)
    threshold = MIN_Z * min(1, n_useless / max(int(np.sum(errors > 0)), 1))
    kept = (added / (errors + 1e-300) - threshold).clip(0, 1)
    added = (added * kept if kept.any() else added).clip(0)
    return added / (added.sum() or 1)


def _chances(
    head: Head, constant: np.ndarray, rows: EncodedRows, positions: np.ndarray
) -> np.ndarray:
    """Return each row's relative chance to be drawn. It grows with its loss under a constant."""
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
    # Systematic sampling: even steps through the cumulative chances vary less than random draws.
    steps = (np.arange(n_pairs) + 0.5) / n_pairs
    firsts = chances.cumsum().searchsorted(steps)
    seconds = np.resize(rng.permutation(len(positions)), n_pairs)
    # Either row of a pair could have been drawn as its first.
    return positions[np.stack([firsts, seconds])], 1 / (chances[firsts] + chances[seconds])


def _token_credits(
    module: Path, layout: Layout, inputs: dict[str, torch.Tensor], member: slice
) -> list:
    """Return each token block's columns, and their shares by token frequency and weight size."""
    if not layout.tokens:
        return []
    sizes = module.token_sizes(member).numpy()
    use = np.bincount(
        inputs["tokens"].flatten(), inputs["token_weights"].abs().flatten(), len(sizes)
    )
    effects = [(use * sizes + 1e-12)[tokens] for tokens in layout.token_ranges]
    return [(block.columns, e / e.sum()) for block, e in zip(layout.tokens, effects, strict=True)]


def is_unknown(values: np.ndarray) -> np.ndarray:
    """Mark the missing numbers, or the unseen categories, among the values of a column."""
    return np.isnan(values) if values.dtype.kind == "f" else values == 0


def onnx_is_unknown(graph: Graph, values: str, is_categorical: bool) -> str:
    """Return what `is_unknown` gives."""
    return graph("Equal", values, 0) if is_categorical else graph("IsNaN", values)


def unknown_counts(read: dict[int, Any]) -> dict[int, int]:
    """Count the unknown values of each column encoder that gives one value a row."""
    return {
        place: int(is_unknown(values).sum())
        for place, values in read.items()
        if isinstance(values, np.ndarray)
    }


def blank_row(encoder: TableEncoder, table: Any, places: dict[int, int]) -> Inputs:
    """Return the inputs for one row of `table`, with the encoders at `places` set to unknown."""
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
    """Return how far the outputs may be off when a value is unknown, for each column encoder.

    Held-out errors cannot show the effect of a new category or a first missing value, since few
    held-out rows have one. So each column is set to unknown in a sample of rows, and the root mean
    square change of the outputs is measured. Intervals add it to their width in quadrature.
    """
    firsts = {encoder.readings[place].position: place for place in sorted(counts, reverse=True)}
    columns = [c for c in firsts if importances[c] > 0 and counts[firsts[c]] < ENOUGH_UNKNOWN]
    columns = sorted(columns, key=lambda column: -importances[column])[:MAX_COLUMNS]
    rows = rng.permutation(len(inputs["X"]))[:SAMPLE_ROWS]
    # The sample is repeated once for each column to blank, and once more to stay unchanged.
    repeated = take_inputs(inputs, np.tile(rows, len(columns) + 1))
    for name, blocks in [("X", encoder.layout.numbers), ("codes", encoder.layout.codes)]:
        samples = np.split(repeated[name], len(columns) + 1)
        for values, column in zip(samples, columns, strict=False):
            own = [place for place, block in enumerate(blocks) if column in block.columns]
            values[:, own] = blank[name][:, own]
    *blanked, usual = np.split(module_outputs(module, repeated, "cpu"), len(columns) + 1)
    deviations = {}
    for column, outputs in zip(columns, blanked, strict=True):
        place = firsts[column]
        variance = ((outputs - usual) ** 2).mean(0) * (1 - counts[place] / ENOUGH_UNKNOWN)
        # n known effects vary by (n - 1) / n around their mean, but a new one by (n + 1) / n.
        if (n_known := len(encoder.readings[place].known_levels())) > 1:
            variance *= (n_known + 1) / (n_known - 1)
        deviations[place] = np.sqrt(variance)
    return deviations
