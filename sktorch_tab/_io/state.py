"""An estimator as plain values and arrays, for `save` and for skops. This is format 3."""

import warnings
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch

from sktorch_tab._core.backend import Backend
from sktorch_tab._core.base import NeuralEstimator
from sktorch_tab._core.model import Encoder, FitReport, Model
from sktorch_tab._core.parameters import TRAINING_ONLY, Parameters, parameters_of
from sktorch_tab._heads.head import Head
from sktorch_tab._io.legacy import format2
from sktorch_tab._io.networks import StoredNetwork
from sktorch_tab._tabular.forecasting.forecast import Forecast
from sktorch_tab._tabular.model import TabularModel
from sktorch_tab._utils.serialization import build_record, check_type, from_tree, stored, to_tree

FORMAT_VERSION = 3
BUILDERS = {2: format2.build_record, FORMAT_VERSION: build_record}
VERSION_KEY = "sktorch_tab_format"
TREE_KEY = "sktorch_tab"
# The fitted attributes that may be stored beside a model, where a class does not define them.
FITTED: dict[str, Any] = {
    "n_features_in_": int,
    "feature_names_in_": np.ndarray,
    "image_mode_": str,
    "synonyms_": dict[str, str],
    "exact_levels_": list[list[str]],
    "floor_": np.ndarray,
    "levels_": list[list[str]],
}
# Columns of a sparse matrix can leave no trace in a file, so its size is no bound on them.
MAX_FEATURES = 2**28
_OUTPUT_CONFIG = "_sklearn_output_config"
ROUTING_REQUESTS = "_metadata_request"
# Where scikit-learn keeps its callbacks. They can hold the address and the key of a listener.
CALLBACK_STATE = {
    "_skl_callbacks",
    "_skl_callbacks_to_teardown",
    "_callback_fit_ctx",
    "_parent_callback_ctx",
}


@stored("model")
@dataclass(frozen=True, kw_only=True)
class StoredModel:
    """A `Model`, without what only its training needs. The fields with defaults are a table's."""

    encoder: Encoder
    network: StoredNetwork
    head: Head
    report: FitReport
    importances: np.ndarray | None = None
    forecast: Forecast | None = None
    forecast_network: StoredNetwork | None = None
    extrapolation_margins: dict[int, float] = field(default_factory=dict)
    unknown_deviations: dict[int, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, model: Model) -> Self:
        """Return what is stored of `model`."""
        network = StoredNetwork.of(model.net)
        shared = cls(encoder=model.encoder, network=network, head=model.head, report=model.report)
        if not isinstance(model, TabularModel):
            return shared
        return replace(
            shared,
            importances=model.importances,
            forecast=model.forecast,
            forecast_network=StoredNetwork.of(model.forecast_net) if model.forecast_net else None,
            extrapolation_margins=model.extrapolation_margins,
            unknown_deviations=model.unknown_deviations,
        )

    def restored(self, backend: Backend) -> Model:
        """Return the model, with nets that can go on training as `backend` says."""
        shared = self.encoder, self.head, backend.config(self.encoder, 1, "cpu")
        net = self.network.restored(*shared)
        model = backend.model_class(self.encoder, net, self.head, self.report)
        if not isinstance(model, TabularModel):
            return model
        return replace(
            model,
            importances=self.importances,
            forecast=self.forecast,
            forecast_net=self.forecast_network.restored(*shared) if self.forecast_network else None,
            extrapolation_margins=self.extrapolation_margins,
            unknown_deviations=self.unknown_deviations,
        )


