"""The learnt representation of a table, as a transformer."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sktorch_tab._estimators.parameters import documented, is_auto, layer_sizes
from sktorch_tab._estimators.samples import Sample
from sktorch_tab._estimators.table_input import TabularEstimator
from sktorch_tab._estimators.tabular import TabularClassifier, TabularRegressor
from sktorch_tab._inputs.means import Supervision
from sktorch_tab._inputs.rows import Inputs
from sktorch_tab._inputs.targets import ClassTarget, NumberTarget, Target
from sktorch_tab._training.inference import by_chunks

# With `task="auto"`, whole numbers are classes up to this many distinct values.
MAX_INTEGER_CLASSES = 30


@documented
@dataclass(kw_only=True, repr=False, eq=False)
class TabularEmbedder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, TabularEstimator):
    """Train on a target, and transform rows into the network's last hidden layer.

    Rows that are alike for predicting the target end up close together. It takes no target
    means, which would show a later model each training row's own target.

    Parameters
    ----------
    task : {"auto", "classification", "regression"}, default="auto"
        "auto" is regression for fractions, and for more than 30 distinct whole numbers.
    n_members : int, default=1
        Each member adds its own columns.
    hidden_layer_sizes : tuple of int, default=(64, 16)
        The last is the number of columns that each member returns.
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
        inputs = self._inputs(X)

        def represent(module: Any, batch: dict[str, Any]) -> Any:
            return module.dense.last_hidden(module.first_layer(**batch)).flatten(0, 1)

        return by_chunks(represent, self.net_.module_, inputs, self.device_)

    @property
    def _n_features_out(self) -> int:
        check_is_fitted(self)
        n_members, _, width = self.net_.module_.dense.output.weight.shape
        return int(n_members * width)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if not is_auto(self.hidden_layer_sizes) and not layer_sizes(self.hidden_layer_sizes, ()):
            raise ValueError(
                "hidden_layer_sizes is empty, so there is no representation to return."
            )

    def _learn_encoder(self, sample: Sample, supervision: Supervision | None) -> tuple[Any, Inputs]:
        return super()._learn_encoder(sample, None)

    def _learn_target(self, sample: Sample, classes: Any) -> Target:
        y, is_number = sample.y, self.task == "regression"
        if self.task == "auto" and y.dtype.kind in "iuf":
            n_classes = MAX_INTEGER_CLASSES if y[0].size == 1 else 2
            is_number = bool((y % 1).any()) or len(pd.unique(y.ravel())) > n_classes
        if is_number:
            return NumberTarget.learn(y, sample.weights, "squared_error", None)
        return ClassTarget.learn(y)

    def _predictor(self) -> Any:
        model = TabularClassifier() if isinstance(self._target, ClassTarget) else TabularRegressor()
        model._set_fitted_state(self._fitted_state())
        return model

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
