"""A `FirstLayer` prepared for many rows: it looks ramps and levels up instead of multiplying."""

from itertools import accumulate

from torch import Tensor

from sktorch_tab.nn._first_layer import FirstLayer
from sktorch_tab.nn._sum_table import SumTable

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
