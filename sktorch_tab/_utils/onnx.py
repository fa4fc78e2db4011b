"""The interface for building ONNX graphs, so that columns and heads need not import onnx.

`Graph` adds one node at a time. `Term` wraps a value of a graph and implements NumPy's dispatch
protocols (NEP 13 and NEP 18), so one NumPy expression both predicts and exports: given arrays it
computes, and given terms it adds the equivalent nodes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.lib.mixins import NDArrayOperatorsMixin

# An array, a float or a `Term`. A function that takes `Values` returns the type that it was given.
Values = Any


class Graph(Protocol):
    """An ONNX graph under construction. Values are known by name, and arrays become constants."""

    metadata: dict[str, Any]

    def __call__(self, operator: str, *inputs: Any, n_outputs: int = 1, **attributes: Any) -> Any:
        """Add a node, and return the name of its output, or a list of several."""

    def input(self, name: str, form: str, dtype: Any, *shape: int | str) -> str:
        """Declare an input of shape (rows, *shape). `form`, such as "text", says what it holds."""

    def output(self, name: str, value: str, dtype: Any, *shape: int) -> None:
        """Declare an output of shape (rows, *shape)."""

    def cast(self, value: str, dtype: Any) -> str:
        """Return `value` in another type."""

    def look_up(self, value: str, keys: Any, results: Any, default: int) -> str:
        """Return the integer in `results` for each value in `keys`, and `default` for others."""


class Source(Protocol):
    """A raw input column of a graph, with the transformers that a pipeline applies to it."""

    name: str

    def declare(self, graph: Graph, form: str) -> None:
        """Add the column's input, in this form unless a transformer needs another."""

    def numbers(self, graph: Graph, read: Callable[[pd.Series], np.ndarray]) -> str:
        """Return the column as float64 of shape (rows, 1). `read` parses it if it is text."""

    def matched(
        self, graph: Graph, texts: list[str], read: Callable[[pd.Series], np.ndarray]
    ) -> str:
        """Return the result of `read` for each row. It must treat all but `texts` as unknown."""


@dataclass(frozen=True, eq=False)
class Term(NDArrayOperatorsMixin):
    """A value in a graph that behaves like a float64 array, or a boolean one after a comparison.

    It supports the NumPy functions in `_OPERATORS` and `_FUNCTIONS`; others raise a TypeError. It
    does not know its shape, and never changes: an in-place operation returns a new term.
    """

    graph: Graph
    name: str

    def apply(self, operator: str, *inputs: Any, **attributes: Any) -> Term:
        """Return the result of an ONNX operator on this value and further inputs."""
        names = (value.name if isinstance(value, Term) else value for value in inputs)
        return Term(self.graph, self.graph(operator, self.name, *names, **attributes))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, out: Any = ()) -> Any:
        if method != "__call__" or not all(isinstance(target, Term) for target in out):
            return NotImplemented
        if ufunc in _OPERATORS:
            return _node(_OPERATORS[ufunc], *inputs)
        return self.__array_function__(ufunc, (), inputs, {})

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _FUNCTIONS[function](*args, **kwargs) if function in _FUNCTIONS else NotImplemented

    def __getitem__(self, key: Any) -> Term:
        """Index each axis by `:`, None, an integer or a list of integers."""
        term = self
        axis = 0
        for index in key if isinstance(key, tuple) else (key,):
            if index is None:
                term = term.apply("Unsqueeze", [axis])
            elif not isinstance(index, slice):
                term = term.apply("Gather", np.asarray(index, np.int64), axis=axis)
            elif index != slice(None):
                raise TypeError(f"A term can only be sliced by ':'. Got {index}.")
            axis += not isinstance(index, int | np.integer)
        return term

    # Without this, Python would iterate through `__getitem__` for ever.
    __iter__ = None

    def __bool__(self) -> bool:
        raise TypeError("A term has no value until its graph runs. Use np.where.")

    @property
    def T(self) -> Term:
        """The term with its axes reversed."""
        return self.apply("Transpose")

    def astype(self, dtype: Any) -> Term:
        """Return the term in another type."""
        return Term(self.graph, self.graph.cast(self.name, dtype))

    def clip(self, min: Values = None, max: Values = None) -> Term:
        """Return the term limited to the bounds that are given."""
        term = self if min is None else _node("Max", self, min)
        return term if max is None else _node("Min", term, max)

    def sum(self, axis: int, keepdims: bool = False) -> Term:
        """Return the float64 sum along an axis."""
        return self.astype(np.float64).apply("ReduceSum", [axis], keepdims=int(keepdims))


