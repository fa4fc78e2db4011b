"""A matrix that makes numbers uncorrelated. Its last column is what is then added.

The parts of `EmbeddingMLP` that turn columns into features, one batch at a time.

Each has `sources`: for each feature that it makes, the position of the column behind it.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from sktorch_tab._layers.members import new_weights
from sktorch_tab._layers.tensors import add_constants, full_precision

# Whitening leaves alone what has less than this share of a number's variance, or this deviation.
WHITENING_FLOOR, MIN_DEVIATION = 0.03, 0.25


def find_whitening(numbers: Tensor, weights: Tensor) -> Tensor:
    """Return the matrix for these numbers, (rows, numbers), that leaves each nearest to itself."""
    weights = weights / weights.sum()
    means = weights @ numbers
    deviations = (weights @ (numbers - means).square()).sqrt().clamp(min=MIN_DEVIATION)
    scaled = (numbers - means) / deviations
    variances, axes = torch.linalg.eigh(scaled.T * weights @ scaled)
    factors = ((1 + WHITENING_FLOOR) / (variances.relu() + WHITENING_FLOOR)).sqrt()
    matrix = axes * factors @ axes.T / deviations
    return torch.cat([matrix, -matrix @ means[:, None]], 1)


def whiten(whitening: Tensor, numbers: Tensor) -> Tensor:
    """Return `numbers`, of shape (numbers, rows), whitened."""
    matrix, shift = whitening.to(dtype=numbers.dtype).tensor_split([-1], 1)
    if numbers.dtype == torch.float64:  # Autocast leaves it alone.
        return shift.addmm(matrix, numbers)
    # Small differences between correlated numbers would not survive bfloat16.
    with full_precision(numbers):
        return shift.addmm(matrix, numbers)


def fold_whitening(whitening: Tensor, weight: Tensor, start: int) -> tuple[Tensor, Tensor]:
    """Return weights for numbers that are not whitened, and what the biases then lack.

    The numbers are the features from `start` on, which lie along the last axis of `weight`.
    """
    numbers, weight = slice(start, start + len(whitening)), weight.clone()
    product = weight[..., numbers] @ whitening.to(weight.dtype)
    weight[..., numbers] = product[..., :-1]
    return weight, product[..., -1]


class PiecewiseLinear(nn.Module):
    """One centred ramp between each two neighbouring knots of each number.

    Maps (columns, rows) to (features, rows).
    """

    columns: Tensor
    starts: Tensor
    slopes: Tensor
    means: Tensor
    inner_knots: Tensor
    ramped: Tensor
    firsts: Tensor

    def __init__(self, knots: Sequence[Sequence[float]], height: float) -> None:
        super().__init__()
        self.height = height
        ramps = [
            # Knots are quantiles, so a ramp's place among them gives its mean height.
            (column, low, high, 1 - (place + 0.5) / (len(points) - 1))
            for column, points in enumerate(knots)
            for place, (low, high) in enumerate(pairwise(points))
        ]
        columns, low, high, means = torch.tensor(ramps, dtype=torch.float64).reshape(-1, 4).T
        self.sources = [ramp[0] for ramp in ramps]
        ramped = {column: points for column, points in enumerate(knots) if len(points) > 1}
        # No value is past the padding, not even an infinite one.
        inner = torch.full((len(ramped), max(map(len, knots)) - 1), torch.nan, dtype=torch.float32)
        for row, points in zip(inner, ramped.values(), strict=True):
            row[: len(points) - 2] = torch.tensor(points[1:-1])
        firsts = [0, *accumulate(len(points) - 1 for points in ramped.values())][:-1]
        add_constants(
            self,
            inner_knots=inner[:, :, None],
            ramped=torch.tensor(list(ramped)),
            firsts=torch.tensor(firsts)[:, None],
            columns=columns.long(),
            starts=low.float()[:, None],
            slopes=(height / (high - low)).float()[:, None],
            means=(height * means).float()[:, None],
        )

    def forward(self, x: Tensor) -> Tensor:
        ramps = x.index_select(0, self.columns).sub_(self.starts).mul_(self.slopes)
        return ramps.clamp_(0.0, self.height).sub_(self.means)

    def overlaps(self, other: PiecewiseLinear) -> Tensor:
        """Return the share of each ramp that lies within each of `other`'s: (own, other's)."""
        own, theirs = (ramps.starts + ramps.height / ramps.slopes for ramps in (self, other))
        lengths = own.minimum(theirs.T) - self.starts.maximum(other.starts.T)
        return lengths.relu() / (own - self.starts) * (self.columns[:, None] == other.columns)

    def table(self, weight: Tensor) -> list[Tensor]:
        """Return what each column's ramps have added by each of its knots: (knots, sums).

        `weight` has shape (ramps, sums). The first knots add nothing, as `means` is left out.
        """
        steps = (weight * self.height).tensor_split(self.firsts[1:, 0].tolist())
        return [functional.pad(part, (0, 0, 1, 0)).cumsum(0) for part in steps]

    def between_knots(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return places in the joined `table`, and their shares in the sums: (terms, rows).

        All but one of a column's ramps are flat at any value, so their weighted sum lies between
        two neighbouring rows of the table.
        """
        values = x.index_select(0, self.ramped)
        # With so few knots, counting those passed is several times as quick as searchsorted.
        is_past = values.new_empty(*self.inner_knots.shape[:2], x.shape[1])
        passed = torch.ge(values[:, None], self.inner_knots, out=is_past).sum(1)
        ramp = passed.int().add_(self.firsts.int())
        start, slope = (
            of_ramps.view(-1).index_select(0, ramp.view(-1)).view_as(ramp)
            for of_ramps in (self.starts, self.slopes)
        )
        rise = values.sub_(start).mul_(slope).div_(self.height).clamp_(0, 1)
        below = ramp.add_(torch.arange(len(ramp), dtype=ramp.dtype, device=x.device)[:, None])
        # A first knot adds nothing, and a share of zero lets it be skipped.
        return torch.cat([below, below + 1]), torch.cat([(1 - rise).mul_(passed.sign_()), rise])


