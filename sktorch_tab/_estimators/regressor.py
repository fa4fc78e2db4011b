"""What makes an estimator a regressor."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self, cast

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from sktorch_tab._estimators.base import NeuralEstimator
from sktorch_tab._estimators.foreign_keywords import explains_keywords
from sktorch_tab._estimators.parameters import SHARE, check_value
from sktorch_tab._estimators.raw_rows import RawRows
from sktorch_tab._heads.numbers import LOSSES, Numbers


@dataclass(frozen=True)
class Regression:
    """The task of a regressor."""

    loss: type[Numbers]
    options: dict[str, Any] = field(default_factory=dict)

    def learn_head(self, rows: RawRows, classes: Any) -> Numbers:
        return self.loss.learn(rows.y, rows.weights, **self.options)

    def row_weights(self, head: Numbers, rows: RawRows) -> np.ndarray | None:
        return rows.weights


class Regressor(RegressorMixin, NeuralEstimator):
    """One or several numbers in, and predictions in the same units out."""

    loss: str = "squared_error"
    quantile: float | Sequence[float] | None = None
    power: float | None = None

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
        its errors were larger. They widen for a time after the last in `fit`, and for a number
        beyond its range. With a list as `quantile`, they lie around the one nearest the median.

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
        return Regression(LOSSES[self.loss], given)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = any(
            self.loss == name and loss.lowest >= 0 for name, loss in LOSSES.items()
        )
        return tags
