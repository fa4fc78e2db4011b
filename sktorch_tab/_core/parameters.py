"""The parameters that all estimators share, and the values that each parameter allows.

A keyword of CatBoost, LightGBM or XGBoost gets an error that names our counterpart.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import wraps
from numbers import Integral, Real
from typing import Any, NamedTuple, cast, dataclass_transform
from weakref import WeakSet

import numpy as np
import torch

from sktorch_tab._layers.members import ACTIVATIONS
from sktorch_tab._training.callbacks.user import is_callback
from sktorch_tab._training.net import PRECISIONS
from sktorch_tab._utils.frames import EstimatorWithTooltips

_VALIDATION = "To validate on rows of your own, call fit(X, y, X_val=X_val, y_val=y_val)."
_CATEGORIES = "Categories are detected. To name more, pass categorical_features to the constructor."
ADVICE = {
    "eval_set": _VALIDATION,
    "eval_X": _VALIDATION,
    "cat_features": _CATEGORIES,
    "categorical_feature": _CATEGORIES,
    "text_features": "Free text is detected. To name more, pass text_features to the constructor.",
    "early_stopping_rounds": "Training stops by itself. The constructor's patience says how soon.",
    "verbose": "Training prints nothing, unless the constructor is given verbose=True.",
}
# Each of our parameters, and what CatBoost, LightGBM and XGBoost call the nearest thing to it.
_THEIR_NAMES = {
    "categorical_features": ["cat_features", "categorical_feature", "enable_categorical"],
    "class_weight": ["class_weights", "auto_class_weights", "scale_pos_weight", "is_unbalance"],
    "device": ["task_type", "devices", "device_type"],
    "early_stopping": ["use_best_model"],
    "hidden_layer_sizes": ["depth", "max_depth", "num_leaves"],
    "loss": ["loss_function", "objective"],
    "max_epochs": ["iterations", "n_estimators", "num_boost_round", "num_iterations"],
    "monotonic_cst": ["monotone_constraints"],
    "patience": ["early_stopping_rounds", "early_stopping_round", "od_wait"],
    "power": ["tweedie_variance_power"],
    "random_state": ["random_seed", "seed"],
    "scoring": ["eval_metric", "metric"],
    "verbose": ["verbosity", "silent", "logging_level"],
    "weight_decay": ["l2_leaf_reg", "reg_lambda"],
}
COUNTERPARTS = {theirs: ours for ours, names in _THEIR_NAMES.items() for theirs in names}


def explains_keywords[F: Callable[..., Any]](method: F) -> F:
    """Refuse such a keyword by pointing to ours. The signature, which routing reads, stays."""

    @wraps(method)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        if foreign := [name for name in keywords if name in ADVICE]:
            raise TypeError(f"{method.__name__} takes no {foreign[0]}. {ADVICE[foreign[0]]}")
        return method(*arguments, **keywords)

    return cast(F, checked)


def explains_parameters[F: Callable[..., Any]](init: F) -> F:
    """Let a constructor name our counterpart. Python's own guess goes by the spelling alone."""

    @wraps(init)
    def checked(self: Any, *arguments: Any, **keywords: Any) -> None:
        own = self.__dataclass_fields__
        for name in keywords:
            if name not in own and COUNTERPARTS.get(name) in own:
                raise TypeError(
                    f"{type(self).__name__} takes no {name}. Its nearest counterpart is "
                    f"{COUNTERPARTS[name]}: read its description before you carry a value over."
                )
        init(self, *arguments, **keywords)

    return cast(F, checked)


