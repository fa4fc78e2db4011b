"""`save` and `load`: a skops file that holds no pickle and runs no code."""

import os
import shutil
from collections.abc import Callable, Iterable
from copy import copy
from functools import cache, partial
from inspect import isfunction
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import skops.io
from scipy.interpolate import BSpline
from sklearn import feature_selection, metrics
from sklearn.base import BaseEstimator
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted
from skops.io.exceptions import UntrustedTypesFoundException

from sktorch_tab._image.estimators import ImageClassifier, ImageRegressor
from sktorch_tab._io import state
from sktorch_tab._io.archive import check_archive
from sktorch_tab._io.legacy import format1
from sktorch_tab._io.state import FORMAT_VERSION, TREE_KEY, VERSION_KEY, StoredEstimator
from sktorch_tab._sequence.estimators import SequenceClassifier, SequenceRegressor
from sktorch_tab._tabular.embedder import TabularEmbedder
from sktorch_tab._tabular.estimators import TabularClassifier, TabularRegressor
from sktorch_tab._utils.serialization import check_type, to_tree
from sktorch_tab.preprocessing import ColorNormalizer, Log10Scaler, RareLevelLumper
from sktorch_tab.preprocessing._pandas_frame import PandasFrame, prefix_transformed


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """Replace the file at `path`, or leave it as it was."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}.")
    with TemporaryDirectory(dir=target.parent) as folder:
        draft = Path(folder, target.name)
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


# What is stored as plain values under its own name. A subclass goes through skops.
OURS: dict[str, Any] = {
    thing.__name__: thing
    for thing in (
        *(TabularClassifier, TabularRegressor, TabularEmbedder),
        *(SequenceClassifier, SequenceRegressor, ImageClassifier, ImageRegressor),
        *(ColorNormalizer, Log10Scaler, RareLevelLumper, PandasFrame, prefix_transformed),
    )
}
_READERS: dict[int, Any] = {
    1: format1.unpack,
    **{version: partial(state.unpack, version=version) for version in state.BUILDERS},
}
# Parts of scikit-learn's steps and wrappers that skops does not trust by itself. Trees are not
# here, since compiled code follows their indices unchecked. `check_archive` checks SciPy's parts.
_STEP_PARTS = [
    "builtins.object",
    "numpy.dtype",
    "numpy.floating",
    "numpy.integer",
    "numpy.mean",
    "numpy.number",
    "scipy.interpolate._bsplines.BSpline",
    "scipy.interpolate._bsplines._BSpline",
    "scipy.sparse._csr.csr_array",
    "scipy.sparse._csr.csr_matrix",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.calibration._TemperatureScaling",
    "sklearn.compose._column_transformer.make_column_selector",
    "sklearn.impute._iterative._ImputerTriplet",
    "sklearn.metrics._scorer._CurveScorer",
    "sklearn.metrics._scorer._Scorer",
    "sklearn.utils._bunch.Bunch",
    "sklearn.utils._metadata_requests.MetadataRequest",
    "sklearn.utils._metadata_requests.MethodMetadataRequest",
]


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to a file that `load` opens without running code from it.

    What serves only training is left out: skorch's and scikit-learn's callbacks, splitters and
    lists of indices given as `cv`, scoring functions and the optimizer's state. A failed save
    leaves the old file whole.

    Parameters
    ----------
    model : estimator
        One of this package, a subclass of one, or a `Pipeline`, an ensemble or another wrapper
        that holds some. Of a search, the best estimator is saved.
    path : str or path-like
    """
    check_is_fitted(model)
    try:
        content = skops.io.dumps({VERSION_KEY: FORMAT_VERSION, "model": _packed(model)})
        check_archive(content)
        if type(model) not in OURS.values():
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
        What the file may refer to besides this package and what skops trusts, such as your
        own subclass or transformer. Name only what you know.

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
        version = stored[VERSION_KEY]
        check_type("The format version", version, int)
        if version in _READERS:
            return _unpacked(stored["model"], _READERS[version])
    except UntrustedTypesFoundException as error:
        raise TypeError(f"{error} If you know them, name them in load's trusted.") from None
    except RecursionError:
        raise ValueError(f"{path} is damaged: it is nested too deeply.") from None
    except Exception as error:
        raise ValueError(f"{path} is damaged, or was not written by save: {error!r}") from error
    raise ValueError(
        f"{path} has format version {version}, but this release reads up to {FORMAT_VERSION}. "
        "Upgrade sktorch-tab to open a newer file."
    )


