"""What the modules share in setting up: seeded layers and fixed tensors."""

from typing import Any

import torch
from torch import nn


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


def add_constants(module: nn.Module, **constants: torch.Tensor | None) -> None:
    """Give `module` tensors that follow it to a device, but are not stored with its weights."""
    for name, values in constants.items():
        module.register_buffer(name, values, persistent=False)
