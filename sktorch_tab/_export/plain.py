"""This package's objects as JSON and NumPy arrays, and back.

The names in `RECORDS`, `ESTIMATORS` and `STATE`, their fields, and the modules' arguments and
weights make up the file format. A change to any of them needs a new version and a migration.
Reading accepts nothing else, and holds each value to its annotation.
"""

import json
import warnings
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd
import torch

from sktorch_tab._estimators.base import NeuralEstimator
from sktorch_tab._estimators.embedder import TabularEmbedder
from sktorch_tab._estimators.image import ImageClassifier
from sktorch_tab._estimators.intervals import ErrorModel, Term
from sktorch_tab._estimators.parameters import ALLOWED, TRAINING_ONLY, check_value
from sktorch_tab._estimators.sequence import SequenceClassifier
from sktorch_tab._estimators.tabular import TabularClassifier, TabularRegressor
from sktorch_tab._export.networks import check_network
from sktorch_tab._export.typed import PLAIN_KINDS, check_arguments, check_type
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
# The fitted state that a file may hold, for each class and its subclasses.
STATE: dict[type, dict[str, Any]] = {
    object: {"n_features_in_": int, "feature_names_in_": np.ndarray},
    NeuralEstimator: {
        "_target": ClassTarget | NumberTarget,
        "_encoder": TableEncoder | SequenceEncoder | ImageEncoder,
        "_intervals": list[ErrorModel] | None,
        "_importances": np.ndarray | None,
        "_settled": bool,
        "_fixed": dict[str, str],
        "device_": str,
        "history_": pd.DataFrame,
        "n_iter_": int,
        "best_epoch_": int,
    },
    ColorNormalizer: {"synonyms_": dict[str, str]},
    Log10Scaler: {"floor_": np.ndarray},
    RareLevelLumper: {"levels_": list[list[str]]},
}
# What no network can answer without.
_NEEDED_STATE = {"_target", "_encoder", "device_", "n_features_in_"}
MAX_DEPTH = 32
# Columns of a sparse matrix can leave no trace in a file, so its size is no bound on them.
MAX_FEATURES = 2**28
_MARK = "sktorch_tab"


def is_ours(value: Any) -> bool:
    """Return whether `pack` takes `value`."""
    return type(value) in ESTIMATORS.values() or value is prefix_transformed


def is_packed(value: Any) -> bool:
    """Return whether `pack` made `value`."""
    return type(value) is dict and value.keys() == {_MARK, "arrays"}


def pack(value: Any) -> dict[str, Any]:
    """Return an estimator or a transformer as JSON text and the arrays that it points to."""
    arrays: list[np.ndarray] = []
    return {_MARK: json.dumps(_plain(value, arrays)), "arrays": arrays}


def unpack(packed: dict[str, Any]) -> Any:
    """Return what `pack` was given, or raise if `pack` cannot have made `packed`."""
    arrays = packed["arrays"]
    check_type("The arrays", arrays, list[np.ndarray])
    if any(array.dtype.kind not in PLAIN_KINDS for array in arrays):
        raise ValueError("The arrays must hold numbers, text or times.")
    value = _revived(json.loads(packed[_MARK]), dict(enumerate(arrays)))
    if not is_ours(value):
        raise ValueError(f"It holds a {type(value).__name__} in place of an estimator.")
    return value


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
    if _is_optimizer(value) and value in vars(torch.optim).values():
        return "optimizer", [value.__name__]
    if value is prefix_transformed:
        return "prefix_transformed", []
    # What is left is shown and never computed with, such as a column named by a date.
    return "text", [str(value)]


def _revived(node: Any, unused: dict[int, np.ndarray], depth: int = 0) -> Any:
    """Undo `_plain`. Each array serves once, so that a small file cannot stand for much."""
    if depth > MAX_DEPTH:
        raise ValueError("It is nested too deeply.")
    if isinstance(node, list):
        return [_revived(item, unused, depth + 1) for item in node]
    if not isinstance(node, dict):
        return node
    ((tag, content),) = node.items()
    if tag == "array":
        if type(content) is not int or content not in unused:
            raise ValueError("It refers to an array that is missing or already used.")
        return unused.pop(content)
    check_type(f"The content of {tag!r:.60}", content, list)
    return _untagged(tag, _revived(content, unused, depth))


