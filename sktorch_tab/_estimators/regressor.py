"""What makes an estimator a regressor."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from sktorch_tab._estimators.base import NeuralEstimator
from sktorch_tab._estimators.foreign_keywords import explains_keywords
from sktorch_tab._estimators.parameters import SHARE, check_value, is_auto
from sktorch_tab._estimators.raw_rows import RawRows
from sktorch_tab._heads.numbers import LOSSES, Numbers


@dataclass(frozen=True)
class Regression:
    """The task of a regressor."""

    loss: type[Numbers]
    options: dict[str, Any] = field(default_factory=dict)
    non_negative: bool | str = False
    has_fallback = True

    def learn_head(self, rows: RawRows, classes: Any) -> Numbers:
        head = self.loss.learn(rows.y, rows.weights, **self.options)
        return self.updated(replace(head, non_negative=bool(self.non_negative)), rows)

    def updated(self, head: Numbers, rows: RawRows) -> Numbers:
        """With "auto", a negative target lifts the floor."""
        if not is_auto(self.non_negative):
            return head
        is_allowed = (head.columns(rows.y, "y") >= 0).all(0)
        return replace(head, non_negative=is_allowed & head.non_negative)

    def row_weights(self, head: Numbers, rows: RawRows) -> np.ndarray | None:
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

        The first call, or an earlier `fit`, fixes the kinds and the levels. A call that fails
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
    def _head(self) -> Numbers:
        return cast(Numbers, self._fitted.head)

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
        # A floor would bend a plain linear model, whose coefficients users read.
        is_plain = is_auto(self.non_negative) and self._input().is_linear
        return Regression(LOSSES[self.loss], given, False if is_plain else self.non_negative)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = any(
            self.loss == name and loss.lowest >= 0 for name, loss in LOSSES.items()
        )
        return tags
