"""What a fitted tabular estimator can say about each of its columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from sktorch_tab._heads.regression import RegressionHead
from sktorch_tab._tabular.columns.column import Layout
from sktorch_tab._tabular.encoder import TableEncoder
from sktorch_tab._tabular.nn.first_layer import Path
from sktorch_tab._utils.categories import MISSING


def column_kinds(encoder: TableEncoder, names: Sequence[Any]) -> pd.DataFrame:
    """Return each column's kind, and its encoding in words."""
    uses: list[list[str]] = [[] for _ in names]
    for block in encoder.layout.blocks:
        for position in np.unique(block.columns):
            uses[position].append(block.name)
    kinds = [reading.kind for reading in encoder.firsts(len(names))]
    encodings = [", ".join(dict.fromkeys(use)) or "unused" for use in uses]
    return pd.DataFrame({"kind": kinds, "encoding": encodings}, pd.Index(names, name="column"))


def level_vectors(encoder: TableEncoder, module: Path) -> dict[Any, pd.DataFrame]:
    """Return a vector for each category, with those of all members side by side.

    That is its embedding. For a one-hot column it is the category's effect on the outputs, and for
    a column with too many categories for either, its scaled count and target encodings.
    """
    vectors = {
        encoder.readings[found.keys[0].reading].position: found.table.T[1:]
        for found in encoder.statistics
        if len(found.keys) == 1 and found.keys[0].edges is None
    }
    with torch.no_grad():
        learnt = module.level_vectors()
        for code, block in enumerate(encoder.layout.codes):
            found = learnt[code][1:] if code in learnt else _effects(module, encoder.layout, code)
            vectors[block.columns[0]] = found.detach().numpy()
    frames = {}
    for column in encoder.used.values():
        categories = column.known_levels()
        table = vectors.get(column.position)
        if categories and table is not None:
            index = [None if key == MISSING else key for key in categories[: len(table)]]
            frames[column.name] = pd.DataFrame(table, pd.Index(index, name=column.name), copy=True)
    return frames


def linear_terms(
    encoder: TableEncoder, module: Path, head: RegressionHead, n_columns: int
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


def _effects(module: Path, layout: Layout, code: int) -> torch.Tensor:
    """Return how each category of one column moves the outputs for an otherwise typical row."""
    n_codes = len(layout.codes[code].shares) + 1
    codes = torch.zeros(n_codes, len(layout.codes), dtype=torch.int64)
    codes[:, code] = torch.arange(n_codes)
    X = torch.zeros(n_codes, len(layout.numbers), dtype=torch.float64)
    nothing = X.new_zeros(n_codes, 1)
    outputs = module.member_outputs(X, codes=codes, tokens=nothing.long(), token_weights=nothing)
    outputs = outputs.flatten(0, 1).T
    return outputs[1:] - outputs[0]