def _untagged(tag: str, content: list[Any]) -> Any:
    if tag in RECORDS:
        check_arguments(RECORDS[tag], dict(content))
        return RECORDS[tag](**dict(content))
    if tag in ESTIMATORS:
        return _estimator(ESTIMATORS[tag], *content)
    match tag, content:
        case "dict", _:
            return dict(content)
        case "tuple", _:
            return tuple(content)
        case "frame", _:
            check_type("A frame", dict(content), dict[Any, list[Any]])
            return pd.DataFrame(dict(content))
        case "objects", _:
            check_type("An array of objects", content, Any)
            return np.array(content, dtype=object)
        case "optimizer", [str(name)] if _is_optimizer(vars(torch.optim).get(name)):
            return vars(torch.optim)[name]
        case "prefix_transformed", []:
            return prefix_transformed
        case "text", [str(words)]:
            return words
    raise ValueError(f"It holds an unknown {tag!r:.60}.")


def _is_optimizer(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, torch.optim.Optimizer)


def _estimator_parts(estimator: Any) -> list[Any]:
    """Return the parameters, the fitted state, the output setting and the network."""
    parameters, network = estimator.get_params(deep=False), None
    state = {name: value for name, value in vars(estimator).items() if name.endswith("_")}
    if isinstance(estimator, NeuralEstimator):
        for name, default in TRAINING_ONLY.items():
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


def _estimator(kind: Any, parameters: Any, state: Any, output: Any, network: Any) -> Any:
    _check_parameters(kind, parameters)
    check_type("The output setting", output, str | None)
    estimator = kind(**parameters)
    vars(estimator).update(_checked_state(kind, state))
    if network is not None:
        if not issubclass(kind, NeuralEstimator) or not state.keys() >= _NEEDED_STATE:
            raise ValueError(f"{kind.__name__} lacks the state that goes with a network.")
        check_type("The network", network, list)
        check_network(kind._module_class, *network)
        estimator._restore_net(*network)
    return estimator.set_output(transform=output) if output else estimator


def _check_parameters(kind: Any, parameters: Any) -> None:
    """Allow any plain value: `set_params` may have followed `fit`, and the next `fit` checks."""
    check_type(f"The parameters of {kind.__name__}", parameters, dict[str, object])
    known = kind._get_param_names()
    for name, value in parameters.items():
        if name not in known:
            raise ValueError(f"{kind.__name__} has no parameter {name!r:.60}.")
        if name == "optimizer":
            check_value(name, value, ALLOWED[name])
        else:
            check_type(f"{kind.__name__}.{name}", value, Any)


def _checked_state(kind: Any, state: Any) -> dict[str, Any]:
    """Return the part of `state` that `STATE` declares."""
    check_type(f"The state of {kind.__name__}", state, dict[str, object])
    hints = {name: hint for base in kind.__mro__ for name, hint in STATE.get(base, {}).items()}
    for name, value in state.items():
        is_users = name.endswith("_") and not name.startswith("__")
        if hasattr(kind, name) or not (name in hints or is_users):
            raise ValueError(f"{name!r:.60} is no fitted state of {kind.__name__}.")
        check_type(f"{kind.__name__}.{name:.60}", value, hints.get(name, object))
    if not 0 <= state.get("n_features_in_", 0) <= MAX_FEATURES:
        raise ValueError(f"n_features_in_ must be from 0 to {MAX_FEATURES:,}.")
    # `save` also writes what a user has attached under a name like that of a fitted attribute.
    if extra := sorted(state.keys() - hints.keys()):
        message = f"load leaves out {extra}, which {kind.__name__} does not define."
        warnings.warn(message, UserWarning, stacklevel=2)
    return {name: value for name, value in state.items() if name in hints}
