"""`to_onnx`, which can be imported without the extra that it needs."""

import os
from importlib.util import find_spec
from typing import Any

from sklearn import config_context

from sktorch_tab._io.files import write_atomically


def to_onnx(model: Any, path: str | os.PathLike[str], *, coverage: float | None = None) -> None:
    """Write a fitted model as an ONNX graph that onnxruntime alone can serve.

    A table's graph takes each raw column by name, and the others take `X`. The metadata keys
    `inputs` and `input_contract` give the form of each. A classifier's outputs are `label` and
    `probabilities`, and a regressor's is `prediction`. It needs the extra `onnx`.

    Parameters
    ----------
    model : estimator
        A classifier or a regressor of this package, a pipeline from `make_tabular_pipeline`,
        or a search over either.
    path : str or path-like
    coverage : float, default=None
        Adds to a regressor's graph the output `interval`: its `predict_interval` at this coverage.

    Raises
    ------
    ValueError
        If a step or a column, such as free text, cannot be expressed exactly, or if `coverage` is
        given for a model without intervals.
    """
    if missing := [name for name in ("onnx", "onnxscript") if not find_spec(name)]:
        raise ImportError(
            f"to_onnx needs {' and '.join(missing)}. Install sktorch-tab with the extra [onnx]."
        )
    from sktorch_tab._io.onnx.model import onnx_model

    # The export runs a pipeline's transformers, and reads what they return as pandas.
    with config_context(transform_output="default"):
        write_atomically(path, onnx_model(model, coverage).SerializeToString())
