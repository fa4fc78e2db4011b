"""`to_onnx`: a fitted model as one graph, from raw input to prediction."""

import json
import math
import os
from typing import Any

import numpy as np
import onnx
from onnx import helper
from sklearn.utils.validation import check_is_fitted

from sktorch_tab._estimators.image import ImageClassifier
from sktorch_tab._estimators.sequence import SequenceClassifier
from sktorch_tab._estimators.tabular import TabularClassifier, TabularRegressor
from sktorch_tab._export.atomic import write_atomically
from sktorch_tab._export.graph import ML_DOMAIN, ML_OPSET, OPSET, Graph, text
from sktorch_tab._export.onnx_modules import USUAL_STEPS, exported
from sktorch_tab._export.onnx_tables import cannot_express, flat_steps, table_input
from sktorch_tab._inputs.scales import Scale
from sktorch_tab._inputs.targets import LOG_LINK_LOSSES, MAX_LOG, ClassTarget, NumberTarget
from sktorch_tab._training.inference import chunk_rows

CONTRACT = {
    "number": "float64 of shape (rows,); NaN for a missing number",
    "text": "NFKC text of shape (rows,); the empty string for a missing one; 7 as '7'",
    "time": "float64 of shape (rows,); epoch seconds, since 1970 in UTC; NaN for a missing one",
    "duration": "float64 of shape (rows,); seconds; NaN for a missing one",
    "sequences": "float64 of shape (rows, steps, features); NaN for padding at the end, and gaps",
    "images": "float32 of shape (rows, channels, height, width), on the scale of training",
}


def to_onnx(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model as an ONNX graph that onnxruntime alone can serve.

    A table's graph takes each raw column by name, and the others take `X`. The metadata keys
    `inputs` and `input_contract` give the form of each. A classifier's outputs are `label` and
    `probabilities`, and a regressor's is `prediction`. It needs the extra `onnx`.

    Parameters
    ----------
    model : estimator
        A classifier or the regressor of this package, a pipeline from `make_tabular_pipeline`,
        or a search over either.
    path : str or path-like

    Raises
    ------
    ValueError
        If a step or a column, such as free text, cannot be expressed exactly.
    """
    check_is_fitted(model)
    *steps, estimator = flat_steps(getattr(model, "best_estimator_", model))
    graph = Graph()
    X, shape, kinds = _prepared_input(graph, estimator, steps)
    network = exported(estimator.net_.module_, shape)
    graph.nodes.append(helper.make_node("Identity", [X], [network.graph.input[0].name]))
    graph.nodes += network.graph.node
    graph.constants += network.graph.initializer
    outputs = graph.cast(network.graph.output[0].name, np.float64)
    metadata = {
        "inputs": kinds,
        "input_contract": {kind: CONTRACT[kind] for kind in kinds.values()},
    }
    if isinstance(estimator._target, ClassTarget):
        _classes(graph, outputs, estimator._target)
        metadata["classes"] = estimator.classes_.tolist()
    else:
        _numbers(graph, outputs, estimator._target)
    result = helper.make_model(
        graph.in_chunks(chunk_rows(math.prod(size or USUAL_STEPS for size in shape))),
        opset_imports=[helper.make_opsetid("", OPSET), helper.make_opsetid(ML_DOMAIN, ML_OPSET)],
        ir_version=network.ir_version,
        producer_name="sktorch-tab",
    )
    helper.set_model_props(result, {key: json.dumps(v, default=str) for key, v in metadata.items()})
    onnx.checker.check_model(result)
    write_atomically(path, result.SerializeToString())


def _prepared_input(
    graph: Graph, estimator: Any, steps: list[Any]
) -> tuple[str, tuple[int | None, ...], dict[str, str]]:
    """Return the module's input, the shape of one row of it, and the kind of each raw input."""
    if type(estimator) in (TabularClassifier, TabularRegressor):
        X, kinds = table_input(graph, estimator, steps)
        return X, (len(estimator._encoder.sources),), kinds
    if steps or type(estimator) not in (SequenceClassifier, ImageClassifier):
        raise cannot_express(
            steps[0] if isinstance(estimator, SequenceClassifier | ImageClassifier) else estimator
        )
    encoder = estimator._encoder
    if isinstance(estimator, ImageClassifier):
        return graph.input("X", np.float32, *encoder.shape), encoder.shape, {"X": "images"}
    scales = [scale or Scale(low=0, high=0) for scale in encoder.scales]
    X = graph.scale(graph.input("X", np.float64, "steps", len(scales)), scales, keep_gaps=True)
    return X, (None, len(scales)), {"X": "sequences"}


def _classes(graph: Graph, logits: str, target: ClassTarget) -> None:
    logits, classes = (
        graph("Add", graph("Div", logits, target.temperature), target.shift),
        target.classes,
    )
    if target.multilabel:
        graph.output(
            "label", graph.cast(graph("Greater", logits, 0.0), np.int64), np.int64, len(classes)
        )
    else:
        labels = classes if classes.dtype.kind in "biuf" else text(*map(str, classes))
        best = graph("ArgMax", logits, axis=1, keepdims=0)
        graph.output("label", graph("Gather", labels, best), labels.dtype)
    probabilities = graph("Sigmoid" if target.multilabel else "Softmax", logits)
    graph.output("probabilities", probabilities, np.float64, len(classes))


def _numbers(graph: Graph, outputs: str, target: NumberTarget) -> None:
    outputs = graph("Mul", outputs, target.slope)
    if target.bends is not None:
        points, added = target.bends.swapaxes(0, 1)
        passed = graph("Sub", graph("Unsqueeze", outputs, [2]), points[:, :-1])
        ramps = graph("Clip", graph("Div", passed, np.diff(points)), 0.0, 1.0)
        rise = graph("ReduceSum", graph("Mul", ramps, np.diff(added)), [2], keepdims=0)
        outputs = graph("Add", outputs, graph("Add", rise, added[:, 0]))
    outputs = graph("Add", outputs, target.shift)
    if target.loss in LOG_LINK_LOSSES:
        outputs = graph("Exp", graph("Clip", outputs, -MAX_LOG, MAX_LOG))
    values = graph("Add", graph("Mul", outputs, target.spread), target.center)
    if target.n_outputs == 1:
        graph.output("prediction", graph("Squeeze", values, [1]), np.float64)
    else:
        graph.output("prediction", values, np.float64, target.n_outputs)
