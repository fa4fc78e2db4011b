"""A fitted model as one ONNX graph, from raw input to prediction.

A trained module as an ONNX graph, through torch's exporter.
"""

import json
import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, cast

import numpy as np
import onnx
import torch
from onnx import helper
from sklearn.utils.validation import check_is_fitted

from sktorch_tab._core.model import Model
from sktorch_tab._core.parameters import SHARE, check_value
from sktorch_tab._core.predictors import Classifier, Regressor
from sktorch_tab._heads.intervals import GraphCovariates
from sktorch_tab._heads.regression import RegressionHead
from sktorch_tab._io.onnx.graph import ML_DOMAIN, ML_OPSET, GraphBuilder
from sktorch_tab._io.onnx.sources import cannot_express, flat_steps, raw_sources
from sktorch_tab._layers.members import ONNX_OPSET, MemberModule
from sktorch_tab._tabular.encoder import TableEncoder
from sktorch_tab._tabular.estimators import TabularEstimator
from sktorch_tab._tabular.inspection.importances import onnx_is_unknown
from sktorch_tab._training.inference import chunk_rows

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
    graph, fitted = GraphBuilder(), estimator._fitted
    sources = raw_sources(estimator, steps) if isinstance(estimator, TabularEstimator) else []
    read, n_codes = dict[int, str](), 0
    if isinstance(encoder := fitted.encoder, TableEncoder):
        read, width = encoder.onnx_read(graph, sources), len(encoder.layout.dense)
        X, shape = encoder.onnx_inputs(graph, read), cast(tuple[int | None, ...], (width,))
        n_codes = len(encoder.layout.codes)
    else:
        (X, shape), width = encoder.to_onnx(graph, sources), 0
    outputs, later_X = graph.run(exported(fitted.net.module_, shape), X), X
    if forecast := fitted.forecast:
        later_X = forecast.onnx_inputs(graph, X, n_codes, width)
        later = graph.run(exported((fitted.later_net or fitted.net).module_, shape), later_X)
        outputs = forecast.to_onnx(graph, read, outputs, later)
    fitted.head.to_onnx(graph, outputs)
    if coverage is not None:
        covariates = [GraphCovariates(inputs, n_codes, width) for inputs in (X, later_X)]
        _add_interval(graph, fitted, read, outputs, covariates, float(coverage))
    contract = {form: CONTRACT[form] for form in graph.metadata["inputs"].values()}
    metadata = graph.metadata | {"input_contract": contract}
    n_values = math.prod(size or USUAL_STEPS for size in shape)
    result = helper.make_model(
        graph.in_chunks(chunk_rows(n_values * fitted.net.module_.outputs_per_input)),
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


def _add_interval(
    graph: GraphBuilder,
    fitted: Model,
    read: dict[int, str],
    outputs: str,
    covariates: list[GraphCovariates],
    coverage: float,
) -> None:
    """Add what `Model.intervals` gives, from the clues of usual rows and those of later ones."""
    head, margins = cast(RegressionHead, fitted.head), cast(Any, 0.0)
    for place, reach in fitted.reaches.items():
        reading = cast(TableEncoder, fitted.encoder).readings[place]
        if excess := reading.onnx_excess(graph, read[place]):
            margins = graph("Add", margins, graph("Mul", excess, float(reach)))
    variances = graph("Mul", outputs, 0.0)
    for place, own in fitted.unknown_deviations.items():
        is_categorical = bool(cast(TableEncoder, fitted.encoder).readings[place].known_levels())
        is_unknown = onnx_is_unknown(graph, read[place], is_categorical)
        variances = graph("Add", variances, graph("Where", is_unknown, own**2, 0.0))
    deviations = graph("Sqrt", variances)
    bounds = head.onnx_intervals(graph, outputs, covariates[0], coverage, 1.0, margins, deviations)
    if forecast := fitted.forecast:
        head, sizes = replace(head, errors=forecast.errors), forecast.onnx_error_sizes(graph, read)
        later = head.onnx_intervals(
            graph, outputs, covariates[1], coverage, sizes, margins, deviations
        )
        is_later = forecast.onnx_is_later(graph, read)
        if len(head.interval_shape) > 1:
            is_later = graph("Unsqueeze", is_later, [2])
        bounds = graph("Where", is_later, later, bounds)
    graph.metadata["coverage"] = coverage
    graph.output("interval", bounds, np.float64, *head.interval_shape)


def _overrides(estimator: Any, *names: str) -> bool:
    """Return whether a user's subclass may answer otherwise than its model does."""
    methods = (getattr(type(estimator), name, None) for name in names)
    return any(method and not method.__module__.startswith("sktorch_tab.") for method in methods)


USUAL_STEPS = 200  # Stands for the length of a sequence, which the graph leaves free.
_EXPORTER_LOGS = ("torch.onnx", "onnxscript", "onnx_ir")


def exported(module: MemberModule, shape: tuple[int | None, ...]) -> onnx.ModelProto:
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
