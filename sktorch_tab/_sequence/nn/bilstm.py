"""The trained network for sequences, and operations on padded batches.

A batch has shape (rows, steps, features). NaN marks both missing values and padding at the end.
"""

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
    ONNX_OPSET,
    DenseStack,
    MemberModule,
    draw_seed,
    make_generator,
    seeded,
)
from sktorch_tab._layers.tensors import KNEE, add_constants, bend, full_precision

GAP_REACH = 8
POOLINGS = {"mean_max": ("mean", "max"), "mean": ("mean",), "max": ("max",), "last": ()}
# The most that augmentation stretches a sequence, as a fraction of its length.
STRETCH = 0.25
# The most that it shifts a sequence in time and rescales its values, as fractions too.
JITTER = 0.05
# Resampling would blur a sequence whose mean squared difference exceeds this part of its variance.
MAX_ROUGHNESS = 0.5


def lengths_of(X: Tensor) -> Tensor:
    """Return the number of steps in each sequence, up to the last that is not all NaN."""
    counted = torch.arange(1, X.shape[1] + 1, device=X.device)
    return ((~X.isnan()).any(2) * counted).amax(1).clamp(min=1)


def valid_steps(x: Tensor, lengths: Tensor) -> Tensor:
    """Mark the steps that are not padding, in shape (rows, steps, 1)."""
    return (torch.arange(x.shape[1], device=x.device) < lengths[:, None])[..., None]


def filled(X: Tensor, reach: int) -> tuple[Tensor, Tensor]:
    """Return `X` without NaN, and the lengths.

    A missing value becomes the mean of the values within `reach` steps, weighted by
    `0.25**distance`, or zero if there are none.
    """
    present = ~X.isnan()
    lengths = lengths_of(X)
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
    """Return whether code may branch on values. That stalls a GPU, and cannot be exported."""
    return X.is_cpu and not torch.compiler.is_exporting()


def changes_of(x: Tensor) -> Tensor:
    """Return each step's change from the one before, which is zero at the first."""
    return x - torch.cat([x[:, :1], x], 1)[:, :-1]


def steps_at(x: Tensor, positions: Tensor, lengths: Tensor) -> Tensor:
    """Return the steps at `positions`, (rows or 1, n), which are clipped to each row's ends."""
    positions = positions.clamp(min=0).minimum(lengths[:, None] - 1)
    return x.gather(1, positions[..., None].expand(-1, -1, x.shape[2]))


