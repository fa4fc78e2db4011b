"""What the modules share: seeded layers, fixed tensors and the bend of far inputs.

Dropout that leaves torch's global generator alone.

What is made from a module's weights, kept for as long as they hold the same values.
"""

from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

# The widest `input_limit` that the estimators give their modules, in spreads.
INPUT_LIMIT = 12.0
# Beyond this many spreads, a value grows like its logarithm.
KNEE = 3.0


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
