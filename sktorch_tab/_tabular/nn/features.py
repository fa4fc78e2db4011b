"""The parts of `EmbeddingMLP` that turn columns into features, one batch at a time.

A part's `sources` has, for each feature that it makes, the position of the column behind it.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from sktorch_tab._layers.members import new_weights, pick
from sktorch_tab._layers.tensors import add_constants, full_precision

# Whitening must not blow up noise. So it adds this to each eigenvalue of the correlation matrix,
# and takes each number to have at least this standard deviation.
WHITENING_FLOOR = 0.03
MIN_DEVIATION = 0.25


def find_whitening(numbers: Tensor, weights: Tensor) -> Tensor:
    """Return the ZCA whitening of `numbers`, (rows, numbers), with its shift as a last column.

    It standardises the numbers and multiplies them by the inverse square root of their correlation
    matrix. Of all ways to decorrelate them, this leaves each most similar to what it was, so the
    input gates still act on recognisable columns.
    """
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
    # Small differences between correlated numbers would not survive bfloat16.
    with full_precision(numbers):
        return shift.addmm(matrix, numbers)


def fold_whitening(whitening: Tensor, weight: Tensor, start: int) -> tuple[Tensor, Tensor]:
    """Return the weights and the extra bias that give the same sums from unwhitened numbers.

    The numbers are the features from `start` on, which lie along the last axis of `weight`.
    """
    numbers = slice(start, start + len(whitening))
    weight = weight.clone()
    product = weight[..., numbers] @ whitening.to(weight.dtype)
    weight[..., numbers] = product[..., :-1]
    return weight, product[..., -1]


class PiecewiseLinear(nn.Module):
    """The piecewise-linear encoding of numbers (Gorishniy, Rubachev and Babenko, 2022).

    Each two neighbouring knots of a number form a bin. Its feature is 0 below the bin, rises
    linearly within it, and is `height` above it. The feature's mean is subtracted. A weighted sum
    of them can be any piecewise-linear function. Maps (columns, rows) to (features, rows).
    """

    columns: Tensor
    starts: Tensor
    slopes: Tensor
    means: Tensor
    inner_knots: Tensor
    binned: Tensor
    first_bins: Tensor

    def __init__(self, knots: Sequence[Sequence[float]], height: float) -> None:
        super().__init__()
        self.height = height
        bins = [
            # The knots are quantiles, so a bin's rank tells the mean of its feature.
            (column, low, high, 1 - (index + 0.5) / (len(points) - 1))
            for column, points in enumerate(knots)
            for index, (low, high) in enumerate(pairwise(points))
        ]
        columns, low, high, means = torch.tensor(bins, dtype=torch.float64).reshape(-1, 4).T
        self.sources = [column for column, *_ in bins]
        binned = {column: points for column, points in enumerate(knots) if len(points) > 1}
        # The padding is NaN, because no value compares as greater than that, not even infinity.
        inner = torch.full((len(binned), max(map(len, knots)) - 1), torch.nan, dtype=torch.float32)
        for row, points in zip(inner, binned.values(), strict=True):
            row[: len(points) - 2] = torch.tensor(points[1:-1])
        first_bins = [0, *accumulate(len(points) - 1 for points in binned.values())][:-1]
        add_constants(
            self,
            inner_knots=inner[:, :, None],
            binned=torch.tensor(list(binned)),
            first_bins=torch.tensor(first_bins)[:, None],
            columns=columns.long(),
            starts=low.float()[:, None],
            slopes=(height / (high - low)).float()[:, None],
            means=(height * means).float()[:, None],
        )

    def forward(self, x: Tensor) -> Tensor:
        features = x.index_select(0, self.columns).sub_(self.starts).mul_(self.slopes)
        return features.clamp_(0.0, self.height).sub_(self.means)

    def overlaps(self, other: PiecewiseLinear) -> Tensor:
        """Return the fraction of each bin that lies within each of `other`'s: (own, other's)."""
        ends = self.starts + self.height / self.slopes
        other_ends = other.starts + other.height / other.slopes
        lengths = ends.minimum(other_ends.T) - self.starts.maximum(other.starts.T)
        return lengths.relu() / (ends - self.starts) * (self.columns[:, None] == other.columns)

    def table(self, weight: Tensor) -> list[Tensor]:
        """Return, for each column, the weighted sum of its features at each knot: (knots, sums).

        `weight` has shape (bins, sums). `means` is not subtracted, so a first knot's sums are zero.
        """
        steps = (weight * self.height).tensor_split(self.first_bins[1:, 0].tolist())
        return [functional.pad(part, (0, 0, 1, 0)).cumsum(0) for part in steps]

    def between_knots(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return row indices into the concatenated `table`, and a factor for each: (terms, rows).

        The weighted sum of a column's features is linear within each bin. So it can be interpolated
        from the table's rows for the two knots around the value.
        """
        values = x.index_select(0, self.binned)
        # With so few knots, counting those passed is several times as quick as searchsorted.
        is_past = values.new_empty(*self.inner_knots.shape[:2], x.shape[1])
        passed = torch.ge(values[:, None], self.inner_knots, out=is_past).sum(1)
        bins = passed.int().add_(self.first_bins.int())
        start = self.starts.view(-1).index_select(0, bins.view(-1)).view_as(bins)
        slope = self.slopes.view(-1).index_select(0, bins.view(-1)).view_as(bins)
        rise = values.sub_(start).mul_(slope).div_(self.height).clamp_(0, 1)
        # Each column has one more knot than it has bins.
        below = bins.add_(torch.arange(len(bins), dtype=bins.dtype, device=x.device)[:, None])
        # A first knot's sums are zero. Giving it a factor of zero lets `SumTable` skip it.
        return torch.cat([below, below + 1]), torch.cat([(1 - rise).mul_(passed.sign_()), rise])


