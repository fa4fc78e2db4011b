"""The network for tables."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sktorch_tab.nn._features import Bag, Embeddings, Indicators, Ramps, squash
from sktorch_tab.nn._layers import add_constants
from sktorch_tab.nn._members import ALL, DenseStack, MemberModule, make_generator, pick

AUTO_WIDTH = 8
MAX_INDICATORS = 16
BAG_WIDTH = 16


class EmbeddingMLP(MemberModule):
    """One embedding for each categorical column, joined to the numbers, then dense layers.

    The input `X` has shape (rows, categorical columns + numbers), with the level codes first.
    Codes run from 0 to a column's cardinality minus one; keep 0 for unknown levels. They may
    instead come apart, as the keyword `codes`. The output is logits: (rows, n_outputs).

    Parameters
    ----------
    n_numbers : int
        The number of numeric columns.
    cardinalities : sequence of int
        For each categorical column, how many codes it has.
    n_outputs : int
        The number of classes or targets.
    hidden_layer_sizes : sequence of int, default=(64, 64)
    embedding_dim : int, "half" or "auto", default="auto"
        The width of each embedding. "half" is ceil(levels / 2), not counting code 0. "auto"
        is 8, or one flag a level for a column of up to 16 levels that is in `level_shares`.
    activation : {"silu", "relu", "gelu", "tanh", "logistic", "identity"}, default="silu"
    dropout : float, default=0.0
        The share of each hidden layer's units that is dropped in training.
    n_members : int, default=1
        How many independent networks run side by side. Their outputs are averaged.
    knots : sequence of sequence of float, default=None
        Rising quantiles of each numeric column. With them, a number is squashed to (-3, 3)
        and joined by one ramp between each two knots.
    level_shares : sequence of sequence of float, default=None
        For each categorical column, the frequencies of the codes from 1 up.
    n_tokens : int, default=0
        The size of the vocabulary behind the keywords `tokens` and `token_weights`, which
        have shape (rows, tokens) and are padded with a weight of zero.
    gate_groups : sequence of int, default=None
        A group for each number, then each categorical column, then the tokens. Each member
        learns one factor for each group, by which it can shut out useless columns.
    output_bias : sequence of float, default=None
        What the outputs start at.
    seed : int, default=None
        Fixes the weights and the dropout. None uses torch's global generator.

    Examples
    --------
    >>> module = EmbeddingMLP(n_numbers=2, cardinalities=[4], n_outputs=3, embedding_dim="half")
    >>> module(torch.tensor([[1, 0.5, -0.2], [3, 0.1, 0.7]])).shape
    torch.Size([2, 3])
    """

    feature_gates: Tensor

    def __init__(
        self,
        n_numbers: int,
        cardinalities: Sequence[int],
        n_outputs: int,
        *,
        hidden_layer_sizes: Sequence[int] = (64, 64),
        embedding_dim: int | str = "auto",
        activation: str = "silu",
        dropout: float = 0.0,
        n_members: int = 1,
        knots: Sequence[Sequence[float]] | None = None,
        level_shares: Sequence[Sequence[float]] | None = None,
        n_tokens: int = 0,
        gate_groups: Sequence[int] | None = None,
        output_bias: Sequence[float] | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__()
        self.n_members, self.n_codes = n_members, len(cardinalities)
        flagged, embedded = {}, {}
        for column, size in enumerate(cardinalities):
            if embedding_dim == "auto" and level_shares and 1 < size <= MAX_INDICATORS + 1:
                flagged[column] = level_shares[column]
            else:
                embedded[column] = size, _width(embedding_dim, size)
        self.squashes = knots is not None
        self.ramps = Ramps(knots) if knots and max(map(len, knots)) > 1 else None
        self.indicators = Indicators(flagged) if flagged else None
        self.embeddings = Embeddings(embedded, n_members) if embedded else None
        self.bag = Bag(n_tokens, BAG_WIDTH, n_members) if n_tokens else None
        # The input behind each feature, counted as in `gate_groups`.
        self.sources = [
            *(self.ramps.sources if self.ramps else ()),
            *range(n_numbers),
            *(
                n_numbers + i
                for part in (self.indicators, self.embeddings)
                if part
                for i in part.sources
            ),
            *[n_numbers + self.n_codes] * (BAG_WIDTH if n_tokens else 0),
        ]
        self.dense = DenseStack(
            len(self.sources),
            hidden_layer_sizes,
            n_outputs,
            n_members=n_members,
            activation=activation,
            dropout=dropout,
            output_bias=output_bias,
            generator=make_generator(seed),
        )
        self.gate = None
        if gate_groups:
            self.gate = nn.Parameter(torch.ones(n_members, 1, max(gate_groups) + 1).float())
            add_constants(self, feature_gates=torch.tensor(gate_groups)[self.sources])

    def member_outputs(self, X: Tensor, *, members: slice = ALL, **inputs: Tensor) -> Tensor:
        """Return the outputs of each of `members`, of shape (members, n_outputs, rows)."""
        return self.dense.finish(self.first_layer(X, members=members, **inputs), members)

    def take_over(self, old: "EmbeddingMLP") -> None:
        """Give the outputs that `old` gives, which differs from this module in its knots alone."""
        assert self.ramps
        assert old.ramps
        first, n_old = self.dense.first, len(old.ramps.sources)
        layer = "dense.hidden.0" if self.dense.hidden else "dense.output"
        of_ramps, others = old.dense.first.weight.detach().tensor_split([n_old], dim=2)
        weight = torch.cat([of_ramps @ old.ramps.overlaps(self.ramps), others], 2)
        self.load_state_dict(old.state_dict() | {f"{layer}.weight": weight})
        for module, ramps, sign in [(self, self.ramps, 1), (old, old.ramps, -1)]:
            gated = module.first_weight(ALL, weight.dtype).detach()[..., : len(ramps.sources)]
            first.bias.detach().add_(gated @ ramps.means, alpha=sign)

    def in_float64(self) -> MemberModule:
        """Return this module, whose weights follow the number format of its input."""
        return self

    def for_many_rows(self, members: slice) -> MemberModule:
        """Return a module that looks the ramps up instead of multiplying them."""
        return _Tabulated(self, self.ramps, members) if self.ramps else self

    def first_layer(self, X: Tensor, *, members: slice = ALL, **inputs: Any) -> Tensor:
        """Return the first layer's sums, of shape (members, units, rows)."""
        shared, own = self.features(X, members=members, **inputs)
        weight = self.first_weight(members, shared.dtype)
        bias = pick(self.dense.first.bias, members, shared.dtype)
        if weight.shape[0] == 1:  # Nothing is shared, and one product is quicker than two.
            return bias.baddbmm(weight, _joined([shared[None], own], 1))
        if own is not None:
            weight, own_weight = weight.split([shared.shape[0], own.shape[1]], dim=2)
        sums = bias.flatten(0, 1).addmm(weight.flatten(0, 1), shared).unflatten(0, bias.shape[:2])
        return sums if own is None else sums.baddbmm(own_weight, own)

    def first_weight(self, members: slice, dtype: torch.dtype) -> Tensor:
        """Return the first layer's weights after the gate: (members, units, features)."""
        weight = pick(self.dense.first.weight, members, dtype)
        if self.gate is None:
            return weight
        return weight * pick(self.gate, members, dtype).index_select(2, self.feature_gates)

    def features(
        self,
        X: Tensor,
        *,
        codes: Tensor | None = None,
        tokens: Tensor | None = None,
        token_weights: Tensor | None = None,
        members: slice = ALL,
        with_ramps: bool = True,
    ) -> tuple[Tensor, Tensor | None]:
        """Return the fixed features (features, rows) and the learnt (members, features, rows)."""
        if codes is None:
            codes, X = X[:, : self.n_codes], X[:, self.n_codes :]
        codes, numbers = codes.T.long(), X.T.contiguous()
        shared = [self.ramps(numbers)] if self.ramps and with_ramps else []
        shared.append(squash(numbers) if self.squashes else numbers)
        if self.indicators:
            shared.append(self.indicators(codes, X.dtype))
        own = [self.embeddings(codes)] if self.embeddings else []
        if self.bag:
            own.append(self.bag(tokens, token_weights))
        return _joined(shared, 0), pick(_joined(own, 1), members, X.dtype) if own else None


