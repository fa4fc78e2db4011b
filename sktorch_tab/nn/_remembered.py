"""What is made from a module's weights, kept for as long as they hold the same values."""

from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from torch import Tensor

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