def squash(x: Tensor, limit: float) -> Tensor:
    """Map `x` smoothly into (-limit, limit), keeping small values."""
    return x * (x / limit).square_().add_(1).rsqrt_()


class OneHot(nn.Module):
    """One-hot features minus their categories' frequencies. The unknown code, 0, gives all zeros.

    Maps codes of shape (columns, rows) to (features, rows).
    """

    columns: Tensor
    offsets: Tensor
    column_of: Tensor
    frequencies: Tensor

    def __init__(self, frequencies: dict[int, Sequence[float]]) -> None:
        super().__init__()
        sizes = [len(column) for column in frequencies.values()]
        self.sources = [column for column, own in frequencies.items() for _ in own]
        add_constants(
            self,
            columns=torch.tensor(list(frequencies)),
            offsets=torch.tensor([0, *accumulate(sizes)][:-1])[:, None],
            column_of=torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes)),
            frequencies=torch.tensor([[s] for own in frequencies.values() for s in own]).float(),
        )

    def forward(self, codes: Tensor, dtype: torch.dtype) -> Tensor:
        codes = codes.index_select(0, self.columns)
        known = (codes > 0).to(dtype=dtype)
        features = known.index_select(0, self.column_of).mul_(-self.frequencies)
        return features.scatter_add_(0, (codes - 1).clamp(min=0) + self.offsets, known)

    def tables(self, weight: Tensor) -> dict[int, Tensor]:
        """Return what each column's codes add, (codes, sums), given weights (features, sums)."""
        edges = self.offsets[1:, 0].tolist()
        each = zip(weight.tensor_split(edges), self.frequencies.tensor_split(edges), strict=True)
        centred = (own - (frequencies * own).sum(0) for own, frequencies in each)
        tables = (functional.pad(table, (0, 0, 1, 0)) for table in centred)
        return dict(zip(self.columns.tolist(), tables, strict=True))


class Embeddings(nn.Module):
    """An embedding for each member and each category of several columns, in one table.

    Maps codes of shape (columns, rows) to (members, features, rows). The embeddings start at
    zero, so a category that a member never trained on adds no noise.
    """

    columns: Tensor
    offsets: Tensor
    used: Tensor

    def __init__(self, shapes: dict[int, tuple[int, int]], n_members: int) -> None:
        """`shapes` has each column's number of codes and its width."""
        super().__init__()
        self.shapes = shapes
        *offsets, n_categories = accumulate((size for size, _ in shapes.values()), initial=0)
        widths = [width for _, width in shapes.values()]
        self.sources = [column for column, (_, width) in shapes.items() for _ in range(width)]
        self.weight = new_weights(n_categories, n_members, max(widths))
        column, index = (torch.arange(max(widths)) < torch.tensor(widths)[:, None]).nonzero().T
        add_constants(
            self,
            columns=torch.tensor(list(shapes)),
            offsets=torch.tensor(offsets)[:, None],
            used=column * max(widths) + index,
        )

    def forward(self, codes: Tensor) -> Tensor:
        _, n_members, width = self.weight.shape
        rows = codes.index_select(0, self.columns).add_(self.offsets)
        embedded = self.weight.index_select(0, rows.view(-1)).view(*rows.shape, n_members, width)
        features = embedded.permute(2, 0, 3, 1).flatten(1, 2)
        if features.shape[1] == len(self.sources):
            return features
        # The table is as wide as the widest embedding, so narrower ones have padding to drop.
        return features.index_select(1, self.used)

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
        for (column, embedding), own in zip(self.vectors().items(), each, strict=True):
            chosen = embedding[:, members]
            by_member = own.unflatten(1, (chosen.shape[1], -1))
            tables[column] = torch.einsum("cmf,fmu->cmu", chosen, by_member).flatten(1)
        return tables


