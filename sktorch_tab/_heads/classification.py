"""The heads of classifiers: one class for each row, or any number of labels."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from scipy import special
from sklearn.utils.class_weight import compute_class_weight, compute_sample_weight
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import column_or_1d
from torch import Tensor
from torch.nn import functional

from sktorch_tab._heads.calibration import fit_line
from sktorch_tab._heads.head import MAX_SUMMARIES, CalibrationData, Head, Predictions
from sktorch_tab._utils.onnx import Graph, Term, Values
from sktorch_tab._utils.serialization import stored
from sktorch_tab._utils.weights import SampleWeights, read_target, read_weights

MAX_CLASSES = 10_000
# The bounds on the inverse of the temperature.
_FACTORS = (0.05, 4.0)
# With more logits than this in a member, the loss is computed member by member to fit the cache.
_CACHED_VALUES = 2**15


@dataclass(frozen=True, kw_only=True)
class ProbabilityHead(Head):
    """A head whose outputs are logits, calibrated as `logits / temperature + shift`."""

    is_classifier = True
    trial_temperatures = (1.0, 1.2, 1.5, 2.0)
    largest_shift = 2.0

    classes: np.ndarray
    temperature: float = 1.0
    shift: np.ndarray | float = 0.0

    @staticmethod
    def learn(y: np.ndarray, classes: Any = None) -> ProbabilityHead:
        """Return the head that suits `y`, with the classes in it or with those given."""
        if y.ndim == 2 and y.shape[1] > 1:
            return MultilabelHead(classes=np.arange(y.shape[1]))
        return ClassificationHead(
            classes=_distinct_labels(y if classes is None else read_target(classes, "classes"))
        )

    @property
    def n_outputs(self) -> int:
        return len(self.classes)

    def corrected(self, outputs: Values) -> Values:
        """Return the calibrated logits."""
        return outputs / self.temperature + self.shift

    @abstractmethod
    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """Return the calibrated probabilities."""

    @abstractmethod
    def frequencies(self, targets: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """Return the weighted relative frequency of each class."""

    def weighted(self, class_weight: Any, y: np.ndarray, weights: np.ndarray | None) -> Self:
        """Return this head with its class weights, which later chunks then reuse."""
        return self

    @abstractmethod
    def row_weights(self, class_weight: Any, y: np.ndarray) -> np.ndarray:
        """Return the weight that `class_weight` gives each row."""

    def calibrated(self, calibration: CalibrationData) -> Self:
        if not calibration.held_out:
            return replace(self, shift=0.0)
        factor = fit_line(self, calibration.held_out, _FACTORS).factor
        temperature = 1 / (factor.item() * calibration.disagreement().mean())
        return replace(self, temperature=float(temperature))._balanced(calibration.whole())

    def resumed(self, y: np.ndarray, weights: np.ndarray | None) -> tuple[Self, Any, Any]:
        return replace(self, temperature=1.0, shift=0.0), 1 / self.temperature, self.shift

    def _balanced(self, rows: Predictions, n_iter: int = 6) -> Self:
        """Return the head whose mean probability of each class is that class's frequency.

        Newton's method finds the shifts. Their standard normal prior keeps them near zero where
        the classes are almost separable.
        """
        weights = rows.sample_weights.shares
        prior = 1 / rows.sample_weights.n_rows
        wanted = self.frequencies(rows.targets, weights)
        shift = np.zeros(self.n_outputs)
        for _ in range(n_iter):
            p = replace(self, shift=shift).probabilities(rows.outputs)
            hessian = self.coupling * weights @ (p * (1 - p))
            shift += ((wanted - weights @ p - prior * shift) / (hessian + prior)).clip(-1, 1)
        return replace(self, shift=shift)


@stored("classes")
@dataclass(frozen=True, kw_only=True)
class ClassificationHead(ProbabilityHead):
    """One class for each row, as an index into `classes`."""

    coupling = 2.0

    weights: np.ndarray | None = None  # One for each class.

    def encode(self, y: np.ndarray, name: str = "y") -> np.ndarray:
        positions, labels = pd.factorize(column_or_1d(y, warn=True))
        known = {label: index for index, label in enumerate(self.classes.tolist())}
        if unknown := [label for label in labels.tolist() if label not in known]:
            raise ValueError(
                f"{name} holds labels that are not among the classes being learnt: {unknown[:5]}."
            )
        return np.array([known[label] for label in labels.tolist()])[positions]

    def weighted(self, class_weight: Any, y: np.ndarray, weights: np.ndarray | None) -> Self:
        if isinstance(class_weight, list):
            raise ValueError("class_weight may be a list only if y is multilabel. Pass a dict.")
        if isinstance(class_weight, str):  # Balanced, with the rows counted by their weights.
            found = 1 / (len(self.classes) * self.frequencies(self.encode(y.ravel()), weights))
        else:
            found = compute_class_weight(class_weight, classes=self.classes, y=self.classes)
        return replace(self, weights=read_weights(found, len(found), "class_weight"))

    def row_weights(self, class_weight: Any, y: np.ndarray) -> np.ndarray:
        return np.ones(len(y)) if self.weights is None else self.weights[self.encode(y.ravel())]

    def frequencies(self, targets: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        totals = np.bincount(targets, weights, self.n_outputs)
        return totals / totals.sum()

    def baseline(self, targets: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        logits = np.log(np.maximum(self.frequencies(targets, weights), 1e-4))
        return logits - logits.mean()

    def summaries(self, targets: np.ndarray) -> list[np.ndarray]:
        frequent = np.argsort(-np.bincount(targets), kind="stable")[:MAX_SUMMARIES]
        return [targets == index for index in ([1] if self.n_outputs == 2 else frequent)]

    def working_response(self, targets: np.ndarray, outputs: np.ndarray | None) -> np.ndarray:
        return (targets[:, None] == np.arange(self.n_outputs)).astype(np.float64)

    def strata(self, targets: np.ndarray) -> np.ndarray:
        return targets

    def losses(self, outputs: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        if len(outputs) > 1 and outputs.is_cpu and outputs[0].numel() > _CACHED_VALUES:
            return torch.cat([self.losses(own, targets, smoothing) for own in outputs.split(1)])
        logs = outputs.log_softmax(1)
        losses = -logs.gather(1, targets.expand(outputs.shape[0], 1, -1)).squeeze(1)
        return losses.lerp(-logs.mean(1), smoothing) if smoothing else losses

    def calibration_loss(
        self, targets: np.ndarray, sample_weights: SampleWeights
    ) -> Callable[[Tensor], Tensor]:
        """Smooth the labels as in Platt scaling, so that separable classes get a finite slope.

        A row of a class with n rows counts as another class with the probability 1 / (n + 2),
        times 2 / classes.
        """
        counts = self.frequencies(targets, sample_weights.shares) * sample_weights.n_rows
        smoothing = torch.tensor(2 / self.n_outputs / (counts + 2))[targets]
        known = torch.tensor(targets)[None]
        weights = torch.tensor(sample_weights.shares)

        def loss(outputs: Tensor) -> Tensor:
            own = outputs.gather(0, known)[0]
            others = outputs.scatter(0, known, -torch.inf).logsumexp(0)
            return (functional.softplus(others - own) + smoothing * (own - others)) @ weights

        return loss

    def n_correct(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs.max(1).indices == targets).sum()

    @staticmethod
    def read_out(outputs: Tensor) -> Tensor:
        return outputs.softmax(1)

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        return special.softmax(self.corrected(outputs), axis=1)

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        return self.classes[self.corrected(outputs).argmax(1)]

    def to_onnx(self, graph: Graph, outputs: str) -> None:
        graph.metadata["classes"] = self.classes.tolist()
        logits = self.corrected(Term(graph, outputs)).name
        labels = self.classes
        if labels.dtype.kind not in "biuf":
            labels = np.array([str(label) for label in labels], object)
        best = graph("ArgMax", logits, axis=1, keepdims=0)
        graph.output("label", graph("Gather", labels, best), labels.dtype)
        graph.output("probabilities", graph("Softmax", logits), np.float64, self.n_outputs)


@stored("labels")
@dataclass(frozen=True, kw_only=True)
class MultilabelHead(ProbabilityHead):
    """A matrix of 0 and 1, with a probability for each column."""

    def encode(self, y: np.ndarray, name: str = "y") -> np.ndarray:
        if y.shape[1:] != self.classes.shape or not np.isin(y, (0, 1)).all():
            raise ValueError(
                f"Unknown label type: {type_of_target(y)}. With several columns, {name} must "
                f"be {self.n_outputs} columns of 0 and 1. Got shape {y.shape}."
            )
        return y.astype(np.float64)

    def row_weights(self, class_weight: Any, y: np.ndarray) -> np.ndarray:
        return compute_sample_weight(class_weight, y)

    def frequencies(self, targets: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        return np.average(targets, 0, weights)

    def baseline(self, targets: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        return special.logit(self.frequencies(targets, weights).clip(1e-4, 1 - 1e-4))

    def summaries(self, targets: np.ndarray) -> list[np.ndarray]:
        return list(targets.T[:MAX_SUMMARIES])

    def losses(self, outputs: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        targets = targets.T.expand_as(outputs)
        losses = functional.binary_cross_entropy_with_logits(outputs, targets, reduction="none")
        return losses.mean(1)

    def calibration_loss(
        self, targets: np.ndarray, sample_weights: SampleWeights
    ) -> Callable[[Tensor], Tensor]:
        """Smooth the labels as in Platt scaling, so that separable labels get a finite slope."""
        counts = self.frequencies(targets, sample_weights.shares) * sample_weights.n_rows
        smoothed = np.where(targets, 1 - 1 / (counts + 2), 1 / (sample_weights.n_rows - counts + 2))
        return super().calibration_loss(smoothed, sample_weights)

    @staticmethod
    def read_out(outputs: Tensor) -> Tensor:
        return torch.sigmoid(outputs)

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        return special.expit(self.corrected(outputs))

    def predictions(self, outputs: Values) -> Values:
        return (self.corrected(outputs) > 0).astype(int)

    def to_onnx(self, graph: Graph, outputs: str) -> None:
        graph.metadata["classes"] = self.classes.tolist()
        logits = self.corrected(Term(graph, outputs)).name
        labels = self.predictions(Term(graph, outputs)).name
        graph.output("label", labels, np.int64, self.n_outputs)
        graph.output("probabilities", graph("Sigmoid", logits), np.float64, self.n_outputs)


def _distinct_labels(y: np.ndarray) -> np.ndarray:
    labels = pd.unique(y.ravel())
    if labels.dtype == object and not all(isinstance(label, str) for label in labels):
        kinds = sorted({type(label).__name__ for label in labels})
        raise ValueError(f"Unknown label type: y holds {kinds}. Use all text or all integers.")
    if labels.dtype.kind == "f" and (labels % 1).any():
        raise ValueError(
            f"Unknown label type: continuous. y holds {labels[labels % 1 != 0][0]:g}, but a "
            "classifier needs classes. To predict numbers, use TabularRegressor, "
            "SequenceRegressor or ImageRegressor."
        )
    if len(labels) > MAX_CLASSES:
        raise ValueError(
            f"y has {len(labels):,} distinct labels; the limit is {MAX_CLASSES:,} classes. "
            "Merge rare classes, or use a regressor if y is a quantity."
        )
    if len(labels) < 2:
        raise ValueError(f"y has only one class, {labels.tolist()}. At least two are needed.")
    return np.sort(labels)
