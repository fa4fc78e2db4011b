"""torch's own layers, started from a private generator."""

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