class Bag(nn.Module):
    """A weighted sum of token embeddings.

    Maps tokens and weights of shape (rows, tokens) to (members, width, rows). If `starts` gives
    the position at which each row begins, they are flat instead, as in `torch.nn.EmbeddingBag`.
    """

    def __init__(self, n_tokens: int, width: int, n_members: int) -> None:
        super().__init__()
        self.weight = new_weights(n_tokens, n_members, width)

    def forward(self, tokens: Tensor, weights: Tensor, starts: Tensor | None = None) -> Tensor:
        table = self.weight.flatten(1)
        if table.dtype != weights.dtype:  # For a few rows in float64, convert only their tokens.
            table = table[tokens.flatten()].to(weights.dtype)
            tokens = torch.arange(len(table), device=table.device).to(tokens).view_as(tokens)
        sums = functional.embedding_bag(
            tokens, table, starts, mode="sum", per_sample_weights=weights
        )
        return sums.T.unflatten(0, self.weight.shape[1:])


N_UNITS = 16


class Monotone(nn.Module):
    """A hidden layer whose outputs are monotone in the constrained numbers by construction.

        output = start + sum(|v| * softplus(gain) * activation(|w| @ features + threshold))

    The features are the piecewise-linear encodings of the constrained numbers, times their signs.
    Every step is increasing in them, so the output is too. The rest of the network never sees
    these numbers. It computes `start`, `gain` and `threshold` from the other inputs, which lets
    the two interact. The activation is softplus(x) in half the units and -softplus(-x) in the
    others, so that the sum can be convex or concave.

    `places` has the positions of the constrained numbers, and `signs` 1 or -1 for each. Each output
    is multiplied by its entry in `directions`.
    """

    places: Tensor
    scales: Tensor
    directions: Tensor
    curvatures: Tensor

    def __init__(
        self,
        n_members: int,
        height: float,
        limit: float,
        generator: torch.Generator | None,
        *,
        places: Sequence[int],
        signs: Sequence[int],
        knots: Sequence[Sequence[float]],
        directions: Sequence[float],
        n_units: int,
    ) -> None:
        super().__init__()
        self.n_units = n_units
        self.limit = limit
        self.bins = PiecewiseLinear(knots, height) if max(map(len, knots)) > 1 else None
        columns = [*(self.bins.sources if self.bins else ()), *range(len(places))]
        self.sources = [places[column] for column in columns]
        self.weight = new_weights(n_members, n_units, len(columns))
        self.read_out = new_weights(n_members, len(directions), n_units)
        nn.init.uniform_(self.weight, 0, 1 / len(places) ** 0.5, generator)
        nn.init.uniform_(self.read_out, 0, 0.4, generator)
        # A number's bins all have the same sign, so their effects add up. Scaling them down by
        # their count keeps a gradient step about equally large for any number of bins.
        scales = [signs[column] * 2 / max(len(knots[column]), 2) ** 0.75 for column in columns]
        add_constants(
            self,
            places=torch.tensor(places),
            scales=torch.tensor(scales).float()[:, None],
            directions=torch.tensor(directions).float()[:, None] * 4 / n_units,
            curvatures=1 - 2 * (torch.arange(n_units) % 2).float()[:, None],
        )

    def sums(self, numbers: Tensor, members: slice, sources: Sequence[int] | None = None) -> Tensor:
        """Map all numbers, (numbers, rows), to (members, units, rows), or only some `sources`."""
        own = numbers.index_select(0, self.places)
        features = squash(own, self.limit)
        if self.bins:
            features = torch.cat([self.bins(own), features])
        features = features * self.scales
        weight = pick(self.weight, members, features.dtype).abs()
        if sources is not None:
            chosen = [index for index, source in enumerate(self.sources) if source in sources]
            weight = weight[..., chosen]
            features = features[chosen]
        return weight @ features

    def forward(self, sums: Tensor, context: Tensor, members: slice) -> Tensor:
        """Return the outputs. `context` is what the rest of the network computed."""
        starts, thresholds, gains = context.split(
            [len(self.directions), self.n_units, self.n_units], 1
        )
        curvatures = self.curvatures.to(sums.dtype)
        units = functional.softplus((sums + thresholds) * curvatures, beta=2) * curvatures
        read_out = pick(self.read_out, members, sums.dtype).abs() * self.directions
        return starts + read_out @ (units * functional.softplus(gains + 0.5))
