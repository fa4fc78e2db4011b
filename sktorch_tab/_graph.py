"""What columns and heads need of an ONNX graph, so that they can do without importing onnx."""

from collections.abc import Callable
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
