"""The augmentation of images, and what makes up for its effect on a numeric target."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sktorch_tab.nn._members import new_weights

# The most that augmentation turns (radians), zooms, skews and shifts (shares of the size) an image.
TURN, ZOOM, SKEW, SHIFT = 0.15, 0.1, 0.12, 0.06
# Distortions are small, so the weights that answer them must move faster than the others.
COMPENSATION_GAIN = 30.0
_IDENTITY = np.eye(3, 2)[..., None, None, None]


def distorted(x: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Turn, zoom, skew and shift images of shape (rows, channels, height, width).

    Return them, and by how much each one's affine map differs from the identity: (6, rows).
    """
    turn, zoom, right, down = rng.uniform(-1, 1, (4, len(x), 1, 1))
    cos, sin = (1 + ZOOM * zoom) * np.array([np.cos(TURN * turn), np.sin(TURN * turn)])
    maps = np.array([[cos, sin], [-sin, cos], [2 * SHIFT * right, 2 * SHIFT * down]])
    maps[:2] += rng.uniform(-SKEW, SKEW, maps[:2].shape)
    changes = (
        torch.from_numpy(maps - _IDENTITY).to(x, non_blocking=True).reshape(_IDENTITY.size, -1)
    )
    aspect = x.shape[2] / x.shape[3]
    maps[0, 1] /= aspect
    maps[1, 0] *= aspect
    across, along, shift = torch.from_numpy(maps).to(x, non_blocking=True).movedim(1, 2)
    # Written out, because `affine_grid` would round the coordinates under autocast.
    rows, columns = (
        torch.linspace(1 / side - 1, 1 - 1 / side, side, dtype=x.dtype, device=x.device)
        for side in x.shape[2:]
    )
    grid = (across * columns + (along * rows[:, None] + shift)).movedim(1, 3)
    # Interpolation would blur the grain and the sharp edges that new images still have.
    return functional.grid_sample(x, grid, "nearest", "border", align_corners=False), changes


class Compensation(nn.Module):
    """Learns how a distortion moves the outputs, so that the network need not ignore it.

    A shift adds to a position, and a zoom multiplies a size. Both are linear in the change of the
    map, and affine in the outputs. Given outputs of shape (1, n_outputs, rows) for distorted
    images and the changes, (6, rows), it returns the outputs for the images as they were.
    """

    def __init__(self, n_outputs: int) -> None:
        super().__init__()
        self.weight = new_weights(_IDENTITY.size, n_outputs, n_outputs)
        self.bias = new_weights(_IDENTITY.size, n_outputs, 1)

    def forward(self, outputs: Tensor, changes: Tensor) -> Tensor:
        slopes = self.weight @ outputs.detach() + self.bias
        return outputs + COMPENSATION_GAIN * (slopes * changes[:, None]).sum(0)
