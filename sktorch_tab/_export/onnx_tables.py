"""The way from raw columns to the input of `EmbeddingMLP`, as ONNX nodes."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline

from sktorch_tab._export.graph import Graph
from sktorch_tab._export.onnx_text import match_colors, match_levels
from sktorch_tab._inputs.groups import Groups, Key
from sktorch_tab._inputs.levels import LevelColumn
from sktorch_tab._inputs.quantities import CYCLES, QuantityColumn
from sktorch_tab._inputs.tokens import TextColumn
from sktorch_tab.preprocessing import ColorNormalizer, Log10Scaler, RareLevelLumper
from sktorch_tab.preprocessing._levels import MISSING, is_whole
from sktorch_tab.preprocessing._pandas_frame import PandasFrame

_UNSEEN = "\x03unseen"
_INPUT_KINDS = {"levels": "text", "text": "text", "identifier": "number"}


@dataclass
class Feed:
    """The raw column behind one of a model's columns, and the transformers on the way."""

    name: str
    place: int = 0  # Among the columns of its transformers.
    steps: list[Any] = field(default_factory=list)

    def step(self, kind: type) -> Any:
        """Return the transformer of this type, or None."""
        return next((step for step in self.steps if isinstance(step, kind)), None)


def table_input(graph: Graph, model: Any, steps: list[Any]) -> tuple[str, dict[str, str]]:
    """Return the codes and numbers for `model` behind `steps`, and the kind of each input."""
    encoder, feeds = model._encoder, _feeds(model, steps)
    for bag in encoder.bags:
        what = (
            f"Column {bag.name!r} is free text" if isinstance(bag, TextColumn) else "X was sparse"
        )
        raise ValueError(
            f"{what}, which ONNX cannot encode exactly. Drop it, make it dense, or name it in "
            "categorical_features."
        )
    if not encoder.sources:
        raise ValueError("No column varied in fit, so there is nothing to export.")
    kinds = {}
    for position, feed in enumerate(feeds):
        kind = encoder.kinds[position].name if position in encoder.kinds else "number"
        kinds[feed.name] = "text" if _takes_text(feed) else _INPUT_KINDS.get(kind, kind)
        graph.input(feed.name, object if kinds[feed.name] == "text" else np.float64)
    read = {
        column.position: _read(graph, column, feeds[column.position])
        for column in [*encoder.quantities, *encoder.levels]
    }
    parts = []
    for column in encoder.coded:
        codes = column.codes(np.arange(len(column.levels) + 1)).astype(np.float32)
        parts.append(graph("Gather", codes, read[column.position]))
    views = [
        (_view(graph, name, read[q.position]), s)
        for q in encoder.quantities
        for name, s in q.scales.items()
    ]
    if views:
        values, scales = zip(*views, strict=True)
        parts.append(graph.scale(graph("Concat", *values, axis=1), scales))
    parts += [_statistics(graph, groups, read) for groups in encoder.groups]
    return graph("Concat", *parts, axis=1), kinds


def _feeds(model: Any, steps: list[Any]) -> list[Feed]:
    steps = [step for step in steps if not isinstance(step, PandasFrame)]
    if not steps:
        default = [f"x{position}" for position in range(model.n_features_in_)]
        return [Feed(name) for name in getattr(model, "feature_names_in_", default)]
    preprocess, *others = steps
    if others or type(preprocess) is not ColumnTransformer or preprocess.transformer_weights:
        raise cannot_express(
            others[-1] if type(preprocess) is ColumnTransformer and others else preprocess
        )
    feeds = []
    for name, branch, _ in preprocess.transformers_:
        given = dict(pair[:2] for pair in preprocess.transformers).get(name, preprocess.remainder)
        if given == "drop" or not hasattr(branch, "feature_names_in_"):
            continue
        chain = [] if given == "passthrough" else flat_steps(branch)
        allowed = [
            [],
            [Log10Scaler],
            [ColorNormalizer],
            [RareLevelLumper],
            [ColorNormalizer, RareLevelLumper],
        ]
        if [type(step) for step in chain] not in allowed:
            raise cannot_express(branch)
        feeds += [
            Feed(column, place, chain) for place, column in enumerate(branch.feature_names_in_)
        ]
    if (
        len({feed.name for feed in feeds}) != model.n_features_in_
        or len(feeds) != model.n_features_in_
    ):
        raise cannot_express(preprocess)
    return feeds


