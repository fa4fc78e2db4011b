"""What columns and heads need of an ONNX graph, so that they can do without importing onnx.

Values of an ONNX graph that take Python's operators, so that one formula serves numpy too.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd


class Graph(Protocol):
    """Nodes in the order of their use. Values are known by name, and arrays become constants."""

    metadata: dict[str, Any]

    def __call__(self, operator: str, *inputs: Any, n_outputs: int = 1, **attributes: Any) -> Any:
        """Add a node, and return the name of its output, or a list of several."""

    def input(self, name: str, form: str, dtype: Any, *shape: int | str) -> str:
        """Declare an input, whose first axis is the rows. `form` names its contract."""

    def output(self, name: str, value: str, dtype: Any, *shape: int) -> None:
        """Declare an output, whose first axis is the rows."""

    def cast(self, value: str, dtype: Any) -> str:
        """Return `value` in another type."""

    def look_up(self, value: str, keys: Any, results: Any, default: int) -> str:
        """Return the integer in `results` for each value in `keys`, and `default` for others."""


def onnx_ramps(graph: Graph, values: str, points: np.ndarray) -> str:
    """Return how far, from 0 to 1, `values` have passed each stretch between rising `points`.

    ONNX has no `np.interp`, which is the sum of these times each stretch's rise.
    """
    passed = graph("Div", graph("Sub", values, points[..., :-1]), np.diff(points))
    return graph("Clip", passed, 0.0, 1.0)


class Source(Protocol):
    """A raw column in a graph, behind whatever transformers a pipeline has for it."""

    name: str

    def declare(self, graph: Graph, form: str) -> None:
        """Add the column's input, in this form unless a transformer needs another."""

    def numbers(self, graph: Graph, read: Callable[[pd.Series], np.ndarray]) -> str:
        """Return the column as float64 of shape (rows, 1). `read` serves if it comes as text."""

    def matched(
        self, graph: Graph, texts: list[str], read: Callable[[pd.Series], np.ndarray]
    ) -> str:
        """Return what `read` makes of each row, given that only `texts` differ from the unseen."""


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
