"""The network for tables."""

import math
from collections.abc import Iterator, Sequence
from copy import copy
from itertools import accumulate
from numbers import Integral
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from sktorch_tab.nn._features import Bag, Embeddings, Indicators, Ramps, squash
from sktorch_tab.nn._layers import add_constants
from sktorch_tab.nn._members import ALL, DenseStack, MemberModule, make_generator, pick
from sktorch_tab.nn._monotone import Monotone
from sktorch_tab.nn._paths import Group, Path
from sktorch_tab.nn._sum_table import SumTable

AUTO_WIDTH = 8
MAX_INDICATORS = 16
BAG_WIDTH = 16
RAMP_HEIGHT = 0.75
SQUASH_LIMIT = 3.0
# Whitening leaves alone what has less than this share of a number's variance, or this deviation.
WHITENING_FLOOR, MIN_DEVIATION = 0.03, 0.25
# Level vectors are multiplied out in advance up to this many values.
MAX_TABULATED = 2**23


class EmbeddingMLP(Path):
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
    embedding_dim : int, "half", "auto" or sequence of int, default="auto"
        The width of each embedding. "half" is ceil(levels / 2), not counting code 0. "auto"
        is 8, or one flag a level for a column of up to 16 levels that is in `level_shares`.
        A sequence has a width for each column, with 0 for flags.
    activation : {"silu", "relu", "gelu", "tanh", "logistic", "identity"}, default="silu"
    dropout : float, default=0.0
        The share of each hidden layer's units that is dropped in training.
    multiplies : bool, default=False
        Whether each unit of the first layer is also switched by another one.
    n_members : int, default=1
        How many independent networks run side by side. Their outputs are averaged.
    knots : sequence of sequence of float, default=None
        Rising quantiles of each numeric column. With them, a number is squashed and joined
        by one ramp between each two knots.
    ramp_height, squash_limit : float, default=0.75 and 3.0
        How far a ramp rises, and how far from zero a squashed number can be.
    whitens : bool, default=False
        Whether the numbers pass through the matrix that `learn_whitening` finds.
    level_shares : sequence of sequence of float, default=None
        For each categorical column, the frequencies of the codes from 1 up.
    n_tokens : int, default=0
        The size of the vocabulary behind the keywords `tokens` and `token_weights`, which
        have shape (rows, tokens) and are padded with a weight of zero. With the keyword
        `token_starts`, which says where each row begins, they lie end to end instead.
    bag_width : int, default=16
        The width of each token's vector.
    gate_groups : sequence of int, default=None
        A group for each number, then each categorical column, then the tokens. Each member
        learns one factor for each group, by which it can shut out useless columns.
    monotone : dict, default=None
        Numbers with which the outputs may only rise or fall, as `monotonic_cst` sets them.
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

    rules: ClassVar = [("gate", "gate"), ("monotone.*", "quick"), *MemberModule.rules]
    feature_gates: Tensor
    is_free: Tensor
    whitening: Tensor | None
    # In a copy that is to predict many rows: the members, a table and the weights not in it.
    _tabulated: tuple[slice, SumTable, Tensor] | None = None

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
        self.n_members, self.n_numbers, self.n_codes = n_members, n_numbers, len(cardinalities)
        widths = embedding_widths(embedding_dim, cardinalities, has_shares=bool(level_shares))
        flagged = {c: shares for c, shares in enumerate(level_shares or ()) if not widths[c]}
        embedded = {c: (cardinalities[c], width) for c, width in enumerate(widths) if width}
        self.squash_limit = None if knots is None else squash_limit
        self.ramps = Ramps(knots, ramp_height) if knots and max(map(len, knots)) > 1 else None
        self.indicators = Indicators(flagged) if flagged else None
        self.embeddings = Embeddings(embedded, n_members) if embedded else None
        self.bag = Bag(n_tokens, bag_width, n_members) if n_tokens else None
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
            *[n_numbers + self.n_codes] * (bag_width if n_tokens else 0),
        ]
        generator, self.monotone = make_generator(seed), None
        if monotone:
            self.monotone = Monotone(n_members, ramp_height, squash_limit, generator, **monotone)
            is_free = torch.ones(n_numbers, 1).float().index_fill_(0, self.monotone.places, 0)
            add_constants(self, is_free=is_free)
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
        # The matrix, and in its last column what is then added.
        self.register_buffer(
            "whitening", torch.eye(n_numbers, n_numbers + 1).float() if whitens else None
        )
        self.gate = None
        if gate_groups:
            self.gate = nn.Parameter(torch.ones(n_members, 1, max(gate_groups) + 1).float())
            add_constants(self, feature_gates=torch.tensor(gate_groups)[self.sources])

    def first_layer(self, X: Tensor, *, members: slice = ALL, **inputs: Any) -> Tensor:
        """Return the first layer's sums, of shape (members, units, rows)."""
        sums = self._free_sums(X, members, **inputs)
        if not self.monotone:
            return sums
        own = self.monotone.sums(X[:, X.shape[1] - self.n_numbers :].T, members)
        return torch.cat([sums, own.to(sums.dtype)], 1)

    def _free_sums(self, X: Tensor, members: slice, **inputs: Any) -> Tensor:
        if self._tabulated and self._tabulated[0] == members:
            return self._looked_up(X, *self._tabulated, **inputs)
        shared, own = self._features(X, members=members, **inputs)
        weight = self._first_weight(members, shared.dtype)
        bias = pick(self.dense.first.bias, members, shared.dtype)
        if weight.shape[0] == 1:  # Nothing is shared, and one product is quicker than two.
            return bias.baddbmm(weight, _joined([shared[None], own], 1))
        if own is not None:
            weight, own_weight = weight.split([shared.shape[0], own.shape[1]], dim=2)
        sums = bias.flatten(0, 1).addmm(weight.flatten(0, 1), shared).unflatten(0, bias.shape[:2])
        return sums if own is None else sums.baddbmm(own_weight, own)

    @property
    def n_units(self) -> int:
        """The width of `first_layer`."""
        return int(self.dense.first.weight.shape[1]) + (
            self.monotone.n_units if self.monotone else 0
        )

    def learn_whitening(self, numbers: Tensor, weights: Tensor) -> None:
        """Make these numbers, (rows, numbers), uncorrelated while each stays near itself."""
        if self.whitening is None:
            return
        numbers = numbers * self.is_free.T if self.monotone else numbers
        numbers, weights = self._squashed(numbers.double()), weights / weights.sum()
        means = weights @ numbers
        deviations = (weights @ (numbers - means).square()).sqrt().clamp(min=MIN_DEVIATION)
        scaled = (numbers - means) / deviations
        variances, axes = torch.linalg.eigh(scaled.T * weights @ scaled)
        factors = ((1 + WHITENING_FLOOR) / (variances.relu() + WHITENING_FLOOR)).sqrt()
        matrix = axes * factors @ axes.T / deviations
        self.whitening.copy_(torch.cat([matrix, -matrix @ means[:, None]], 1))

    def fixed_features(self, X: Tensor, codes: Tensor) -> Tensor:
        """Return the features that are not learnt, of shape (features, rows)."""
        return self._features(X, codes=codes)[0]

    def baseline(self) -> Tensor:
        """Return the first member's output biases."""
        return self.dense.output.bias.detach()[0, :, 0].clone()

    def set_linear(self, weights: Tensor, biases: Tensor) -> None:
        """Overwrite the output layer, for each member or for all alike."""
        self.dense.output.weight.detach().copy_(weights)
        self.dense.output.bias.detach().copy_(biases)

    def finish(self, sums: Tensor, members: slice = ALL) -> Tensor:
        if not self.monotone:
            return self.dense.finish(sums, members)
        free, own = sums.tensor_split([sums.shape[1] - self.monotone.n_units], 1)
        return self.monotone(own, self.dense.finish(free, members), members)

    def rescale(self, factor: Any, shift: Any) -> None:
        if self.monotone:
            read_out = self.monotone.read_out.detach()
            factor, shift = (
                read_out.new_tensor(v).expand(read_out.shape[1]) for v in (factor, shift)
            )
            read_out.mul_(factor[:, None])
            context = 0, 2 * self.monotone.n_units
            factor, shift = (
                pad(v, context, value=same).tolist() for v, same in [(factor, 1), (shift, 0)]
            )
        super().rescale(factor, shift)

    def represent(self, X: Tensor, **inputs: Tensor) -> Tensor:
        """Return the last hidden layers of all members, of shape (members * units, rows)."""
        return self.dense.last_hidden(self.first_layer(X, **inputs)).flatten(0, 1)  # type: ignore[arg-type]

    def parts(
        self, groups: Sequence[Group], X: Tensor, *, members: slice = ALL, **inputs: Any
    ) -> Iterator[Tensor]:
        numbers = X[:, X.shape[1] - self.n_numbers :].T
        for group, part in zip(groups, self._free_parts(groups, X, members, **inputs), strict=True):
            if self.monotone:
                sources = [] if isinstance(group, range) else group
                part = torch.cat([part, self.monotone.sums(numbers, members, sources)], 1)
            yield part

    def _free_parts(
        self, groups: Sequence[Group], X: Tensor, members: slice, **inputs: Any
    ) -> Iterator[Tensor]:
        shared, own = self._features(X, members=members, whitened=False, **inputs)
        weight, features_of = self._first_weight(members, shared.dtype), dict[int, list[int]]()
        if self.whitening is not None:
            # In the weights, the whitening leaves each number a part of its own.
            weight = self._with_whitening(weight)[0]
        for feature, source in enumerate(self.sources):
            features_of.setdefault(source, []).append(feature)
        for group in groups:
            if isinstance(group, range):
                assert self.bag
                is_own = (inputs["tokens"] >= group.start) & (inputs["tokens"] < group.stop)
                vectors = self.bag(
                    inputs["tokens"], inputs["token_weights"] * is_own, inputs.get("token_starts")
                )[members]
                yield weight[..., -vectors.shape[1] :] @ vectors
                continue
            features = [feature for source in group for feature in features_of[source]]
            fixed = [feature for feature in features if feature < len(shared)]
            part = weight[..., fixed] @ shared[fixed]
            if own is not None and (learnt := [f for f in features if f >= len(shared)]):
                part += weight[..., learnt] @ own[:, [f - len(shared) for f in learnt]]
            yield part

    def credits(self, groups: Sequence[list[int]], slopes: Tensor, **inputs: Any) -> Tensor:
        """The slopes go back through the weights, so that no group's part is ever made."""
        shared, own = self._features(whitened=False, **inputs)
        weight = self._first_weight(ALL, shared.dtype)
        if self.whitening is not None:
            weight = self._with_whitening(weight)[0]
        fixed, learnt = weight.tensor_split([len(shared)], 2)
        slopes, of_monotone = slopes.tensor_split([weight.shape[1]], 1)
        each = [(fixed.flatten(0, 1).T @ slopes.flatten(0, 1)).mul_(shared)]
        if own is not None:
            each.append((learnt.mT @ slopes).mul_(own).sum(0))
        # One spare row takes the features of no group.
        group_of = {source: place for place, group in enumerate(groups) for source in group}
        places = torch.tensor(
            [group_of.get(s, len(groups)) for s in self.sources], dtype=torch.long
        )
        credits = slopes.new_zeros(len(groups) + 1, slopes.shape[2])
        credits.index_add_(0, places, _joined(each, 0))
        if self.monotone:
            numbers = inputs["X"][:, inputs["X"].shape[1] - self.n_numbers :].T
            for source in group_of.keys() & self.monotone.sources:
                part = self.monotone.sums(numbers, ALL, [source])
                credits[group_of[source]] += (part * of_monotone).sum((0, 1))
        return credits[:-1]

    def token_sizes(self, members: slice = ALL) -> Tensor:
        assert self.bag
        return self.bag.weight[:, members].flatten(1).norm(dim=1)

    def level_vectors(self) -> dict[int, Tensor]:
        vectors = self.embeddings.vectors() if self.embeddings else {}
        return {column: table.flatten(1) for column, table in vectors.items()}

    def coefficients(self) -> tuple[Tensor, Tensor] | None:
        if self.dense.hidden or self.squash_limit:
            return None
        layer = self.dense.output
        return layer.weight.double().mean(0), layer.bias.double().mean(0).flatten()

    def take_over(self, old: "EmbeddingMLP") -> None:
        """Give the outputs of `old`, which differs from this module in its knots at most."""
        self.set_dropout(old.dropout_rate)
        if not self.ramps or not old.ramps or self.ramps.starts.equal(old.ramps.starts):
            self.load_state_dict(old.state_dict())
            return
        first, n_old = self.dense.first, len(old.ramps.sources)
        layer = "dense.hidden.0" if self.dense.hidden else "dense.output"
        of_ramps, others = old.dense.first.weight.detach().tensor_split([n_old], dim=2)
        weight = torch.cat([of_ramps @ old.ramps.overlaps(self.ramps), others], 2)
        self.load_state_dict(old.state_dict() | {f"{layer}.weight": weight})
        for module, ramps, sign in [(self, self.ramps, 1), (old, old.ramps, -1)]:
            gated = module._first_weight(ALL, weight.dtype).detach()[..., : len(ramps.sources)]
            first.bias.detach().add_(gated @ ramps.means, alpha=sign)

    def for_many_rows(self, members: slice, n_rows: float = math.inf) -> MemberModule:
        """Return a module that looks ramps and levels up instead of multiplying them."""
        if not (self.squash_limit or self.indicators or self.embeddings):
            return self
        weight = self._first_weight(members, self.dtype)
        bias = self.dense.first.bias[members].flatten()
        if self.whitening is not None:
            weight, shift = self._with_whitening(weight)
            bias = bias + shift.flatten()
        n_ramps, n_flags = (len(p.sources) if p else 0 for p in (self.ramps, self.indicators))
        edges = list(accumulate([n_ramps, self.n_numbers, n_flags]))
        by_feature = weight.flatten(0, 1).T.contiguous()
        of_ramps, of_numbers, of_flags, of_learnt = by_feature.tensor_split(edges)
        of_knots, n_left = [], len(of_learnt)
        if self.ramps:
            of_knots, bias = self.ramps.table(of_ramps), bias - self.ramps.means[:, 0] @ of_ramps
        of_codes = self.indicators.tables(of_flags) if self.indicators else {}
        # A level costs as much to multiply out as a row does.
        max_levels = min(n_rows, MAX_TABULATED // len(bias))
        if self.embeddings and len(self.embeddings.weight) <= max_levels:
            of_codes |= self.embeddings.tables(of_learnt[: len(self.embeddings.sources)], members)
            n_left -= len(self.embeddings.sources)
        table = SumTable(bias, of_numbers, of_knots, of_codes, bool(self.squash_limit))
        twin = copy(self)
        twin._tabulated = members, table, weight[..., len(self.sources) - n_left :].clone()
        return twin

    def _looked_up(
        self,
        X: Tensor,
        members: slice,
        table: SumTable,
        weight: Tensor,
        codes: Tensor | None = None,
        **tokens: Tensor,
    ) -> Tensor:
        """The lookup gives the rows first, and the rest is added that way round to spare a copy."""
        numbers, codes = self._rows_last(X, codes)
        knots = self.ramps.between_knots(numbers) if self.ramps else None
        sums = table(self._squashed(numbers), codes, knots).T.unflatten(0, weight.shape[:2])
        if n_left := weight.shape[2]:
            has_levels = n_left > (self.bag.weight.shape[2] if self.bag else 0)
            own = self._learnt(codes if has_levels else None, members, X.dtype, **tokens)
            assert own is not None
            for member_sums, vectors, member_weight in zip(sums, own, weight, strict=True):
                member_sums.addmm_(member_weight, vectors)
        return sums

    def _with_whitening(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        """Return first weights for numbers that are not whitened, and what the biases then lack."""
        assert self.whitening is not None
        start = len(self.ramps.sources) if self.ramps else 0
        numbers, weight = slice(start, start + self.n_numbers), weight.clone()
        product = weight[..., numbers] @ self.whitening.to(weight.dtype)
        weight[..., numbers] = product[..., :-1]
        return weight, product[..., -1]

    def _rows_last(self, X: Tensor, codes: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the free numbers and the codes, each of shape (columns, rows)."""
        if codes is None:
            codes, X = X[:, : self.n_codes], X[:, self.n_codes :]
        return (X.T * self.is_free if self.monotone else X.T).contiguous(), codes.T.long()

    def _squashed(self, numbers: Tensor) -> Tensor:
        return squash(numbers, self.squash_limit) if self.squash_limit else numbers

    def _first_weight(self, members: slice, dtype: torch.dtype) -> Tensor:
        """Return the first layer's weights after the gate: (members, units, features)."""
        weight = pick(self.dense.first.weight, members, dtype)
        if self.gate is None:
            return weight
        gates = pick(self.gate, members, dtype).index_select(2, self.feature_gates)
        # For a few rows, one more copy of the weights would cost as much as the product.
        is_spare_copy = not torch.is_grad_enabled() and dtype != self.gate.dtype
        return weight.mul_(gates) if is_spare_copy else weight * gates

    def _features(
        self,
        X: Tensor,
        *,
        codes: Tensor | None = None,
        members: slice = ALL,
        whitened: bool = True,
        **tokens: Tensor,
    ) -> tuple[Tensor, Tensor | None]:
        """Return the fixed features (features, rows) and the learnt (members, features, rows)."""
        numbers, codes = self._rows_last(X, codes)
        shared = [self.ramps(numbers)] if self.ramps else []
        numbers = self._squashed(numbers)
        if whitened and self.whitening is not None:
            # Small differences between correlated numbers would not survive bfloat16.
            with torch.autocast("cuda" if X.is_cuda else "cpu", enabled=False):
                whitening = self.whitening.to(numbers.dtype)
                numbers = whitening[:, -1:].addmm(whitening[:, :-1], numbers)
        shared.append(numbers)
        if self.indicators:
            shared.append(self.indicators(codes, X.dtype))
        return _joined(shared, 0), self._learnt(codes, members, X.dtype, **tokens)

    def _learnt(
        self,
        codes: Tensor | None,
        members: slice,
        dtype: torch.dtype,
        tokens: Tensor | None = None,
        token_weights: Tensor | None = None,
        token_starts: Tensor | None = None,
    ) -> Tensor | None:
        """Return the vectors of the levels, if `codes` are given, and then those of the tokens."""
        own = [self.embeddings(codes)] if self.embeddings and codes is not None else []
        if self.bag:
            own.append(self.bag(tokens, token_weights, token_starts))
        return pick(_joined(own, 1), members, dtype) if own else None


def _joined(parts: Sequence[Tensor | None], dim: int) -> Tensor:
    present = [part for part in parts if part is not None]
    return torch.cat(present, dim) if len(present) > 1 else present[0]


def embedding_widths(
    embedding_dim: int | str | Sequence[int], cardinalities: Sequence[int], has_shares: bool = True
) -> list[int]:
    """Return the width of each column's vectors, or 0 where it gets flags."""
    if embedding_dim == "half":
        return [max(1, math.ceil((size - 1) / 2)) for size in cardinalities]
    if embedding_dim == "auto":
        return [
            0 if has_shares and 1 < size <= MAX_INDICATORS + 1 else AUTO_WIDTH
            for size in cardinalities
        ]
    if isinstance(embedding_dim, list | tuple):
        if len(embedding_dim) == len(cardinalities) and min(embedding_dim, default=1) >= (
            not has_shares
        ):
            return list(embedding_dim)
    elif isinstance(embedding_dim, Integral) and int(embedding_dim) > 0:
        return [int(embedding_dim)] * len(cardinalities)
    raise ValueError(
        "embedding_dim must be 'auto', 'half', a positive integer or a width for each column. "
        f"Got {embedding_dim!r}."
    )
