"""A first layer's weights, laid out so that a row's sums take a few lookups.

A `FirstLayer` prepared for many rows: it looks ramps and levels up instead of multiplying.
"""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sktorch_tab._tabular.nn.first_layer import FirstLayer

# The first rows of a chunk show how many terms are zero.
SAMPLE_ROWS = 32
# Finding the terms that are not zero pays up to this share of them, and from this many sums.
MAX_FILLED, MIN_SPARSE_WIDTH = 0.45, 256


class SumTable:
    """A bias, plus weights times numbers, plus one row of a table for each code.

    `bias` has shape (sums,) and `of_numbers` (numbers, sums). `of_knots` is what `PiecewiseLinear.table`
    gives, and `of_codes` has a table of shape (codes, sums) for some columns of codes.
    """

    def __init__(
        self,
        bias: Tensor,
        of_numbers: Tensor,
        of_knots: Sequence[Tensor],
        of_codes: dict[int, Tensor],
        is_bounded: bool,
    ) -> None:
        # The knots come first, so their places in the table need no offset.
        blocks = [*of_knots, *of_codes.values(), bias[None], of_numbers]
        starts = [0, *accumulate(map(len, blocks))][len(of_knots) :]
        self.table = torch.cat(blocks)
        self.of_numbers = self.table[starts[-2] :]
        self.columns = torch.tensor(list(of_codes), dtype=torch.long, device=bias.device)
        # The places of each column's code 0, of the bias and of each number.
        places = [*starts[:-2], *range(*starts[-2:])]
        self.places = torch.tensor(places, dtype=torch.int32, device=bias.device)[:, None]
        # Taking the lowest value off a number without bounds could cost its precision.
        self.may_skip = is_bounded and bias.is_cpu and len(bias) >= MIN_SPARSE_WIDTH

    def __call__(
        self, numbers: Tensor, codes: Tensor, knots: tuple[Tensor, Tensor] | None
    ) -> Tensor:
        """Return the sums, of shape (rows, sums). The arguments have the rows last."""
        n_whole, n_rows = len(self.columns) + 1, numbers.shape[1]
        whole = functional.pad(codes.index_select(0, self.columns).int(), (0, 0, 0, 1))
        places, shares = [whole + self.places[:n_whole]], [numbers.new_ones(n_whole, n_rows)]
        if knots:
            places.append(knots[0])
            shares.append(knots[1])
        lows = self._lows(numbers, shares) if self.may_skip else None
        if lows is None:
            sums = functional.embedding_bag(
                _by_row(places), self.table, mode="sum", per_sample_weights=_by_row(shares)
            )
            return sums.addmm_(numbers.T, self.of_numbers)
        places.append(self.places[n_whole:].expand(-1, n_rows))
        shares.append(numbers - lows[:, None])
        return self._without_zeros(places, shares).add_(lows @ self.of_numbers)

    def _lows(self, numbers: Tensor, shares: list[Tensor]) -> Tensor | None:
        """Return a low value of each number, if most terms are zero without it, as counts are."""
        sample = numbers[:, :SAMPLE_ROWS]
        lows = sample.amin(1).nan_to_num_()  # One row's overflow must not reach the others.
        terms = torch.cat([sample - lows[:, None], *(part[:, :SAMPLE_ROWS] for part in shares)])
        return lows if terms.count_nonzero() <= MAX_FILLED * terms.numel() else None

    def _without_zeros(self, places: list[Tensor], shares: list[Tensor]) -> Tensor:
        all_shares = _by_row(shares).numpy()
        # NumPy finds them several times as quickly as torch does.
        kept = np.flatnonzero(all_shares != 0)
        row_starts = kept.searchsorted(np.arange(0, all_shares.size, all_shares.shape[1]))
        return functional.embedding_bag(
            torch.from_numpy(_by_row(places).numpy().take(kept)),
            self.table,
            torch.from_numpy(row_starts).int(),
            mode="sum",
            per_sample_weights=torch.from_numpy(all_shares.take(kept)),
        )


def _by_row(parts: list[Tensor]) -> Tensor:
    return torch.cat([part.T for part in parts], 1)


# Level vectors are multiplied out in advance up to this many values.
MAX_TABULATED = 2**23


class LookedUp:
    """Gives the `free_sums` of some `members`, with the weights that `layer` has now."""

    def __init__(self, layer: FirstLayer, members: slice, n_rows: float) -> None:
        self.layer, self.members = layer, members
        ramps, indicators, embeddings = layer.ramps, layer.indicators, layer.embeddings
        weight, shift = layer.unwhitened_weight(members, layer.dtype)
        bias = layer.dense.first.bias[members].flatten() + shift.flatten()
        n_ramps, n_flags = (len(part.sources) if part else 0 for part in (ramps, indicators))
        edges = list(accumulate([n_ramps, layer.n_numbers, n_flags]))
        by_feature = weight.flatten(0, 1).T.contiguous()
        of_ramps, of_numbers, of_flags, of_learnt = by_feature.tensor_split(edges)
        of_knots, n_left = [], len(of_learnt)
        if ramps:
            of_knots, bias = ramps.table(of_ramps), bias - ramps.means[:, 0] @ of_ramps
        of_codes = indicators.tables(of_flags) if indicators else {}
        # A level costs as much to multiply out as a row does.
        max_levels = min(n_rows, MAX_TABULATED // len(bias))
        self.has_all_levels = not embeddings or len(embeddings.weight) <= max_levels
        if embeddings and self.has_all_levels:
            of_codes |= embeddings.tables(of_learnt[: len(embeddings.sources)], members)
            n_left -= len(embeddings.sources)
        self.table = SumTable(bias, of_numbers, of_knots, of_codes, bool(layer.squash_limit))
        self.other_weights = weight[..., len(layer.sources) - n_left :].clone()

    def __call__(self, X: Tensor, codes: Tensor | None = None, **tokens: Tensor) -> Tensor:
        """The lookup gives the rows first, and the rest is added that way round to spare a copy."""
        layer, weight = self.layer, self.other_weights
        numbers, codes = layer.rows_last(X, codes)
        knots = layer.ramps.between_knots(numbers) if layer.ramps else None
        sums = self.table(layer.squashed(numbers), codes, knots).T.unflatten(0, weight.shape[:2])
        own = layer.learnt(None if self.has_all_levels else codes, self.members, X.dtype, **tokens)
        if own is not None:
            for member_sums, vectors, member_weight in zip(sums, own, weight, strict=True):
                member_sums.addmm_(member_weight, vectors)
        return sums