def squash(x: Tensor, limit: float) -> Tensor:
    """Bend `x` smoothly into a range of `limit` either way."""
    return x * (x / limit).square_().add_(1).rsqrt_()


class OneHot(nn.Module):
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
        add_constants(
            self,
            columns=torch.tensor(list(shares)),
            offsets=torch.tensor([0, *accumulate(sizes)][:-1])[:, None],
            owners=torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes)),
            shares=torch.tensor([[s] for levels in shares.values() for s in levels]).float(),
        )

    def forward(self, codes: Tensor, dtype: torch.dtype) -> Tensor:
        codes = codes.index_select(0, self.columns)
        known = (codes > 0).to(dtype=dtype)
        flags = known.index_select(0, self.owners).mul_(-self.shares)
        return flags.scatter_add_(0, (codes - 1).clamp(min=0) + self.offsets, known)

    def tables(self, weight: Tensor) -> dict[int, Tensor]:
        """Return what each column's codes add, (codes, sums), given weights (flags, sums)."""
        edges = self.offsets[1:, 0].tolist()
        each = zip(weight.tensor_split(edges), self.shares.tensor_split(edges), strict=True)
        tables = (functional.pad(own - (shares * own).sum(0), (0, 0, 1, 0)) for own, shares in each)
        return dict(zip(self.columns.tolist(), tables, strict=True))


class Embeddings(nn.Module):
    """A learnt vector for each member and each level of several columns, in one table.

    Maps codes of shape (columns, rows) to (members, features, rows). The vectors start at
    zero, so a level that training never met adds no noise.
    """

    columns: Tensor
    offsets: Tensor
    used: Tensor
    feature_columns: Tensor
    starts: Tensor

    def __init__(self, shapes: dict[int, tuple[int, int]], n_members: int) -> None:
        """`shapes` has each column's number of codes and its width."""
        super().__init__()
        self.shapes = shapes
        *offsets, n_levels = 0, *accumulate(size for size, _ in shapes.values())
        widths = [width for _, width in shapes.values()]
        self.sources = [column for column, (_, width) in shapes.items() for _ in range(width)]
        self.weight = new_weights(n_levels, n_members, max(widths))
        column, place = (torch.arange(max(widths)) < torch.tensor(widths)[:, None]).nonzero().T
        add_constants(
            self,
            columns=torch.tensor(list(shapes)),
            offsets=torch.tensor(offsets)[:, None],
            used=column * max(widths) + place,
            feature_columns=torch.tensor(self.sources),
            starts=(torch.tensor(offsets)[column] * max(widths) + place)[None, :, None],
        )

    def forward(self, codes: Tensor) -> Tensor:
        _, n_members, width = self.weight.shape
        if n_members == 1:  # One gather in place of five steps, which a small network feels.
            codes = codes.index_select(0, self.feature_columns)
            return self.weight.take(self.starts.add(codes, alpha=width))
        rows = codes.index_select(0, self.columns).add_(self.offsets)
        vectors = self.weight.index_select(0, rows.view(-1)).view(
            *rows.shape, *self.weight.shape[1:]
        )
        features = vectors.permute(2, 0, 3, 1).flatten(1, 2)
        return (
            features.index_select(1, self.used)
            if features.shape[1] > len(self.sources)
            else features
        )

    def vectors(self) -> dict[int, Tensor]:
        """Return each column's part of the table, of shape (codes, members, width)."""
        tables = self.weight.split([size for size, _ in self.shapes.values()])
        return {
            c: table[..., : self.shapes[c][1]] for c, table in zip(self.shapes, tables, strict=True)
        }

    def tables(self, weight: Tensor, members: slice) -> dict[int, Tensor]:
        """Return what each column's codes add, (codes, sums), given weights (features, sums)."""
        each = weight.split([width for _, width in self.shapes.values()])
        tables = {}
        for (column, vectors), own in zip(self.vectors().items(), each, strict=True):
            chosen = vectors[:, members]
            by_member = own.unflatten(1, (chosen.shape[1], -1))
            tables[column] = torch.einsum("cmf,fmu->cmu", chosen, by_member).flatten(1)
        return tables


class Bag(nn.Module):
    """A weighted sum of learnt token vectors.

    Maps tokens and weights of shape (rows, tokens) to (members, width, rows). With the `starts`
    of the rows, they lie end to end instead.
    """

    def __init__(self, n_tokens: int, width: int, n_members: int) -> None:
        super().__init__()
        self.weight = new_weights(n_tokens, n_members, width)

    def forward(self, tokens: Tensor, weights: Tensor, starts: Tensor | None = None) -> Tensor:
        table = self.weight.flatten(1)
        if table.dtype != weights.dtype:  # A small request, which should not convert every vector.
            table = table[tokens.flatten()].to(weights.dtype)
            tokens = torch.arange(len(table), device=table.device).to(tokens).view_as(tokens)
        sums = functional.embedding_bag(
            tokens, table, starts, mode="sum", per_sample_weights=weights
        )
        return sums.T.unflatten(0, self.weight.shape[1:])
