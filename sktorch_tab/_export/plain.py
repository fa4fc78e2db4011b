"""This package's objects as JSON and NumPy arrays, and back.

The names in `RECORDS` and `ESTIMATORS`, their fields, and the modules' arguments and weights
make up the file format. A change to any of them needs a new version and a migration.
"""

import json
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd
import torch

from sktorch_tab._estimators.base import NeuralEstimator
from sktorch_tab._estimators.embedder import TabularEmbedder
from sktorch_tab._estimators.image import ImageClassifier
from sktorch_tab._estimators.intervals import ErrorModel, Term
from sktorch_tab._estimators.sequence import SequenceClassifier
from sktorch_tab._estimators.tabular import TabularClassifier, TabularRegressor
from sktorch_tab._inputs.groups import Groups, Key
from sktorch_tab._inputs.images import ImageEncoder
from sktorch_tab._inputs.kinds import Kind
from sktorch_tab._inputs.levels import LevelColumn
from sktorch_tab._inputs.quantities import QuantityColumn
from sktorch_tab._inputs.scales import Scale
from sktorch_tab._inputs.sequences import SequenceEncoder
from sktorch_tab._inputs.tables import TableEncoder
from sktorch_tab._inputs.targets import ClassTarget, NumberTarget
from sktorch_tab._inputs.tokens import TextColumn, ThinColumns
from sktorch_tab.preprocessing import ColorNormalizer, Log10Scaler, RareLevelLumper
from sktorch_tab.preprocessing._pandas_frame import PandasFrame, prefix_transformed

RECORDS: dict[str, Any] = {
    record.__name__: record
    for record in (
        *(TableEncoder, SequenceEncoder, ImageEncoder, ClassTarget, NumberTarget, ErrorModel, Term),
        *(QuantityColumn, LevelColumn, TextColumn, ThinColumns, Groups, Key, Kind, Scale),
    )
}
ESTIMATORS: dict[str, Any] = {
    estimator.__name__: estimator
    for estimator in (
        TabularClassifier,
        TabularRegressor,
        TabularEmbedder,
        SequenceClassifier,
        ImageClassifier,
        ColorNormalizer,
        Log10Scaler,
        RareLevelLumper,
        PandasFrame,
    )
}
# What a parameter that serves only training is stored as, unless it is a number or a word.
_TRAINING_ONLY = {"callbacks": None, "cv": "auto", "scoring": None, "random_state": None}
_MARK = "sktorch_tab"


def is_ours(value: Any) -> bool:
    """Return whether `pack` takes `value`."""
    return type(value) in ESTIMATORS.values() or value is prefix_transformed


def is_packed(value: Any) -> bool:
    """Return whether `pack` made `value`."""
    return isinstance(value, dict) and _MARK in value


def pack(value: Any) -> dict[str, Any]:
    """Return an estimator or a transformer as JSON text and the arrays that it points to."""
    arrays: list[np.ndarray] = []
    return {_MARK: json.dumps(_plain(value, arrays)), "arrays": arrays}


def unpack(packed: dict[str, Any]) -> Any:
    """Return what `pack` was given."""
    return json.loads(packed[_MARK], object_hook=lambda node: _revived(node, packed["arrays"]))


def _plain(value: Any, arrays: list[np.ndarray]) -> Any:
    """Return scalars and lists as they are, and all else as `{tag: content}`."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, np.ndarray) and value.dtype != object:
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if isinstance(value, list | range | pd.Index | pd.Series):
        return [_plain(item, arrays) for item in value]
    tag, content = _tagged(value)
    return {tag: [_plain(item, arrays) for item in content]}


def _tagged(value: Any) -> tuple[str, Any]:
    name = type(value).__name__
    if type(value) is RECORDS.get(name):
        return name, [[field.name, getattr(value, field.name)] for field in fields(value)]
    if type(value) is ESTIMATORS.get(name):
        return name, _estimator_parts(value)
    if isinstance(value, dict | pd.DataFrame):
        return "dict" if isinstance(value, dict) else "frame", map(list, value.items())
    if isinstance(value, tuple | np.ndarray):
        return "tuple" if isinstance(value, tuple) else "objects", value
    if isinstance(value, type) and value in vars(torch.optim).values():
        return "optimizer", [value.__name__]
    if value is prefix_transformed:
        return "prefix_transformed", []
    # What is left is shown and never computed with, such as a column named by a date.
    return "text", [str(value)]


def _revived(node: dict[str, Any], arrays: list[np.ndarray]) -> Any:
    ((tag, content),) = node.items()
    if tag in RECORDS:
        return RECORDS[tag](**dict(content))
    if tag in ESTIMATORS:
        return _estimator(ESTIMATORS[tag], *content)
    return {
        "array": lambda: arrays[content],
        "dict": lambda: dict(content),
        "frame": lambda: pd.DataFrame(dict(content)),
        "tuple": lambda: tuple(content),
        "objects": lambda: np.array(content, dtype=object),
        "optimizer": lambda: vars(torch.optim)[content[0]],
        "prefix_transformed": lambda: prefix_transformed,
        "text": lambda: content[0],
    }[tag]()


def _estimator_parts(estimator: Any) -> list[Any]:
    """Return the parameters, the fitted state, the output setting and the network."""
    parameters, network = estimator.get_params(deep=False), None
    state = {name: value for name, value in vars(estimator).items() if name.endswith("_")}
    if isinstance(estimator, NeuralEstimator):
        for name, default in _TRAINING_ONLY.items():
            if not isinstance(parameters[name], str | int | np.integer | None):
                parameters[name] = default
        if _tagged(parameters["optimizer"])[0] != "optimizer":
            parameters["optimizer"] = "auto"
        state = estimator._fitted_state()
        state.pop("_average", None)
        if net := state.pop("net_", None):
            weights = {name: value.numpy() for name, value in net.module_.state_dict().items()}
            network = [net.get_params_for("module"), weights]
    elif isinstance(estimator, ColorNormalizer) and estimator.synonyms is not None:
        parameters["synonyms"] = dict(estimator.synonyms)
    output = vars(estimator).get("_sklearn_output_config", {}).get("transform")
    return [parameters, state, output, network]


def _estimator(
    kind: Any, parameters: dict[str, Any], state: dict[str, Any], output: str | None, network: Any
) -> Any:
    estimator = kind(**parameters)
    vars(estimator).update(state)
    if network:
        estimator._restore_net(*network)
    return estimator.set_output(transform=output) if output else estimator
