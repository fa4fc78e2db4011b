"""The base classes and the layers of an ensemble of networks, the members, that run as one module.

Activations have shape (members, features, rows). With the rows last, a layer whose input
all members share is a single matrix product. Random numbers come from private generators, so a
seeded fit neither depends on torch's global generator nor changes it.
"""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True)
class NetworkConfig:
    """A module's class and the arguments of its constructor, among which may be further configs."""

    module: type[Any]
    arguments: dict[str, Any]

    @classmethod
    def of(cls, module: type[Any], **arguments: Any) -> Self:
        """Fill in the defaults, so that a stored network depends on none of them."""
        complete = inspect.signature(module).bind(**arguments)
        complete.apply_defaults()
        return cls(module, dict(complete.arguments))

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]

    def replace(self, **changes: Any) -> Self:
        """Return a config with these arguments changed."""
        return type(self)(self.module, self.arguments | changes)

    @property
    def sub_models(self) -> list[NetworkConfig]:
        """The networks that a mixture is made of, or this one alone."""
        lists = (value if isinstance(value, list) else [value] for value in self.arguments.values())
        return [item for items in lists for item in items if type(item) is NetworkConfig] or [self]


ALL = slice(None)
ONNX_OPSET = 20
MAX_WEIGHTS = 200_000_000
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": torch.positive,
    "logistic": torch.sigmoid,
    "tanh": torch.tanh,
    "relu": functional.relu,
    "silu": functional.silu,
    "gelu": functional.gelu,
}
# Small output weights make the first predictions close to `output_bias`.
_OUTPUT_SCALE = 0.1
# The number of different masks that `Dropout` can cut from its long one.
_N_OFFSETS = 2**15


