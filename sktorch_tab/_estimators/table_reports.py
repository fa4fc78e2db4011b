"""What a fitted tabular estimator can say about its columns."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from sktorch_tab._inputs.tables import TableEncoder
from sktorch_tab._inputs.tokens import TextColumn
from sktorch_tab.nn import EmbeddingMLP
from sktorch_tab.preprocessing._levels import MISSING

_VIEWS = {"value": "scaled value", "gap": "gap flag"}


def column_kinds(encoder: TableEncoder, names: Any) -> pd.DataFrame:
    """Return each column's kind, and its encoding in words."""
    uses: list[list[str]] = [[] for _ in names]
    for quantity in encoder.quantities:
        uses[quantity.position] += [_VIEWS.get(name, f"{name} cycle") for name in quantity.scales]
    for column in encoder.coded:
        uses[column.position].append(f"{len(column.shares)} levels")
    for groups in encoder.groups:
        for key in groups.keys:
            uses[key.column] += ["pair means"] if len(groups.keys) > 1 else groups.statistics
    for bag in encoder.bags:
        words = f"{len(bag.words)} words" if isinstance(bag, TextColumn) else "token weight"
        for position in np.unique(bag.owners):
            uses[position].append(words)
    kinds = [encoder.kinds[i].name if i in encoder.kinds else "sparse" for i in range(len(names))]
    encodings = [", ".join(dict.fromkeys(use)) or "unused" for use in uses]
    return pd.DataFrame({"kind": kinds, "encoding": encodings}, pd.Index(names, name="column"))


def level_vectors(encoder: TableEncoder, module: EmbeddingMLP) -> dict[Any, pd.DataFrame]:
    """Return what the members have learnt about each level, side by side.

    A level with a flag instead of a vector has its effect on each member's outputs. A column
    with too many levels for vectors has its scaled counts and target means.
    """
    vectors = {}
    for groups in encoder.groups:
        if len(groups.keys) == 1 and groups.keys[0].edges is None:
            vectors[groups.keys[0].column] = groups.table.T[1:]
    positions = [column.position for column in encoder.coded]
    with torch.no_grad():
        for code, part in (module.embeddings.vectors() if module.embeddings else {}).items():
            vectors[positions[code]] = part[1:].flatten(1).detach().numpy()
        for code in module.indicators.columns.tolist() if module.indicators else []:
            vectors[positions[code]] = _effects(module, encoder, code)
    frames = {}
    for column in encoder.levels:
        if (table := vectors.get(column.position)) is not None:
            levels = [None if level == MISSING else level for level in column.levels[: len(table)]]
            frames[column.name] = pd.DataFrame(table, pd.Index(levels, name=column.name), copy=True)
    return frames


def _effects(module: EmbeddingMLP, encoder: TableEncoder, code: int) -> np.ndarray:
    """Return how each level of one column moves the outputs for an otherwise typical row."""
    n_codes = len(encoder.coded[code].shares) + 1
    X = torch.zeros(n_codes, len(encoder.sources), dtype=torch.float64)
    X[:, code] = torch.arange(n_codes)
    no_words: dict[str, Any] = {"tokens": X[:, :1].long() * 0, "token_weights": X[:, :1] * 0}
    outputs = module.member_outputs(X, **no_words).flatten(0, 1).T
    return (outputs[1:] - outputs[0]).numpy()


def linear_terms(
    encoder: TableEncoder, module: EmbeddingMLP, n_columns: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return a linear module's slopes, (outputs, columns), and intercepts, for raw numbers."""
    if module.dense.hidden or encoder.encoding == "auto":
        raise AttributeError(
            "Only a linear model has coefficients: set hidden_layer_sizes=() and "
            "numeric_encoding='standard'."
        )
    if encoder.levels or encoder.bags or any(q.kind.name != "number" for q in encoder.quantities):
        raise AttributeError("There are coefficients only if every column is dense and numeric.")
    layer = module.dense.output
    weights = iter(layer.weight.detach().double().mean(0).numpy().T)
    intercepts = layer.bias.detach().double().mean(0).numpy()[:, 0]
    slopes = np.zeros((len(intercepts), n_columns))
    for column in encoder.quantities:
        for name, scale in column.scales.items():
            slope = next(weights) / scale.spread
            intercepts -= slope * scale.center
            if name == "value":
                slopes[:, column.position] = slope
                intercepts -= slope * column.origin
    return slopes, intercepts
