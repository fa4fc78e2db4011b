"""A fitted model as one ONNX graph, from raw input to prediction."""

import json
import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
import onnx
import torch
from onnx import helper
from sklearn.utils.validation import check_is_fitted

from sktorch_tab._core.model import RowShape
from sktorch_tab._core.parameters import SHARE, check_value
from sktorch_tab._core.predictors import Classifier, Regressor
from sktorch_tab._heads.regression import RegressionHead
from sktorch_tab._io.onnx.graph import ML_DOMAIN, ML_OPSET, GraphBuilder
from sktorch_tab._io.onnx.sources import cannot_express, flat_steps, raw_sources
from sktorch_tab._layers.members import ONNX_OPSET, MemberModule
from sktorch_tab._tabular.estimators import TabularEstimator
from sktorch_tab._training.inference import chunk_rows
from sktorch_tab._training.net import MemberNet

USUAL_STEPS = 200  # Stands for the length of a sequence, which the graph leaves free.
_EXPORTER_LOGS = ("torch.onnx", "onnxscript", "onnx_ir")
ANSWERS = ("predict", "predict_proba", "_read")
CONTRACT = {
    "number": "float64 of shape (rows,); NaN for a missing number",
    "text": "NFKC text of shape (rows,); the empty string for a missing one; 7 as '7'",
    "time": "float64 of shape (rows,); epoch seconds, since 1970 in UTC; NaN for a missing one",
    "duration": "float64 of shape (rows,); seconds; NaN for a missing one",
    "sequences": "float64 of shape (rows, steps, features); NaN for padding at the end, and gaps",
    "sequences, channels first": "float64 of shape (rows, features, steps); NaN as for sequences",
    "images": "float32 of shape (rows, channels, height, width), on the scale of training",
}


def onnx_model(model: Any, coverage: float | None = None) -> onnx.ModelProto:
    """Return the checked graph of a model, or raise if it has no exact one."""
    check_is_fitted(model)
    *steps, estimator = flat_steps(getattr(model, "best_estimator_", model))
    if not isinstance(estimator, Classifier | Regressor) or _overrides(estimator, *ANSWERS):
        raise cannot_express(estimator)
    if steps and not isinstance(estimator, TabularEstimator):
        raise cannot_express(steps[0])
    if coverage is not None:
        check_value("coverage", coverage, [SHARE])
        if not isinstance(estimator, Regressor):
            raise ValueError("coverage needs a regressor, since a classifier has no intervals.")
        if _overrides(estimator, "predict_interval"):
            raise cannot_express(estimator)
    graph = GraphBuilder()
    fitted = estimator._fitted
    sources = raw_sources(estimator, steps) if isinstance(estimator, TabularEstimator) else []
    row_sizes = []

    def export(net: MemberNet, X: str, shape: RowShape) -> str:
        n_values = math.prod(size or USUAL_STEPS for size in shape)
        row_sizes.append(n_values * net.module_.outputs_per_input)
        return graph.run(exported(net.module_, shape), X)

    outputs, bounds = fitted.to_onnx(graph, sources, export, coverage and float(coverage))
    fitted.head.to_onnx(graph, outputs)
    if coverage and bounds:
        graph.metadata["coverage"] = float(coverage)
        shape = cast(RegressionHead, fitted.head).interval_shape
        graph.output("interval", bounds, np.float64, *shape)
    contract = {form: CONTRACT[form] for form in graph.metadata["inputs"].values()}
    metadata = graph.metadata | {"input_contract": contract}
    result = helper.make_model(
        graph.in_chunks(chunk_rows(max(row_sizes))),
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


def _overrides(estimator: Any, *names: str) -> bool:
    """Return whether a user's subclass may answer otherwise than its model does."""
    methods = (getattr(type(estimator), name, None) for name in names)
    return any(method and not method.__module__.startswith("sktorch_tab.") for method in methods)


def exported(module: MemberModule, shape: RowShape) -> onnx.ModelProto:
    """Return `module` for any number of rows, and any size where `shape` has None."""
    example = torch.zeros(3, *(size or USUAL_STEPS for size in shape), dtype=torch.float32)
    free = [0, *(axis for axis, size in enumerate(shape, 1) if size is None)]
    with _quietly():
        program: Any = torch.onnx.export(
            module.for_export(),
            (example,),
            dynamic_shapes=(dict.fromkeys(free, torch.export.Dim.DYNAMIC),),
            opset_version=ONNX_OPSET,
            verbose=False,
        )
    network = program.model_proto
    for node in network.graph.node:
        del node.metadata_props[:]  # Stack traces, with this machine's paths in them.
    return network


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns and logs about its inner workings, which a user can do nothing about."""
    levels = {logger: logger.level for logger in map(logging.getLogger, _EXPORTER_LOGS)}
    for logger in levels:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
