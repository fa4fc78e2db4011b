"""A stored network's arguments checked against its weights, before much is allocated."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from sktorch_tab._layers.members import MemberModule
from sktorch_tab._sequence.nn.kernel_bank import KernelBank
from sktorch_tab._sequence.nn.kernels import KernelNetwork, SequenceMixture
from sktorch_tab._tabular.nn.mixture import Mixture
from sktorch_tab._utils.serialization import check_arguments, check_type
from sktorch_tab.nn import BiLSTM, ConvNet, EmbeddingMLP

# The names under which the networks are stored.
NETWORKS: dict[str, type[MemberModule]] = {
    "embedding mlp": EmbeddingMLP,
    "mixture": Mixture,
    "bilstm": BiLSTM,
    "sequence mixture": SequenceMixture,
    "convnet": ConvNet,
}
# Building makes each weight up to twice, and some constants besides.
_COPIES, _SPARE_VALUES, _SPARE_TENSORS = 4, 2**20, 64
_WEIGHT_DTYPES = (np.float32, np.float64, np.int64)
_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.eye, torch.full, torch.rand, torch.randn)


def check_network(module: type[torch.nn.Module], arguments: Any, weights: Any) -> None:
    """Raise unless `module(**arguments)` has weights of just the shapes of `weights`."""
    check_arguments(module, arguments)
    check_type("The network's seed", arguments.get("seed"), int)
    check_type("The weights", weights, dict[str, np.ndarray])
    if any(array.dtype not in _WEIGHT_DTYPES for array in weights.values()):
        raise ValueError("The weights must be float32, float64 or int64.")
    n_stored = sum({id(array): array.size for array in weights.values()}.values())
    n_values, n_tensors = _COPIES * n_stored + _SPARE_VALUES, _COPIES * len(weights)
    _check_counts(arguments, n_values, len(weights))
    for kind, own in (paths := paths_in(arguments)):
        check_arguments(kind, own)
        _check_counts(own, n_values // len(paths), len(weights))
        for _, bank in own.get("banks", ()):
            check_arguments(KernelBank, {"n_layers": 0, "n_taps": 0, **bank})
            _check_counts(bank, n_values, len(weights))
    with _Allowance(n_values, n_tensors + _SPARE_TENSORS):
        built = module(**arguments).state_dict()
    if _shapes(built) != _shapes(weights):
        raise ValueError("The weights do not fit the network's arguments.")


def paths_in(arguments: dict[str, Any]) -> list[tuple[type, Any]]:
    """Return the class and the arguments of each path of a mixture, or nothing for a lone one."""
    named = [(KernelNetwork, arguments.get("kernels")), (BiLSTM, arguments.get("learnt"))]
    recipes = [(EmbeddingMLP, recipe) for recipe in arguments.get("recipes", ())]
    return [(kind, own) for kind, own in (*named, *recipes) if own is not None]


def _check_counts(arguments: dict[str, Any], n_values: int, n_tensors: int) -> None:
    """Bound the integers that become Python lists, which torch never sees."""
    for name, value in arguments.items():
        if isinstance(value, dict):
            _check_counts(value, n_values, n_tensors)
        sizes = value if isinstance(value, list | tuple) else [value]
        count = sum(abs(size) for size in sizes if type(size) is int)
        count *= (
            len(arguments["cardinalities"]) if name == "embedding_dim" and type(value) is int else 1
        )
        limit = {
            "n_layers": n_tensors,
            "n_smoothings": 20,
            "seed": math.inf,
            "image_shape": math.inf,
        }.get(name, n_values)
        if count > limit:
            raise ValueError(f"{name} asks for more than the stored weights explain.")


class _Allowance(TorchFunctionMode):
    """Refuses to make more tensors, or more values in all, than it was given."""

    def __init__(self, n_values: int, n_tensors: int) -> None:
        super().__init__()
        self.n_values, self.n_tensors = n_values, n_tensors

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _FACTORIES or func is torch.arange:
            shape = kwargs.get("size") or (args[0] if isinstance(args[0], Sequence) else args)
            self.n_values -= math.prod(abs(side) or 1 for side in shape)
            self.n_tensors -= 1
            if min(self.n_values, self.n_tensors) < 0:
                raise ValueError("The network asks for more than the stored weights explain.")
        return func(*args, **kwargs)


def _shapes(weights: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(values.shape) for name, values in weights.items()}
