"""What a fitted model says about each column: its encoding, its effect, and its importance."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from sktorch_tab._heads.head import Head
from sktorch_tab._heads.regression import RegressionHead
from sktorch_tab._layers.members import MemberModule
from sktorch_tab._tabular.columns.column import Layout
from sktorch_tab._tabular.encoder import TableEncoder
from sktorch_tab._tabular.nn.first_layer import Group, TableNetwork
from sktorch_tab._training.inference import module_outputs
from sktorch_tab._training.loader import EncodedRows, Loader, MemberRows
from sktorch_tab._utils.categories import MISSING
from sktorch_tab._utils.onnx import Graph
from sktorch_tab._utils.rows import Inputs, take_inputs


def column_kinds(encoder: TableEncoder, names: Sequence[Any]) -> pd.DataFrame:
    """Return each column's kind, and its encoding in words."""
    uses: list[list[str]] = [[] for _ in names]
    for block in encoder.layout.blocks:
        for position in np.unique(block.columns):
            uses[position].append(block.name)
    kinds = [column.kind for column in encoder.first_encoders(len(names))]
    encodings = [", ".join(dict.fromkeys(use)) or "unused" for use in uses]
    return pd.DataFrame({"kind": kinds, "encoding": encodings}, pd.Index(names, name="column"))


def category_embeddings(encoder: TableEncoder, module: TableNetwork) -> dict[Any, pd.DataFrame]:
    """Return a vector for each category, with those of all members side by side.

    That is its embedding. For a one-hot column it is the category's effect on the outputs, and for
    a column with too many categories for either, its scaled count and target encodings.
    """
    vectors = {
        encoder.column_encoders[found.keys[0].column_index].position: found.table.T[1:]
        for found in encoder.statistics
        if len(found.keys) == 1 and found.keys[0].edges is None
    }
    with torch.no_grad():
        learnt = module.category_embeddings()
        for code, block in enumerate(encoder.layout.codes):
            found = learnt[code][1:] if code in learnt else _effects(module, encoder.layout, code)
            vectors[block.columns[0]] = found.detach().numpy()
    frames = {}
    for column in encoder.used.values():
        categories = column.known_categories()
        table = vectors.get(column.position)
        if categories and table is not None:
            index = [None if key == MISSING else key for key in categories[: len(table)]]
            frames[column.name] = pd.DataFrame(table, pd.Index(index, name=column.name), copy=True)
    return frames


def linear_terms(
    encoder: TableEncoder, module: TableNetwork, head: RegressionHead, n_columns: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return a linear model's slopes, (outputs, columns), and intercepts, in the user's units."""
    if (coefficients := module.coefficients()) is None:
        raise AttributeError(
            "Only a linear model has coefficients: set hidden_layer_sizes=() and "
            "numeric_encoding='standard'."
        )
    lines = [column.lines() for column in encoder.used.values()]
    if None in lines or encoder.statistics:
        raise AttributeError("There are coefficients only if every column is dense and numeric.")
    weights, biases = (values.detach().numpy() for values in coefficients)
    factors, offsets = np.reshape([line for own in lines for line in own or ()], (-1, 2)).T
    slopes = np.zeros((n_columns, len(biases)))
    np.add.at(slopes, [block.columns[0] for block in encoder.layout.numbers], (weights * factors).T)
    factor, offset = head.line()
    return (slopes * factor).T, (biases + weights @ offsets) * factor + offset


def _effects(module: TableNetwork, layout: Layout, code: int) -> torch.Tensor:
    """Return how each category of one column moves the outputs for an otherwise typical row."""
    n_codes = len(layout.codes[code].shares) + 1
    codes = torch.zeros(n_codes, len(layout.codes), dtype=torch.int64)
    codes[:, code] = torch.arange(n_codes)
    X = torch.zeros(n_codes, len(layout.numbers), dtype=torch.float64)
    nothing = X.new_zeros(n_codes, 1)
    outputs = module.member_outputs(X, codes=codes, tokens=nothing.long(), token_weights=nothing)
    outputs = outputs.flatten(0, 1).T
    return outputs[1:] - outputs[0]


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
    module: TableNetwork,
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
    for index, block in enumerate(layout.dense):
        for column in block.columns:
            inputs_of.setdefault(column, []).append(index)
    groups: list[Group] = [*inputs_of.values(), *layout.token_ranges]
    n_pairs = int(np.clip(MAX_CELLS // max(len(inputs_of), 1), *PAIRS_RANGE))
    n_pairs = min(n_pairs, MAX_PAIRS_A_ROW * len(rows)) // len(rows.parts) + 1
    constant = head.baseline(*rows.in_use())
    added, squares = np.zeros((2, n_columns))
    with torch.inference_mode():
        for positions, members in rows.validation_sample(head.n_outputs).parts:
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
    module: TableNetwork, layout: Layout, inputs: dict[str, torch.Tensor], member: slice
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
        index: int(is_unknown(values).sum())
        for index, values in read.items()
        if isinstance(values, np.ndarray)
    }


def blank_row(encoder: TableEncoder, table: Any, unknown: dict[int, int]) -> Inputs:
    """Return the inputs for one row of `table`, with the column encoders in `unknown` blanked."""
    read = {index: r.read_quietly(r.take(table[:1])) for index, r in encoder.used.items()}
    for index in unknown:
        read[index] = np.full_like(read[index], np.nan if read[index].dtype.kind == "f" else 0)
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
    firsts = {
        encoder.column_encoders[index].position: index for index in sorted(counts, reverse=True)
    }
    columns = [c for c in firsts if importances[c] > 0 and counts[firsts[c]] < ENOUGH_UNKNOWN]
    columns = sorted(columns, key=lambda column: -importances[column])[:MAX_COLUMNS]
    rows = rng.permutation(len(inputs["X"]))[:SAMPLE_ROWS]
    # The sample is repeated once for each column to blank, and once more to stay unchanged.
    repeated = take_inputs(inputs, np.tile(rows, len(columns) + 1))
    arrays: dict[str, Any] = {"X": encoder.layout.numbers, "codes": encoder.layout.codes}
    for name, blocks in arrays.items():
        samples = np.split(repeated[name], len(columns) + 1)
        for values, column in zip(samples, columns, strict=False):
            own = [index for index, block in enumerate(blocks) if column in block.columns]
            values[:, own] = blank[name][:, own]
    *blanked, usual = np.split(module_outputs(module, repeated, "cpu"), len(columns) + 1)
    deviations = {}
    for column, outputs in zip(columns, blanked, strict=True):
        index = firsts[column]
        variance = ((outputs - usual) ** 2).mean(0) * (1 - counts[index] / ENOUGH_UNKNOWN)
        # n known effects vary by (n - 1) / n around their mean, but a new one by (n + 1) / n.
        if (n_known := len(encoder.column_encoders[index].known_categories())) > 1:
            variance *= (n_known + 1) / (n_known - 1)
        deviations[index] = np.sqrt(variance)
    return deviations
