"""What each parameter may be, and how the shared ones are documented."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from textwrap import indent
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from sklearn.base import BaseEstimator

from sktorch_tab._training.callbacks import is_callback
from sktorch_tab._training.devices import PRECISIONS
from sktorch_tab._training.losses import REGRESSION_LOSSES
from sktorch_tab.nn._members import ACTIVATIONS

T = TypeVar("T")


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
COLUMNS = Rule("a list of names or positions, or a mask", lambda v: np.ndim(v) <= 1)
ALLOWED: dict[str, list[Any]] = {
    "activation": [*ACTIVATIONS],
    "augment": [FLAG],
    "average_weights": [FLAG],
    "batch_norm": [FLAG],
    "batch_size": ["auto", COUNT],
    "callbacks": [None, _list("a list of skorch callbacks", is_callback)],
    "categorical_features": [None, COLUMNS],
    "channels": ["auto", "first", "last"],
    "class_weight": [None, "balanced", Rule("a dict", lambda v: isinstance(v, dict | list))],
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
    "embedding_dim": ["auto", "half", COUNT],
    "hidden_layer_sizes": ["auto", COUNT, SIZES],
    "hidden_size": [COUNT],
    "image_shape": [None, SIZES],
    "kernel_size": [COUNT],
    "learning_rate": ["auto", _number("a positive number", Real, lambda v: 0 < v < math.inf)],
    "loss": [*REGRESSION_LOSSES],
    "max_epochs": ["auto", COUNT],
    "n_layers": [COUNT],
    "n_members": [COUNT],
    "numeric_encoding": ["auto", "standard", "none"],
    "optimizer": [
        "auto",
        Rule(
            "a torch.optim class",
            lambda v: isinstance(v, type) and issubclass(v, torch.optim.Optimizer),
        ),
    ],
    "patience": [COUNT],
    "precision": ["auto", *PRECISIONS],
    "quantile": [None, SHARE],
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
# What `partial_fit` obeys anew in each call, and what is true of each call anyway.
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
_ONE_PASS = {
    "cv": ["None"],
    "early_stopping": ["False"],
    "max_epochs": ["1"],
    "schedule": ["constant", "None"],
    "scoring": ["None"],
}


def check_parameters(estimator: BaseEstimator) -> None:
    """Raise for the first parameter of `estimator` that is not allowed."""
    for name, value in estimator.get_params(deep=False).items():
        if name in ALLOWED:
            check_value(name, value, ALLOWED[name])


def fixed_parameters(estimator: BaseEstimator) -> dict[str, str]:
    """Return in words the parameters that `partial_fit` cannot follow if they change."""
    parameters = estimator.get_params(deep=False)
    return {name: _in_words(name, parameters[name]) for name in parameters.keys() - _FREE}


def check_unchanged(estimator: BaseEstimator, fixed: dict[str, str]) -> None:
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
    if isinstance(value, dict):
        return str(sorted((str(key), float(item)) for key, item in value.items()))
    return (
        ", ".join(map(str, value))
        if np.iterable(value) and not isinstance(value, str)
        else str(value)
    )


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


SHARED_DOCS = {
    "table_parameters": """\
embedding_dim : int, "half" or "auto", default="auto"
    The width of each level's vector. "half" is ceil(levels / 2). "auto" gives a column of up
    to 16 levels one flag for each, and a larger one vectors of 8.
categorical_features : list of names or positions, or a mask, default=None
    Columns to read as levels, besides those detected. This overrides every guess.
text_features : list of names or positions, or a mask, default=None
    Columns to read as free text, besides those detected.
numeric_encoding : {"auto", "standard", "none"}, default="auto"
    "auto" scales by median and quartiles, stops at the range seen in `fit`, and adds ramps
    between quantiles. "standard" scales by mean and deviation. "none" leaves numbers alone.""",
    "training_parameters": """\
activation : {"silu", "relu", "gelu", "tanh", "logistic", "identity"}
    The default is "silu", and for images "relu".
