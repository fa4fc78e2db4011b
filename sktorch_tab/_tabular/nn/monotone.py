"""The part of a network that rises or falls with chosen numbers, whatever the other inputs are."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from sktorch_tab._layers.members import new_weights, pick
from sktorch_tab._layers.tensors import add_constants
from sktorch_tab._tabular.nn.features import PiecewiseLinear, squash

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
