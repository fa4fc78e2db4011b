"""Networks as they are stored, and their check before much memory is allocated."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from sktorch_tab._core.model import Encoder
from sktorch_tab._heads.head import Head
from sktorch_tab._layers.members import NetworkConfig
from sktorch_tab._sequence.nn.kernels import KernelBank, KernelNetwork, SequenceMixture
from sktorch_tab._tabular.nn.embedding_mlp import Mixture
from sktorch_tab._training.loader import as_tensor
from sktorch_tab._training.net import MemberNet
from sktorch_tab._training.trainer import TrainingConfig, build_net, config_of
from sktorch_tab._utils.serialization import check_arguments, check_type, stored
from sktorch_tab.nn import BiLSTM, ConvNet, EmbeddingMLP

# The names under which the networks are stored.
NETWORKS: dict[str, type] = {
    "embedding mlp": EmbeddingMLP,
    "mixture": Mixture,
    "bilstm": BiLSTM,
    "sequence mixture": SequenceMixture,
    "convnet": ConvNet,
}
# The arguments under which each mixture takes its sub-models, and their class.
SUB_MODELS: dict[type, dict[str, type]] = {
    Mixture: {"sub_models": EmbeddingMLP},
    SequenceMixture: {"kernels": KernelNetwork, "learnt": BiLSTM},
}
# Building makes each weight up to twice, and some constants besides.
_COPIES = 4
_SPARE_VALUES = 2**20
_SPARE_TENSORS = 64
_WEIGHT_DTYPES = (np.float32, np.float64, np.int64)
_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.eye, torch.full, torch.rand, torch.randn)


@stored("network")
@dataclass(frozen=True, kw_only=True)
class StoredNetwork:
    """A net, as the name, the arguments and the weights of its module.

    A sub-model is stored as its arguments alone, since `SUB_MODELS` has its class.
    """

    kind: str
    arguments: dict[str, Any]
    weights: dict[str, np.ndarray]

    @classmethod
    def of(cls, net: MemberNet) -> Self:
        """Return what is stored of `net`."""
        network = config_of(net)
        return cls(
            kind=next(name for name, module in NETWORKS.items() if module is network.module),
            arguments=_converted(network.module, network.arguments, lambda _, own: own.arguments),
            weights={name: values.numpy() for name, values in net.module_.state_dict().items()},
        )

    def restored(self, encoder: Encoder, head: Head, config: TrainingConfig) -> MemberNet:
        """Put the weights in a new net, which can predict and go on training."""
        module = NETWORKS[self.kind]
        arguments = _converted(module, self.arguments, _checked_config)
        check_type("The network's seed", arguments.get("seed"), int)
        network = _checked_config(module, arguments)
        _check_weights(network, self.weights)
        widths = encoder.widths() | {"n_outputs": head.n_outputs}
        for sub_model, name in product(network.sub_models, widths):
            if not np.array_equal(sub_model[name], widths[name]):
                raise ValueError(f"The network's {name} does not fit the rest of the model.")
        if any(values.dtype == np.float64 for values in self.weights.values()):
            config = replace(config, precision="float64")
        net = build_net(network, head, config, network["seed"])
        weights = {name: as_tensor(values, "cpu") for name, values in self.weights.items()}
        net.module_.eval().load_state_dict(weights)
        return net


def _converted(
    module: type, arguments: dict[str, Any], convert: Callable[[type, Any], Any]
) -> dict[str, Any]:
    """Return `arguments` with each sub-model of `module` converted."""
    converted = dict(arguments)
    for name, kind in SUB_MODELS.get(module, {}).items():
        value = arguments.get(name)
        if isinstance(value, list | tuple):
            converted[name] = [convert(kind, own) for own in value]
        elif value is not None:
            converted[name] = convert(kind, value)
    return converted


def _checked_config(module: type, arguments: Any) -> NetworkConfig:
    check_arguments(module, arguments)
    return NetworkConfig.of(module, **arguments)


def _check_weights(network: NetworkConfig, weights: dict[str, np.ndarray]) -> None:
    """Raise unless `network` has weights of just these shapes."""
    if any(array.dtype not in _WEIGHT_DTYPES for array in weights.values()):
        raise ValueError("The weights must be float32, float64 or int64.")
    n_stored = sum({id(array): array.size for array in weights.values()}.values())
    n_values = _COPIES * n_stored + _SPARE_VALUES
    for sub_model in network.sub_models:
        _check_counts(sub_model.arguments, n_values // len(network.sub_models), len(weights))
        for _, bank in sub_model.arguments.get("banks", ()):
            check_arguments(KernelBank, {"n_layers": 0, "n_taps": 0, **bank})
            _check_counts(bank, n_values, len(weights))
    with _Allowance(n_values, _COPIES * len(weights) + _SPARE_TENSORS):
        built = network.module(**network.arguments).state_dict()
    if _shapes(built) != _shapes(weights):
        raise ValueError("The weights do not fit the network's arguments.")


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
        self.n_values = n_values
        self.n_tensors = n_tensors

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
