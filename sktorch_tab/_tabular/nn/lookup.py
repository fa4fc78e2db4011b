"""Predicts many rows by looking the first layer's sums up, instead of multiplying features.

What a category adds to the sums is fixed once the network is trained, and so is what a number adds
at each of its knots. With those in one table, a categorical column costs one lookup and a number
two, where the matrix product costs one term for each category and each bin.
"""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sktorch_tab._tabular.nn.first_layer import FirstLayer

# The fraction of terms that are not zero is estimated from this many rows of each chunk.
SAMPLE_ROWS = 32
# Skipping the zeros pays only up to this fraction, and only if there are this many sums.
MAX_FILLED = 0.45
MIN_SPARSE_WIDTH = 256
# Embeddings are put into the table only if they take up no more than this many values there.
MAX_TABULATED = 2**23


class SumTable:
    """A bias, plus weights times numbers, plus one row of a table for each code.

    `bias` has shape (sums,) and `of_numbers` (numbers, sums). `of_knots` comes from
    `PiecewiseLinear.table`, and `of_codes` maps columns of codes to tables of shape (codes, sums).
    """

    def __init__(
        self,
        bias: Tensor,
        of_numbers: Tensor,
        of_knots: Sequence[Tensor],
        of_codes: dict[int, Tensor],
        is_bounded: bool,
    ) -> None:
        # The knots come first, so their indices in the table need no offset.
        blocks = [*of_knots, *of_codes.values(), bias[None], of_numbers]
        starts = [0, *accumulate(map(len, blocks))][len(of_knots) :]
        self.table = torch.cat(blocks)
        self.of_numbers = self.table[starts[-2] :]
        self.columns = torch.tensor(list(of_codes), dtype=torch.long, device=bias.device)
        # The rows of the table that hold each column's code 0, the bias, and each number's weights.
        indices = [*starts[:-2], *range(*starts[-2:])]
        self.indices = torch.tensor(indices, dtype=torch.int32, device=bias.device)[:, None]
        # Skipping subtracts a column's lowest value, which could cost an unbounded one its digits.
        self.may_skip = is_bounded and bias.is_cpu and len(bias) >= MIN_SPARSE_WIDTH

    def __call__(
        self, numbers: Tensor, codes: Tensor, knots: tuple[Tensor, Tensor] | None
    ) -> Tensor:
        """Return the sums, of shape (rows, sums). The arguments have the rows last."""
        n_whole = len(self.columns) + 1  # The codes and the bias, which have a factor of one.
        n_rows = numbers.shape[1]
        whole = functional.pad(codes.index_select(0, self.columns).int(), (0, 0, 0, 1))
        indices = [whole + self.indices[:n_whole]]
        factors = [numbers.new_ones(n_whole, n_rows)]
        if knots:
            indices.append(knots[0])
            factors.append(knots[1])
        lows = self._lows(numbers, factors) if self.may_skip else None
        if lows is None:
            sums = functional.embedding_bag(
                _by_row(indices), self.table, mode="sum", per_sample_weights=_by_row(factors)
            )
            return sums.addmm_(numbers.T, self.of_numbers)
        indices.append(self.indices[n_whole:].expand(-1, n_rows))
        factors.append(numbers - lows[:, None])
        return self._without_zeros(indices, factors).add_(lows @ self.of_numbers)

    def _lows(self, numbers: Tensor, factors: list[Tensor]) -> Tensor | None:
        """Return each number's lowest value, if subtracting it makes most terms zero.

        That is so for sparse counts, whose zeros the scaling has turned into one negative value.
        """
        sample = numbers[:, :SAMPLE_ROWS]
        lows = sample.amin(1).nan_to_num_()  # One row's overflow must not reach the others.
        terms = torch.cat([sample - lows[:, None], *(part[:, :SAMPLE_ROWS] for part in factors)])
        return lows if terms.count_nonzero() <= MAX_FILLED * terms.numel() else None

    def _without_zeros(self, indices: list[Tensor], factors: list[Tensor]) -> Tensor:
        all_factors = _by_row(factors).numpy()
        # NumPy finds the non-zero values several times as quickly as torch does.
        kept = np.flatnonzero(all_factors != 0)
        row_starts = kept.searchsorted(np.arange(0, all_factors.size, all_factors.shape[1]))
        return functional.embedding_bag(
            torch.from_numpy(_by_row(indices).numpy().take(kept)),
            self.table,
            torch.from_numpy(row_starts).int(),
            mode="sum",
            per_sample_weights=torch.from_numpy(all_factors.take(kept)),
        )


def _by_row(parts: list[Tensor]) -> Tensor:
    return torch.cat([part.T for part in parts], 1)


class LookedUp:
    """Computes `layer.free_sums` for some `members`, from the weights that `layer` has now."""

    def __init__(self, layer: FirstLayer, members: slice, n_rows: float) -> None:
        self.layer = layer
        self.members = members
        weight, shift = layer.unwhitened_weight(members, layer.dtype)
        bias = layer.dense.first.bias[members].flatten() + shift.flatten()
        n_bins = len(layer.bins.sources) if layer.bins else 0
        n_one_hot = len(layer.one_hot.sources) if layer.one_hot else 0
        edges = list(accumulate([n_bins, layer.n_numbers, n_one_hot]))
        by_feature = weight.flatten(0, 1).T.contiguous()
        of_bins, of_numbers, of_one_hot, of_embedded = by_feature.tensor_split(edges)
        of_knots = []
        if layer.bins:
            of_knots = layer.bins.table(of_bins)
            bias = bias - layer.bins.means[:, 0] @ of_bins
        of_codes = layer.one_hot.tables(of_one_hot) if layer.one_hot else {}
        # Tabulating one embedding costs as much as predicting one row, so it needs enough rows.
        embeddings = layer.embeddings
        max_categories = min(n_rows, MAX_TABULATED // len(bias))
        self.has_all_codes = not embeddings or len(embeddings.weight) <= max_categories
        n_tabulated = edges[-1]
        if embeddings and self.has_all_codes:
            of_codes |= embeddings.tables(of_embedded[: len(embeddings.sources)], members)
            n_tabulated += len(embeddings.sources)
        self.table = SumTable(bias, of_numbers, of_knots, of_codes, bool(layer.squash_limit))
        self.other_weights = weight[..., n_tabulated:].clone()

    def __call__(self, X: Tensor, codes: Tensor | None = None, **tokens: Tensor) -> Tensor:
        """Return the looked-up sums, plus those of the embeddings that are not in the table."""
        layer = self.layer
        weight = self.other_weights
        numbers, codes = layer.rows_last(X, codes)
        knots = layer.bins.between_knots(numbers) if layer.bins else None
        sums = self.table(layer.squashed(numbers), codes, knots).T.unflatten(0, weight.shape[:2])
        own = layer.embedded(None if self.has_all_codes else codes, self.members, X.dtype, **tokens)
        if own is not None:
            for member_sums, features, member_weight in zip(sums, own, weight, strict=True):
                member_sums.addmm_(member_weight, features)
        return sums