@dataclass_transform(kw_only_default=True, eq_default=False)
class _Annotated(EstimatorWithTooltips):
    """Makes a subclass's annotated attributes its parameters, unless it has an `__init__`."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__init__ is object.__init__ or cls.__init__ in _GENERATED_INITS:
            dataclass(kw_only=True, repr=False, eq=False)(cls)
            cls.__init__ = explains_parameters(cls.__init__)  # type: ignore[method-assign]
            _GENERATED_INITS.add(cls.__init__)


_GENERATED_INITS: WeakSet[Any] = WeakSet()


class Parameters(_Annotated):
    """The parameters of every network estimator."""

    hidden_layer_sizes: Any = "auto"
    activation: str = "silu"
    dropout: float | str = "auto"
    optimizer: Any = "auto"
    learning_rate: float | str = "auto"
    weight_decay: float | str = "auto"
    schedule: str | None = "auto"
    average_weights: bool = True
    batch_size: int | str = "auto"
    max_epochs: int | str = "auto"
    cv: Any = "auto"
    early_stopping: bool | str = "auto"
    scoring: Any = None
    patience: int = 6
    callbacks: Any = None
    device: str = "auto"
    precision: str = "auto"
    random_state: Any = None
    verbose: bool | int = False


class Rule(NamedTuple):
    """A kind of value, in words and as a test."""

    words: str
    allows: Callable[[Any], bool]


def _number(words: str, kind: type, allows: Callable[[Any], bool]) -> Rule:
    return Rule(words, lambda v: isinstance(v, kind) and not isinstance(v, bool) and allows(v))


def _list(words: str, allows: Callable[[Any], bool]) -> Rule:
    return Rule(words, lambda v: isinstance(v, list | tuple | np.ndarray) and all(map(allows, v)))


COUNT = _number("a positive integer", Integral, lambda v: v > 0)
SHARE = _number("a number between 0 and 1", Real, lambda v: 0 < v < 1)
SIZES = _list("a tuple of positive integers", COUNT.allows)
FLAG = Rule("True or False", lambda v: isinstance(v, bool | np.bool_))
COLUMNS = Rule(
    "a list of names or positions, or a mask",
    # NumPy would take a list of tuples, which name the columns of a MultiIndex, for a matrix.
    lambda v: isinstance(v, list | tuple) or np.ndim(v) <= 1,
)
ALLOWED: dict[str, list[Any]] = {
    "activation": [*ACTIVATIONS],
    "architecture": ["auto", "kernels", "network", "both"],
    "augment": ["auto", FLAG],
    "average_weights": [FLAG],
    "batch_norm": [FLAG],
    "batch_size": ["auto", COUNT],
    "callbacks": [None, _list("a list of skorch callbacks", is_callback)],
    "categorical_features": [None, COLUMNS],
    "channels": ["auto", "first", "last"],
    "class_weight": [None, "balanced", Rule("a dict", lambda v: isinstance(v, Mapping | list))],
    "conv_channels": ["auto", SIZES],
    "cv": [
        "auto",
        None,
        _number("an integer of at least 2", Integral, lambda v: v >= 2),
        Rule("a splitter", lambda v: hasattr(v, "get_n_splits")),
        Rule("a list of index pairs", lambda v: np.iterable(v) and not isinstance(v, str)),
    ],
    "dropout": ["auto", _number("a number from 0 to under 1", Real, lambda v: 0 <= v < 1)],
    "early_stopping": ["auto", FLAG],
    "effort": ["normal", "high"],
    "embedding_dim": ["auto", "half", COUNT],
    "hidden_layer_sizes": ["auto", COUNT, SIZES],
    "hidden_size": ["auto", COUNT],
    "image_shape": [None, SIZES],
    "kernel_size": [COUNT],
    "learning_rate": ["auto", _number("a positive number", Real, lambda v: 0 < v < math.inf)],
    "loss": [Rule("the name of a loss", lambda v: isinstance(v, str))],
    "max_epochs": ["auto", COUNT],
    "monotonic_cst": [
        None,
        Rule(
            "a dict or one value for each column",
            lambda v: np.iterable(v) and not isinstance(v, str),
        ),
    ],
    "n_layers": ["auto", COUNT],
    "n_members": [COUNT],
    "non_negative": ["auto", FLAG],
    "numeric_encoding": ["auto", "standard", "none"],
    "optimizer": [
        "auto",
        Rule(
            "a torch.optim class",
            lambda v: isinstance(v, type) and issubclass(v, torch.optim.Optimizer),
        ),
    ],
    "patience": [COUNT],
    "pooling": [None, Rule("the name of a pooling", lambda v: isinstance(v, str))],
    "power": [None, _number("a number from 1 to 3", Real, lambda v: 1 <= v <= 3)],
    "precision": ["auto", *PRECISIONS],
    "quantile": [
        None,
        SHARE,
        Rule(
            "a list of different such numbers",
            lambda v: _list("", SHARE.allows).allows(v) and 0 < len(v) == len(set(v)),
        ),
    ],
    "random_state": [
        None,
        _number("an integer of at least 0", Integral, lambda v: v >= 0),
        Rule("a RandomState", lambda v: isinstance(v, np.random.RandomState)),
    ],
    "schedule": ["auto", "cosine", "constant", None],
    "scoring": [None, Rule("a scorer or its name", lambda v: isinstance(v, str) or callable(v))],
    "task": ["auto", "classification", "regression"],
    "text_features": [None, COLUMNS],
    "verbose": [Rule("True, False or an integer", lambda v: isinstance(v, Integral | np.bool_))],
    "weight_decay": ["auto", _number("a number of at least 0", Real, lambda v: 0 <= v < math.inf)],
}

# What a parameter that serves only training is stored as, unless it is a number or a word.
TRAINING_ONLY = {"callbacks": None, "cv": "auto", "scoring": None, "random_state": None}
# The parameters that `partial_fit` reads anew in each call.
_FREE = {
    "average_weights",
    "batch_size",
    "callbacks",
    "device",
    "dropout",
    "learning_rate",
    "verbose",
    "weight_decay",
}
# Values that describe what `partial_fit` does in any case, so a change to them is harmless.
_ONE_PASS = {
    "cv": ["None"],
    "early_stopping": ["False"],
    "max_epochs": ["1"],
    "schedule": ["constant", "None"],
    "scoring": ["None"],
}


def parameters_of(estimator: Parameters) -> dict[str, Any]:
    """Return all annotated parameters, also those that a subclass's own `__init__` hides."""
    return {field.name: getattr(estimator, field.name) for field in fields(estimator)}


