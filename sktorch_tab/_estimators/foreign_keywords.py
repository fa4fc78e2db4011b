"""Errors that show the way for those who bring the keywords of the boosting libraries."""

from collections.abc import Callable
from functools import wraps
from typing import Any, cast

_VALIDATION = "To validate on rows of your own, call fit(X, y, X_val=X_val, y_val=y_val)."
_LEVELS = "Levels are detected. To name more, pass categorical_features to the constructor."
ADVICE = {
    "eval_set": _VALIDATION,
    "eval_X": _VALIDATION,
    "cat_features": _LEVELS,
    "categorical_feature": _LEVELS,
    "text_features": "Free text is detected. To name more, pass text_features to the constructor.",
    "early_stopping_rounds": "Training stops by itself. The constructor's patience says how soon.",
    "verbose": "Training prints nothing, unless the constructor is given verbose=True.",
}
# Each of our parameters, and what CatBoost, LightGBM and XGBoost call its nearest kin.
_KIN = {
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
COUNTERPARTS = {theirs: ours for ours, kin in _KIN.items() for theirs in kin}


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
