"""A trained module as an ONNX graph, through torch's exporter."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from sktorch_tab._export.graph import INNER, OPSET
from sktorch_tab.nn import BiLSTM

USUAL_STEPS = 200  # Stands for the length of a sequence, which the graph leaves free.


def exported(module: torch.nn.Module, shape: tuple[int | None, ...]) -> onnx.ModelProto:
    """Return `module` for any number of rows, and any size where `shape` has None."""
    example = torch.zeros(3, *(size or USUAL_STEPS for size in shape), dtype=torch.float32)
    free = [0, *(axis for axis, size in enumerate(shape, 1) if size is None)]
    with _quietly():
        program: Any = torch.onnx.export(
            _exportable(module),
            (example,),
            dynamic_shapes=(dict.fromkeys(free, torch.export.Dim.DYNAMIC),),
            opset_version=OPSET,
            verbose=False,
        )
    network = onnx.compose.add_prefix(program.model_proto, f"{INNER}net.")
    for node in network.graph.node:
        del node.metadata_props[:]  # Stack traces, with this machine's paths in them.
    return network


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns about its own inner workings, which a user can do nothing about."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


def _exportable(module: nn.Module) -> nn.Module:
    module = deepcopy(module).float()
    if isinstance(module, BiLSTM):
        module.ahead = nn.ModuleList(map(_NativeLSTM, module.ahead))
        module.back = nn.ModuleList(map(_NativeLSTM, module.back))
    return module.eval()


class _NativeLSTM(nn.Module):
    """One layer as ONNX's own operator. torch's exporter would fix the number of steps."""

    def __init__(self, lstm: Any) -> None:
        super().__init__()
        self.size = lstm.hidden_size
        # torch orders the gates input, forget, cell, output. ONNX has the output second.
        inputs, states, *biases = (
            weight.detach().unflatten(0, (4, -1))[[0, 3, 1, 2]].flatten(0, 1)[None]
            for weight in lstm.parameters()
        )
        self.weights = nn.ParameterList([inputs, states, torch.cat(biases, 1)])

    def forward(self, x: Tensor) -> tuple[Tensor]:
        states = torch.onnx.ops.symbolic(
            "LSTM",
            [x.transpose(0, 1), *self.weights],
            {"hidden_size": self.size},
            dtype=x.dtype,
            shape=[x.shape[1], 1, x.shape[0], self.size],
            version=OPSET,
        )
        return (states[:, 0].transpose(0, 1),)
