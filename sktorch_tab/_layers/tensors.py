"""Functions on a module's tensors: bounding them, registering them, and caching results of them."""

from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

# The largest `input_limit` that the estimators give their modules. Inputs have a spread of one.
INPUT_LIMIT = 12.0
# `bend` is about linear up to this value, and logarithmic beyond it.
KNEE = 3.0
# The cache of `remembered`. It lies outside the modules, so it is never copied, pickled or saved.
_CACHE: WeakKeyDictionary[object, dict[str, tuple[list[bytearray], Any]]] = WeakKeyDictionary()


def bend(x: torch.Tensor, limit: float | None, knee: float) -> torch.Tensor:
    """Map `x` smoothly into (-limit, limit), keeping small values. None leaves `x` as it is."""
    if limit is None:
        return x
    # asinh grows like a logarithm, so large values remain distinct instead of all reaching `limit`.
    scaled = knee / limit * (x.clamp(-1e15, 1e15) / knee).asinh()
    return limit * scaled * (1 + scaled.square()).rsqrt()


def full_precision(x: torch.Tensor) -> torch.autocast:
    """Return a context in which autocast leaves tensors on the device of `x` alone."""
    return torch.autocast("cuda" if x.is_cuda else "cpu", enabled=False)


def add_constants(module: nn.Module, **constants: torch.Tensor | None) -> None:
    """Give `module` tensors that follow it to a device, but are not stored with its weights."""
    for name, values in constants.items():
        module.register_buffer(name, values, persistent=False)


def remembered[T](owner: object, name: str, weights: Sequence[Tensor], make: Callable[[], T]) -> T:
    """Return `make()`, cached under `owner` and `name` until the CPU tensors `weights` change.

    Their bytes are compared on every call, since torch does not track changes made through `.data`.
    """
    values = [tensor.detach().contiguous().numpy().data for tensor in weights]
    cache = _CACHE.setdefault(owner, {})
    if name not in cache or cache[name][0] != values:
        cache[name] = [*map(bytearray, values)], make()
    return cache[name][1]
