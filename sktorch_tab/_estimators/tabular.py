"""The classifier and the regressor for tables."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sktorch_tab._estimators.classifier import Classifier
from sktorch_tab._estimators.intervals import ErrorModel, error_clues
from sktorch_tab._estimators.parameters import SHARE, check_value, documented, is_auto
from sktorch_tab._estimators.regressor import Regressor
from sktorch_tab._estimators.table_input import TabularEstimator
from sktorch_tab._estimators.table_reports import linear_terms
from sktorch_tab._inputs.targets import LOG_LINK_LOSSES, MEAN_LOSSES
from sktorch_tab._training.batches import Rows
from sktorch_tab._training.calibration import (
    BALANCE_MEMORY,
    balancing_shift,
    best_bends,
    best_slopes,
    disagreement,
)
from sktorch_tab._training.inference import held_out_outputs, module_outputs


@documented
@dataclass(kw_only=True, repr=False, eq=False)
class TabularClassifier(TabularEstimator, Classifier):
    """An ensemble of embedding MLPs that classifies the rows of a raw table.

    `X` is a pandas, polars or pyarrow frame, an array, a list of rows or a sparse matrix. It may
    hold numbers, levels, times, free text and gaps. `y` is labels or a multilabel matrix.

    Parameters
    ----------
    n_members : int, default=8
        How many networks are trained side by side and averaged.
    hidden_layer_sizes : tuple of int or "auto", default="auto"
        "auto" follows the size of the data. `()` gives a linear model.
    <table_parameters>
    <class_weight>
    <training_parameters>

    Attributes
    ----------
    <attributes>
    <table_attributes>

    Examples
    --------
    >>> from sktorch_tab.datasets import make_stars
    >>> X, y = make_stars(return_X_y=True, random_state=0)
    >>> model = TabularClassifier(random_state=0).fit(X[:200], y[:200])
    >>> model.score(X[200:], y[200:]) > 0.9
    True
    """


@documented
@dataclass(kw_only=True, repr=False, eq=False)
class TabularRegressor(TabularEstimator, Regressor):
    """An ensemble of embedding MLPs that predicts numbers from the rows of a raw table.

    `X` is as for `TabularClassifier`. `y` is one or several numbers for each row, on any scale.

    Parameters
    ----------
    loss : {"squared_error", "absolute_error", "poisson", "gamma", "quantile"}, \
default="squared_error"
        "poisson" and "gamma" use a log link, so they never predict below zero.
    quantile : float, default=None
        The quantile that `loss="quantile"` aims at. None is the median.
    n_members : int, default=8
        How many networks are trained side by side and averaged.
    hidden_layer_sizes : tuple of int or "auto", default="auto"
        "auto" follows the size of the data. `()` gives a linear model.
    <table_parameters>
    <training_parameters>

    Attributes
    ----------
    <attributes>
    <table_attributes>

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).uniform(size=(300, 1))
    >>> line = TabularRegressor(hidden_layer_sizes=(), numeric_encoding="standard", random_state=0)
    >>> line.fit(X, 3 * X[:, 0] + 10).predict([[0.5]]).round(1)
    array([11.5])
    """

    @property
    def coef_(self) -> np.ndarray:
        """A linear model's slopes, in the user's units. Under a log link they are of the log."""
        return self._linear_terms()[0]

    @property
    def intercept_(self) -> Any:
        """A linear model's prediction where every column is zero, or its log under a log link."""
        return self._linear_terms()[1]

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Return bounds that hold the share `coverage` of new targets.

        They come from the errors on the rows that `fit` held out, and are wider where those were
        larger. For a forecast, hold out the newest rows, with a time split or `X_val`.

        Returns
        -------
        ndarray of shape (n_samples, 2), or (n_samples, n_targets, 2)
        """
        inputs = self._inputs(X)
        check_value("coverage", coverage, [SHARE])
        if self._intervals is None:
            raise ValueError(
                "Intervals need held-out rows, and there were none, as with cv=None or after "
                "partial_fit. Call fit with a cv, or with X_val."
            )
        target = self._target
        means = target.linked(module_outputs(self.net_.module_, inputs, self.device_))
        bounds = [
            mean[:, None] + model.bounds(error_clues(inputs, mean), coverage) * size[:, None]
            for model, mean, size in zip(
                self._intervals, means.T, target.noise(means).T, strict=True
            )
        ]
        ends = np.stack(bounds, axis=1) * target.spread[:, None] + target.center[:, None]
        ends = np.maximum(ends, target.lowest)
        return ends[:, 0] if target.n_outputs == 1 else ends

    def _calibrate(self, rows: Rows, held: Rows | None, is_representative: bool) -> None:
        target, module = self._target, self.net_.module_
        outputs: Any = held and held_out_outputs(module, held, self.device_)
        if target.loss in MEAN_LOSSES and (held or is_auto(self.optimizer)):
            if held and is_representative and not self._is_linear:
                target.slope = best_slopes(
                    target, outputs, held, disagreement(module, rows, self.device_)
                )
                target.bends = best_bends(target, outputs, held)
            target.shift += balancing_shift(
                target, module_outputs(module, rows.inputs, self.device_), rows
            )
        if held:
            self._learn_intervals(held, outputs)

    def _rebalance(self, rows: Rows) -> None:
        if self._target.loss in MEAN_LOSSES and is_auto(self.optimizer):
            outputs = module_outputs(self.net_.module_, rows.inputs, self.device_)
            gain = rows.evidence.n_rows / (rows.evidence.n_rows + BALANCE_MEMORY)
            self._target.shift = self._target.shift + balancing_shift(
                self._target, outputs, rows, gain
            )

    def _learn_intervals(self, held: Rows, outputs: np.ndarray) -> None:
        (targets, weights), means = held.in_use(), self._target.linked(outputs)
        inputs = {name: held.inputs[name][held.positions] for name in ("X", "codes")}
        errors = (targets - means) / self._target.noise(means)
        self._intervals = [
            ErrorModel.learn(error_clues(inputs, mean), inputs["codes"].shape[1], error, weights)
            for mean, error in zip(means.T, errors.T, strict=True)
        ]

    def _linear_terms(self) -> tuple[np.ndarray, Any]:
        check_is_fitted(self)
        slopes, intercepts = linear_terms(self._encoder, self.net_.module_, self.n_features_in_)
        target = self._target
        intercepts = intercepts + target.shift
        if target.loss in LOG_LINK_LOSSES:
            intercepts = intercepts + np.log(target.spread)
        else:
            slopes = slopes * target.spread[:, None]
            intercepts = intercepts * target.spread + target.center
        return (slopes[0], float(intercepts[0])) if target.n_outputs == 1 else (slopes, intercepts)
