"""The fitted model, which predictions, reports, saved files and ONNX graphs all read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from sktorch_tab._heads.head import Head
from sktorch_tab._heads.regression import RegressionHead
from sktorch_tab._training.inference import module_outputs
from sktorch_tab._training.net import MemberNet
from sktorch_tab._utils.onnx import Graph, Source, Term
from sktorch_tab._utils.rows import Inputs
from sktorch_tab._utils.serialization import stored

# The shape of one row of a network's input. None stands for any length.
RowShape = tuple[int | None, ...]
# Adds a net to a graph, given the name and the row shape of its input, and names its outputs.
Exporter = Callable[[MemberNet, str, RowShape], str]


class Encoder(ABC):
    """Turns checked rows into a network's inputs."""

    @abstractmethod
    def encode(self, X: Any, /) -> Inputs:
        """Return the inputs for new rows."""

    @abstractmethod
    def widened(self, X: Any, /) -> Self:
        """Return an encoder whose ranges also cover a later chunk of `partial_fit`."""

    @abstractmethod
    def to_onnx(self, graph: Graph, sources: Sequence[Source]) -> tuple[str, RowShape]:
        """Return the name of the network's input, and the shape of one row of it."""

    def widths(self) -> dict[str, Any]:
        """Return the arguments that a network must have to take these inputs."""
        return {}

    def covariates(self, inputs: Inputs) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Return the numbers and the category codes that the size of an error may depend on."""
        return [], []


@stored("fit report")
@dataclass(frozen=True, kw_only=True)
class FitReport:
    """How a model came about. No prediction depends on this."""

    history: pd.DataFrame
    best_epoch: int
    device: str
    resolved: dict[str, Any]  # What each "auto" became.
    fixed: dict[str, str]  # The parameters that `partial_fit` cannot follow if they change.
    started_with_fit: bool  # Otherwise it started with `partial_fit`.


@dataclass(frozen=True)
class Model:
    """The encoder makes inputs of rows, the net makes outputs of those, and the head answers."""

    encoder: Encoder
    net: MemberNet
    head: Head
    report: FitReport
    device: str = "cpu"  # Where it predicts.
    average: Any = None  # The state of the weight average, for the next `partial_fit`.

    def outputs(self, rows: Any) -> np.ndarray:
        """Return the outputs for checked rows, of shape (rows, outputs)."""
        return module_outputs(self.net.module_, self.encoder.encode(rows), self.device)

    def intervals(self, rows: Any, coverage: float) -> np.ndarray:
        """Return the bounds of a regressor."""
        assert isinstance(self.head, RegressionHead)
        return self.head.intervals(self.outputs(rows), [], coverage)

    def to_onnx(
        self, graph: Graph, sources: Sequence[Source], export: Exporter, coverage: float | None
    ) -> tuple[str, str | None]:
        """Add the nodes of `outputs` and, given a coverage, of `intervals`. Return their names."""
        X, shape = self.encoder.to_onnx(graph, sources)
        outputs = export(self.net, X, shape)
        if coverage is None:
            return outputs, None
        assert isinstance(self.head, RegressionHead)
        return outputs, self.head.intervals(Term(graph, outputs), [], coverage).name
