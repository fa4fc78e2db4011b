"""A small builder for the ONNX nodes around an exported module."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

ML_OPSET = 4
ML_DOMAIN = "ai.onnx.ml"
ROWS = "rows"
# The prefix of internal value names, which keeps them from clashing with users' column names.
INNER = "\x01"


class GraphBuilder:
    """The `Graph` that columns and heads add their nodes to."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []
        self.ir_version = 0
        self.metadata: dict[str, Any] = {"inputs": {}}

    def input(self, name: str, form: str, dtype: Any, *shape: int | str) -> str:
        """Declare an input, whose first axis is the rows."""
        self.metadata["inputs"][name] = form
        self.inputs.append(helper.make_tensor_value_info(name, _type(dtype), [ROWS, *shape]))
        return name

    def output(self, name: str, value: str, dtype: Any, *shape: int) -> None:
        """Declare an output. An underscore is added to a name that a column has."""
        while any(name == known.name for known in self.inputs):
            name += "_"
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        self.outputs.append(helper.make_tensor_value_info(name, _type(dtype), [ROWS, *shape]))

    def __call__(self, operator: str, *inputs: Any, n_outputs: int = 1, **attributes: Any) -> Any:
        """Add a node, and return the name of its output, or a list of several."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        outputs = [f"{INNER}{len(self.nodes)}.{index}" for index in range(n_outputs)]
        self.nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs[0] if n_outputs == 1 else outputs

    def run(self, network: onnx.ModelProto, X: str) -> str:
        """Add the nodes of an exported module, and return its outputs for `X` in float64."""
        inner = onnx.compose.add_prefix(network, f"{INNER}net{len(self.nodes)}.").graph
        self.nodes += [helper.make_node("Identity", [X], [inner.input[0].name]), *inner.node]
        self.constants += inner.initializer
        self.ir_version = network.ir_version
        return self.cast(inner.output[0].name, np.float64)

    def cast(self, value: str, dtype: Any) -> str:
        """Return `value` in another type."""
        return self("Cast", value, to=_type(dtype))

    def look_up(self, value: str, keys: Any, results: Any, default: int) -> str:
        """Return the integer in `results` for each value in `keys`, and `default` for others."""
        return self(
            "LabelEncoder",
            value,
            domain=ML_DOMAIN,
            keys_tensor=numpy_helper.from_array(keys),
            values_tensor=numpy_helper.from_array(np.array(results, np.int64)),
            default_tensor=numpy_helper.from_array(np.array([default], np.int64)),
        )

    def in_chunks(self, n_rows: int) -> onnx.GraphProto:
        """Return the graph, run on `n_rows` at a time so that its memory stays bounded."""
        whole = helper.make_graph(self.nodes, "chunk", self.inputs, self.outputs, self.constants)
        body = onnx.compose.add_prefix_graph(whole, f"{INNER}chunk.")
        outer = GraphBuilder()
        for value in (*body.input, *body.output):
            value.type.tensor_type.shape.dim[0].dim_param = "chunk_rows"
        chunks = [outer("SplitToSequence", value.name, n_rows) for value in self.inputs]
        results = outer("SequenceMap", *chunks, n_outputs=len(self.outputs), body=body)
        for value, parts in zip(self.outputs, np.atleast_1d(results), strict=True):
            # An empty input has no chunks, which ConcatFromSequence rejects, so add an empty one.
            tensor = value.type.tensor_type
            shape = [0, *(axis.dim_value for axis in tensor.shape.dim[1:])]
            nothing = np.empty(shape, helper.tensor_dtype_to_np_dtype(tensor.elem_type))
            parts = outer("SequenceInsert", parts, nothing)
            outer.nodes.append(
                helper.make_node("ConcatFromSequence", [parts], [value.name], axis=0)
            )
        return helper.make_graph(
            outer.nodes, "sktorch_tab", self.inputs, self.outputs, outer.constants
        )

    def _constant(self, value: Any) -> str:
        name = f"{INNER}c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def text(*values: str) -> np.ndarray:
    """Return a constant of strings."""
    return np.array(values, dtype=object)


def _type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
