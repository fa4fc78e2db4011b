"""The network for tables, and the weighted mixture of several that is the default."""

import math
from collections.abc import Iterator, Sequence
from copy import copy
from numbers import Integral
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from sktorch_tab._layers.members import (
    ALL,
    Blend,
    DenseStack,
    MemberModule,
    NetworkConfig,
    make_generator,
)
from sktorch_tab._layers.tensors import add_constants
from sktorch_tab._tabular.nn.features import (
    Bag,
    Embeddings,
    Monotone,
    OneHot,
    PiecewiseLinear,
    find_whitening,
)
from sktorch_tab._tabular.nn.first_layer import FirstLayer, Group, TableNetwork
from sktorch_tab._tabular.nn.lookup import LookedUp

# The docstring of `EmbeddingMLP` explains these defaults.
AUTO_WIDTH = 8
MAX_ONE_HOT = 16
BAG_WIDTH = 16
RAMP_HEIGHT = 0.75
SQUASH_LIMIT = 3.0


class EmbeddingMLP(FirstLayer):
    """One embedding for each categorical column, joined to the numbers, then dense layers.

    The input `X` has shape (rows, categorical columns + numbers), with the category codes first.
    Codes run from 0 to a column's cardinality minus one; keep 0 for unknown categories. They may
    instead be passed separately, as the keyword `codes`. The output is logits: (rows, n_outputs).

    Parameters
    ----------
    n_numbers : int
        The number of numeric columns.
    cardinalities : sequence of int
        For each categorical column, how many codes it has.
    n_outputs : int
        The number of classes or targets.
    hidden_layer_sizes : sequence of int, default=(64, 64)
    embedding_dim : int, "half", "auto" or sequence of int, default="auto"
        The width of each embedding. "half" is ceil(categories / 2), not counting code 0. "auto"
        is 8, or one-hot encoding for a column of up to 16 categories if `level_shares` is given.
        A sequence has a width for each column, with 0 for one-hot encoding.
    activation : {"silu", "relu", "gelu", "tanh", "logistic", "identity"}, default="silu"
    dropout : float, default=0.0
        The fraction of each hidden layer's units that is dropped in training.
    multiplies : bool, default=False
        Whether each unit of the first layer is multiplied by the sigmoid of another one.
    n_members : int, default=1
        How many independent networks run side by side. Their outputs are averaged.
    knots : sequence of sequence of float, default=None
        Increasing quantiles of each numeric column. With them, a number is softly clipped, and
        also gets a piecewise-linear encoding with one bin between each two knots.
    ramp_height, squash_limit : float, default=0.75 and 3.0
        The range of each bin's feature, and the bound at which numbers are softly clipped.
    whitens : bool, default=False
        Whether the numbers pass through the matrix that `learn_whitening` finds.
    level_shares : sequence of sequence of float, default=None
        For each categorical column, the frequencies of the codes from 1 up.
    n_tokens : int, default=0
        The size of the vocabulary behind the keywords `tokens` and `token_weights`, which
        have shape (rows, tokens) and are padded with a weight of zero. With the keyword
        `token_starts`, which says where each row begins, they are flat instead.
    bag_width : int, default=16
        The width of each token's embedding.
    gate_groups : sequence of int, default=None
        A group for each number, then each categorical column, then the tokens. Each member
        learns one factor for each group, its gate, which can switch a useless column off.
    monotone : dict, default=None
        Numbers with which the outputs may only rise or fall, as `monotonic_cst` sets them.
    output_bias : sequence of float, default=None
        The initial bias of the output layer.
    seed : int, default=None
        Fixes the weights and the dropout. None uses torch's global generator.

    Examples
    --------
    >>> module = EmbeddingMLP(n_numbers=2, cardinalities=[4], n_outputs=3, embedding_dim="half")
    >>> module(torch.tensor([[1, 0.5, -0.2], [3, 0.1, 0.7]])).shape
    torch.Size([2, 3])
    """

    rules: ClassVar = [("gate", "gate"), ("monotone.*", "monotone"), *MemberModule.rules]
    # Set in a copy that is to predict many rows.
    _looked_up: LookedUp | None = None

    def __init__(
        self,
        n_numbers: int,
        cardinalities: Sequence[int],
        n_outputs: int,
        *,
        hidden_layer_sizes: Sequence[int] = (64, 64),
        embedding_dim: int | str | Sequence[int] = "auto",
        activation: str = "silu",
        dropout: float = 0.0,
        multiplies: bool = False,
        n_members: int = 1,
        knots: Sequence[Sequence[float]] | None = None,
        ramp_height: float = RAMP_HEIGHT,
        squash_limit: float = SQUASH_LIMIT,
        whitens: bool = False,
        level_shares: Sequence[Sequence[float]] | None = None,
        n_tokens: int = 0,
        bag_width: int = BAG_WIDTH,
        gate_groups: Sequence[int] | None = None,
        monotone: dict[str, Any] | None = None,
        output_bias: Sequence[float] | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__()
        self.n_members = n_members
        self.n_numbers = n_numbers
        self.n_codes = len(cardinalities)
        widths = embedding_widths(embedding_dim, cardinalities, has_shares=bool(level_shares))
        one_hot = {c: shares for c, shares in enumerate(level_shares or ()) if not widths[c]}
        embedded = {c: (cardinalities[c], width) for c, width in enumerate(widths) if width}
        self.squash_limit = None if knots is None else squash_limit
        self.bins = None
        if knots and max(map(len, knots)) > 1:
            self.bins = PiecewiseLinear(knots, ramp_height)
        self.one_hot = OneHot(one_hot) if one_hot else None
        self.embeddings = Embeddings(embedded, n_members) if embedded else None
        self.bag = Bag(n_tokens, bag_width, n_members) if n_tokens else None
        self.sources = [*(self.bins.sources if self.bins else ()), *range(n_numbers)]
        categorical: list[Any] = [self.one_hot, self.embeddings]
        for part in filter(None, categorical):
            self.sources += [n_numbers + column for column in part.sources]
        if self.bag:
            self.sources += [n_numbers + self.n_codes] * bag_width
        generator = make_generator(seed)
        self.monotone = None
        if monotone:
            self.monotone = Monotone(n_members, ramp_height, squash_limit, generator, **monotone)
            is_free = torch.ones(n_numbers, 1).float().index_fill_(0, self.monotone.places, 0)
            add_constants(self, is_free=is_free)
            # The dense layers also compute a threshold and a gain for each monotone unit.
            n_outputs += 2 * self.monotone.n_units
            output_bias = output_bias and [*output_bias, *[0.0] * (n_outputs - len(output_bias))]
        self.dense = DenseStack(
            len(self.sources),
            hidden_layer_sizes,
            n_outputs,
            n_members=n_members,
            activation=activation,
            dropout=dropout,
            output_bias=output_bias,
            generator=generator,
            multiplies=multiplies,
        )
        whitening = torch.eye(n_numbers, n_numbers + 1).float() if whitens else None
        self.register_buffer("whitening", whitening)
        self.gate = None
        if gate_groups:
            self.gate = nn.Parameter(torch.ones(n_members, 1, max(gate_groups) + 1).float())
            add_constants(self, feature_gates=torch.tensor(gate_groups)[self.sources])

    def free_sums(self, X: Tensor, members: slice, **inputs: Any) -> Tensor:
        if self._looked_up and self._looked_up.members == members:
            return self._looked_up(X, **inputs)
        return super().free_sums(X, members, **inputs)

    @property
    def n_units(self) -> int:
        """The width of `first_layer`."""
        n_monotone = self.monotone.n_units if self.monotone else 0
        return int(self.dense.first.weight.shape[1]) + n_monotone

    def learn_whitening(self, numbers: Tensor, weights: Tensor) -> None:
        """Fit the whitening to `numbers`, of shape (rows, numbers), with these sample weights."""
        if self.whitening is None:
            return
        numbers = numbers * self.is_free.T if self.monotone else numbers
        self.whitening.copy_(find_whitening(self.squashed(numbers.double()), weights))

    def finish(self, sums: Tensor, members: slice = ALL) -> Tensor:
        if not self.monotone:
            return self.dense.finish(sums, members)
        free, own = sums.tensor_split([sums.shape[1] - self.monotone.n_units], 1)
        return self.monotone(own, self.dense.finish(free, members), members)

    def rescale(self, factor: Any, shift: Any) -> None:
        if self.monotone:
            read_out = self.monotone.read_out.detach()
            factor = read_out.new_tensor(factor).expand(read_out.shape[1])
            shift = read_out.new_tensor(shift).expand(read_out.shape[1])
            read_out.mul_(factor[:, None])
            # The dense layers' other outputs, the thresholds and the gains, stay as they are.
            padding = (0, 2 * self.monotone.n_units)
            factor = pad(factor, padding, value=1).tolist()
            shift = pad(shift, padding, value=0).tolist()
        super().rescale(factor, shift)

    def represent(self, X: Tensor, **inputs: Tensor) -> Tensor:
        """Return the last hidden layers of all members, of shape (members * units, rows)."""
        return self.dense.last_hidden(self.first_layer(X, **inputs)).flatten(0, 1)  # type: ignore[arg-type]

    def token_sizes(self, members: slice = ALL) -> Tensor:
        assert self.bag
        return self.bag.weight[:, members].flatten(1).norm(dim=1)

    def category_embeddings(self) -> dict[int, Tensor]:
        tables = self.embeddings.vectors() if self.embeddings else {}
        return {column: table.flatten(1) for column, table in tables.items()}

    def coefficients(self) -> tuple[Tensor, Tensor] | None:
        if self.dense.hidden or self.squash_limit:
            return None
        layer = self.dense.output
        return layer.weight.double().mean(0), layer.bias.double().mean(0).flatten()

    def copy_from(self, old: EmbeddingMLP) -> None:
        """Set the weights so as to predict like `old`, which may have different knots.

        Each old bin's weights are divided among the new bins that overlap it. The bias then makes
        up for the change in the features' means.
        """
        self.set_dropout(old.dropout_rate)
        if not self.bins or not old.bins or self.bins.starts.equal(old.bins.starts):
            self.load_state_dict(old.state_dict())
            return
        layer = "dense.hidden.0" if self.dense.hidden else "dense.output"
        of_bins, others = old.dense.first.weight.detach().tensor_split([len(old.bins.sources)], 2)
        weight = torch.cat([of_bins @ old.bins.overlaps(self.bins), others], 2)
        self.load_state_dict(old.state_dict() | {f"{layer}.weight": weight})
        for module, bins, sign in [(self, self.bins, 1), (old, old.bins, -1)]:
            gated = module.first_weight(ALL, weight.dtype).detach()[..., : len(bins.sources)]
            self.dense.first.bias.detach().add_(gated @ bins.means, alpha=sign)

    def for_many_rows(self, members: slice, n_rows: float = math.inf) -> MemberModule:
        """Return a shallow copy whose first layer uses lookup tables."""
        if not (self.squash_limit or self.one_hot or self.embeddings):
            return self
        prepared = copy(self)
        prepared._looked_up = LookedUp(self, members, n_rows)
        return prepared


def embedding_widths(
    embedding_dim: int | str | Sequence[int], cardinalities: Sequence[int], has_shares: bool = True
) -> list[int]:
    """Return the width of each column's embedding, or 0 for one-hot encoding."""
    if embedding_dim == "half":
        return [max(1, math.ceil((size - 1) / 2)) for size in cardinalities]
    if embedding_dim == "auto":
        return [
            0 if has_shares and 1 < size <= MAX_ONE_HOT + 1 else AUTO_WIDTH
            for size in cardinalities
        ]
    if isinstance(embedding_dim, list | tuple):
        lowest = 0 if has_shares else 1
        if len(embedding_dim) == len(cardinalities) and min(embedding_dim, default=1) >= lowest:
            return list(embedding_dim)
    elif isinstance(embedding_dim, Integral) and int(embedding_dim) > 0:
        return [int(embedding_dim)] * len(cardinalities)
    raise ValueError(
        "embedding_dim must be 'auto', 'half', a positive integer or a width for each column. "
        f"Got {embedding_dim!r}."
    )


class Mixture(Blend, TableNetwork):
    """A weighted sum of `EmbeddingMLP`s, whose outputs all start at `output_bias`."""

    def __init__(
        self, sub_models: Sequence[NetworkConfig], output_bias: Sequence[float], seed: int
    ) -> None:
        super().__init__(
            EmbeddingMLP(**config.replace(output_bias=output_bias, seed=seed + index).arguments)
            for index, config in enumerate(sub_models)
        )

    @classmethod
    def optimizer_groups(cls, arguments: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
        return [
            (f"networks.{index}.{names}", {"rule": rule, "sub_model": index})
            for index in range(len(arguments["sub_models"]))
            for names, rule in EmbeddingMLP.rules
            if rule != "adamw"
        ] + [("networks.*.dense.output.weight", {"rule": "adamw"})]

    def first_layer(self, X: Tensor, *, members: slice = ALL, **inputs: Any) -> Tensor:
        return torch.cat(
            [network.first_layer(X, members=members, **inputs) for network in self.networks], 1
        )

    def finish(self, sums: Tensor, members: slice = ALL) -> Tensor:
        each = sums.split([network.n_units for network in self.networks], 1)
        return self._sum(
            network.finish(own, members) for network, own in zip(self.networks, each, strict=True)
        )

    def parts(
        self, groups: Sequence[Group], X: Tensor, *, members: slice = ALL, **inputs: Any
    ) -> Iterator[Tensor]:
        each = (network.parts(groups, X, members=members, **inputs) for network in self.networks)
        return (torch.cat(parts, 1) for parts in zip(*each, strict=True))

    def credits(self, groups: Sequence[list[int]], slopes: Tensor, **inputs: Any) -> Tensor:
        each = zip(
            self.networks,
            slopes.split([network.n_units for network in self.networks], 1),
            strict=True,
        )
        return torch.stack([network.credits(groups, own, **inputs) for network, own in each]).sum(0)

    def token_sizes(self, members: slice = ALL) -> Tensor:
        return self._sum(network.token_sizes(members) for network in self.networks)

    def category_embeddings(self) -> dict[int, Tensor]:
        """Return those of the sub-model with the most weight."""
        return self.networks[int(self.mixing_weights.argmax())].category_embeddings()

    def for_many_rows(self, members: slice, n_rows: float = math.inf) -> MemberModule:
        twin = copy(self)
        twin._modules = {
            "networks": nn.ModuleList(
                network.for_many_rows(members, n_rows) for network in self.networks
            )
        }
        return twin

    def start_like(self, other: Any) -> None:
        """Copy what was not trained: the mixing weights, the whitening and the ridge regression."""
        self.mixing_weights.copy_(other.mixing_weights)
        for network, known in zip(self.networks, other.networks, strict=True):
            state = known.state_dict()
            is_solved = not known.dense.hidden
            network.load_state_dict(
                {k: v for k, v in state.items() if is_solved or k == "whitening"}, strict=False
            )
