"""An error that shows the way for those who pass validation rows as other libraries take them."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


def explains_eval_set(method: F) -> F:
    """Refuse `eval_set` by pointing to `X_val`. The signature, which routing reads, stays."""

    @wraps(method)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        if "eval_set" in keywords:
            raise TypeError(
                f"{method.__name__} takes no eval_set. To validate on rows of your own, call "
                "fit(X, y, X_val=X_val, y_val=y_val)."
            )
        return method(*arguments, **keywords)

    return cast(F, checked)