class BiLSTM(MemberModule):
    """Optional convolutions, a bidirectional LSTM, pooling over time, then dense layers.

    The input has shape (rows, steps, features). A short sequence is padded at its end with NaN,
    which has no effect on its output. NaN inside a sequence is filled from the steps around it.
    The output is logits: (rows, n_outputs).

    Parameters
    ----------
    n_features : int
    n_outputs : int
    hidden_size : int, default=32
        The units of the LSTM in each direction.
    n_layers : int, default=1
    conv_channels : sequence of int, default=()
        The widths of the convolutions in front, each with batch normalisation.
    kernel_size : int, default=7
    n_halvings : int, default=0
        How many of the convolutions, from the first on, halve the number of steps.
    change_gains : sequence of float, default=None
        If given, each feature's change from the step before, times its gain, is a feature too.
    pooling : {"mean_max", "mean", "max", "last"}, default="mean_max"
        How the steps of the LSTM, and of the last convolution, are summed up. "last" takes the
        state of each direction after it has read the whole sequence.
    hidden_layer_sizes : sequence of int, default=()
    activation : str, default="silu"
    dropout : float, default=0.0
        Applies after each LSTM layer and each dense one.
    augment : bool, default=False
        Whether training stretches, shifts and rescales each sequence a little.
    input_limit : float, default=None
        If given, the features and their changes are squashed smoothly to at most this size.
    knee : float, default=3.0
        Beyond this, a squashed value grows like its logarithm.
    gap_reach : int, default=8
        From how many steps on either side a missing value is filled.
    output_bias : sequence of float, default=None
    seed : int, default=None
        Fixes the weights, dropout and augmentation. None uses torch's global generator.

    Examples
    --------
    >>> BiLSTM(n_features=3, n_outputs=2)(torch.zeros(5, 20, 3)).shape
    torch.Size([5, 2])
    """

    rules: ClassVar = [
        ("convs.[1-9]*.conv.weight", "muon"),
        ("*weight_[ih]h*", "adamw"),
        ("dense.output.weight", "adamw"),
    ]
    change_gains: Tensor | None

    def __init__(
        self,
        n_features: int,
        n_outputs: int,
        *,
        hidden_size: int = 32,
        n_layers: int = 1,
        conv_channels: Sequence[int] = (),
        kernel_size: int = 7,
        n_halvings: int = 0,
        change_gains: Sequence[float] | None = None,
        pooling: str = "mean_max",
        hidden_layer_sizes: Sequence[int] = (),
        activation: str = "silu",
        dropout: float = 0.0,
        augment: bool = False,
        input_limit: float | None = None,
        knee: float = KNEE,
        gap_reach: int = GAP_REACH,
        output_bias: Sequence[float] | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__()
        if pooling not in POOLINGS:
            raise ValueError(f"pooling must be one of {list(POOLINGS)}. Got {pooling!r}.")
        generator = make_generator(seed)
        widths = [n_features * (2 if change_gains else 1), *conv_channels]
        gains = torch.tensor(change_gains).float() if change_gains else None
        add_constants(self, change_gains=gains)
        self.pooling = pooling
        self.activation = activation
        self.augment = augment
        self.input_limit = input_limit
        self.knee = knee
        self.gap_reach = gap_reach
        self._rng = np.random.default_rng(draw_seed(generator))
        self.convs = nn.ModuleList(
            _MaskedConv(*pair, kernel_size, 2 if depth < n_halvings else 1, generator)
            for depth, pair in enumerate(pairwise(widths))
        )
        sizes = [widths[-1], *[2 * hidden_size] * (n_layers - 1)]
        self.ahead, self.back = (
            nn.ModuleList(
                seeded(nn.LSTM, size, hidden_size, batch_first=True, generator=generator)
                for size in sizes
            )
            for _ in range(2)
        )
        n_pooled = len(POOLINGS[pooling]) * (2 * hidden_size + widths[-1] * bool(conv_channels))
        self.dense = DenseStack(
            n_pooled or 2 * hidden_size,
            hidden_layer_sizes,
            n_outputs,
            activation=activation,
            dropout=dropout,
            output_bias=output_bias,
            generator=generator,
        )

    def member_outputs(self, X: Tensor, *, members: slice = ALL) -> Tensor:
        """Return logits of shape (1, n_outputs, rows)."""
        x, lengths = filled(bend(X, self.input_limit, self.knee), self.gap_reach)
        if self.training and self.augment:
            x = self._distorted(x, lengths)
        if self.change_gains is not None:
            changes = self.change_gains * changes_of(x)
            x = torch.cat([x, bend(changes, self.input_limit, self.knee)], 2)
        for conv in self.convs:
            x, lengths = conv(x, lengths)
            x = ACTIVATIONS[self.activation](x)
        # Under autocast, cuDNN would run the LSTM in float16, whose gradients vanish unscaled.
        with full_precision(X):
            states, last = self._run_lstm(x.to(X.dtype), lengths)
        valid = valid_steps(x, lengths)
        steps = torch.cat([states, x.to(states.dtype)], 2) if self.convs else states
        pooled = [
            (steps * valid).sum(1) / lengths[:, None]
            if name == "mean"
            else steps.masked_fill(~valid, -torch.inf).amax(1)
            for name in POOLINGS[self.pooling]
        ]
        return self.dense(self.dense.dropout(torch.cat(pooled or [last], 1)).T[None])

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Make each LSTM's weights contiguous again after copying, as cuDNN needs."""
        super().__setstate__(state)
        for module in self.modules():
            if isinstance(module, nn.LSTM):
                module.flatten_parameters()

    def for_export(self) -> MemberModule:
        module: Any = super().for_export()
        module.ahead = nn.ModuleList(map(_NativeLSTM, module.ahead))
        module.back = nn.ModuleList(map(_NativeLSTM, module.back))
        return module

    def _distorted(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Shift and rescale each sequence, and stretch it if it is smooth enough to resample."""
        draws = torch.from_numpy(self._rng.uniform(-1, 1, (4, len(x), 1, 1)))
        stretch, curve, shift, gain = draws.to(x, non_blocking=True)
        valid = valid_steps(x, lengths)
        last = lengths[:, None, None] - 1
        centred = (x - (x * valid).sum(1, keepdim=True) / (last + 1)) * valid
        jumps = (x.diff(dim=1) * valid[:, 1:]).square().sum((1, 2), keepdim=True)
        smooth = jumps < MAX_ROUGHNESS * centred.square().sum((1, 2), keepdim=True)
        steps = torch.arange(x.shape[1], device=x.device)[:, None]
        along = steps.to(x.dtype) / last.clamp(min=1)
        warp = STRETCH * (stretch * (along - 0.5) + curve * along * (1 - along))
        at = steps + (JITTER * shift * last).round() + warp * last * smooth
        at = at.clamp(min=0).minimum(last).expand_as(x)
        x = x.gather(1, at.floor().long()).lerp(x.gather(1, at.ceil().long()), at.frac())
        return x * (1 + JITTER * gain)

    def _run_lstm(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Return both directions' states at each step, and their final states.

        Each sequence is reversed within its own length, so padding comes last either way.
        """
        steps = torch.arange(x.shape[1], device=x.device)
        ends = lengths[:, None] - 1
        mirror = torch.where(steps <= ends, ends - steps, steps)[..., None]
        for depth, (ahead, back) in enumerate(zip(self.ahead, self.back, strict=True)):
            x = self.dense.dropout(x) if depth else x
            forth = ahead(x)[0]
            backwards = back(x.gather(1, mirror.expand_as(x)))[0]
            x = torch.cat([forth, backwards.gather(1, mirror.expand_as(backwards))], 2)
        final = forth.gather(1, ends[..., None].expand(-1, 1, forth.shape[2]))[:, 0]
        return x, torch.cat([final, x[:, 0, forth.shape[2] :]], 1)


class _MaskedConv(nn.Module):
    """A convolution over time and batch normalisation, both of which ignore the padding.

    Maps (rows, steps, n_in) and lengths to (rows, steps / stride, n_out) and lengths.
    """

    def __init__(
        self, n_in: int, n_out: int, size: int, stride: int, generator: torch.Generator | None
    ) -> None:
        super().__init__()
        self.stride = stride
        # Conv2d, because Conv1d has no fast implementation for channels-last memory.
        shape = (1, size), (1, stride), (0, size // 2)
        self.conv = seeded(nn.Conv2d, n_in, n_out, *shape, bias=False, generator=generator)
        self.norm: Any = nn.BatchNorm1d(n_out)

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        x = self.conv((x * valid_steps(x, lengths)).mT[:, :, None])[:, :, 0].mT
        lengths = (lengths + self.stride - 1) // self.stride
        flat = x.flatten(0, 1)
        if not self.training or (x.is_cpu and len(flat) > 1 and lengths.min() == x.shape[1]):
            return self.norm(flat).view_as(x), lengths
        norm = self.norm
        weights = valid_steps(x, lengths).flatten(0, 1) / lengths.sum().to(norm.weight)
        mean = (flat * weights).sum(0)
        variance = ((flat - mean).square() * weights).sum(0)
        for running, value in [(norm.running_mean, mean), (norm.running_var, variance)]:
            running.lerp_(value.detach(), norm.momentum)
        return (x - mean) * (norm.weight * (variance + norm.eps).rsqrt()) + norm.bias, lengths


class _NativeLSTM(nn.Module):
    """One layer as ONNX's own operator. torch's exporter would fix the number of steps."""

    def __init__(self, lstm: Any) -> None:
        super().__init__()
        self.size = lstm.hidden_size
        # torch orders the gates input, forget, cell, output. ONNX has the output second.
        inputs, states, *biases = (
            weight.detach().unflatten(0, (4, -1))[[0, 3, 1, 2]].flatten(0, 1)[None]
            for weight in lstm.parameters()
        )
        self.weights = nn.ParameterList([inputs, states, torch.cat(biases, 1)])

    def forward(self, x: Tensor) -> tuple[Tensor]:
        states = torch.onnx.ops.symbolic(
            "LSTM",
            [x.transpose(0, 1), *self.weights],
            {"hidden_size": self.size},
            dtype=x.dtype,
            shape=[x.shape[1], 1, x.shape[0], self.size],
            version=ONNX_OPSET,
        )
        return (states[:, 0].transpose(0, 1),)
