"""What makes an estimator a classifier or a regressor, whatever its kind of data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from sktorch_tab._core.base import NeuralEstimator
from sktorch_tab._core.parameters import SHARE, check_value, explains_keywords, is_auto
from sktorch_tab._core.raw_rows import RawRows
from sktorch_tab._heads.classification import ProbabilityHead
from sktorch_tab._heads.regression import LOSSES, RegressionHead
from sktorch_tab._utils.records import with_usual_dtype
from sktorch_tab._utils.weights import read_weights


@dataclass(frozen=True)
class Classification:
    """The task of a classifier."""

    class_weight: Any = None
    has_fallback = True

    def learn_head(self, rows: RawRows, classes: Any) -> ProbabilityHead:
        head = ProbabilityHead.learn(rows.y, classes)
        if self.class_weight is None:
            return head
        return head.weighted(self.class_weight, rows.y, rows.weights)

    def updated(self, head: ProbabilityHead, rows: RawRows) -> ProbabilityHead:
        return head

    def row_weights(self, head: ProbabilityHead, rows: RawRows) -> np.ndarray | None:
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
    def _head(self) -> ProbabilityHead:
        return cast(ProbabilityHead, self._fitted.head)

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


@dataclass(frozen=True)
class Regression:
    """The task of a regressor."""

    loss: type[RegressionHead]
    options: dict[str, Any] = field(default_factory=dict)
    non_negative: bool | str = False
    has_fallback = True

    def learn_head(self, rows: RawRows, classes: Any) -> RegressionHead:
        head = self.loss.learn(rows.y, rows.weights, **self.options)
        return self.updated(replace(head, non_negative=bool(self.non_negative)), rows)

    def updated(self, head: RegressionHead, rows: RawRows) -> RegressionHead:
        """With non_negative="auto", a negative target allows negative predictions."""
        if not is_auto(self.non_negative):
            return head
        is_allowed = (head.columns(rows.y, "y") >= 0).all(0)
        return replace(head, non_negative=is_allowed & head.non_negative)

    def row_weights(self, head: RegressionHead, rows: RawRows) -> np.ndarray | None:
        return rows.weights


class Regressor(RegressorMixin, NeuralEstimator):
    """One or several numbers in, and predictions in the same units out."""

    loss: str = "squared_error"
    quantile: float | Sequence[float] | None = None
    power: float | None = None
    non_negative: bool | str = "auto"

    def predict(self, X: Any) -> np.ndarray:
        """Return predictions of shape (n_samples,), or with a column a target or quantile."""
        return self._head.predictions(self._outputs(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R², or with a list as `quantile` the mean of their `d2_pinball_score`."""
        predictions = self.predict(X)
        return self._head.score(y, predictions, sample_weight)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Return bounds that hold the share `coverage` of new targets.

        They come from the errors on the rows that `fit` held out, and each side is wider where
        its errors were larger. They widen for a time after the last in `fit`, a number beyond its
        range, a new category, and a value that is missing for the first time. With a list as
        `quantile`, they lie around the one nearest the median.

        Returns
        -------
        ndarray of shape (n_samples, 2), or (n_samples, n_targets, 2)
        """
        model = self._fitted
        check_value("coverage", coverage, [SHARE])
        return model.intervals(self._request(X), coverage)

    @explains_keywords
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Make one pass over these rows, at a constant rate and with nothing held out.

        The first call, or an earlier `fit`, fixes the encodings. A call that fails
        leaves the model as it was.
        """
        return self._partial_fit(X, y, None, sample_weight)

    @property
    def resolved_params_(self) -> dict[str, Any]:
        """What each parameter that can be "auto" came to."""
        head = self._head
        floored = (np.maximum(head.floors, head.floor) >= 0)[head.anchors].tolist()
        is_uniform = len(set(floored)) == 1
        return super().resolved_params_ | {"non_negative": floored[0] if is_uniform else floored}

    @property
    def _head(self) -> RegressionHead:
        return cast(RegressionHead, self._fitted.head)

    def _task(self) -> Regression:
        check_value("loss", self.loss, [*LOSSES])
        owners = {option: name for name, loss in LOSSES.items() for option in loss.options}
        given = {
            option: value for option in owners if (value := getattr(self, option, None)) is not None
        }
        if unwanted := sorted(given.keys() - set(LOSSES[self.loss].options)):
            option = unwanted[0]
            raise ValueError(
                f"{option}={given[option]} needs loss={owners[option]!r}, not {self.loss!r}."
            )
        # Clipping at zero would bend a plain linear model, whose coefficients users read.
        is_plain = is_auto(self.non_negative) and self._backend().is_linear
        return Regression(LOSSES[self.loss], given, False if is_plain else self.non_negative)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = any(
            self.loss == name and loss.lowest >= 0 for name, loss in LOSSES.items()
        )
        return tags
