"""An error that shows the way for those who call `fit` as boosting libraries take it."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])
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


def explains_keywords(method: F) -> F:
    """Refuse such a keyword by pointing to ours. The signature, which routing reads, stays."""

    @wraps(method)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        if foreign := [name for name in keywords if name in ADVICE]:
            raise TypeError(f"{method.__name__} takes no {foreign[0]}. {ADVICE[foreign[0]]}")
        return method(*arguments, **keywords)

    return cast(F, checked)
