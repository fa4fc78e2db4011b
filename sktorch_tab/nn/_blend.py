"""Several unlike paths over the same inputs, with a weight for each."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from sktorch_tab.nn._members import ALL, MemberModule


class Blend(MemberModule):
    """A weighted sum of `paths`, the recipes. Member k of each trains on the same rows."""

    shares: Tensor

    def __init__(self, paths: Iterable[MemberModule]) -> None:
        super().__init__()
        self.paths: Any = nn.ModuleList(paths)
        self.n_members, n_paths = self.recipes[0].n_members, len(self.paths)
        self.register_buffer("shares", torch.full((n_paths,), 1 / n_paths, dtype=torch.float32))
        # The recipes that training still spends time on.
        self.active = list(range(n_paths))

    @property
    def recipes(self) -> list[MemberModule]:
        return list(self.paths)

    def recipe_outputs(self, *args: Any, **kwargs: Any) -> Tensor:
        return torch.stack(
            [self.paths[place].member_outputs(*args, **kwargs) for place in self.active]
        )

    def mixed(self, outputs: Tensor) -> Tensor:
        if len(self.active) == 1:
            return outputs[0]
        # Indexing by the list would upload it, and so make the host wait for a GPU in every step.
        shares = torch.stack([self.shares[place] for place in self.active]).to(outputs.dtype)
        return (shares / shares.sum() @ outputs.view(len(shares), -1)).view(outputs.shape[1:])

    def member_outputs(self, X: Tensor, *, members: slice = ALL, **inputs: Tensor) -> Tensor:
        # A recipe at a time, so that its activations stay in the cache.
        return self._sum(path.member_outputs(X, members=members, **inputs) for path in self.paths)

    def rescale(self, factor: Any, shift: Any) -> None:
        for path in self.paths:
            path.rescale(factor, shift)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        # What an earlier training gave up stays so.
        self.active = [place for place in self.active if self.shares[place]] or self.active

    def _sum(self, each: Iterator[Tensor]) -> Tensor:
        first, *others = (
            values * share.to(dtype=values.dtype)
            for values, share in zip(each, self.shares, strict=True)
        )
        return sum(others, first)
