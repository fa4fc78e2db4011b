"""What the modules share: seeded layers, fixed tensors and the bend of far inputs.

Dropout that leaves torch's global generator alone.

What is made from a module's weights, kept for as long as they hold the same values.
"""

from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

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


# Being outside the owners, none of it is copied, pickled or saved with them.
_KEPT: WeakKeyDictionary[object, dict[str, tuple[list[bytearray], Any]]] = WeakKeyDictionary()


def remembered[T](owner: object, name: str, weights: Sequence[Tensor], make: Callable[[], T]) -> T:
    """Return what `make` does, which may depend only on `owner` and on `weights`, on the CPU.

    Their bytes are compared on every call, since torch does not notice a change through `.data`.
    """
    values = [tensor.detach().contiguous().numpy().data for tensor in weights]
    kept = _KEPT.setdefault(owner, {})
    if name not in kept or kept[name][0] != values:
        kept[name] = [*map(bytearray, values)], make()
    return kept[name][1]
