"""Dropout that leaves torch's global generator alone."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_N_OFFSETS = 2**15


class Dropout(nn.Module):
    """Zero a share `rate` of the values in training, and scale up the rest.

    Drawing a mask costs as much as the layer before it, so each mask is a window at a random
    place in one long mask.
    """

    def __init__(self, rate: float, generator: torch.Generator | None) -> None:
        super().__init__()
        self.rate = rate
        self._rng = np.random.default_rng(draw_seed(generator))
        self._mask: tuple[tuple[Any, ...], Tensor] | None = None

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.rate:
            return x
        key, size = (self.rate, x.dtype, x.device), x.numel()
        if self._mask is None or self._mask[0] != key or len(self._mask[1]) < size + _N_OFFSETS:
            kept = self._rng.random(size + _N_OFFSETS, dtype=np.float32) >= self.rate
            mask = torch.from_numpy(kept).to(x.device, x.dtype, non_blocking=True)
            self._mask = key, mask / (1 - self.rate)
        start = int(self._rng.integers(_N_OFFSETS))
        return x * self._mask[1][start : start + size].view(x.shape)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_mask": None}


def draw_seed(generator: torch.Generator | None) -> int:
    """Return a seed for a NumPy generator."""
    return int(torch.randint(2**62, (), generator=generator, device="cpu"))