@stored("estimator")
@dataclass(frozen=True, kw_only=True)
class StoredEstimator:
    """An estimator or a transformer of this package."""

    kind: str
    parameters: dict[str, Any]
    fitted: dict[str, object]
    output: str | None
    model: StoredModel | None

    @classmethod
    def of(cls, estimator: Any) -> Self:
        """Return what is stored of `estimator`."""
        attributes = vars(estimator)
        return cls(
            kind=type(estimator).__name__,
            parameters=_plain_parameters(estimator),
            fitted={name: attributes[name] for name in FITTED if name in attributes},
            output=attributes.get(_OUTPUT_CONFIG, {}).get("transform"),
            model=StoredModel.of(attributes["_model"]) if "_model" in attributes else None,
        )

    def restore(self, estimator: Any) -> Any:
        """Fill a blank `estimator`, and return it. `fit` is left to check the parameters."""
        defaults = _parameters(estimator)
        if unknown := sorted(self.parameters.keys() - defaults.keys()):
            raise ValueError(f"{self.kind:.60} has no parameter {unknown[0]!r:.60}.")
        vars(estimator).update(defaults | self.parameters | self._checked_fitted(type(estimator)))
        if "optimizer" in self.parameters:
            estimator.optimizer = _optimizer(self.parameters["optimizer"])
        if self.model:
            if not isinstance(estimator, NeuralEstimator) or "n_features_in_" not in self.fitted:
                raise ValueError(f"{self.kind:.60} lacks the state that goes with a network.")
            estimator.__dict__["_model"] = self.model.restored(estimator._backend())
        return estimator.set_output(transform=self.output) if self.output else estimator

    def _checked_fitted(self, kind: type) -> dict[str, object]:
        for name, value in self.fitted.items():
            if hasattr(kind, name) or not name.endswith("_") or name.startswith("_"):
                raise ValueError(f"{name!r:.60} is no fitted state of {kind.__name__}.")
            check_type(f"{kind.__name__}.{name:.60}", value, FITTED.get(name, object))
        if self.fitted.get("n_features_in_", 0) not in range(MAX_FEATURES + 1):
            raise ValueError(f"n_features_in_ must be from 0 to {MAX_FEATURES:,}.")
        if extra := sorted(self.fitted.keys() - FITTED.keys()):
            message = f"load leaves out {extra}, which {kind.__name__} does not define."
            warnings.warn(message, UserWarning, stacklevel=2)
        return {name: value for name, value in self.fitted.items() if name in FITTED}


def pack(estimator: Any) -> dict[str, Any]:
    """Return an estimator or a transformer as JSON text and the arrays that it points to."""
    text, arrays = to_tree(StoredEstimator.of(estimator))
    return {TREE_KEY: text, "arrays": arrays}


def unpack(packed: dict[str, Any], version: int) -> StoredEstimator:
    """Return what `pack` stored, in this version of the format."""
    found = from_tree(packed[TREE_KEY], packed["arrays"], BUILDERS[version])
    check_type("What is stored", found, StoredEstimator)
    return found


def get_state(estimator: Parameters) -> dict[str, Any]:
    """Return what `pack` gives, and the attributes that a subclass or its user has added."""
    known = {*parameters_of(estimator), *FITTED, "_model", _OUTPUT_CONFIG}
    attributes = storable(vars(estimator))
    others = {name: value for name, value in attributes.items() if name not in known}
    return {VERSION_KEY: FORMAT_VERSION, **pack(estimator), "others": others}


def storable(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return an estimator's attributes without scikit-learn's callbacks, and without a cycle."""
    kept = {name: value for name, value in attributes.items() if name not in CALLBACK_STATE}
    if request := kept.get(ROUTING_REQUESTS):
        # Routing requests point back to their estimator, only to name it in errors.
        owner = request.owner
        name = owner if isinstance(owner, str) else type(owner).__name__
        kept[ROUTING_REQUESTS] = deepcopy(request, {id(owner): name})
    return kept


def set_state(estimator: Parameters, state: dict[str, Any]) -> None:
    """Undo `get_state`."""
    if state[VERSION_KEY] not in BUILDERS:
        raise ValueError(f"The model has format version {state[VERSION_KEY]}. Upgrade sktorch-tab.")
    check_type("The other attributes", state["others"], dict[str, object])
    for name in state["others"]:
        if (
            name == "_model"
            or name.startswith("__")
            or callable(getattr(type(estimator), name, None))
        ):
            raise ValueError(f"It replaces {type(estimator).__name__}.{name:.60}.")
    estimator.__dict__.update(state["others"])
    unpack(state, state[VERSION_KEY]).restore(estimator)


def _parameters(estimator: Any) -> dict[str, Any]:
    is_neural = isinstance(estimator, Parameters)
    return parameters_of(estimator) if is_neural else estimator.get_params(deep=False)


def _plain_parameters(estimator: Any) -> dict[str, Any]:
    """What serves only training is left out, and an optimizer is stored by name."""
    parameters = _parameters(estimator)
    for name, value in parameters.items():
        if name in TRAINING_ONLY and not isinstance(value, str | int | np.integer | None):
            parameters[name] = TRAINING_ONLY[name]
        elif name == "optimizer":
            is_torchs = isinstance(value, type) and value in vars(torch.optim).values()
            parameters[name] = value.__name__ if is_torchs else "auto"
    return parameters


def _optimizer(name: Any) -> Any:
    found = vars(torch.optim).get(name) if isinstance(name, str) else None
    if isinstance(found, type) and issubclass(found, torch.optim.Optimizer):
        return found
    if name != "auto":
        raise ValueError(f"It holds an unknown optimizer {name!r:.60}.")
    return name
