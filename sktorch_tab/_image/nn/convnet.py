"""The convolutional network for images, and its augmentation."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sktorch_tab._layers.members import (
    ACTIVATIONS,
    ALL,
    DenseStack,
    MemberModule,
    draw_seed,
    make_generator,
    new_weights,
    seeded,
)
from sktorch_tab._layers.tensors import KNEE, add_constants, bend

POOLINGS = ("grid", "mean", "max", None)
GRID = 4
# The most that augmentation rotates (in radians), zooms, skews and shifts (as fractions) an image.
TURN = 0.15
ZOOM = 0.1
SKEW = 0.12
SHIFT = 0.06
# The inputs of `Compensation` are small, so this factor speeds up its learning.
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
    changes = torch.from_numpy(maps - _IDENTITY).to(x, non_blocking=True).flatten(0, 1).flatten(1)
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
    """Learns how augmentation changes a numeric target, and undoes that in the outputs.

    A shift of the image adds to a position, and a zoom multiplies a size, so the label no longer
    fits the augmented image. To first order, the correction is `sum_k d_k * (W_k @ outputs + b_k)`,
    where d holds the six differences between the affine map and the identity. It maps outputs of
    shape (1, n_outputs, rows) and d, (6, rows), to the outputs for the original images.
    """

    def __init__(self, n_outputs: int) -> None:
        super().__init__()
        self.weight = new_weights(_IDENTITY.size, n_outputs, n_outputs)
        self.bias = new_weights(_IDENTITY.size, n_outputs, 1)

    def forward(self, outputs: Tensor, changes: Tensor) -> Tensor:
        slopes = self.weight @ outputs.detach() + self.bias
        return outputs + COMPENSATION_GAIN * (slopes * changes[:, None]).sum(0)


class ConvNet(MemberModule):
    """Convolutions, pooling, then dense layers.

    The input has shape (rows, channels, height, width), as uint8 or floats. The output is
    logits: (rows, n_outputs).

    Parameters
    ----------
    image_shape : (channels, height, width)
    n_outputs : int
    conv_channels : sequence of int, default=(32, 64, 64)
    kernel_size : int, default=3
    batch_norm : bool, default=True
    pooling : {"grid", "mean", "max", None}, default="grid"
        With any but None, strides shrink the image towards 4x4. "grid" then averages it to at
        most that, and "mean" and "max" to one value a channel. None uses neither strides nor
        padding, and flattens what the last convolution gives.
    grid : int, default=4
        The side of that grid.
    hidden_layer_sizes : sequence of int, default=(128,)
    activation : str, default="silu"
    dropout : float, default=0.0
        Acts on the hidden layers or, without any, on the pooled values.
    augment : bool, default=False
        Whether training turns, zooms, skews and shifts each image a little. It mirrors none.
    compensate : bool, default=False
        Whether training learns how those distortions move the outputs, and takes that out
        before the loss. It is for targets such as a position, a size or an angle.
    flat_gain, grey_gain : float, default=1.0
        Factors for the part of each first filter that is the same at all its pixels, and the
        part that is the same in all channels. Below one, edges and colours are learnt sooner.
    mean_gain, place_gain : float, default=1.0
        Factors for each channel's mean over the pooled cells, and each cell's difference from it.
        With `place_gain` the lower, what is learnt in one place carries over to the others.
    center, spread : sequence of float, default=(0.0,) and (1.0,)
        Each channel is first scaled as `(pixel - center) / spread`.
    input_limit : float, default=None
        If given, the scaled pixels are squashed smoothly to at most this size.
    knee : float, default=3.0
        Beyond this, a squashed pixel grows like its logarithm.
    output_bias : sequence of float, default=None
    seed : int, default=None
        Fixes the weights, dropout and augmentation. None uses torch's global generator.

    Examples
    --------
    >>> ConvNet((1, 28, 28), n_outputs=10)(torch.zeros(5, 1, 28, 28)).shape
    torch.Size([5, 10])
    """

    rules: ClassVar = [("convs.[1-9]*.weight", "muon"), *MemberModule.rules]
    center: Tensor
    spread: Tensor

    def __init__(
        self,
        image_shape: Sequence[int],
        n_outputs: int,
        *,
        conv_channels: Sequence[int] = (32, 64, 64),
        kernel_size: int = 3,
        batch_norm: bool = True,
        pooling: str | None = "grid",
        grid: int = GRID,
        hidden_layer_sizes: Sequence[int] = (128,),
        activation: str = "silu",
        dropout: float = 0.0,
        augment: bool = False,
        compensate: bool = False,
        flat_gain: float = 1.0,
        grey_gain: float = 1.0,
        mean_gain: float = 1.0,
        place_gain: float = 1.0,
        center: Sequence[float] = (0.0,),
        spread: Sequence[float] = (1.0,),
        input_limit: float | None = None,
        knee: float = KNEE,
        output_bias: Sequence[float] | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__()
        if pooling not in POOLINGS:
            raise ValueError(f"pooling must be one of {list(POOLINGS)}. Got {pooling!r}.")
        generator = make_generator(seed)
        n_channels, *size = image_shape
        self.pooling = pooling
        self.activation = activation
        self.augment = augment
        self.input_limit = input_limit
        self.knee = knee
        self.flat_gain = flat_gain
        self.grey_gain = grey_gain
        self.mean_gain = mean_gain
        self.place_gain = place_gain
        self.compensation = Compensation(n_outputs) if compensate else None
        self._rng = np.random.default_rng(draw_seed(generator))
        add_constants(
            self,
            center=torch.tensor(center).float()[:, None, None],
            spread=torch.tensor(spread).float()[:, None, None],
        )
        widths = [n_channels, *conv_channels]
        # The layers with stride 2 are spread evenly over the depth.
        halvings = n_halvings(size, grid) if pooling else 0
        strided = {index * len(conv_channels) // halvings for index in range(halvings)}
        self.convs = nn.ModuleList()
        self.norms = nn.ModuleList()
        for depth, (n_in, n_out) in enumerate(pairwise(widths)):
            strides = [2 if depth in strided and side > grid else 1 for side in size]
            padding = kernel_size // 2 if pooling else 0
            size = [
                (side + 2 * padding - kernel_size) // s + 1
                for side, s in zip(size, strides, strict=True)
            ]
            if min(size) < 1:
                raise ValueError(
                    f"Images of shape {tuple(image_shape)} are too small for {len(conv_channels)} "
                    f"convolutions with kernel_size={kernel_size} and pooling=None."
                )
            shape = n_in, n_out, kernel_size, strides, padding
            self.convs.append(seeded(nn.Conv2d, *shape, bias=not batch_norm, generator=generator))
            self.norms.append(_BatchNorm(n_out) if batch_norm else nn.Identity())
        self.window = [
            math.ceil(side / grid) if pooling == "grid" else side if pooling else 1 for side in size
        ]
        n_cells = math.prod(math.ceil(side / w) for side, w in zip(size, self.window, strict=True))
        self.dense = DenseStack(
            widths[-1] * n_cells,
            hidden_layer_sizes,
            n_outputs,
            activation=activation,
            dropout=dropout,
            output_bias=output_bias,
            generator=generator,
        )

    def member_outputs(self, X: Tensor, *, members: slice = ALL) -> Tensor:
        """Return logits of shape (1, n_outputs, rows)."""
        if self.training and self.augment:
            return self.distorted_outputs(X, self._rng)
        return self._outputs(self._scaled(X))

    def distorted_outputs(self, X: Tensor, rng: np.random.Generator) -> Tensor:
        """Return the logits that augmentation trains on, of shape (1, n_outputs, rows)."""
        x, changes = distorted(self._scaled(X), rng)
        outputs = self._outputs(x)
        return outputs if self.compensation is None else self.compensation(outputs, changes)

    def _outputs(self, x: Tensor) -> Tensor:
        x = self._pooled(self._convolved(x)).flatten(1).T[None]
        return self.dense(x if self.dense.hidden else self.dense.dropout(x))

    def _scaled(self, X: Tensor) -> Tensor:
        if X.dtype != torch.uint8:
            return bend((X - self.center) / self.spread, self.input_limit, self.knee)
        # uint8 has only 256 values, so a look-up table is faster than scaling every pixel.
        table = self._scaled(torch.arange(256, device=X.device))
        return table.expand(*X.shape[:3], -1).gather(3, X.long())

    def _convolved(self, x: Tensor) -> Tensor:
        x = x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)  # Channels last is faster.
        for depth, (conv, norm) in enumerate(zip(self.convs, self.norms, strict=True)):
            x = ACTIVATIONS[self.activation](norm(conv(x) if depth else self._first(conv, x)))
        return x

    def _first(self, conv: Any, x: Tensor) -> Tensor:
        filters = _with_gains(conv.weight, (2, 3), self.flat_gain, 1.0)
        filters = _with_gains(filters, (1,), self.grey_gain, 1.0)
        return functional.conv2d(x, filters, conv.bias, conv.stride, conv.padding)

    def _pooled(self, x: Tensor) -> Tensor:
        """Map (rows, channels, height, width) to (rows, cells down, cells across, channels)."""
        if self.window != [1, 1]:
            pool: Any = functional.max_pool2d if self.pooling == "max" else functional.avg_pool2d
            x = pool(x, self.window, ceil_mode=True)
        return _with_gains(x.permute(0, 2, 3, 1), (1, 2), self.mean_gain, self.place_gain)


def _with_gains(x: Tensor, axes: tuple[int, ...], mean_gain: float, rest_gain: float) -> Tensor:
    """Scale the mean of `x` over `axes` by one factor, and what is left by another."""
    if mean_gain == rest_gain == 1:
        return x
    return rest_gain * x + (mean_gain - rest_gain) * x.mean(axes, keepdim=True)


class _BatchNorm(nn.BatchNorm2d):
    """Batch normalisation whose running statistics are plain means over the first batches.

    torch's moving average starts at mean 0 and variance 1, which a short training never forgets.
    """

    # Counted here, because reading torch's own count would stall a GPU.
    _n_batches: float = 0

    def forward(self, x: Tensor) -> Tensor:
        if self.training and x[:, 0].numel() == 1:
            # One value has no deviation, so the statistics of earlier batches stand in.
            state = self.running_mean, self.running_var, self.weight, self.bias
            return functional.batch_norm(x, *state, eps=self.eps)
        if self.training:
            self._n_batches += 1
            self.momentum = max(0.1, 1 / self._n_batches)  # It ends at torch's default.
        return super().forward(x)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        # Otherwise the next batch would count as the first, and overwrite the loaded statistics.
        self._n_batches = math.inf
        super()._load_from_state_dict(*args, **kwargs)


def n_halvings(size: Sequence[int], grid: int = GRID) -> int:
    """Return how often an image must be halved to fit the final grid."""
    return max(0, math.ceil(math.log2(max(size) / grid)))
