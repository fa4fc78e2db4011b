"""The classifier and the regressor for tables."""

from typing import Any

import numpy as np
import pandas as pd

from sktorch_tab._estimators.classifier import Classifier
from sktorch_tab._estimators.docstrings import documented
from sktorch_tab._estimators.recipes import EFFORTS
from sktorch_tab._estimators.regressor import Regressor
from sktorch_tab._estimators.table_estimator import TableEstimator
from sktorch_tab._estimators.table_input import TableInput
from sktorch_tab._inspection.columns import linear_terms
from sktorch_tab._inspection.contributions import BASELINE, Explainer, as_frame, totals
from sktorch_tab._storage.records import public
from sktorch_tab._training.inference import module_outputs


class _TablePredictor(TableEstimator):
    """What the classifier and the regressor have, and the embedder does not."""

    effort: str = "normal"
    monotonic_cst: Any = None

    def predict_contributions(self, X: Any) -> pd.DataFrame:
        """Return what each column adds to each row's answer, and last the `baseline`.

        A row sums to the prediction, to its logarithm under a log link, or to the calibrated
        log-odds, which for two classes are those of `classes_[1]`. The values are close to
        Shapley values, need no background rows, and do not depend on the other rows of `X`.

        Returns
        -------
        DataFrame of shape (n_samples, n_features + 1)
            Several classes, labels, targets or quantiles add an outer level to the columns.
        """
        model, labels = self._fitted, self._labels
        if BASELINE in labels:
            raise ValueError(
                f"A column of X is named {BASELINE!r}, like the last column of the "
                "contributions. Rename it and fit again."
            )
        rows, known = self._request(X), (model.head, self._encoder.layout, len(labels))
        usual = Explainer(model.net.module_, *known)
        values = np.empty((rows.shape[0], len(usual.baseline), len(labels) + 1))
        values[..., -1] = usual.baseline
        for part in model.parts(rows):
            places, own, outputs = np.arange(len(values))[part.rows], usual, part.outputs
            if part.is_later:
                own = Explainer(model.later_net.module_, *known) if model.later_net else usual
                outputs = module_outputs(own.module, part.inputs, model.device)
            for chunk, contributions in own.chunks(part.inputs, outputs):
                values[places[chunk], :, :-1] = contributions
            if part.is_later and model.forecast:
                # The level and the trend are added outside the network, and belong to the time.
                time = self._encoder.readings[model.forecast.reading].position
                level = totals(model.head, part.outputs) - totals(model.head, outputs)
                values[places, :, time] += level + own.baseline - usual.baseline
        index = X.index if isinstance(X, pd.DataFrame | pd.Series) else None
        return as_frame(values, model.head, labels, index)

    def _input(self) -> TableInput:
        return TableInput(self, EFFORTS.get(str(self.effort)), constraints=self.monotonic_cst)


@documented
@public
class TabularClassifier(_TablePredictor, Classifier):
    """An ensemble of small neural networks that classifies the rows of a raw table.

    `X` is a pandas, polars or pyarrow frame, an array, a list of rows or of dicts, or a sparse
    matrix. It may hold numbers, categories, times, free text and missing values. `y` is labels or
    a multilabel matrix.

    Parameters
    ----------
    <predictor_parameters>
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
    """An ensemble of small neural networks that predicts numbers from the rows of a raw table.

    `X` is as for `TabularClassifier`. `y` is one or several numbers for each row, on any scale.

    Parameters
    ----------
    <loss_parameters>
    <predictor_parameters>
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
