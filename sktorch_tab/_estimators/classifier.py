"""What makes an estimator a classifier."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from sktorch_tab._estimators.base import NeuralEstimator
from sktorch_tab._estimators.foreign_keywords import explains_keywords
from sktorch_tab._estimators.raw_rows import RawRows
from sktorch_tab._frames.native_frames import with_usual_dtype
from sktorch_tab._heads.classes import Probabilities
from sktorch_tab._inputs.targets import read_weights


@dataclass(frozen=True)
class Classification:
    """The task of a classifier."""

    class_weight: Any = None
    has_fallback = True

    def learn_head(self, rows: RawRows, classes: Any) -> Probabilities:
        head = Probabilities.learn(rows.y, classes)
        return (
            head
            if self.class_weight is None
            else head.weighted(self.class_weight, rows.y, rows.weights)
        )

    def updated(self, head: Probabilities, rows: RawRows) -> Probabilities:
        return head

    def row_weights(self, head: Probabilities, rows: RawRows) -> np.ndarray | None:
        if self.class_weight is None:
            return rows.weights
        weights: Any = read_weights(
            head.row_weights(self.class_weight, rows.y), len(rows.y), "class_weight"
        )
        # A class of zero weight keeps its rows, and a mean over those alone must still exist.
        weights = np.maximum(weights, 1e-12 * weights.max())
        return weights if rows.weights is None else weights * rows.weights


class Classifier(ClassifierMixin, NeuralEstimator):
    """Classes or a multilabel matrix in, calibrated probabilities out."""

    class_weight: Any = None

    @property
    def classes_(self) -> np.ndarray:
        """The labels, in the order of the columns of `predict_proba`."""
        return self._head.classes

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's most probable label, or its labels as 0 and 1 if multilabel."""
        return self._head.predictions(self._outputs(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return probabilities of shape (n_samples, n_classes), in the order of `classes_`."""
        return self._head.probabilities(self._outputs(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of rows whose label is right, or all of whose labels if multilabel."""
        return float(super().score(X, with_usual_dtype(y), with_usual_dtype(sample_weight)))

    @explains_keywords
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Make one pass over these rows, at a constant rate and with nothing held out.

        The first call, or an earlier `fit`, fixes the encodings. It needs `classes`: every
        label that will ever occur. A call that fails leaves the model as it was.
        """
        classes = with_usual_dtype(classes)
        if not self.__sklearn_is_fitted__():
            if classes is None and np.shape(y)[1:] in [(), (1,)]:
                raise ValueError("classes must be passed on the first call to partial_fit.")
            if isinstance(self.class_weight, str):
                raise ValueError(
                    f"class_weight={self.class_weight!r} needs all the rows. For partial_fit, pass "
                    "a dict, such as sklearn.utils.compute_class_weight helps to make."
                )
        elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise ValueError(f"classes={classes!r} differs from those so far: {self.classes_!r}.")
        return self._partial_fit(X, y, classes, sample_weight)

    @property
    def _head(self) -> Probabilities:
        return cast(Probabilities, self._fitted.head)

    def _task(self) -> Classification:
        return Classification(_with_dicts(self.class_weight))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def _with_dicts(class_weight: Any) -> Any:
    """scikit-learn's functions for class weights take no other mapping."""
    if isinstance(class_weight, list):
        return [_with_dicts(item) for item in class_weight]
    return dict(class_weight) if isinstance(class_weight, Mapping) else class_weight
