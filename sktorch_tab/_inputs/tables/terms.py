"""Values of an ONNX graph that take Python's operators, so that one formula serves numpy too."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sktorch_tab._graph import Graph


@dataclass(frozen=True)
class Term:
    """A float64 value in a graph."""

    graph: Graph
    name: str

    def apply(self, operator: str, *others: Term | float) -> Term:
        """Return the result of an ONNX operator on this value and the others."""
        inputs = (other.name if isinstance(other, Term) else float(other) for other in others)
        return Term(self.graph, self.graph(operator, self.name, *inputs))

    def __add__(self, other: Term | float) -> Term:
        return self.apply("Add", other)

    def __sub__(self, other: Term | float) -> Term:
        return self.apply("Sub", other)

    def __mul__(self, other: Term | float) -> Term:
        return self.apply("Mul", other)

    def __truediv__(self, other: Term | float) -> Term:
        return self.apply("Div", other)


# An array, one float or a `Term`. Each function gives the kind that it takes.
Values = Any


def whole(values: Values, divisor: float) -> Values:
    """Return how often `divisor` goes into `values`, rounded down."""
    if isinstance(values, float):
        return values // divisor
    quotient = values / divisor
    return quotient.apply("Floor") if isinstance(quotient, Term) else np.floor(quotient)


def rest(values: Values, divisor: float) -> Values:
    """Return what `whole` leaves over."""
    return values - whole(values, divisor) * divisor


def sine(angles: Values) -> Values:
    """Return the sine of small angles, taken in float32 because onnxruntime has no other."""
    if not isinstance(angles, Term):
        return np.sin(np.float32(angles)).astype(np.float64)
    graph = angles.graph
    return Term(graph, graph.cast(graph("Sin", graph.cast(angles.name, np.float32)), np.float64))
