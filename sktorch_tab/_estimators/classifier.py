"""What makes an estimator a classifier."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.class_weight import compute_class_weight, compute_sample_weight
from sklearn.utils.validation import check_is_fitted

from sktorch_tab._estimators.base import NeuralEstimator
from sktorch_tab._estimators.samples import Sample
from sktorch_tab._inputs.targets import ClassTarget, read_weights
from sktorch_tab._training.batches import Rows
from sktorch_tab._training.calibration import balancing_logits, best_temperature, disagreement
from sktorch_tab._training.inference import held_out_outputs, module_outputs


@dataclass(kw_only=True, repr=False, eq=False)
class Classifier(ClassifierMixin, NeuralEstimator):
    """Classes or a multilabel matrix in, calibrated probabilities out."""

    class_weight: Any = None

    @property
    def classes_(self) -> np.ndarray:
        """The labels, in the order of the columns of `predict_proba`."""
        check_is_fitted(self)
        return self._target.classes

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's most probable label, or its labels as 0 and 1 if multilabel."""
        outputs = self._outputs(X)
        return self._target.predictions(outputs)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return probabilities of shape (n_samples, n_classes), in the order of `classes_`."""
        outputs = self._outputs(X)
        return self._target.probabilities(outputs)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Make one pass over these rows, at a constant rate and with nothing held out.

        The first call, or an earlier `fit`, fixes the encodings. It needs `classes`: every
        label that will ever occur. A call that fails leaves the model as it was.
        """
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

    def _learn_target(self, sample: Sample, classes: Any) -> ClassTarget:
        target = ClassTarget.learn(sample.y, classes)
        if self.class_weight is None or target.multilabel:
            return target
        if isinstance(self.class_weight, list):
            raise ValueError("class_weight may be a list only if y is multilabel. Pass a dict.")
        y = sample.y.ravel() if isinstance(self.class_weight, str) else target.classes
        weights = compute_class_weight(
            self.class_weight,
            classes=target.classes,
            y=y,
            sample_weight=sample.weights if isinstance(self.class_weight, str) else None,
        )
        return replace(target, weights=read_weights(weights, len(weights), "class_weight"))

    def _row_weights(self, sample: Sample) -> np.ndarray | None:
        if self._target.weights is not None:
            weights = self._target.weights[self._target.encode(sample.y.ravel())]
        elif self.class_weight is not None and self._target.multilabel:
            weights = compute_sample_weight(self.class_weight, sample.y)
        else:
            return sample.weights
        checked: Any = read_weights(weights, len(weights), "class_weight")
        # A class of zero weight keeps its rows, and a mean over those alone must still exist.
        checked = np.maximum(checked, 1e-12 * checked.max())
        return checked if sample.weights is None else checked * sample.weights

    def _calibrate(self, rows: Rows, held: Rows | None, is_representative: bool) -> None:
        target, module = self._target, self.net_.module_
        target.shift = 0.0
        if held:
            logits = held_out_outputs(module, held, self.device_)
            target.temperature = best_temperature(self.net_.criterion_, logits, held)
            target.temperature /= disagreement(module, rows, self.device_).mean()
            target.shift = balancing_logits(
                target, module_outputs(module, rows.inputs, self.device_), rows
            )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
