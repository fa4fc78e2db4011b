"""The learnt representation of a table, as a transformer."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from sktorch_tab._core.base import NeuralEstimator
from sktorch_tab._core.docstrings import documented
from sktorch_tab._core.parameters import is_auto, layer_sizes
from sktorch_tab._core.predictors import Classification, Regression
from sktorch_tab._core.raw_rows import RawRows
from sktorch_tab._heads.head import Head
from sktorch_tab._heads.means import SquaredError
from sktorch_tab._tabular.estimators import TabularClassifier, TabularEstimator, TabularRegressor
from sktorch_tab._training.inference import by_chunks
from sktorch_tab._utils.serialization import public

# With `task="auto"`, whole numbers are classes up to this many distinct values.
MAX_INTEGER_CLASSES = 30


@dataclass(frozen=True)
class _EitherTask:
    """Classification or regression, as `task` or else the target says."""

    task: str
    has_fallback = False

    def learn_head(self, rows: RawRows, classes: Any) -> Head:
        y = rows.y
        is_number = self.task == "regression"
        if is_auto(self.task) and y.dtype.kind in "iuf":
            n_classes = MAX_INTEGER_CLASSES if y[0].size == 1 else 2
            is_number = bool((y % 1).any()) or len(pd.unique(y.ravel())) > n_classes
        task = Regression(SquaredError) if is_number else Classification()
        return task.learn_head(rows, classes)

    def updated(self, head: Head, rows: RawRows) -> Head:
        return head

    def row_weights(self, head: Head, rows: RawRows) -> np.ndarray | None:
        return rows.weights


@documented
@public
class TabularEmbedder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, TabularEstimator):
    """Train on a target, and transform rows into the network's last hidden layer.

    Rows that are alike for predicting the target end up close together. It uses no target
    encoding, which would show a later model each training row's own target.

    Parameters
    ----------
    task : {"auto", "classification", "regression"}, default="auto"
        "auto" is regression for fractions, and for more than 30 distinct whole numbers.
    n_members : int, default=1
        How many networks are trained side by side. Each adds its own columns.
    hidden_layer_sizes : tuple of int, default=(64, 16)
        The last is the number of columns that each network returns.
    <table_parameters>
    <training_parameters>

    Attributes
    ----------
    <attributes>
    <table_attributes>

    Examples
    --------
    >>> from sktorch_tab.datasets import make_stars
    >>> X, y = make_stars(return_X_y=True, random_state=0)
    >>> embedder = TabularEmbedder(hidden_layer_sizes=(32, 2)).set_output(transform="pandas")
    >>> embedder.fit_transform(X, y).columns.tolist()
    ['tabularembedder0', 'tabularembedder1']
    """

    task: str = "auto"
    n_members: int = 1
    hidden_layer_sizes: Any = (64, 16)

    def transform(self, X: Any) -> np.ndarray:
        """Return each row's representation, of shape (n_samples, n_members * last layer)."""
        encoder = self._encoder
        table = self._read(X, reset=False)
        inputs = encoder.encode(table)
        vectors = by_chunks(
            lambda module, batch: module.represent(**batch),
            self.net_.module_,
            inputs,
            self._fitted.device,
        )
        own = getattr(self, "_sklearn_output_config", {})
        output = own.get("transform", get_config()["transform_output"])
        # scikit-learn would give the output the index of a series, which in a row is the columns.
        is_framed = isinstance(X, pd.Series) and output == "pandas"
        return pd.DataFrame(vectors, table.index) if is_framed else vectors

    @property
    def resolved_params_(self) -> dict[str, Any]:
        """What each parameter that can be "auto" came to."""
        task = "classification" if self._fitted.head.is_classifier else "regression"
        return super().resolved_params_ | {"task": task}

    @property
    def _n_features_out(self) -> int:
        return self.net_.module__n_members * self.net_.module__hidden_layer_sizes[-1]

    def _task(self) -> _EitherTask:
        if not is_auto(self.hidden_layer_sizes) and not layer_sizes(self.hidden_layer_sizes, ()):
            raise ValueError(
                "hidden_layer_sizes is empty, so there is no representation to return."
            )
        return _EitherTask(self.task)

    def _predictor(self, head: Head) -> NeuralEstimator:
        return TabularClassifier() if head.is_classifier else TabularRegressor()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