class MemberModule(nn.Module):
    """A module whose prediction is the mean of its members' outputs."""

    n_members = 1
    # Roughly the memory that this module needs for each input value, relative to a small network.
    outputs_per_input = 1
    # For the default optimizer: patterns of the weights' names, and the rule for each.
    rules: ClassVar[list[tuple[str, str]]] = [
        ("dense.hidden.*.weight", "muon"),
        ("dense.output.weight", "adamw"),
    ]
    dense: DenseStack
    # The indices of the sub-models that are still being trained.
    active: list[int] = [0]  # noqa: RUF012

    @classmethod
    def optimizer_groups(cls, arguments: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
        """Return skorch's `param_groups` for the default optimizer."""
        return [(names, {"rule": rule}) for names, rule in cls.rules]

    @property
    def sub_models(self) -> list[MemberModule]:
        """The sub-models, each of which has its own loss. A plain network is its only one."""
        return [self]

    def sub_model_outputs(self, *args: Any, **kwargs: Any) -> Tensor:
        """Return the outputs of the `active` sub-models: (sub-models, members, outputs, rows)."""
        return self.member_outputs(*args, **kwargs)[None]

    def mixed(self, outputs: Tensor) -> Tensor:
        """Return the weighted mean over the first axis, which runs over the `active` sub-models."""
        return outputs[0]

    @property
    def dtype(self) -> torch.dtype:
        """The number format of the weights."""
        return next(self.parameters()).dtype

    @property
    def dropout_rate(self) -> float:
        """The fraction of units that training drops."""
        return self.dense.dropout.rate

    def set_dropout(self, rate: float) -> None:
        """Drop this fraction of units from now on."""
        self.dense.dropout.rate = rate

    def rescale(self, factor: Any, shift: Any) -> None:
        """Make each output `factor` times what it was, plus `shift`."""
        bias = self.dense.output.bias.detach()
        factor = bias.new_tensor(factor).reshape(-1, 1)
        self.dense.output.weight.detach().mul_(factor)
        bias.mul_(factor).add_(bias.new_tensor(shift).reshape(-1, 1))

    def start_like(self, other: Any) -> None:
        """Before a refit, copy from the trained `other` all that gradient descent does not set."""

    def for_export(self) -> MemberModule:
        """Return a copy in float32 that torch's ONNX exporter can follow."""
        return deepcopy(self).float().eval()

    def member_outputs(self, *args: Any, **kwargs: Any) -> Tensor:
        """Return the outputs of the members chosen by `members`: (members, outputs, rows)."""
        raise NotImplementedError

    def forward(self, X: Tensor, **inputs: Tensor) -> Tensor:
        """Return logits, or predicted numbers, of shape (rows, outputs)."""
        return self.member_outputs(X, **inputs).mean(0).T

    def in_float64(self) -> MemberModule:
        """Return a module that takes float64 inputs, leaving this one as it is."""
        return deepcopy(self).double()

    def for_many_rows(self, members: slice, n_rows: float = math.inf) -> MemberModule:
        """Return a module with the same outputs for `members`, prepared to predict many rows."""
        return self


def make_generator(seed: int | None) -> torch.Generator | None:
    """Return a private generator, or None for torch's global one."""
    return None if seed is None else torch.Generator().manual_seed(seed)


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


class Dropout(nn.Module):
    """Zero a fraction `rate` of the values in training, and scale up the rest.

    Drawing a fresh mask would take as long as the layer before it. So one long mask is drawn once,
    and each call uses a slice of it that starts at a random position.
    """

    def __init__(self, rate: float, generator: torch.Generator | None) -> None:
        super().__init__()
        self.rate = rate
        self._rng = np.random.default_rng(draw_seed(generator))
        self._mask: tuple[tuple[Any, ...], Tensor] | None = None

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.rate:
            return x
        key = (self.rate, x.dtype, x.device)
        size = x.numel()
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


def new_weights(*shape: int) -> nn.Parameter:
    """Return a parameter of zeros. Raise a clear error instead of running out of memory."""
    if (count := torch.Size(shape).numel()) > MAX_WEIGHTS:
        raise ValueError(
            f"A layer of shape {shape} has {count:,} weights; the limit is {MAX_WEIGHTS:,}. "
            "Ask for narrower layers or a lower n_members."
        )
    return nn.Parameter(torch.zeros(shape, dtype=torch.float32))


def pick(weights: Tensor, members: slice, dtype: torch.dtype) -> Tensor:
    """Return the weights of the chosen members, converted to `dtype`."""
    weights = weights if members == ALL else weights[members]
    return weights if weights.dtype == dtype else weights.to(dtype=dtype)


class MemberLinear(nn.Module):
    """One linear layer for each member: (members, n_in, rows) to (members, n_out, rows)."""

    def __init__(
        self, n_members: int, n_in: int, n_out: int, scale: float, generator: torch.Generator | None
    ) -> None:
        super().__init__()
        self.weight = new_weights(n_members, n_out, n_in)
        self.bias = new_weights(n_members, n_out, 1)
        bound = scale / max(n_in, 1) ** 0.5
        nn.init.uniform_(self.weight, -bound, bound, generator)
        nn.init.uniform_(self.bias, -bound, bound, generator)

    def forward(self, x: Tensor, members: slice = ALL) -> Tensor:
        weight = pick(self.weight, members, x.dtype)
        bias = pick(self.bias, members, x.dtype)
        return bias.baddbmm(weight, x)


class DenseStack(nn.Module):
    """Hidden layers and an output layer: (members, n_in, rows) to (members, n_outputs, rows)."""

    def __init__(
        self,
        n_in: int,
        hidden_layer_sizes: Sequence[int],
        n_outputs: int,
        *,
        n_members: int = 1,
        activation: str,
        dropout: float,
        output_bias: Sequence[float] | None,
        generator: torch.Generator | None,
        multiplies: bool = False,
    ) -> None:
        super().__init__()
        if activation not in ACTIVATIONS:
            raise ValueError(f"activation must be one of {list(ACTIVATIONS)}. Got {activation!r}.")
        sizes = [n_in, *hidden_layer_sizes]
        self.activation = activation
        self.multiplies = multiplies
        self.hidden = nn.ModuleList(
            MemberLinear(n_members, *shape, 1.0, generator) for shape in pairwise(sizes)
        )
        self.output = MemberLinear(n_members, sizes[-1], n_outputs, _OUTPUT_SCALE, generator)
        self.dropout = Dropout(dropout, generator)
        if output_bias is not None:
            self.output.bias.detach().copy_(torch.tensor(output_bias)[:, None])

    @property
    def first(self) -> Any:
        """The first hidden layer, or the output layer if there is none."""
        return next(iter(self.hidden), self.output)

    def forward(self, x: Tensor, members: slice = ALL) -> Tensor:
        return self.finish(self.first(x, members), members)

    def finish(self, x: Tensor, members: slice = ALL) -> Tensor:
        """Return the outputs, given what the first layer returned."""
        return self.output(self.last_hidden(x, members), members) if self.hidden else x

    def last_hidden(self, x: Tensor, members: slice = ALL) -> Tensor:
        """Return the last hidden layer's activations, given what the first layer returned."""
        activate = ACTIVATIONS[self.activation]
        for depth, layer in enumerate(self.hidden):
            x = layer(x, members) if depth else x
            x = self._gated(x) if self.multiplies and not depth else activate(x)
            x = self.dropout(x) if self.training else x
        return x

    def _gated(self, x: Tensor) -> Tensor:
        """Multiply each unit's activation by twice the sigmoid of a unit in the layer's other half.

        As in a gated linear unit, this makes products of inputs easy to learn.
        """
        return ACTIVATIONS[self.activation](x) * (2 * _halves_swapped(x).sigmoid_())


def _halves_swapped(x: Tensor) -> Tensor:
    if x.shape[1] % 2:
        return x.roll(x.shape[1] // 2, 1)
    # This equals the roll, but keeps the memory layout of `x`. Mixing two layouts is slow.
    return x.unflatten(1, (2, -1)).flip(1).flatten(1, 2)


class Blend(MemberModule):
    """A weighted sum of sub-models, `networks`, whose weights are `mixing_weights`.

    Each sub-model is trained on its own loss, and member k of each on the same rows. The weights
    are not learnt by gradient descent, but set from the held-out outputs by a `Mixer`.
    """

    mixing_weights: Tensor

    def __init__(self, networks: Iterable[MemberModule]) -> None:
        super().__init__()
        self.networks: Any = nn.ModuleList(networks)
        self.n_members = self.sub_models[0].n_members
        count = len(self.networks)
        self.register_buffer("mixing_weights", torch.full((count,), 1 / count, dtype=torch.float32))
        self.active = list(range(count))

    @property
    def sub_models(self) -> list[MemberModule]:
        return list(self.networks)

    def sub_model_outputs(self, *args: Any, **kwargs: Any) -> Tensor:
        return torch.stack(
            [self.networks[index].member_outputs(*args, **kwargs) for index in self.active]
        )

    def mixed(self, outputs: Tensor) -> Tensor:
        if len(self.active) == 1:
            return outputs[0]
        # Indexing with the list would copy it to the GPU, and wait for that in each step.
        weights = torch.stack([self.mixing_weights[index] for index in self.active])
        weights = weights.to(outputs.dtype)
        return (weights / weights.sum() @ outputs.view(len(weights), -1)).view(outputs.shape[1:])

    def member_outputs(self, X: Tensor, *, members: slice = ALL, **inputs: Tensor) -> Tensor:
        # The sub-models run one after another, so that each one's activations stay in the cache.
        return self._sum(
            sub_model.member_outputs(X, members=members, **inputs) for sub_model in self.networks
        )

    def rescale(self, factor: Any, shift: Any) -> None:
        for sub_model in self.networks:
            sub_model.rescale(factor, shift)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        # A sub-model whose loaded weight is zero was dropped, and is not trained again.
        self.active = [index for index in self.active if self.mixing_weights[index]] or self.active

    def _sum(self, each: Iterator[Tensor]) -> Tensor:
        """Return the weighted sum of one tensor for each sub-model."""
        pairs = zip(each, self.mixing_weights, strict=True)
        first, *others = (values * weight.to(dtype=values.dtype) for values, weight in pairs)
        return sum(others, first)
