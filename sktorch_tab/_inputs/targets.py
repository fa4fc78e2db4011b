"""Targets and weights: to what a network learns, and from its outputs back again."""

from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse, special
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_array, column_or_1d

MAX_CLASSES = 10_000
# Target means are taken for at most this many classes or targets.
MAX_SUMMARIES = 16
LOG_LINK_LOSSES = ("poisson", "gamma")
MEAN_LOSSES = ("squared_error", *LOG_LINK_LOSSES)
MAX_LOG = 50.0
# In spreads, how far a later chunk's typical target may lie from the centre.
OUTGROWN = 4.0


def read_target(y: Any, name: str = "y") -> np.ndarray:
    """Return `y` as an array with no gaps."""
    if y is None:
        raise ValueError(f"This estimator requires {name} to be passed, but the target y is None.")
    if sparse.issparse(y):
        y = y.toarray()
    elif not isinstance(y, pd.DataFrame) and nw.dependencies.is_into_dataframe(y):
        y = nw.from_native(y, eager_only=True).to_numpy()
    # NumPy would turn a NaN in a list of text into the label "nan".
    gaps = pd.isna(np.array(y, dtype=object) if isinstance(y, list | tuple) else np.asarray(y))
    y = np.asarray(y)
    if y.ndim not in (1, 2):
        raise ValueError(f"{name} must have one or two dimensions. Got shape {y.shape}.")
    if gaps.any():
        raise ValueError(
            f"Input {name} contains NaN: the target is missing at position "
            f"{np.nonzero(gaps)[0][0]}. Drop the rows that have no target."
        )
    if y.dtype == object and not isinstance(y.flat[0] if y.size else "", str | Decimal):
        y = pd.Series(y.ravel()).infer_objects().to_numpy().reshape(y.shape)
    return check_array(y, dtype=None, ensure_2d=False, input_name=name)


def read_weights(weights: Any, n_rows: int, name: str = "sample_weight") -> np.ndarray | None:
    """Return one weight for each row, or None for equal weights."""
    if weights is None:
        return None
    if np.isscalar(weights):
        weights = np.full(n_rows, weights)
    weights = check_array(weights, dtype=np.float64, ensure_2d=False, input_name=name)
    if weights.shape != (n_rows,):
        raise ValueError(f"{name} has shape {weights.shape}; expected ({n_rows},).")
    if weights.min() < 0:
        raise ValueError(f"Negative values in {name}, such as {weights.min():g}, are not allowed.")
    if not weights.any():
        raise ValueError(f"{name} is zero in every row. At least one weight must be positive.")
    return weights


