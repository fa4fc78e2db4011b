"""`save` and `load`: a skops file that holds no pickle and runs no code."""

import os
from collections.abc import Callable, Iterable
from copy import copy
from functools import cache
from pathlib import Path
from typing import Any

import skops.io
from sklearn import metrics
from sklearn.utils.validation import check_is_fitted
from skops.io.exceptions import UntrustedTypesFoundException

from sktorch_tab._export.archive import check_archive
from sktorch_tab._export.atomic import write_atomically
from sktorch_tab._export.plain import is_ours, is_packed, pack, unpack
from sktorch_tab._export.typed import check_type

FORMAT_VERSION = 1
_VERSION_KEY = "sktorch_tab_format"
# Parts of scikit-learn's wrappers that skops does not trust by itself.
_WRAPPER_PARTS = [
    "numpy.dtype",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.calibration._TemperatureScaling",
    "sklearn.metrics._scorer._CurveScorer",
    "sklearn.metrics._scorer._Scorer",
    "sklearn.utils._metadata_requests.MetadataRequest",
    "sklearn.utils._metadata_requests.MethodMetadataRequest",
]


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to a file that `load` opens without running code from it.

    What serves only training is left out: callbacks, splitters and lists of indices given as
    `cv`, scoring functions and the optimizer's state. A failed save leaves the old file whole.

    Parameters
    ----------
    model : estimator
        One of this package, or a `Pipeline` or a calibration, threshold or target wrapper that
        holds one. Of a search, the best estimator is saved.
    path : str or path-like
    """
    check_is_fitted(model)
    try:
        content = skops.io.dumps({_VERSION_KEY: FORMAT_VERSION, "model": _packed(model)})
        check_archive(content)
        if not is_ours(model):
            # skops writes some objects of other libraries that it cannot read back.
            skops.io.loads(content, trusted=skops.io.get_untrusted_types(data=content))
    except Exception as error:
        raise TypeError(
            f"This {type(model).__name__} holds something that cannot be stored without pickle: "
            f"{error} Replace that step, or use joblib.dump for a file that you alone will open."
        ) from error
    write_atomically(path, content)


def load(path: str | os.PathLike[str], *, trusted: Iterable[Any] = ()) -> Any:
    """Return the model in a file written by `save`. No code from the file is run.

    Parameters
    ----------
    path : str or path-like
    trusted : list of types, functions or their full names, default=()
        What the file may refer to besides this package and scikit-learn, such as your own
        transformer in a pipeline. Name only what you know.

    Returns
    -------
    estimator
    """
    content = Path(path).read_bytes()
    if content.startswith(b"\x80"):
        raise ValueError(f"{path} is a pickle, which could run code. load opens files from save.")
    named = [item if isinstance(item, str) else _full_name(item) for item in trusted]
    try:
        check_archive(content)
        stored = skops.io.loads(content, trusted=[*_known_names(), *named])
        version = stored[_VERSION_KEY]
        check_type("The format version", version, int)
        if version == FORMAT_VERSION:
            return _unpacked(stored["model"])
    except UntrustedTypesFoundException as error:
        raise TypeError(f"{error} If you know them, name them in load's trusted.") from None
    except Exception as error:
        raise ValueError(f"{path} is damaged, or was not written by save: {error!r}") from error
    raise ValueError(
        f"{path} has format version {version}, but this release reads version {FORMAT_VERSION}. "
        "Upgrade sktorch-tab to open a newer file."
    )


def _packed(model: Any) -> Any:
    def replace(part: Any) -> Any:
        if hasattr(part, "cv_results_") and hasattr(part, "best_estimator_"):
            return _packed(part.best_estimator_)
        if hasattr(part, "cv_results_") and hasattr(part, "best_params_"):
            raise ValueError("A search with refit=False has no best estimator.")
        return pack(part) if is_ours(part) else part

    return _rebuilt(model, replace, copy)


def _unpacked(stored: Any) -> Any:
    # The objects are new, so they need no copy, which would call methods on the file's state.
    model = _rebuilt(stored, lambda part: unpack(part) if is_packed(part) else part, lambda x: x)
    if not hasattr(type(model), "fit"):
        raise ValueError(f"It holds a {type(model).__name__} in place of an estimator.")
    return model


def _rebuilt(value: Any, replace: Callable[[Any], Any], twin_of: Callable[[Any], Any]) -> Any:
    """Return nested scikit-learn objects as their twins, with `replace` applied to each part."""
    if (replacement := replace(value)) is not value:
        return replacement
    if type(value) in (list, tuple):
        return type(value)(_rebuilt(item, replace, twin_of) for item in value)
    if type(value) is dict:
        return {key: _rebuilt(item, replace, twin_of) for key, item in value.items()}
    if not type(value).__module__.startswith("sklearn.") or not hasattr(value, "__dict__"):
        return value
    twin = twin_of(value)
    vars(twin).update({k: _rebuilt(item, replace, twin_of) for k, item in vars(value).items()})
    if not isinstance(vars(twin).get("cv"), str | int | None):
        vars(twin)["cv"] = None
    return twin


@cache
def _known_names() -> list[str]:
    scores = [
        item for name, item in vars(metrics).items() if name.endswith(("_score", "_corrcoef"))
    ]
    return [*_WRAPPER_PARTS, *map(_full_name, scores)]


def _full_name(item: Any) -> str:
    return f"{getattr(item, '__module__', None) or 'numpy'}.{item.__name__}"