def flat_steps(model: Any) -> list[Any]:
    """Return the steps of nested pipelines that do something."""
    if isinstance(model, Pipeline):
        return [inner for _, step in model.steps for inner in flat_steps(step)]
    return [] if model is None or model == "passthrough" else [model]


def cannot_express(step: Any) -> ValueError:
    """Return the error for a step that has no exact form in ONNX."""
    return ValueError(
        f"{step!r} cannot be expressed exactly in ONNX. to_onnx takes this package's classifiers "
        "and regressor, alone or in a pipeline from make_tabular_pipeline."
    )


def _takes_text(feed: Feed) -> bool:
    return bool(feed.steps) and not feed.step(Log10Scaler)


def _read(graph: Graph, column: QuantityColumn | LevelColumn, feed: Feed) -> str:
    """Return what `column.read` gives, of shape (rows, 1)."""
    if isinstance(column, LevelColumn):
        if feed.step(Log10Scaler):
            raise ValueError(
                f"Column {feed.name!r} has logarithms as levels, which ONNX cannot match."
            )
        return _read_text(graph, column, feed)
    if feed.step(RareLevelLumper):
        return _read_text(graph, column, feed)
    if column.origin or _takes_text(feed):
        raise ValueError(f"Column {feed.name!r} holds numbers that a float64 input cannot carry.")
    values = graph("Unsqueeze", feed.name, [1])
    if scaler := feed.step(Log10Scaler):
        floor = scaler.floor_[feed.place]
        knee = 10 ** (floor + 1)
        low, logs = graph("Add", graph("Div", values, knee), floor), graph("Log", values)
        return graph("Where", graph("Less", values, knee), low, graph("Div", logs, np.log(10)))
    return values


def _read_text(graph: Graph, column: Any, feed: Feed) -> str:
    """Match the few texts that matter, and take for each what Python makes of it."""
    lumper, normalizer = feed.step(RareLevelLumper), feed.step(ColorNormalizer)
    kept = lumper.levels_[feed.place] if lumper else column.levels
    kept = [*kept, *(f"{level}.0" for level in kept if is_whole(level))]
    known = list(dict.fromkeys([MISSING, *kept, *(normalizer.synonyms_ if normalizer else ())]))
    values = pd.Series([*known, _UNSEEN], name=column.name)
    for step in feed.steps:
        frame = pd.DataFrame(dict.fromkeys(step.feature_names_in_, values))
        values = pd.DataFrame(step.transform(frame)).iloc[:, feed.place]
    results = column.read(values)
    found = (match_colors if normalizer else match_levels)(graph, feed.name, known)
    return graph(
        "Gather", results.astype(np.int64) if results.dtype.kind == "i" else results, found
    )


def _view(graph: Graph, name: str, values: str) -> str:
    if name == "value":
        return values
    if name == "gap":
        return graph.cast(graph("IsNaN", values), np.float64)
    whole = graph("Mul", graph("Floor", graph("Div", values, CYCLES[name])), CYCLES[name])
    return graph("Sub", values, whole)


def _statistics(graph: Graph, groups: Groups, read: dict[int, str]) -> str:
    cells, *others = (_group(graph, key, read[key.column]) for key in groups.keys)
    if others:
        cells = graph("Add", graph("Mul", cells, groups.keys[1].size), others[0])
    places = graph.look_up(cells, groups.known.astype(np.int64), range(len(groups.known)), 0)
    return graph("Gather", groups.table.T, graph("Squeeze", places, [1]))


def _group(graph: Graph, key: Key, values: str) -> str:
    if key.edges is None:
        return values
    # No comparison with NaN holds, so a gap is in group 0.
    passed = graph("GreaterOrEqual", values, np.r_[-np.inf, key.edges])
    return graph("ReduceSum", graph.cast(passed, np.int64), [1])