@dataclass
class ClassTarget:
    """Labels as indices into `classes`, or a multilabel matrix as it is."""

    classes: np.ndarray
    multilabel: bool
    weights: np.ndarray | None = None  # One for each class.
    temperature: float = 1.0
    shift: np.ndarray | float = 0.0  # Added to the logits after the temperature.
    quantile = None

    @classmethod
    def learn(cls, y: np.ndarray, classes: Any = None) -> Self:
        """Find the classes in `y`, or take those given."""
        if y.ndim == 2 and y.shape[1] > 1:
            return cls(np.arange(y.shape[1]), multilabel=True)
        labels = pd.unique((y if classes is None else read_target(classes, "classes")).ravel())
        if labels.dtype == object and not all(isinstance(label, str) for label in labels):
            kinds = sorted({type(label).__name__ for label in labels})
            raise ValueError(f"Unknown label type: y holds {kinds}. Use all text or all integers.")
        if labels.dtype.kind == "f" and (labels % 1).any():
            raise ValueError(
                f"Unknown label type: continuous. y holds {labels[labels % 1 != 0][0]:g}, but a "
                "classifier needs classes. Use TabularRegressor to predict numbers."
            )
        if len(labels) > MAX_CLASSES:
            raise ValueError(
                f"y has {len(labels):,} distinct labels; the limit is {MAX_CLASSES:,} classes. "
                "Merge rare classes, or use TabularRegressor if y is a quantity."
            )
        if len(labels) < 2:
            raise ValueError(f"y has only one class, {labels.tolist()}. At least two are needed.")
        return cls(np.sort(labels), multilabel=False)

    @property
    def loss(self) -> str:
        return "binary_cross_entropy" if self.multilabel else "cross_entropy"

    @property
    def n_outputs(self) -> int:
        return len(self.classes)

    def encode(self, y: np.ndarray, name: str = "y") -> np.ndarray:
        """Return `y` as the loss takes it."""
        if self.multilabel:
            if y.shape[1:] != self.classes.shape or not np.isin(y, (0, 1)).all():
                raise ValueError(
                    f"Unknown label type: {type_of_target(y)}. With several columns, {name} must "
                    f"be {self.n_outputs} columns of 0 and 1. Got shape {y.shape}."
                )
            return y.astype(np.float64)
        y = column_or_1d(y, warn=True)
        positions, labels = pd.factorize(y)
        known = {label: index for index, label in enumerate(self.classes.tolist())}
        if unknown := [label for label in labels.tolist() if label not in known]:
            raise ValueError(
                f"{name} holds labels that are not among the classes being learnt: {unknown[:5]}."
            )
        return np.array([known[label] for label in labels.tolist()])[positions]

    def baseline(self, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """Return the best constant outputs."""
        if self.multilabel:
            return special.logit(np.average(y, 0, weights).clip(1e-4, 1 - 1e-4))
        totals = np.bincount(y, weights, self.n_outputs)
        logits = np.log(np.maximum(totals / totals.sum(), 1e-4))
        return logits - logits.mean()

    def summaries(self, y: np.ndarray) -> list[np.ndarray]:
        """Return the columns whose mean is worth knowing for a level."""
        if self.multilabel:
            return list(y.T[:MAX_SUMMARIES])
        frequent = np.argsort(-np.bincount(y), kind="stable")[:MAX_SUMMARIES]
        return [y == index for index in ([1] if self.n_outputs == 2 else frequent)]

    def strata(self, y: np.ndarray) -> np.ndarray | None:
        """Return what the folds should keep in balance."""
        return None if self.multilabel else y

    def resumed(self, y: np.ndarray, weights: np.ndarray | None) -> tuple[Self, Any, Any]:
        """Return a target to go on training with, and a factor and a shift for the net."""
        return replace(self, temperature=1.0, shift=0.0), 1 / self.temperature, self.shift

    def calibrated(self, outputs: np.ndarray) -> np.ndarray:
        """Return the logits that the probabilities come from."""
        return outputs / self.temperature + self.shift

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """Return calibrated probabilities."""
        logits = self.calibrated(outputs)
        return special.expit(logits) if self.multilabel else special.softmax(logits, axis=1)

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        """Return labels."""
        logits = self.calibrated(outputs)
        return (logits > 0).astype(int) if self.multilabel else self.classes[logits.argmax(1)]


@dataclass
class NumberTarget:
    """Numbers around zero with a spread of one, or with a mean of one under a log link."""

    loss: str
    quantile: float | None
    center: np.ndarray
    spread: np.ndarray  # Zero for a constant target, which is then predicted exactly.
    slope: np.ndarray | float = 1.0  # These two correct the outputs, before the link.
    shift: np.ndarray | float = 0.0
    # For each target, points and what is further added at them, of shape (targets, 2, points).
    bends: np.ndarray | None = None

    @classmethod
    def learn(
        cls, y: np.ndarray, weights: np.ndarray | None, loss: str, quantile: float | None
    ) -> Self:
        """Find the centre and the spread that suit `loss`."""
        y = _as_columns(y, "y")
        mean = y[0] + np.average(y - y[0], 0, weights)
        if loss in LOG_LINK_LOSSES:
            return cls(loss, quantile, np.zeros_like(mean), mean)
        if loss == "squared_error":
            # In units of the largest deviation, no square overflows or vanishes.
            largest = np.abs(y - mean).max(0)
            shares = (y - mean) / np.where(largest, largest, 1)
            return cls(loss, quantile, mean, largest * np.sqrt(np.average(shares**2, 0, weights)))
        level = 0.5 if quantile is None else quantile
        center = np.quantile(y, level, axis=0, weights=weights, method="inverted_cdf")
        # These losses are chosen for their indifference to outliers, so the scale ignores them too.
        distances = np.abs(y - center)
        typical = np.quantile(distances, 0.7, axis=0, weights=weights, method="inverted_cdf")
        return cls(loss, quantile, center, np.where(typical, typical, distances.max(0)))

    @property
    def n_outputs(self) -> int:
        return len(self.center)

    def encode(self, y: np.ndarray, name: str = "y") -> np.ndarray:
        """Return `y` as the loss takes it, of shape (rows, targets)."""
        y = _as_columns(y, name)
        if y.shape[1] != self.n_outputs:
            raise ValueError(f"{name} has {y.shape[1]} columns; expected {self.n_outputs}.")
        if (lowest := y.min()) < self.lowest:
            allowed = "positive" if self.loss == "gamma" else "zero or more"
            raise ValueError(f"loss={self.loss!r} needs {name} to be {allowed}. Got {lowest:g}.")
        return (y - self.center) / np.where(self.spread, self.spread, 1)

    def baseline(self, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """Return the best constant outputs."""
        return np.zeros(self.n_outputs)

    def summaries(self, y: np.ndarray) -> list[np.ndarray]:
        """Return the columns whose mean is worth knowing for a level."""
        robust = self.loss in ("absolute_error", "quantile")
        return list((y.clip(-5, 5) if robust else y).T[:MAX_SUMMARIES])

    def strata(self, y: np.ndarray) -> None:
        """Return what the folds should keep in balance."""
        return None

    def resumed(self, y: np.ndarray, weights: np.ndarray | None) -> tuple[Self, Any, Any]:
        """Return a target to go on training with, and the factor and shift that the net takes on.

        The spread grows where most of `y` has outgrown it, since steps of the usual size would
        take too long to get there.
        """
        self.encode(y)
        distances = np.abs(_as_columns(y, "y") - self.center)
        typical = np.where(self.spread, np.median(distances, 0), distances.max(0))
        outgrown, own = (
            typical > OUTGROWN * self.spread,
            self.learn(y, weights, self.loss, self.quantile),
        )
        center = np.where(outgrown, own.center, self.center)
        spread = np.where(outgrown, np.where(own.spread, own.spread, typical), self.spread)
        divisor = np.where(outgrown, spread, 1)
        ratio = np.where(outgrown, self.spread / divisor, 1)
        resumed = replace(
            self,
            center=center,
            spread=spread,
            slope=1.0,
            bends=None if outgrown.any() else self.bends,
        )
        if self.loss in LOG_LINK_LOSSES:
            return resumed, self.slope, np.log(np.where(ratio, ratio, 1))
        moved = np.where(self.spread, self.center - center, 0) / divisor
        return replace(resumed, shift=self.shift * ratio), self.slope * ratio, moved

    def calibrated(self, outputs: np.ndarray) -> np.ndarray:
        """Return the outputs that the link takes."""
        outputs = outputs * self.slope
        if self.bends is not None:
            added = [
                np.interp(column, *bend) for column, bend in zip(outputs.T, self.bends, strict=True)
            ]
            outputs = outputs + np.transpose(added)
        return outputs + self.shift

    def linked(self, outputs: np.ndarray) -> np.ndarray:
        """Return predictions on the scale of the encoded target."""
        outputs = self.calibrated(outputs)
        return np.exp(outputs.clip(-MAX_LOG, MAX_LOG)) if self.loss in LOG_LINK_LOSSES else outputs

    def noise(self, linked: np.ndarray) -> np.ndarray:
        """Return how the loss expects the noise to grow with the prediction."""
        return linked ** {"poisson": 0.5, "gamma": 1}.get(self.loss, 0)

    @property
    def lowest(self) -> float:
        """The lowest target that the loss allows."""
        return {"poisson": 0.0, "gamma": float(np.finfo(float).tiny)}.get(self.loss, -np.inf)

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        """Return numbers in the user's units. A single target has one dimension."""
        values = self.linked(outputs) * self.spread + self.center
        return values[:, 0] if self.n_outputs == 1 else values


Target = ClassTarget | NumberTarget


def _as_columns(y: np.ndarray, name: str) -> np.ndarray:
    if y.dtype.kind in "mM":
        raise ValueError(f"{name} holds times. Convert them to numbers, such as seconds.")
    try:
        numbers = y.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"A regressor needs numbers in {name}: {error}.") from None
    return check_array(numbers.reshape(len(y), -1), input_name=name)
