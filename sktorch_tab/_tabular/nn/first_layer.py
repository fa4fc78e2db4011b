"""The first layer of a network for tables, and its decomposition into one term for each column.

Columns become features, which are gated and summed with weights. Because the layer is a sum over
the columns, importances and contributions can remove or exchange one column's term cheaply.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from sktorch_tab._layers.members import ALL, MemberModule, pick
from sktorch_tab._layers.tensors import remembered
from sktorch_tab._tabular.nn.features import (
    Bag,
    Embeddings,
    Monotone,
    OneHot,
    PiecewiseLinear,
    fold_whitening,
    squash,
    whiten,
)

# Some inputs: a list of positions among the numbers followed by the codes, or a range of tokens.
Group = list[int] | range


class TableNetwork(MemberModule):
    """A network for tables, in two halves: a sum over the inputs, and a function of that sum.

    Training, prediction and export run one half after the other. Importances and contributions
    change the sums in between.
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

    def category_embeddings(self) -> dict[int, Tensor]:
        """Return the embeddings of each categorical column that has them: (codes, values)."""
        return {}

    def coefficients(self) -> tuple[Tensor, Tensor] | None:
        """Return the weights, (outputs, inputs), and the biases, if the outputs are linear."""
        return None

    def member_outputs(self, X: Tensor, *, members: slice = ALL, **inputs: Tensor) -> Tensor:
        """Return the outputs of each of `members`, of shape (members, outputs, rows)."""
        return self.finish(self.first_layer(X, members=members, **inputs), members)

    def in_float64(self) -> MemberModule:
        """Return this very module, since it converts its weights to the dtype of its input."""
        return self


