"""The classifier and the regressor for tables, and what they report of the columns."""

from typing import Any, cast

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from sktorch_tab._core.base import NeuralEstimator
from sktorch_tab._core.docstrings import documented
from sktorch_tab._core.predictors import Classifier, Regressor
from sktorch_tab._tabular.backend import TabularBackend, TabularParameters
from sktorch_tab._tabular.encoder import TableEncoder
from sktorch_tab._tabular.inspection.columns import category_embeddings, column_kinds, linear_terms
from sktorch_tab._tabular.inspection.contributions import BASELINE, Explainer, as_frame, totals
from sktorch_tab._tabular.model import TabularModel
from sktorch_tab._tabular.sub_models import EFFORTS
from sktorch_tab._training.inference import module_outputs
from sktorch_tab._utils.frames import match_records, read_frame
from sktorch_tab._utils.records import OneRow, is_records
from sktorch_tab._utils.serialization import public


class TabularEstimator(TabularParameters, NeuralEstimator):
    """A frame, records, an array or a sparse matrix in."""

    @property
    def column_kinds_(self) -> pd.DataFrame:
        """For each column, the `kind` that it was read as and the `encoding` that it got."""
        labels = pd.Index(self._labels)
        kinds = column_kinds(self._encoder, range(len(labels)))
        return kinds.set_axis(labels if labels.nlevels > 1 else labels.rename("column"))

    @property
    def level_vectors_(self) -> dict[Any, pd.DataFrame]:
        """For each categorical column, the learnt embedding of each category."""
        return category_embeddings(self._encoder, self.net_.module_)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the loss that shuffling columns adds."""
        if (importances := self._fitted.importances) is None:
            raise AttributeError("feature_importances_ is measured by fit, not by partial_fit.")
        return importances

    @property
    def _fitted(self) -> TabularModel:
        return cast(TabularModel, super()._fitted)

    @property
    def _encoder(self) -> TableEncoder:
        return self._fitted.encoder

    @property
    def _labels(self) -> list[Any]:
        """The columns' labels in fit. scikit-learn keeps them only where they are text."""
        if hasattr(self, "feature_names_in_"):
            return self.feature_names_in_.tolist()
        names = {column.position: column.name for column in self._encoder.column_encoders}
        return [names.get(position, position) for position in range(self.n_features_in_)]

    def _backend(self) -> TabularBackend:
        return TabularBackend(self)

    def _read(self, X: Any, *, reset: bool) -> Any:
        if not reset and is_records(X) and self.__sklearn_is_fitted__():
            return match_records(self, X, self._labels)
        if not sparse.issparse(X):
            frame = read_frame(self, X, reset=reset)
            if not reset and frame is X and not hasattr(self, "feature_names_in_"):
                self._check_labels(frame.columns)
            return frame
        matrix = validate_data(
            self, X, reset=reset, accept_sparse="csc", ensure_all_finite="allow-nan"
        )
        return sparse.csc_array(matrix, dtype=np.float64)

    def _request(self, X: Any) -> Any:
        if row := OneRow.of_record(self._labels, X):
            return row
        table = self._read(X, reset=False)
        is_one = isinstance(table, pd.DataFrame) and len(table) == 1
        return OneRow.of_frame(table) if is_one else table

    def _check_labels(self, labels: pd.Index) -> None:
        """scikit-learn checks the order of the columns only where their names are text."""
        indices = {str(label): index for index, label in enumerate(labels)}
        for column in self._encoder.used.values() if self.__sklearn_is_fitted__() else ():
            if indices.get(str(column.name), column.position) != column.position:
                raise ValueError(
                    f"Column {column.name} was at position {column.position} in fit. The "
                    "columns must be in the same order as they were in fit."
                )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags


class _TablePredictor(TabularEstimator):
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
        model = self._fitted
        labels = self._labels
        if BASELINE in labels:
            raise ValueError(
                f"A column of X is named {BASELINE!r}, like the last column of the "
                "contributions. Rename it and fit again."
            )
        rows = self._request(X)
        known = (model.head, self._encoder.layout, len(labels))
        usual = Explainer(model.net.module_, *known)
        values = np.empty((rows.shape[0], len(usual.baseline), len(labels) + 1))
        values[..., -1] = usual.baseline
        for part in model.parts(rows):
            indices = np.arange(len(values))[part.rows]
            own = usual
            outputs = part.outputs
            if part.is_forecast:
                own = Explainer(model.forecast_net.module_, *known) if model.forecast_net else usual
                outputs = module_outputs(own.module, part.inputs, model.device)
            for chunk, contributions in own.chunks(part.inputs, outputs):
                values[indices[chunk], :, :-1] = contributions
            if part.is_forecast and model.forecast:
                # The level and the trend are added outside the network, and belong to the time.
                time = self._encoder.column_encoders[model.forecast.column_index].position
                level = totals(model.head, part.outputs) - totals(model.head, outputs)
                values[indices, :, time] += level + own.baseline - usual.baseline
        index = X.index if isinstance(X, pd.DataFrame | pd.Series) else None
        return as_frame(values, model.head, labels, index)

    def _backend(self) -> TabularBackend:
        return TabularBackend(self, EFFORTS.get(str(self.effort)), constraints=self.monotonic_cst)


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
