"""Format 1, read as the records of the present format.

Format 1 did not store some constants. Their values at that time are kept here, and must not change.
"""

from typing import Any

import numpy as np

from sktorch_tab._core.parameters import fixed_in_words
from sktorch_tab._io.legacy.format2 import build
from sktorch_tab._io.state import TREE_KEY, StoredEstimator
from sktorch_tab._utils.serialization import check_type, from_tree

_CYCLES = {"day": 86_400.0, "week": 604_800.0, "year": 31_556_952.0}
_NETWORKS: dict[str, tuple[str, dict[str, Any]]] = {
    "TableEncoder": ("embedding mlp", {"ramp_height": 0.75, "squash_limit": 3.0, "bag_width": 16}),
    "SequenceEncoder": ("bilstm", {"kernel_size": 7, "gap_reach": 8, "input_limit": None}),
    "ImageEncoder": ("convnet", {"grid": 4, "input_limit": None}),
}
_RENAMED = {"Scale": "scale", "Term": "error term", "ErrorModel": "error model"}
_PARTS = {*_NETWORKS, "ClassTarget", "NumberTarget", "Groups", "Key", "Kind"}
_PARTS |= {"QuantityColumn", "LevelColumn", "TextColumn", "ThinColumns"}
_MODEL_STATE = {"_encoder", "_target", "_intervals", "_importances"}
_MODEL_STATE |= {"device_", "history_", "n_iter_", "best_epoch_"}
_CAN_BE_AUTO = {"batch_size", "channels", "conv_channels", "cv", "device", "dropout"}
_CAN_BE_AUTO |= {"early_stopping", "embedding_dim", "hidden_layer_sizes", "learning_rate"}
_CAN_BE_AUTO |= {"max_epochs", "numeric_encoding", "optimizer", "precision", "schedule"}
_CAN_BE_AUTO |= {"weight_decay"}


class _Part(dict[str, Any]):
    """The fields of an object that has no record of its own any more."""

    tag: str

    def __missing__(self, name: str) -> Any:
        raise ValueError(f"{self.tag} lacks its field {name!r}.")


def unpack(packed: dict[str, Any]) -> StoredEstimator:
    """Return what format 1 stored."""
    found = from_tree(packed[TREE_KEY], packed["arrays"], _built)
    check_type("What is stored", found, StoredEstimator)
    return found


def _built(tag: str, content: list[Any]) -> Any:
    if tag in _RENAMED:
        return build(_RENAMED[tag], **dict(content))
    if tag in _PARTS:
        part = _Part(content)
        part.tag = tag
        return part
    if tag == "optimizer":
        return _Part(optimizer=content[0])
    if tag == "prefix_transformed":
        content = [{}, {}, None, None]
    elif len(content) != 4:
        raise ValueError(f"It holds an unknown {tag!r:.60}.")
    parameters, state, output, network = content
    if isinstance(parameters.get("optimizer"), _Part):
        parameters |= parameters["optimizer"]
    model = _model(parameters, state, *network) if network else None
    fitted = {name: value for name, value in state.items() if not model or name not in _MODEL_STATE}
    return build(
        "estimator", kind=tag, parameters=parameters, fitted=fitted, output=output, model=model
    )


def _model(parameters: Any, state: Any, arguments: Any, weights: Any) -> Any:
    old = state["_encoder"]
    network, constants = _NETWORKS[old.tag]
    arguments = {**constants, **arguments}
    if old.tag == "TableEncoder":
        arguments["embedding_dim"] = [
            _width(arguments["embedding_dim"], n) for n in arguments["cardinalities"]
        ]
        encoder = _table(old, state.get("feature_names_in_"), state["n_features_in_"])
    else:
        encoder = build("images" if old.tag == "ImageEncoder" else "sequences", **old)
    history = state["history_"]
    known = {
        name: tuple(arguments[name])
        for name in ("hidden_layer_sizes", "conv_channels")
        if name in arguments
    }
    known["device"] = state["device_"]
    # What "auto" became was not stored for the others.
    resolved = {
        name: known.get(name) if isinstance(value, str) and value == "auto" else value
        for name, value in parameters.items()
        if name in _CAN_BE_AUTO
    }
    notes = build(
        "notes",
        history=history,
        best_epoch=state["best_epoch_"],
        device=state["device_"],
        resolved=resolved,
        fixed=fixed_in_words(parameters),
        is_settled=state["_importances"] is not None
        or "valid_loss" in history
        or _is_annealed(history),
        importances=state["_importances"],
    )
    head = _head(state["_target"], state["_intervals"])
    return build(
        "model",
        encoder=encoder,
        network=build("network", kind=network, arguments=arguments, weights=weights),
        head=head,
        notes=notes,
    )


