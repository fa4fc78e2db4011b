"""What makes an estimator a regressor."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from sktorch_tab._estimators.base import NeuralEstimator
from sktorch_tab._estimators.samples import Sample
from sktorch_tab._inputs.targets import LOG_LINK_LOSSES, NumberTarget


@dataclass(kw_only=True, repr=False, eq=False)
class Regressor(RegressorMixin, NeuralEstimator):
    """One or several numbers in, and predictions in the same units out."""

    loss: str = "squared_error"
    quantile: float | None = None

    def predict(self, X: Any) -> np.ndarray:
        """Return predictions of shape (n_samples,), or (n_samples, n_targets)."""
        outputs = self._outputs(X)
        return self._target.predictions(outputs)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Make one pass over these rows, at a constant rate and with nothing held out.

        The first call, or an earlier `fit`, fixes the encodings and the target's scale. A call
        that fails leaves the model as it was.
        """
        return self._partial_fit(X, y, None, sample_weight)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.quantile is not None and self.loss != "quantile":
            raise ValueError(f"quantile={self.quantile} needs loss='quantile', not {self.loss!r}.")

    def _learn_target(self, sample: Sample, classes: Any) -> NumberTarget:
        quantile = float(self.quantile or 0.5) if self.loss == "quantile" else None
        return NumberTarget.learn(sample.y, sample.weights, self.loss, quantile)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = self.loss in LOG_LINK_LOSSES
        return tags