def explicit(estimator: Parameters) -> set[str]:
    """Return the names of the parameters that differ from their defaults."""
    values = ((field, getattr(estimator, field.name)) for field in fields(estimator))
    return {
        field.name
        for field, value in values
        if not isinstance(value, str | Real | None) or value != field.default
    }


def check_parameters(estimator: Parameters) -> None:
    """Raise for the first parameter of `estimator` that is not allowed."""
    for name, value in parameters_of(estimator).items():
        if name in ALLOWED:
            check_value(name, value, ALLOWED[name])


def fixed_parameters(estimator: Parameters) -> dict[str, str]:
    """Return in words the parameters that `partial_fit` cannot follow if they change."""
    return fixed_in_words(parameters_of(estimator))


def fixed_in_words(parameters: dict[str, Any]) -> dict[str, str]:
    """Return as text those of `parameters` that must stay the same between calls."""
    names = sorted((parameters.keys() & ALLOWED.keys()) - _FREE)
    return {name: _in_words(name, parameters[name]) for name in names}


def check_unchanged(estimator: Parameters, fixed: dict[str, str]) -> None:
    """Raise if a parameter has changed to something that `partial_fit` would not obey."""
    for name, words in sorted(fixed_parameters(estimator).items()):
        if words != fixed.get(name, words) and words not in _ONE_PASS.get(name, ()):
            raise ValueError(
                f"{name} is now {getattr(estimator, name)!r}, but partial_fit makes one pass with "
                "the model so far, and cannot follow that. Set it back, or start again with fit."
            )


def _in_words(name: str, value: Any) -> str:
    if name in TRAINING_ONLY and not isinstance(value, str | Integral | None):
        value = TRAINING_ONLY[name]
    if isinstance(value, type):
        return value.__name__ if value in vars(torch.optim).values() else "auto"
    if isinstance(value, Mapping):
        return str(sorted((str(key), float(item)) for key, item in value.items()))
    if np.iterable(value) and not isinstance(value, str):
        return ", ".join(str(dict(item) if isinstance(item, Mapping) else item) for item in value)
    return str(value)


def check_value(name: str, value: Any, options: list[Any]) -> None:
    """Raise unless `value` is one of `options`, or a rule among them allows it."""
    is_word = isinstance(value, str | None)
    if not any(o.allows(value) if isinstance(o, Rule) else is_word and o == value for o in options):
        words = " or ".join(o.words if isinstance(o, Rule) else repr(o) for o in options)
        raise ValueError(f"{name} must be {words}. Got {value!r}.")


def is_auto(value: Any) -> bool:
    """Return whether a parameter was left for the estimator to decide."""
    return isinstance(value, str) and value == "auto"


def decided(value: Any, default: Any) -> Any:
    """Return `value`, or `default` in place of "auto"."""
    return default if is_auto(value) else value


def layer_sizes(value: Any, default: tuple[int, ...]) -> list[int]:
    """Return a parameter that lists widths as plain integers."""
    return [int(size) for size in np.atleast_1d(decided(value, default))]
