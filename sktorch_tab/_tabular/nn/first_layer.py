"""What every path from a table's inputs to outputs must do.

The first layer for tables: columns become features, which are gated and summed with weights.

What single columns add to a `FirstLayer`'s sums, for importances and contributions.

The whitening is moved into the weights, which leaves each number a part of its own.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from sktorch_tab._layers.members import ALL, MemberModule, are_few, pick, plus_product
from sktorch_tab._layers.tensors import remembered
from sktorch_tab._tabular.nn.features import (
    Bag,
    Embeddings,
    OneHot,
    PiecewiseLinear,
    fold_whitening,
    squash,
    whiten,
)
from sktorch_tab._tabular.nn.monotone import Monotone

# Some inputs of a path: the places of numbers and codes, numbers first, or a range of tokens.
Group = list[int] | range


class Path(MemberModule):
    """A first layer that is a sum over the inputs, and a function of that sum.

    Training, prediction and export run both halves. The reports run them too, and between the
    two they take out or exchange what single columns add.
    """

    def first_layer(self, X: Tensor, *, members: slice = ALL, **inputs: Any) -> Tensor:
        """Return the sums, of shape (members, units, rows)."""
        raise NotImplementedError

    def finish(self, sums: Tensor, members: slice = ALL) -> Tensor:
        """Return the outputs, of shape (members, outputs, rows)."""
        raise NotImplementedError

    def parts(
        self, groups: Sequence[Group], X: Tensor, *, members: slice = ALL, **inputs: Any
    ) -> Iterator[Tensor]:
        """Yield what each group of inputs adds to `first_layer`."""
        raise NotImplementedError

    def credits(self, groups: Sequence[list[int]], slopes: Tensor, **inputs: Any) -> Tensor:
        """Return `parts` times `slopes`, summed over the members and units: (groups, rows)."""
        credits = slopes.new_empty(len(groups), slopes.shape[2])
        for credit, part in zip(credits, self.parts(groups, **inputs), strict=True):
            credit.copy_((part * slopes).sum((0, 1)))
        return credits

    def token_sizes(self, members: slice = ALL) -> Tensor:
        """Return how strongly each token acts, up to a common factor."""
        raise NotImplementedError

    def level_vectors(self) -> dict[int, Tensor]:
        """Return the learnt vectors of each column of codes that has some: (codes, values)."""
        return {}

    def coefficients(self) -> tuple[Tensor, Tensor] | None:
        """Return the weights, (outputs, inputs), and the biases, if the outputs are linear."""
        return None

    def member_outputs(self, X: Tensor, *, members: slice = ALL, **inputs: Tensor) -> Tensor:
        """Return the outputs of each of `members`, of shape (members, outputs, rows)."""
        return self.finish(self.first_layer(X, members=members, **inputs), members)

    def in_float64(self) -> MemberModule:
        """Return this module, whose weights follow the number format of its input."""
        return self


class FirstLayer(Path):
    """The half of `EmbeddingMLP` that is a sum over the inputs.

    The features are ramps, numbers and flags, which all members share, and then each member's own
    vectors of levels and of tokens. Numbers with a constraint have units of their own instead.
    """

    n_numbers: int
    n_codes: int
    sources: list[int]  # The input behind each feature, counted as in `gate_groups`.
    squash_limit: float | None
    ramps: PiecewiseLinear | None
    indicators: OneHot | None
    embeddings: Embeddings | None
    bag: Bag | None
    monotone: Monotone | None
    is_free: Tensor
    whitening: Tensor | None
    gate: Tensor | None
    feature_gates: Tensor

    def first_layer(self, X: Tensor, *, members: slice = ALL, **inputs: Any) -> Tensor:
        """Return the first layer's sums, of shape (members, units, rows)."""
        sums = self.free_sums(X, members, **inputs)
        if not self.monotone:
            return sums
        return torch.cat([sums, self.monotone.sums(self.numbers_in(X), members).to(sums.dtype)], 1)

    def free_sums(self, X: Tensor, members: slice, **inputs: Any) -> Tensor:
        """Return the sums of the units that no constraint binds."""
        shared, own = self.features(X, members=members, **inputs)
        weight = self.first_weight(members, shared.dtype)
        bias = pick(self.dense.first.bias, members, shared.dtype)
        if weight.shape[0] == 1:  # Nothing is shared, and one product is quicker than two.
            return bias.baddbmm(weight, joined([shared[None], own], 1))
        if own is not None:
            weight, own_weight = weight.split_with_sizes([shared.shape[0], own.shape[1]], 2)
        if are_few(shared):
            sums = bias.view(-1).addmm(shared.T, weight.flatten(0, 1).T).T
        else:
            sums = bias.flatten(0, 1).addmm(weight.flatten(0, 1), shared)
        sums = torch.unflatten(sums, 0, bias.shape[:2])
        return sums if own is None else plus_product(sums, own_weight, own)

    def first_weight(self, members: slice, dtype: torch.dtype) -> Tensor:
        """Return the weights after the gate, (members, units, features), not to be changed."""
        weight, gate = self.dense.first.weight, self.gate

        def gated() -> Tensor:
            chosen = pick(weight, members, dtype)
            if gate is None:
                return chosen
            return chosen * pick(gate, members, dtype).index_select(2, self.feature_gates)

        is_widened = dtype == torch.float64 and weight.dtype == torch.float32 and weight.is_cpu
        if is_widened and members == ALL and torch.is_inference_mode_enabled():
            # For a few rows, making these would cost several times as much as the product.
            return remembered(self, "float64", [weight] if gate is None else [weight, gate], gated)
        return gated()

    def unwhitened_weight(self, members: slice, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """Return `first_weight` for features that are not whitened, and what the biases lack."""
        weight = self.first_weight(members, dtype)
        if self.whitening is None:
            return weight, weight.new_zeros(weight.shape[:2])
        return fold_whitening(self.whitening, weight, len(self.ramps.sources) if self.ramps else 0)

    def features(
        self,
        X: Tensor,
        *,
        codes: Tensor | None = None,
        members: slice = ALL,
        whitened: bool = True,
        **tokens: Tensor,
    ) -> tuple[Tensor, Tensor | None]:
        """Return the shared features (features, rows) and the learnt (members, features, rows)."""
        numbers, codes = self.rows_last(X, codes)
        shared = [ramps(numbers)] if (ramps := self.ramps) else []
        numbers = self.squashed(numbers)
        if whitened and (whitening := self.whitening) is not None:
            numbers = whiten(whitening, numbers)
        shared.append(numbers)
        if indicators := self.indicators:
            shared.append(indicators(codes, X.dtype))
        return joined(shared, 0), self.learnt(codes, members, X.dtype, **tokens)

    def learnt(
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
        return pick(joined(own, 1), members, dtype) if own else None

    def numbers_in(self, X: Tensor) -> Tensor:
        """Return all the numbers, of shape (numbers, rows), whether or not `X` has the codes."""
        return X[:, X.shape[1] - self.n_numbers :].T

    def rows_last(self, X: Tensor, codes: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the free numbers and the codes, each of shape (columns, rows)."""
        if codes is None:
            codes, X = X[:, : self.n_codes], X[:, self.n_codes :]
        return (X.T * self.is_free if self.monotone else X.T).contiguous(), codes.T.long()

    def squashed(self, numbers: Tensor) -> Tensor:
        """Return the numbers as the features have them, before any whitening."""
        return squash(numbers, self.squash_limit) if self.squash_limit else numbers


def joined(parts: Sequence[Tensor | None], dim: int) -> Tensor:
    """Join the parts that are present, with no copy of a single one."""
    present = [part for part in parts if part is not None]
    return torch.cat(present, dim) if len(present) > 1 else present[0]


def parts_of(
    layer: FirstLayer, groups: Sequence[Group], X: Tensor, members: slice, **inputs: Any
) -> Iterator[Tensor]:
    """Yield what `Path.parts` does."""
    numbers = layer.numbers_in(X)
    for group, part in zip(groups, _free_parts(layer, groups, X, members, **inputs), strict=True):
        if layer.monotone:
            sources = [] if isinstance(group, range) else group
            part = torch.cat([part, layer.monotone.sums(numbers, members, sources)], 1)
        yield part


def _free_parts(
    layer: FirstLayer, groups: Sequence[Group], X: Tensor, members: slice, **inputs: Any
) -> Iterator[Tensor]:
    shared, own = layer.features(X, members=members, whitened=False, **inputs)
    weight, features_of = layer.unwhitened_weight(members, shared.dtype)[0], dict[int, list[int]]()
    for feature, source in enumerate(layer.sources):
        features_of.setdefault(source, []).append(feature)
    for group in groups:
        if isinstance(group, range):
            assert layer.bag
            is_own = (inputs["tokens"] >= group.start) & (inputs["tokens"] < group.stop)
            vectors = layer.bag(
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


def credits_of(
    layer: FirstLayer, groups: Sequence[list[int]], slopes: Tensor, **inputs: Any
) -> Tensor:
    """Return what `Path.credits` does. The slopes go back through the weights, making no parts."""
    shared, own = layer.features(whitened=False, **inputs)
    weight = layer.unwhitened_weight(ALL, shared.dtype)[0]
    fixed, learnt = weight.tensor_split([len(shared)], 2)
    slopes, of_monotone = slopes.tensor_split([weight.shape[1]], 1)
    each = [(fixed.flatten(0, 1).T @ slopes.flatten(0, 1)).mul_(shared)]
    if own is not None:
        each.append((learnt.mT @ slopes).mul_(own).sum(0))
    # One spare row takes the features of no group.
    group_of = {source: place for place, group in enumerate(groups) for source in group}
    places = torch.tensor([group_of.get(s, len(groups)) for s in layer.sources], dtype=torch.long)
    credits = slopes.new_zeros(len(groups) + 1, slopes.shape[2])
    credits.index_add_(0, places, joined(each, 0))
    if layer.monotone:
        numbers = layer.numbers_in(inputs["X"])
        for source in group_of.keys() & layer.monotone.sources:
            part = layer.monotone.sums(numbers, ALL, [source])
            credits[group_of[source]] += (part * of_monotone).sum((0, 1))
    return credits[:-1]