def _is_annealed(history: Any) -> bool:
    return bool(history["lr"].nunique() > 1)


def _width(embedding_dim: Any, n_codes: int) -> int:
    if embedding_dim == "auto":
        return 0 if 1 < n_codes <= 17 else 8
    return max(1, n_codes // 2) if embedding_dim == "half" else embedding_dim


def _head(old: _Part, errors: Any) -> Any:
    if old.tag == "ClassTarget":
        own = {} if old["multilabel"] else {"weights": old["weights"]}
        name = "labels" if old["multilabel"] else "classes"
        return build(name, classes=old["classes"], temperature=old["temperature"], **own)
    own = {
        "quantile": {"quantile": old["quantile"]},
        "poisson": {"max_log": 50.0},
        "gamma": {"max_log": 50.0},
    }.get(old["loss"], {})
    return build(
        f"{old['loss']} loss", center=old["center"], spread=old["spread"], errors=errors, **own
    )


def _table(old: _Part, names: Any, n_columns: int) -> Any:
    """Build the column encoders in column order, which was format 1's order of features."""
    quantities, levels = (
        {part["position"]: part for part in old[name]} for name in ("quantities", "levels")
    )
    texts = {bag["position"]: bag for bag in old["bags"] if bag.tag == "TextColumn"}
    thin = [bag for bag in old["bags"] if bag.tag == "ThinColumns"]
    readings = []
    keyed = {}
    if thin or len(old["kinds"]) < n_columns:
        bag = thin[0] if thin else {"owners": np.zeros(0, int), "largest": np.zeros(0)}
        readings.append(build("sparse columns", positions=bag["owners"], largest=bag["largest"]))
    for position, kind in sorted(old["kinds"].items()):
        where = {"position": position, "name": position if names is None else names[position]}
        if kind["name"] == "text":
            readings.append(build("text column", **texts.get(position, where), splitter="letters"))
        keyed[position] = len(readings)
        if kind["name"] in ("text", "levels"):
            readings.append(build("levels column", **levels.get(position, where)))
        elif position in quantities:
            readings.append(_quantity(quantities[position]))
        else:
            readings.append(build(f"{kind['name']} column", **where))
    return build(
        "table",
        readings=readings,
        statistics=[_statistics(groups, keyed) for groups in old["groups"]],
        constants={},
        has_ramps=old["encoding"] == "auto",
        dtype=old["dtype"],
    )


def _quantity(old: _Part) -> Any:
    kind = old["kind"]["name"]
    views = [
        (build("cycle", name=name, period=_CYCLES[name]) if name in _CYCLES else build(name), scale)
        for name, scale in old["scales"].items()
    ]
    # It knew no units, and left the century of two-digit years to strptime.
    own: dict[str, dict[str, Any]] = {
        "number": {"origin": old["origin"], "units": None, "percent_range": []},
        "time": {"zone": old["zone"], "first_year": None},
    }
    where = {"position": old["position"], "name": old["name"]}
    return build(
        f"{kind} column", **where, style=old["kind"]["style"], views=views, **own.get(kind, {})
    )


def _statistics(old: _Part, keyed: dict[int, int]) -> Any:
    keys = [
        build("key", reading=keyed[k["column"]], size=k["size"], edges=k["edges"])
        for k in old["keys"]
    ]
    return build(
        "statistics",
        keys=keys,
        known=old["known"],
        table=old["table"],
        names=["pair means" if len(keys) > 1 else name for name in old["statistics"]],
        knots=[scale.knots for scale in old["scales"]],
    )
