"""The default network for tables."""

import math
from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any

import torch
from torch import Tensor, nn

from sktorch_tab._layers.config import NetworkConfig
from sktorch_tab._layers.members import ALL, Blend, MemberModule
from sktorch_tab._tabular.nn.embedding_mlp import EmbeddingMLP
from sktorch_tab._tabular.nn.first_layer import Group, Path


class Mixture(Blend, Path):
    """A weighted sum of `EmbeddingMLP`s, whose outputs all start at `output_bias`."""

    def __init__(
        self, recipes: Sequence[NetworkConfig], output_bias: Sequence[float], seed: int
    ) -> None:
        super().__init__(
            EmbeddingMLP(**config.replace(output_bias=output_bias, seed=seed + index).arguments)
            for index, config in enumerate(recipes)
        )

    @classmethod
    def optimizer_groups(cls, arguments: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
        return [
            (f"paths.{place}.{names}", {"rule": rule, "recipe": place})
            for place in range(len(arguments["recipes"]))
            for names, rule in EmbeddingMLP.rules
            if rule != "adamw"
        ] + [("paths.*.dense.output.weight", {"rule": "adamw"})]

    def first_layer(self, X: Tensor, *, members: slice = ALL, **inputs: Any) -> Tensor:
        return torch.cat([path.first_layer(X, members=members, **inputs) for path in self.paths], 1)

    def finish(self, sums: Tensor, members: slice = ALL) -> Tensor:
        each = sums.split([path.n_units for path in self.paths], 1)
        return self._sum(
            path.finish(own, members) for path, own in zip(self.paths, each, strict=True)
        )

    def parts(
        self, groups: Sequence[Group], X: Tensor, *, members: slice = ALL, **inputs: Any
    ) -> Iterator[Tensor]:
        each = (path.parts(groups, X, members=members, **inputs) for path in self.paths)
        return (torch.cat(parts, 1) for parts in zip(*each, strict=True))

    def credits(self, groups: Sequence[list[int]], slopes: Tensor, **inputs: Any) -> Tensor:
        each = zip(self.paths, slopes.split([path.n_units for path in self.paths], 1), strict=True)
        return torch.stack([path.credits(groups, own, **inputs) for path, own in each]).sum(0)

    def token_sizes(self, members: slice = ALL) -> Tensor:
        return self._sum(path.token_sizes(members) for path in self.paths)

    def level_vectors(self) -> dict[int, Tensor]:
        """Return those of the recipe with the most weight."""
        return self.paths[int(self.shares.argmax())].level_vectors()

    def for_many_rows(self, members: slice, n_rows: float = math.inf) -> MemberModule:
        twin = copy(self)
        twin._modules = {
            "paths": nn.ModuleList(path.for_many_rows(members, n_rows) for path in self.paths)
        }
        return twin

    def start_like(self, other: Any) -> None:
        """Take over what was not trained: the shares, the whitening and the solved paths."""
        self.shares.copy_(other.shares)
        for path, known in zip(self.paths, other.paths, strict=True):
            state = known.state_dict()
            is_solved = not known.dense.hidden
            path.load_state_dict(
                {k: v for k, v in state.items() if is_solved or k == "whitening"}, strict=False
            )
