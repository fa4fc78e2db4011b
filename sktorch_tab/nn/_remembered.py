"""What is made from a module's weights, kept for as long as they hold the same values."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from torch import Tensor, nn

T = TypeVar("T")

# Being outside the modules, none of it is copied, pickled or saved with them.
_KEPT: WeakKeyDictionary[nn.Module, tuple[list[bytearray], Any]] = WeakKeyDictionary()


def remembered(module: nn.Module, weights: Sequence[Tensor], make: Callable[[], T]) -> T:
    """Return what `make` does, which must depend on nothing but `weights` on the CPU.

    Their bytes are compared on every call, since torch does not notice a change through `.data`.
    """
    values = [tensor.detach().contiguous().numpy().data for tensor in weights]
    kept = _KEPT.get(module)
    if kept is None or kept[0] != values:
        kept = _KEPT[module] = [*map(bytearray, values)], make()
    return kept[1]
