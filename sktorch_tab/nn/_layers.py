"""What the modules share: seeded layers, fixed tensors and the bend of far inputs."""

from typing import Any

import torch
from torch import nn

ONNX_OPSET = 20
# The widest `input_limit` that the estimators give their modules, in spreads.
INPUT_LIMIT = 12.0
# Beyond this many spreads, a value grows like its logarithm.
KNEE = 3.0


def seeded(
    layer: type[nn.Module], *sizes: Any, generator: torch.Generator | None, **options: Any
) -> Any:
    """Return a convolution or an LSTM with torch's usual first weights, drawn from `generator`."""
    module = layer(*sizes, device="meta", **options)
    weights = dict(module.named_parameters())
    fan_in = sizes[1] if layer is nn.LSTM else weights["weight"].shape[1:].numel()
    values = {
        name: torch.empty(weight.shape, dtype=torch.float32).uniform_(-1, 1, generator=generator)
        / fan_in**0.5
        for name, weight in weights.items()
    }
    module.load_state_dict(values, assign=True)
    return module


def bend(x: torch.Tensor, limit: float | None, knee: float) -> torch.Tensor:
    """Bend `x` smoothly into a range of `limit` either way, unless that is None."""
    if limit is None:
        return x
    # A logarithm comes first, so that tall spikes of different heights stay apart.
    shares = knee / limit * (x.clamp(-1e15, 1e15) / knee).asinh()
    return limit * shares * (1 + shares.square()).rsqrt()


def full_precision(x: torch.Tensor) -> torch.autocast:
    """Return a context in which autocast leaves tensors on the device of `x` alone."""
    return torch.autocast("cuda" if x.is_cuda else "cpu", enabled=False)


def add_constants(module: nn.Module, **constants: torch.Tensor | None) -> None:
    """Give `module` tensors that follow it to a device, but are not stored with its weights."""
    for name, values in constants.items():
        module.register_buffer(name, values, persistent=False)
