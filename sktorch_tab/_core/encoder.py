"""What every kind of input has learnt by the end of `fit`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from sktorch_tab._utils.onnx import Graph, Source
from sktorch_tab._utils.rows import Inputs


class Encoder(ABC):
    """Turns rows that were read into a network's inputs."""

    @abstractmethod
    def encode(self, X: Any, /) -> Inputs:
        """Return the inputs for new rows."""

    @abstractmethod
    def widened(self, X: Any, /) -> Self:
        """Return an encoder whose ranges cover a later chunk too."""

    @abstractmethod
    def to_onnx(
        self, graph: Graph, sources: Sequence[Source]
    ) -> tuple[str, tuple[int | None, ...]]:
        """Return the network's input, and the shape of one row of it. None is any length."""

    def widths(self) -> dict[str, Any]:
        """Return the arguments that a network must have to take these inputs."""
        return {}

    def covariates(self, inputs: Inputs) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Return the numbers and the codes that the size of an error may depend on."""
        return [], []
