"""The numbers that a network gets of one quantity."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from sktorch_tab._graph import Graph
from sktorch_tab._storage.records import stored


class View(ABC):
    """A function of a quantity's values."""

    @property
    @abstractmethod
    def words(self) -> str:
        """What `column_kinds_` calls it."""

    @abstractmethod
    def of(self, values: np.ndarray) -> np.ndarray:
        """Return the view of `values`."""

    @abstractmethod
    def to_onnx(self, graph: Graph, values: str) -> str:
        """Return what `of` gives."""


@stored("value")
@dataclass(frozen=True)
class Value(View):
    """The values themselves."""

    words = "scaled value"

    def of(self, values: np.ndarray) -> np.ndarray:
        return values

    def to_onnx(self, graph: Graph, values: str) -> str:
        return values


@stored("gap")
@dataclass(frozen=True)
class Gap(View):
    """One where the value is missing."""

    words = "gap flag"

    def of(self, values: np.ndarray) -> np.ndarray:
        return np.isnan(values).astype(np.float64)

    def to_onnx(self, graph: Graph, values: str) -> str:
        return graph.cast(graph("IsNaN", values), np.float64)


@stored("cycle")
@dataclass(frozen=True)
class Cycle(View):
    """The place in a cycle of fixed length, in UTC. Only models in older files have it."""

    name: str
    period: float

    @property
    def words(self) -> str:
        return f"{self.name} cycle"

    def of(self, values: np.ndarray) -> np.ndarray:
        return values % self.period

    def to_onnx(self, graph: Graph, values: str) -> str:
        whole = graph("Mul", graph("Floor", graph("Div", values, self.period)), self.period)
        return graph("Sub", values, whole)