class FirstLayer(TableNetwork):
    """The half of `EmbeddingMLP` that is a sum over the inputs.

    The piecewise-linear, plain numeric and one-hot features come first, and all members share
    them. Each member's own embeddings of categories and of tokens follow. Numbers with a monotonic
    constraint are zeroed here, and go to the units of `monotone` instead.
    """

    n_numbers: int
    n_codes: int
    sources: list[int]  # The input behind each feature, counted as in `gate_groups`.
    squash_limit: float | None
    bins: PiecewiseLinear | None
    one_hot: OneHot | None
    embeddings: Embeddings | None
    bag: Bag | None
    monotone: Monotone | None
    is_free: Tensor  # 0 for each number with a constraint, and 1 for the others.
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
        """Return the sums of all units but the monotone ones."""
        shared, own = self.features(X, members=members, **inputs)
        weight = self.first_weight(members, shared.dtype)
        bias = pick(self.dense.first.bias, members, shared.dtype)
        if own is not None:
            weight, own_weight = weight.split_with_sizes([shared.shape[0], own.shape[1]], 2)
        sums = bias.flatten(0, 1).addmm(weight.flatten(0, 1), shared)
        sums = torch.unflatten(sums, 0, bias.shape[:2])
        return sums if own is None else sums.baddbmm(own_weight, own)

    def first_weight(self, members: slice, dtype: torch.dtype) -> Tensor:
        """Return the weights times the gates: (members, units, features). Treat it as read-only."""
        weight = self.dense.first.weight
        gate = self.gate

        def gated() -> Tensor:
            chosen = pick(weight, members, dtype)
            if gate is None:
                return chosen
            return chosen * pick(gate, members, dtype).index_select(2, self.feature_gates)

        is_widened = dtype == torch.float64 and weight.dtype == torch.float32 and weight.is_cpu
        if is_widened and members == ALL and torch.is_inference_mode_enabled():
            # For a few rows, converting and gating the weights takes longer than using them.
            return remembered(self, "float64", [weight] if gate is None else [weight, gate], gated)
        return gated()

    def unwhitened_weight(self, members: slice, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """Return `first_weight` with the whitening folded in, and the bias that this adds."""
        weight = self.first_weight(members, dtype)
        if self.whitening is None:
            return weight, weight.new_zeros(weight.shape[:2])
        return fold_whitening(self.whitening, weight, len(self.bins.sources) if self.bins else 0)

    def features(
        self,
        X: Tensor,
        *,
        codes: Tensor | None = None,
        members: slice = ALL,
        whitened: bool = True,
        **tokens: Tensor,
    ) -> tuple[Tensor, Tensor | None]:
        """Return the shared features, (features, rows), and the result of `embedded`."""
        numbers, codes = self.rows_last(X, codes)
        shared = [self.bins(numbers)] if self.bins else []
        numbers = self.squashed(numbers)
        if whitened and self.whitening is not None:
            numbers = whiten(self.whitening, numbers)
        shared.append(numbers)
        if self.one_hot:
            shared.append(self.one_hot(codes, X.dtype))
        return joined(shared, 0), self.embedded(codes, members, X.dtype, **tokens)

    def embedded(
        self,
        codes: Tensor | None,
        members: slice,
        dtype: torch.dtype,
        tokens: Tensor | None = None,
        token_weights: Tensor | None = None,
        token_starts: Tensor | None = None,
    ) -> Tensor | None:
        """Return the embeddings of `codes`, if given, and of tokens: (members, features, rows)."""
        own = [self.embeddings(codes)] if self.embeddings and codes is not None else []
        if self.bag:
            own.append(self.bag(tokens, token_weights, token_starts))
        return pick(joined(own, 1), members, dtype) if own else None

    def numbers_in(self, X: Tensor) -> Tensor:
        """Return all the numbers, of shape (numbers, rows), whether or not `X` has the codes."""
        return X[:, X.shape[1] - self.n_numbers :].T

    def rows_last(self, X: Tensor, codes: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the numbers, with constrained ones zeroed, and the codes: (columns, rows)."""
        if codes is None:
            codes = X[:, : self.n_codes]
            X = X[:, self.n_codes :]
        numbers = X.T * self.is_free if self.monotone else X.T
        return numbers.contiguous(), codes.T.long()

    def squashed(self, numbers: Tensor) -> Tensor:
        """Return the numbers limited to the range of `squash_limit`, if there is one."""
        return squash(numbers, self.squash_limit) if self.squash_limit else numbers

    def parts(
        self, groups: Sequence[Group], X: Tensor, *, members: slice = ALL, **inputs: Any
    ) -> Iterator[Tensor]:
        # Whitening mixes the numbers. With it folded into the weights, each has a term of its own.
        shared, own = self.features(X, members=members, whitened=False, **inputs)
        weight = self.unwhitened_weight(members, shared.dtype)[0]
        features_of: dict[int, list[int]] = {}
        for feature, source in enumerate(self.sources):
            features_of.setdefault(source, []).append(feature)
        for group in groups:
            if isinstance(group, range):
                assert self.bag
                tokens = inputs["tokens"]
                is_in_group = (tokens >= group.start) & (tokens < group.stop)
                token_weights = inputs["token_weights"] * is_in_group
                embedded = self.bag(tokens, token_weights, inputs.get("token_starts"))[members]
                part = weight[..., -embedded.shape[1] :] @ embedded
            else:
                features = [feature for source in group for feature in features_of[source]]
                of_shared = [feature for feature in features if feature < len(shared)]
                of_own = [feature for feature in features if feature >= len(shared)]
                part = weight[..., of_shared] @ shared[of_shared]
                if own is not None and of_own:
                    part += weight[..., of_own] @ own[:, [f - len(shared) for f in of_own]]
            if self.monotone:
                sources = [] if isinstance(group, range) else group
                monotone_part = self.monotone.sums(self.numbers_in(X), members, sources)
                part = torch.cat([part, monotone_part], 1)
            yield part

    def credits(self, groups: Sequence[list[int]], slopes: Tensor, **inputs: Any) -> Tensor:
        """Multiply the slopes by the weights first, which avoids computing each group's part."""
        shared, own = self.features(whitened=False, **inputs)
        weight = self.unwhitened_weight(ALL, shared.dtype)[0]
        of_shared, of_own = weight.tensor_split([len(shared)], 2)
        slopes, monotone_slopes = slopes.tensor_split([weight.shape[1]], 1)
        by_feature = [(of_shared.flatten(0, 1).T @ slopes.flatten(0, 1)).mul_(shared)]
        if own is not None:
            by_feature.append((of_own.mT @ slopes).mul_(own).sum(0))
        # Features that belong to no group are added to an extra last row, which is dropped.
        group_of = {source: index for index, group in enumerate(groups) for source in group}
        rows = torch.tensor([group_of.get(s, len(groups)) for s in self.sources], dtype=torch.long)
        credits = slopes.new_zeros(len(groups) + 1, slopes.shape[2])
        credits.index_add_(0, rows, joined(by_feature, 0))
        if self.monotone:
            numbers = self.numbers_in(inputs["X"])
            for source in group_of.keys() & self.monotone.sources:
                part = self.monotone.sums(numbers, ALL, [source])
                credits[group_of[source]] += (part * monotone_slopes).sum((0, 1))
        return credits[:-1]


def joined(parts: Sequence[Tensor], dim: int) -> Tensor:
    """Concatenate the parts, without copying if there is only one."""
    return torch.cat(list(parts), dim) if len(parts) > 1 else parts[0]
