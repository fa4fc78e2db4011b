"""The scikit-learn face that every network estimator shares."""

import copyreg
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.callback import CallbackSupportMixin, with_callbacks
from sklearn.metrics import get_scorer
from sklearn.utils.metadata_routing import MetadataRouter
from sklearn.utils.validation import check_is_fitted

from sktorch_tab._core.backend import Backend
from sktorch_tab._core.fitting import Fit, FitTasks, Task
from sktorch_tab._core.model import Model
from sktorch_tab._core.parameters import Parameters, check_parameters, explains_keywords, is_auto
from sktorch_tab._core.raw_rows import RawRows
from sktorch_tab._heads.head import Head
from sktorch_tab._training.callbacks.user import has_scheduler, needing_held_out
from sktorch_tab._training.net import prediction_device


class Whole(dict[str, Any]):
    """Every attribute as it is, for pickle. No file that `load` opens can hold one."""


class NeuralEstimator(CallbackSupportMixin, Parameters):
    """A subclass names its input and its task. All that a fit leaves is one `Model`."""

    __metadata_request__fit: ClassVar = dict.fromkeys(
        ["groups", "X_val", "y_val", "sample_weight_val"], True
    )

    @with_callbacks
    @explains_keywords
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train from the start. If that fails or is interrupted, the estimator is unfitted.

        Parameters
        ----------
        X : the rows, as the class describes them
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array-like of shape (n_samples,), default=None
            Rows of zero weight are dropped. Others act on the loss, stopping and calibration.
        groups : array-like of shape (n_samples,), default=None
            The rows of a group are held out together.
        X_val, y_val, sample_weight_val : default=None
            Rows to hold out in place of `cv`. Nothing is trained on them.

        Returns
        -------
        self
        """
        self._forget()
        validation = {"X_val": X_val, "y_val": y_val, "sample_weight_val": sample_weight_val}
        tasks = FitTasks(
            self, "fit", X, y, sample_weight=sample_weight, groups=groups, **validation
        )
        with self._fitting(tasks) as fit:
            given = RawRows.read(self._read(X, reset=True), y, sample_weight, groups)
            self._model = fit.fit(given, self._read_validation(*validation.values()))
        tasks.end()
        return self

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the routing, which asks for `sample_weight` wherever a method takes it."""
        request = BaseEstimator.get_metadata_routing(self)
        for method in (request.fit, request.partial_fit, request.score):
            if "sample_weight" in method.requests:
                method.add_auto_request("sample_weight")
        return self._add_callback_routing(MetadataRouter(owner=self).add_self_request(request))

    @property
    def net_(self) -> Any:
        """The trained skorch net."""
        return self._fitted.net

    @property
    def history_(self) -> pd.DataFrame:
        """One row for each epoch."""
        return self._fitted.report.history

    @property
    def n_iter_(self) -> int:
        """The number of epochs that ran."""
        return len(self.history_)

    @property
    def best_epoch_(self) -> int:
        """The epoch whose weights were kept."""
        return self._fitted.report.best_epoch

    @property
    def device_(self) -> str:
        """Where the training ran."""
        return self._fitted.report.device

    @property
    def resolved_params_(self) -> dict[str, Any]:
        """What each parameter that can be "auto" came to."""
        return dict(sorted(self._fitted.report.resolved.items()))

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """pickle and `copy` take everything, with the callbacks and the optimizer's state."""
        return copyreg.__newobj__, (type(self),), Whole(vars(self))  # type: ignore[attr-defined]

    def __getstate__(self) -> dict[str, Any]:
        """skops takes the plain state that `save` writes."""
        from sktorch_tab._io.state import get_state  # The file format lies above the estimators.

        return get_state(self)

    def __setstate__(self, stored: dict[str, Any]) -> None:
        from sktorch_tab._io.state import set_state

        if type(stored) is Whole:
            self.__dict__.update(stored)
        else:
            set_state(self, stored)

    # What a subclass decides.

    def _read(self, X: Any, *, reset: bool) -> Any:
        """Check `X`, and return it as something with a `shape` from which rows can be taken."""
        raise NotImplementedError

    def _request(self, X: Any) -> Any:
        """Check rows that are to be predicted, and return them in any form that `Model` takes."""
        return self._read(X, reset=False)

    def _backend(self) -> Backend:
        raise NotImplementedError

    def _task(self) -> Task:
        raise NotImplementedError

    def _predictor(self, head: Head) -> NeuralEstimator:
        """Return an estimator like this one, for a scorer to call."""
        return copy(self)

    # What they share.

    @property
    def _fitted(self) -> Model:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        model = self._model
        if isinstance(model, _Scored):
            return model
        device = prediction_device(self.device, model.report.device)
        return model if device == model.device else replace(model, device=device)

    def _outputs(self, X: Any) -> np.ndarray:
        model = self._fitted
        return model.outputs(X if isinstance(model, _Scored) else self._request(X))

    @with_callbacks
    def _partial_fit(self, X: Any, y: Any, classes: Any, sample_weight: Any) -> Self:
        is_first = not self.__sklearn_is_fitted__()
        tasks = FitTasks(self, "partial_fit", X, y, sample_weight=sample_weight)
        with self._fitting(tasks) as fit:
            raw = RawRows.read(self._read(X, reset=is_first), y, sample_weight).without_weightless()
            self._model = (
                fit.first_chunk(raw, classes) if is_first else fit.next_chunk(self._model, raw)
            )
        tasks.end()
        return self

    @contextmanager
    def _fitting(self, tasks: FitTasks) -> Iterator[Fit]:
        check_parameters(self)
        if self.schedule == "cosine" and has_scheduler(self.callbacks or ()):
            raise ValueError("schedule='cosine' would overrule the LRScheduler in callbacks.")
        if self.scoring is not None:
            get_scorer(self.scoring)
        try:
            # The caller's no_grad, inference_mode or polars output is not meant for the training.
            with (
                torch.inference_mode(False),
                torch.enable_grad(),
                config_context(transform_output="default"),
            ):
                yield Fit(self._backend(), self._task(), self._scorer, tasks)
        finally:
            if not self.__sklearn_is_fitted__():
                self._forget()

    def _forget(self) -> None:
        for name in ("_model", "n_features_in_", "feature_names_in_", "image_mode_"):
            self.__dict__.pop(name, None)

    def _read_validation(self, X: Any, y: Any, weights: Any) -> RawRows | None:
        if X is None and y is None and weights is None:
            if self.cv is None and (self.early_stopping is True or self.scoring is not None):
                raise ValueError(
                    "early_stopping=True and scoring need held-out rows, but cv is None. "
                    "Set cv, or pass X_val and y_val."
                )
            if self.cv is None and (needy := needing_held_out(self.callbacks or ())):
                raise ValueError(
                    f"{needy[0]} in callbacks watches held-out rows, but cv is None. Set cv, or "
                    "pass X_val and y_val."
                )
            return None
        if X is None or y is None:
            raise ValueError("X_val and y_val must be given together.")
        if not is_auto(self.cv) and self.cv is not None:
            raise ValueError("X_val and cv both say which rows to hold out. Leave cv at 'auto'.")
        try:
            X = self._read(X, reset=False)
        except ValueError as error:
            raise ValueError(
                f"X_val does not match X. {error}\nA Pipeline transforms X_val as it does X, so "
                "give it the raw rows, and leave 'X_val' in its transform_input."
            ) from error
        return RawRows.read(X, y, weights, suffix="_val").without_weightless()

    def _scorer(self, head: Head, rows: RawRows) -> Callable[[np.ndarray], float]:
        scorer = get_scorer(self.scoring)
        predictor = self._predictor(head)
        weights = {} if rows.weights is None else {"sample_weight": rows.weights}

        def score(outputs: np.ndarray) -> float:
            predictor._model = _Scored(head, rows.X, outputs)  # type: ignore[assignment]
            return float(scorer(predictor, rows.X, rows.y, **weights))

        return score


class _Scored:
    """Stands in for a model in training, whose outputs for the held-out rows are at hand."""

    def __init__(self, head: Head, X: Any, known: np.ndarray) -> None:
        self.head = head
        self.X = X
        self.known = known

    def outputs(self, X: Any) -> np.ndarray:
        if X is not self.X:
            raise ValueError("scoring must predict the very rows that it is given.")
        return self.known.astype(np.float64)
