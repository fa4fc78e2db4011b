"""The classifier and the regressor for tables."""

from typing import Any

import numpy as np

from sktorch_tab._estimators.classifier import Classifier
from sktorch_tab._estimators.docstrings import documented
from sktorch_tab._estimators.recipes import EFFORTS
from sktorch_tab._estimators.regressor import Regressor
from sktorch_tab._estimators.table_estimator import TableEstimator
from sktorch_tab._estimators.table_input import TableInput
from sktorch_tab._inspection.columns import linear_terms
from sktorch_tab._storage.records import public


class _TablePredictor(TableEstimator):
    """What the classifier and the regressor have, and the embedder does not."""

    effort: str = "normal"

    def _input(self) -> TableInput:
        return TableInput(self, EFFORTS.get(str(self.effort)))


@documented
@public
class TabularClassifier(_TablePredictor, Classifier):
    """An ensemble of embedding MLPs that classifies the rows of a raw table.

    `X` is a pandas, polars or pyarrow frame, an array, a list of rows or a sparse matrix. It may
    hold numbers, levels, times, free text and gaps. `y` is labels or a multilabel matrix.

    Parameters
    ----------
    effort : {"normal", "high"}, default="normal"
        "high" mixes more and larger networks, and takes about six times as long.
    n_members : int, default=8
        How many networks of each recipe are trained side by side and averaged.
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
@public
class TabularRegressor(_TablePredictor, Regressor):
    """An ensemble of embedding MLPs that predicts numbers from the rows of a raw table.

    `X` is as for `TabularClassifier`. `y` is one or several numbers for each row, on any scale.

    Parameters
    ----------
    loss : {"squared_error", "absolute_error", "poisson", "gamma", "tweedie", "quantile"}, \
default="squared_error"
        "poisson", "gamma" and "tweedie" use a log link, so they never predict below zero.
    quantile : float or list of float, default=None
        The quantile that `loss="quantile"` aims at. None is the median. With a list, which needs
        one target, `predict` has a column for each, in the order given, and they never cross.
    power : float, default=None
        The power of `loss="tweedie"`, from 1 (Poisson) over 2 (gamma) to 3. None is 1.5. Below
        2, targets may be zero.
    effort : {"normal", "high"}, default="normal"
        "high" mixes more and larger networks, and takes about six times as long.
    n_members : int, default=8
        How many networks of each recipe are trained side by side and averaged.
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

    def _linear_terms(self) -> tuple[np.ndarray, Any]:
        slopes, intercepts = linear_terms(
            self._encoder, self.net_.module_, self._head, self.n_features_in_
        )
        return (slopes[0], float(intercepts[0])) if len(slopes) == 1 else (slopes, intercepts)
