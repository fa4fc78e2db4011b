"""A trained module as an ONNX graph, through torch's exporter."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import onnx
import torch

from sktorch_tab.nn._layers import ONNX_OPSET
from sktorch_tab.nn._members import MemberModule

USUAL_STEPS = 200  # Stands for the length of a sequence, which the graph leaves free.
_EXPORTER_LOGS = ("torch.onnx", "onnxscript", "onnx_ir")


def exported(module: MemberModule, shape: tuple[int | None, ...]) -> onnx.ModelProto:
    """Return `module` for any number of rows, and any size where `shape` has None."""
    example = torch.zeros(3, *(size or USUAL_STEPS for size in shape), dtype=torch.float32)
    free = [0, *(axis for axis, size in enumerate(shape, 1) if size is None)]
    with _quietly():
        program: Any = torch.onnx.export(
            module.for_export(),
            (example,),
            dynamic_shapes=(dict.fromkeys(free, torch.export.Dim.DYNAMIC),),
            opset_version=ONNX_OPSET,
            verbose=False,
        )
    network = program.model_proto
    for node in network.graph.node:
        del node.metadata_props[:]  # Stack traces, with this machine's paths in them.
    return network


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns and logs about its inner workings, which a user can do nothing about."""
    levels = {logger: logger.level for logger in map(logging.getLogger, _EXPORTER_LOGS)}
    for logger in levels:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
