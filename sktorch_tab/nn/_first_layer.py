"""The first layer for tables: columns become features, which are gated and summed with weights."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sktorch_tab.nn._features import Bag, Embeddings, Indicators, Ramps, squash
from sktorch_tab.nn._members import ALL, are_few, pick, plus_product
from sktorch_tab.nn._monotone import Monotone
from sktorch_tab.nn._paths import Path
from sktorch_tab.nn._remembered import remembered
from sktorch_tab.nn._whitening import fold_whitening, whiten


class FirstLayer(Path):
    """The half of `EmbeddingMLP` that is a sum over the inputs.

    The features are ramps, numbers and flags, which all members share, and then each member's own
    vectors of levels and of tokens. Numbers with a constraint have units of their own instead.
    """

    n_numbers: int
    n_codes: int
    sources: list[int]  # The input behind each feature, counted as in `gate_groups`.
    squash_limit: float | None
    ramps: Ramps | None
    indicators: Indicators | None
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