def _packed(model: Any) -> Any:
    def replace(part: Any) -> Any:
        if hasattr(part, "cv_results_") and hasattr(part, "best_estimator_"):
            return _packed(part.best_estimator_)
        if hasattr(part, "cv_results_") and hasattr(part, "best_params_"):
            raise ValueError("A search with refit=False has no best estimator.")
        # skops cannot store these two, which hold a step's column names, categories or classes.
        if isinstance(part, pd.Index):
            return part.tolist()
        if isinstance(part, np.ndarray) and isinstance(part.dtype, np.dtypes.StringDType):
            return part.astype(object)
        if isinstance(part, BSpline):  # Its constructor makes the degree a plain integer.
            return BSpline(part.t, part.c, part.k, part.extrapolate)
        if part is prefix_transformed:
            function = StoredEstimator(
                kind=part.__name__, parameters={}, fitted={}, output=None, model=None
            )
            return dict(zip((TREE_KEY, "arrays"), to_tree(function), strict=True))
        if type(part) in OURS.values():
            return state.pack(part)
        is_foreign = isinstance(part, BaseEstimator) and not _is_scikit_learns(part)
        if is_foreign and vars(part).keys() & {*state.CALLBACK_STATE, state.ROUTING_REQUESTS}:
            return _storable_copy(part)
        return part

    return _rebuilt(model, replace, _storable_copy)


def _storable_copy(part: Any) -> Any:
    twin = copy(part)
    twin.__dict__ = state.storable(vars(twin))
    return twin


def _unpacked(stored: Any, reader: Callable[[dict[str, Any]], StoredEstimator]) -> Any:
    def replace(part: Any) -> Any:
        if type(part) is not dict or part.keys() != {TREE_KEY, "arrays"}:
            return part
        found = reader(part)
        if found.kind not in OURS:
            raise ValueError(f"It holds an unknown {found.kind!r:.60}.")
        thing = OURS[found.kind]
        return found.restore(thing()) if isinstance(thing, type) else thing

    # The objects are new, so they need no copy, which would call methods on the file's state.
    model = _rebuilt(stored, replace, lambda part: part)
    if not hasattr(type(model), "fit"):
        raise ValueError(f"It holds a {type(model).__name__} in place of an estimator.")
    return model


def _rebuilt(root: Any, replace: Callable[[Any], Any], twin_of: Callable[[Any], Any]) -> Any:
    """Return nested scikit-learn objects as their twins, with `replace` applied to each part."""
    # What is shared stays shared. Each entry keeps its original alive, so that no id comes twice.
    done: dict[int, tuple[Any, Any]] = {}

    def once(value: Any) -> Any:
        if id(value) not in done:
            done[id(value)] = value, anew(value)
        return done[id(value)][1]

    def anew(value: Any) -> Any:
        if (replacement := replace(value)) is not value:
            return replacement
        if type(value) in (list, tuple):
            return type(value)(map(once, value))
        if type(value) in (dict, Bunch):
            items = type(value)()
            dict.update(items, {key: once(item) for key, item in dict.items(value)})
            return items
        if not _is_scikit_learns(value):
            return value
        if isinstance(value, tuple):  # A named one.
            return type(value)(*map(once, value))
        if not hasattr(value, "__dict__"):
            return value
        twin = twin_of(value)
        vars(twin).update({name: once(item) for name, item in vars(twin).items()})
        if not isinstance(vars(twin).get("cv"), str | int | None):
            vars(twin)["cv"] = None
        return twin

    return once(root)


def _is_scikit_learns(value: Any) -> bool:
    return type(value).__module__.startswith("sklearn.")


@cache
def _known_names() -> list[str]:
    scores = [
        item for name, item in vars(metrics).items() if name.endswith(("_score", "_corrcoef"))
    ]
    feature_scores = filter(isfunction, vars(feature_selection).values())
    return [*_STEP_PARTS, *map(_full_name, [*scores, *feature_scores, *OURS.values()])]


def _full_name(item: Any) -> str:
    return f"{getattr(item, '__module__', None) or 'numpy'}.{item.__name__}"
