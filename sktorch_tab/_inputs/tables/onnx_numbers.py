"""Written numbers in an ONNX graph, which can match a pattern but not take a text apart.

Once a text's shape is known, such as "$11.1k", its number is a weighted sum of its digits. One
pattern for each shape selects the weights, and four for each digit give that digit's bits. A range
has one sum for each end.
"""

import re

import numpy as np

from sktorch_tab._frames.level_index import NUMBER
from sktorch_tab._graph import Graph
from sktorch_tab._inputs.tables.units import Units
from sktorch_tab._inputs.tables.written_numbers import Amount, amounts_in, n_digits

_DIGITS_WITH_BIT = {1: "13579", 2: "2367", 4: "4567", 8: "89"}


def onnx_parse_numbers(
    graph: Graph, column: str, shapes: list[str], decimal_mark: str, units: Units
) -> str:
    """Return what `parse_numbers` does for plain numbers and these shapes, and NaN for the rest."""
    texts = graph("Unsqueeze", column, [1])

    def matches(patterns: list[str]) -> str:
        found = (graph("RegexFullMatch", texts, pattern=pattern) for pattern in patterns)
        return graph.cast(graph("Concat", *found, axis=1), np.float64)

    plain = NUMBER if decimal_mark == "." else "[-+]?[0-9]{1,15}"
    is_plain = graph("RegexFullMatch", texts, pattern=f" *{plain} *")
    numbers = graph.cast(graph("Where", is_plain, texts, np.array(["NaN"], object)), np.float64)
    ends = {s: amounts_in(s, decimal_mark) for s in shapes if not re.fullmatch(plain, s)}
    # An exponent is no weighted sum.
    ends = {s: own for s, own in ends.items() if not any("e" in a.template.lower() for a in own)}
    if not ends:
        return numbers
    width = max(map(n_digits, ends))
    bits = matches(
        [
            rf"(?:\D*\d){{{place}}}\D*[{digits}].*"
            for place in range(width)
            for digits in _DIGITS_WITH_BIT.values()
        ]
    )
    digits = graph("MatMul", bits, np.kron(np.eye(width), np.c_[list(_DIGITS_WITH_BIT)]))
    is_shape = matches([_pattern(shape) for shape in ends])

    def end(which: int) -> str:
        weights = np.array([_weights(own[which], units, width) for own in ends.values()])
        return graph("ReduceSum", graph("Mul", graph("MatMul", is_shape, weights), digits), [1])

    low, high = end(0), end(-1)
    is_known = graph("Greater", graph("ReduceSum", is_shape, [1]), 0.0)
    is_read = graph("And", is_known, graph("LessOrEqual", low, high))
    return str(graph("Where", is_read, graph("Div", graph("Add", low, high), 2.0), numbers))


def _pattern(shape: str) -> str:
    """Return a pattern for the texts that `Shapes` gives this shape."""
    parts = []
    for before, run, other in re.findall(r"([a-z]?)(\d+)|(.)", shape):
        if other:
            parts.append(" +" if other == " " else re.escape(other))
        elif before and len(run) == 1:  # A shape keeps the digit of "m2".
            parts.append(before + run)
        else:
            parts.append(before + run[0].replace("1", "[1-9]") + "[0-9]" * (len(run) - 1))
    return f" *{''.join(parts)} *"


def _weights(amount: Amount, units: Units, width: int) -> np.ndarray:
    """Return what each of a text's digits is worth in this amount."""
    n_whole = n_digits(amount.template.partition(".")[0])
    places = np.arange(n_digits(amount.template))
    factor = units.factor(amount.label) * (-1 if amount.template.startswith("-") else 1)
    weights = np.zeros(width)
    weights[amount.skipped + places] = factor * 10.0 ** (n_whole - 1 - places)
    return weights