def _node(operator: str, *inputs: Values, **attributes: Any) -> Term:
    """Add a node to the graph of the terms among `inputs`. Other numbers become float64."""
    graph = next(value.graph for value in inputs if isinstance(value, Term))
    names = (value.name if isinstance(value, Term) else _constant(value) for value in inputs)
    return Term(graph, graph(operator, *names, **attributes))


def _constant(value: Any) -> np.ndarray:
    array = np.asarray(value)
    return array if array.dtype == bool else array.astype(np.float64)


def _stack(terms: Sequence[Term], axis: int = 0) -> Term:
    return _node("Concat", *(term.apply("Unsqueeze", [axis]) for term in terms), axis=axis)


def _sort(term: Term, axis: int) -> Term:
    """Sort with NaN last, as NumPy does. ONNX's TopK leaves the place of NaN undefined."""
    keys = _node("Where", np.isnan(term), np.inf, term)
    length = term.apply("Shape").apply("Gather", [axis])
    order = term.graph("TopK", keys.name, length.name, axis=axis, largest=0, n_outputs=2)[1]
    return term.apply("GatherElements", order, axis=axis)


def _interp(x: Term, points: np.ndarray, values: np.ndarray, max_dense: int = 128) -> Term:
    """Interpolate linearly, for which ONNX has no operator.

    Up to `max_dense` points, each segment adds its rise times the fraction of it that `x` has
    passed. That takes memory for rows times points, so beyond it a binary search finds the segment.
    """
    if len(points) <= max_dense:
        fractions = Term(
            x.graph, onnx_bin_fractions(x.graph, x.apply("Unsqueeze", [-1]).name, points)
        )
        return (fractions * np.diff(values)).sum(-1) + values[0]
    x = x.clip(points[0], points[-1])
    segment = np.zeros_like(x)
    for power in reversed(range(len(points).bit_length())):
        candidate = np.minimum(segment + 2**power, len(points) - 2)
        segment = np.where(x >= take(points, candidate), candidate, segment)
    slopes = take(np.diff(values) / np.diff(points), segment)
    return take(values, segment) + slopes * (x - take(points, segment))


_OPERATORS: dict[Any, str] = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.divide: "Div",
    np.power: "Pow",
    np.negative: "Neg",
    np.absolute: "Abs",
    np.floor: "Floor",
    np.sqrt: "Sqrt",
    np.exp: "Exp",
    np.log: "Log",
    np.maximum: "Max",
    np.minimum: "Min",
    np.isnan: "IsNaN",
    np.equal: "Equal",
    np.less: "Less",
    np.less_equal: "LessOrEqual",
    np.greater: "Greater",
    np.greater_equal: "GreaterOrEqual",
    np.invert: "Not",
    np.bitwise_and: "And",
    np.bitwise_or: "Or",
}
_FUNCTIONS: dict[Any, Callable[..., Term]] = {
    np.hypot: lambda a, b: np.sqrt(a * a + b * b),
    np.where: lambda condition, a, b: _node("Where", condition, a, b),
    np.clip: Term.clip,
    np.interp: _interp,
    np.sort: _sort,
    np.stack: _stack,
    np.concatenate: lambda terms, axis=0: _node("Concat", *terms, axis=axis),
    np.reshape: lambda term, shape: term.apply("Reshape", list(shape)),
    np.take_along_axis: lambda term, index, axis: term.apply("GatherElements", index, axis=axis),
    np.zeros_like: lambda term, dtype=None: _node("Expand", 0.0, term.apply("Shape")),
}


def take(table: np.ndarray, indices: Values) -> Values:
    """Return `table[indices]` for indices that are whole floats."""
    if isinstance(indices, Term):
        return _node("Gather", table, indices.astype(np.int64))
    return table[indices.astype(np.intp)]


def onnx_bin_fractions(graph: Graph, values: str, points: np.ndarray) -> str:
    """Return the fraction, from 0 to 1, that `values` have passed of each segment of `points`."""
    return ((Term(graph, values) - points[:-1]) / np.diff(points)).apply("Clip", 0.0, 1.0).name


def whole(values: Values, divisor: float) -> Values:
    """Return `values // divisor`. For arrays, this way is faster than NumPy's operator."""
    return values // divisor if isinstance(values, float) else np.floor(values / divisor)


def rest(values: Values, divisor: float) -> Values:
    """Return `values % divisor`."""
    return values - whole(values, divisor) * divisor


def sine(angles: Values) -> Values:
    """Return the sine of small angles, computed in float32 because onnxruntime has no other."""
    if isinstance(angles, Term):
        return angles.astype(np.float32).apply("Sin").astype(np.float64)
    return np.sin(np.float32(angles)).astype(np.float64)
