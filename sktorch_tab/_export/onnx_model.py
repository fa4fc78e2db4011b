"""A fitted model as one ONNX graph, from raw input to prediction."""

import json
import math
from typing import Any, cast

import onnx
from onnx import helper
from sklearn.utils.validation import check_is_fitted

from sktorch_tab._estimators.classifier import Classifier
from sktorch_tab._estimators.regressor import Regressor
from sktorch_tab._estimators.table_estimator import TableEstimator
from sktorch_tab._export.graph import ML_DOMAIN, ML_OPSET, GraphBuilder
from sktorch_tab._export.onnx_modules import USUAL_STEPS, exported
from sktorch_tab._export.onnx_sources import cannot_express, flat_steps, raw_sources
from sktorch_tab._inputs.tables.encoder import TableEncoder
from sktorch_tab._training.inference import chunk_rows
from sktorch_tab.nn._layers import ONNX_OPSET

CONTRACT = {
    "number": "float64 of shape (rows,); NaN for a missing number",
    "text": "NFKC text of shape (rows,); the empty string for a missing one; 7 as '7'",
    "time": "float64 of shape (rows,); epoch seconds, since 1970 in UTC; NaN for a missing one",
    "duration": "float64 of shape (rows,); seconds; NaN for a missing one",
    "sequences": "float64 of shape (rows, steps, features); NaN for padding at the end, and gaps",
    "images": "float32 of shape (rows, channels, height, width), on the scale of training",
}


def onnx_model(model: Any) -> onnx.ModelProto:
    """Return the checked graph of a model, or raise if it has no exact one."""
    check_is_fitted(model)
    *steps, estimator = flat_steps(getattr(model, "best_estimator_", model))
    if not isinstance(estimator, Classifier | Regressor) or _overrides_answers(estimator):
        raise cannot_express(estimator)
    if steps and not isinstance(estimator, TableEstimator):
        raise cannot_express(steps[0])
    graph, fitted = GraphBuilder(), estimator._fitted
    sources = raw_sources(estimator, steps) if isinstance(estimator, TableEstimator) else []
    if (forecast := fitted.forecast) and isinstance(encoder := fitted.encoder, TableEncoder):
        read, width = encoder.onnx_read(graph, sources), len(encoder.layout.dense)
        X, shape = encoder.onnx_inputs(graph, read), cast(tuple[int | None, ...], (width,))
        later = forecast.onnx_inputs(graph, X, len(encoder.layout.codes), width)
        later = graph.run(exported((fitted.later_net or fitted.net).module_, shape), later)
        outputs = forecast.to_onnx(
            graph, read, graph.run(exported(fitted.net.module_, shape), X), later
        )
    else:
        X, shape = fitted.encoder.to_onnx(graph, sources)
        outputs = graph.run(exported(fitted.net.module_, shape), X)
    fitted.head.to_onnx(graph, outputs)
    contract = {form: CONTRACT[form] for form in graph.metadata["inputs"].values()}
    metadata = graph.metadata | {"input_contract": contract}
    result = helper.make_model(
        graph.in_chunks(chunk_rows(math.prod(size or USUAL_STEPS for size in shape))),
        opset_imports=[
            helper.make_opsetid("", ONNX_OPSET),
            helper.make_opsetid(ML_DOMAIN, ML_OPSET),
        ],
        ir_version=graph.ir_version,
        producer_name="sktorch-tab",
    )
    helper.set_model_props(result, {key: json.dumps(v, default=str) for key, v in metadata.items()})
    onnx.checker.check_model(result)
    return result


def _overrides_answers(estimator: Any) -> bool:
    """Return whether a user's subclass may answer otherwise than its model does."""
    methods = (
        getattr(type(estimator), name, None) for name in ("predict", "predict_proba", "_read")
    )
    return any(method and not method.__module__.startswith("sktorch_tab.") for method in methods)
