"""The parts of `EmbeddingMLP` that turn columns into features, one batch at a time.

Each has `sources`: for each feature that it makes, the position of the column behind it.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from sktorch_tab.nn._members import new_weights

_SQUASH_LIMIT = 3.0
_RAMP_HEIGHT = 0.75


class Ramps(nn.Module):
    """Each number squashed, and one ramp between each two of its knots.

    Maps (columns, rows) to (features, rows).
    """

    columns: Tensor
    starts: Tensor
    slopes: Tensor
    means: Tensor

    def __init__(self, knots: Sequence[Sequence[float]]) -> None:
        super().__init__()
        ramps = [
            # Knots are quantiles, so a ramp's place among them gives its mean height.
            (column, low, high, 1 - (place + 0.5) / (len(points) - 1))
            for column, points in enumerate(knots)
            for place, (low, high) in enumerate(pairwise(points))
        ]
        columns, low, high, means = torch.tensor(ramps, dtype=torch.float64).reshape(-1, 4).T
        self.sources = [*range(len(knots)), *(ramp[0] for ramp in ramps)]
        self.register_buffer("columns", columns.long(), persistent=False)
        buffers = {
            "starts": low,
            "slopes": _RAMP_HEIGHT / (high - low),
            "means": _RAMP_HEIGHT * means,
        }
        for name, values in buffers.items():
            self.register_buffer(name, values.float()[:, None], persistent=False)

    def forward(self, x: Tensor) -> list[Tensor]:
        squashed = x * (x / _SQUASH_LIMIT).square_().add_(1).rsqrt_()
        ramps = x.index_select(0, self.columns).sub_(self.starts).mul_(self.slopes)
        return [squashed, ramps.clamp_(0.0, _RAMP_HEIGHT).sub_(self.means)]


class Indicators(nn.Module):
    """One centred flag for each level. Code 0 sets all its column's flags to their mean.

    Maps codes of shape (columns, rows) to (features, rows).
    """

    columns: Tensor
    offsets: Tensor
    owners: Tensor
    shares: Tensor

    def __init__(self, shares: dict[int, Sequence[float]]) -> None:
        super().__init__()
        sizes = [len(column) for column in shares.values()]
        self.sources = [column for column, levels in shares.items() for _ in levels]
        buffers = {
            "columns": torch.tensor(list(shares)),
            "offsets": torch.tensor([0, *accumulate(sizes)][:-1])[:, None],
            "owners": torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes)),
            "shares": torch.tensor([[s] for levels in shares.values() for s in levels]).float(),
        }
        for name, values in buffers.items():
            self.register_buffer(name, values, persistent=False)

    def forward(self, codes: Tensor, dtype: torch.dtype) -> Tensor:
        codes = codes.index_select(0, self.columns)
        known = (codes > 0).to(dtype)
        flags = known.index_select(0, self.owners).mul_(-self.shares)
        return flags.scatter_add_(0, (codes - 1).clamp(min=0) + self.offsets, known)


class Embeddings(nn.Module):
    """A learnt vector of one width for each member and each level of several columns.

    Maps codes of shape (columns, rows) to (members, features, rows). The vectors start at
    zero, so a level that training never met adds no noise.
    """

    columns: Tensor
    offsets: Tensor

    def __init__(self, cardinalities: dict[int, int], width: int, n_members: int) -> None:
        super().__init__()
        *offsets, n_levels = 0, *accumulate(cardinalities.values())
        self.sources = [column for column in cardinalities for _ in range(width)]
        self.weight = new_weights(n_levels, n_members, width)
        self.register_buffer("columns", torch.tensor(list(cardinalities)), persistent=False)
        self.register_buffer("offsets", torch.tensor(offsets)[:, None], persistent=False)

    def forward(self, codes: Tensor) -> Tensor:
        rows = codes.index_select(0, self.columns) + self.offsets
        vectors = self.weight.index_select(0, rows.flatten()).unflatten(0, (len(self.columns), -1))
        return vectors.permute(2, 0, 3, 1).flatten(1, 2)


class Bag(nn.Module):
    """A weighted sum of learnt token vectors.

    Maps tokens and weights of shape (rows, tokens) to (members, width, rows).
    """

    def __init__(self, n_tokens: int, width: int, n_members: int) -> None:
        super().__init__()
        self.weight = new_weights(n_tokens, n_members, width)

    def forward(self, tokens: Tensor, weights: Tensor) -> Tensor:
        table = self.weight.flatten(1).to(weights.dtype)
        sums = functional.embedding_bag(tokens, table, mode="sum", per_sample_weights=weights)
        return sums.T.unflatten(0, self.weight.shape[1:])
