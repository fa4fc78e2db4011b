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
    """Units that sum ramps with positive weights, and are read out with positive weights.

    The rest of the network never sees these numbers. It sets each unit's threshold and gain, which
    is how they interact with the other inputs. Half the units bend up and half down, which is how
    they interact with each other. Every step keeps the order, so their sum does.

    `signs` has 1 or -1 for the numbers at `places`, and `directions` has one for each output.
    """

    places: Tensor
    scales: Tensor
    directions: Tensor
    bends: Tensor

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
        self.n_units, self.limit = n_units, limit
        self.ramps = PiecewiseLinear(knots, height) if max(map(len, knots)) > 1 else None
        columns = [*(self.ramps.sources if self.ramps else ()), *range(len(places))]
        self.sources = [places[column] for column in columns]
        self.weight = new_weights(n_members, n_units, len(columns))
        self.read_out = new_weights(n_members, len(directions), n_units)
        nn.init.uniform_(self.weight, 0, 1 / len(places) ** 0.5, generator)
        nn.init.uniform_(self.read_out, 0, 0.4, generator)
        # All of a number's ramps push one way, so each takes smaller steps the more there are.
        scales = [signs[column] * 2 / max(len(knots[column]), 2) ** 0.75 for column in columns]
        add_constants(
            self,
            places=torch.tensor(places),
            scales=torch.tensor(scales).float()[:, None],
            directions=torch.tensor(directions).float()[:, None] * 4 / n_units,
            bends=1 - 2 * (torch.arange(n_units) % 2).float()[:, None],
        )

    def sums(self, numbers: Tensor, members: slice, sources: Sequence[int] | None = None) -> Tensor:
        """Map all numbers, (numbers, rows), to (members, units, rows), or only some `sources`."""
        own = numbers.index_select(0, self.places)
        features = squash(own, self.limit)
        features = (
            torch.cat([self.ramps(own), features]) if self.ramps else features
        ) * self.scales
        weight = pick(self.weight, members, features.dtype).abs()
        if sources is not None:
            chosen = [place for place, source in enumerate(self.sources) if source in sources]
            weight, features = weight[..., chosen], features[chosen]
        return weight @ features

    def forward(self, sums: Tensor, context: Tensor, members: slice) -> Tensor:
        """Return the outputs. `context` has their starts, then the thresholds and the gains."""
        starts, thresholds, gains = context.split(
            [len(self.directions), self.n_units, self.n_units], 1
        )
        bends = self.bends.to(sums.dtype)
        units = functional.softplus((sums + thresholds) * bends, beta=2) * bends
        read_out = pick(self.read_out, members, sums.dtype).abs() * self.directions
        return starts + read_out @ (units * functional.softplus(gains + 0.5))