dropout : float or "auto", default="auto"
    The share of hidden units dropped in training. For tables, "auto" follows the noise in the
    target from epoch to epoch.
optimizer : "auto" or a torch.optim class, default="auto"
    "auto" is Muon for hidden matrices and AdamW for the rest, with an input gate for tables
    and label smoothing for sequences and images. A class steps every weight and adds nothing.
learning_rate : float or "auto", default="auto"
    The peak rate. With the default optimizer it is AdamW's, and Muon runs at 20 times it.
    With a class, "auto" is that class's own default.
weight_decay : float or "auto", default="auto"
    With the default optimizer, the decoupled decay of the layers' weights, which for tables
    "auto" raises when the held-out rows show overfitting. With a class it is passed on, and
    "auto" is that class's own default.
schedule : {"auto", "cosine", "constant", None}, default="auto"
    How the rate changes. None is "constant". "auto" is "cosine", unless `callbacks` holds
    an `LRScheduler`.
average_weights : bool, default=True
    Whether to validate and keep a moving average of the weights.
batch_size : int or "auto", default="auto"
    "auto" follows the size of the data.
max_epochs : int or "auto", default="auto"
    "auto" follows the number of batches in an epoch.
cv : "auto", int, splitter, list of index pairs or None, default="auto"
    Which rows are held out. Member k uses split k modulo the number of splits. For tables
    "auto" is one fold a member, or a fifth of the rows for a single member. For sequences and
    images it is a fifth if `early_stopping` or `scoring` asks for it, and otherwise none. If
    an explicit `cv` leaves rows out of all training, the members are refitted on every row.
early_stopping : bool or "auto", default="auto"
    Whether to stop when the held-out rows stop improving, and go back to the best epoch.
    "auto" does so wherever rows are held out, except for a linear model with ample rows.
scoring : str or callable, default=None
    A scikit-learn scorer to stop on, in place of the loss. It is `valid_score` in `history_`.
patience : int, default=6
    How many epochs without a gain end the training.
callbacks : list of skorch callbacks, default=None
    They run in skorch's own loop, beside ours.
device : str, default="auto"
    "auto" takes CUDA where there is one. "cuda" without a GPU warns and uses the CPU.
precision : {"auto", "bfloat16", "float32", "float64"}, default="auto"
    The number format in training. "auto" is bfloat16 where the processor has it natively, and
    otherwise float32. Predictions are made in float32 or better.
random_state : int, RandomState or None, default=None
    An integer gives the same model each time. Global generators are never used.
verbose : bool, default=False
    Whether to show a progress bar, and each epoch's losses and accuracy.""",
    "class_weight": """\
class_weight : dict or "balanced", default=None
    A weight for the rows of each class. It shifts the probabilities towards heavy classes.""",
    "attributes": """\
net_ : skorch.NeuralNet
    The trained net, kept on the CPU. Its module takes encoded rows.
history_ : DataFrame
    One row for each epoch. The losses of a regressor are those of its scaled target.
n_iter_ : int
    The number of epochs that ran.
best_epoch_ : int
    The epoch whose weights were kept.
device_ : str
    Where the training ran.""",
    "table_attributes": """\
column_kinds_ : DataFrame
    For each column, the `kind` that it was read as and the `encoding` that it got.
feature_importances_ : ndarray of shape (n_features,)
    Each column's share of the loss that is added by shuffling columns among held-out rows.
level_vectors_ : dict of DataFrame
    For each column of levels, the learnt vector of each level, indexed by level.
n_features_in_ : int
feature_names_in_ : ndarray of str""",
}


def documented(cls: type[T]) -> type[T]:
    """Fill the shared passages into the docstring of `cls`."""
    for name, text in SHARED_DOCS.items():
        line = next((s for s in (cls.__doc__ or "").splitlines() if s.strip() == f"<{name}>"), None)
        if line and cls.__doc__:
            cls.__doc__ = cls.__doc__.replace(line, indent(text, line.removesuffix(f"<{name}>")))
    return cls