class _Tabulated(MemberModule):
    """Some members of an `EmbeddingMLP` as they are now, with their ramps' weights in a table."""

    def __init__(self, module: EmbeddingMLP, ramps: Ramps, members: slice) -> None:
        super().__init__()
        self.module, self.ramps, self.dense = module, ramps, module.dense
        weight = module.first_weight(members, module.dense.first.weight.dtype)
        of_ramps, self.weight = weight.tensor_split([len(ramps.sources)], dim=2)
        self.table = ramps.table(of_ramps.flatten(0, 1), self.dense.first.bias[members].flatten())

    def member_outputs(self, X: Tensor, *, members: slice = ALL, **inputs: Tensor) -> Tensor:
        return self.dense.finish(self.first_layer(X, members=members, **inputs), members)

    def first_layer(self, X: Tensor, *, members: slice = ALL, **inputs: Any) -> Tensor:
        """The lookup gives the rows first, and the rest is added that way round to spare a copy."""
        shared, own = self.module.features(X, members=members, with_ramps=False, **inputs)
        of_shared, of_own = self.weight.tensor_split([len(shared)], dim=2)
        numbers = X if "codes" in inputs else X[:, self.module.n_codes :]
        sums = self.ramps.look_up(numbers.T, self.table).addmm_(shared.T, of_shared.flatten(0, 1).T)
        sums = sums.T.unflatten(0, self.weight.shape[:2])
        if own is not None:
            for member_sums, vectors, member_weight in zip(sums, own, of_own, strict=True):
                member_sums.addmm_(member_weight, vectors)
        return sums


def _joined(parts: Sequence[Tensor | None], dim: int) -> Tensor:
    present = [part for part in parts if part is not None]
    return torch.cat(present, dim) if len(present) > 1 else present[0]


def _width(embedding_dim: int | str, cardinality: int) -> int:
    if embedding_dim == "half":
        return max(1, math.ceil((cardinality - 1) / 2))
    if embedding_dim == "auto":
        return AUTO_WIDTH
    if isinstance(embedding_dim, str) or embedding_dim < 1:
        raise ValueError(
            f"embedding_dim must be 'auto', 'half' or a positive integer. Got {embedding_dim!r}."
        )
    return int(embedding_dim)
