"""Sequences of shape (rows, steps, features), which are padded at the end and may have gaps."""

import torch
from torch import Tensor
from torch.nn import functional

GAP_REACH = 8


def lengths_of(X: Tensor) -> Tensor:
    """Return the number of steps in each sequence, up to the last that is not all NaN."""
    counted = torch.arange(1, X.shape[1] + 1, device=X.device)
    return ((~X.isnan()).any(2) * counted).amax(1).clamp(min=1)


def valid_steps(x: Tensor, lengths: Tensor) -> Tensor:
    """Mark the steps that are not padding, in shape (rows, steps, 1)."""
    return (torch.arange(x.shape[1], device=x.device) < lengths[:, None])[..., None]


def filled(X: Tensor, reach: int) -> tuple[Tensor, Tensor]:
    """Return `X` with each gap filled from `reach` steps on either side, and the lengths."""
    present, lengths = ~X.isnan(), lengths_of(X)
    x = X.masked_fill(~present, 0)
    if may_look(X) and (present == valid_steps(X, lengths)).all():
        return x[:, : int(lengths.max())], lengths
    distances = torch.arange(-reach, reach + 1, device=X.device).abs()
    kernel = (0.25**distances).to(X.dtype).expand(2 * X.shape[2], 1, -1)
    both = torch.cat([x, present.to(X.dtype)], 2).mT
    near = functional.conv1d(both, kernel, padding=reach, groups=len(kernel)).mT
    sums, weights = near.chunk(2, 2)
    return torch.where(present, x, sums / (weights + 1e-6)), lengths


def may_look(X: Tensor) -> bool:
    """Looking at values would stall a GPU, and fix a branch in an exported graph."""
    return X.is_cpu and not torch.compiler.is_exporting()


def changes_of(x: Tensor) -> Tensor:
    """Return each step's change from the one before, which is zero at the first."""
    return x - torch.cat([x[:, :1], x], 1)[:, :-1]


def steps_at(x: Tensor, places: Tensor, lengths: Tensor) -> Tensor:
    """Return the steps at `places`, of shape (rows or 1, n). Beyond an end is that end again."""
    places = places.clamp(min=0).minimum(lengths[:, None] - 1)
    return x.gather(1, places[..., None].expand(-1, -1, x.shape[2]))
