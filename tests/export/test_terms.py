"""One NumPy expression gives the same numbers for an array and for a value in an ONNX graph."""

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose

from sktorch_tab._io.onnx.graph import GraphBuilder
from sktorch_tab._utils.onnx import Term, rest, take

X = np.random.default_rng(0).normal(size=(50, 3)) * 3
POINTS = np.linspace(-1.5, 1.5, 1000) ** 3
EXPRESSIONS = {
    "arithmetic": lambda x: 1 - np.arange(3) * x / 2 + 2**-x + rest(x, 2),
    "functions": lambda x: np.hypot(np.exp(x.clip(max=1)), np.log(np.sqrt(abs(x)))),
    "masks": lambda x: np.where((x > 0) & ~(x >= 2) | (x == X[0, 0]), x, 7),
    "indexing": lambda x: x[:, None, [2, 0]][:, 0] + x[:, 1, None] + x.sum(1, keepdims=True),
    "joining": lambda x: np.concatenate([np.stack([x[:, 0], x[:, 2]]).T, np.zeros_like(x)], 1),
    "sorting": lambda x: np.sort(np.where(x < -1, np.nan, x), axis=1),
    "look-up": lambda x: take(POINTS, np.floor(abs(x))),
    "few points": lambda x: np.interp(x, POINTS[::100], np.sin(np.arange(10))),
    "many points": lambda x: np.interp(x, POINTS, np.sin(np.arange(1000))),
}


@pytest.mark.parametrize("expression", EXPRESSIONS.values(), ids=EXPRESSIONS)
def test_a_graph_computes_what_numpy_does(expression):
    expected = expression(X)
    graph = GraphBuilder()
    result = expression(Term(graph, graph.input("X", "number", np.float64, 3)))
    graph.output("y", result.name, np.float64, *expected.shape[1:])
    opsets = [onnx.helper.make_opsetid("", 20)]
    model = onnx.helper.make_model(graph.in_chunks(16), opset_imports=opsets, ir_version=10)
    (found,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"X": X})
    assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("unsupported", [np.tan, np.cumsum, bool, list, lambda x: x[1:]])
def test_what_has_no_translation_raises(unsupported):
    with pytest.raises(TypeError):
        unsupported(Term(GraphBuilder(), "X"))
