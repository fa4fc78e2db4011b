"""The default network for sequences: statistics of random kernels, under a linear read-out.

This follows MiniRocket and MultiRocket (Dempster, Schmidt and Webb 2021; Tan et al. 2022). Each
kernel is a random filter that is never trained. Its threshold is its output at a random position
of the training data, and its main feature is the proportion of positions above that threshold.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sktorch_tab._layers.members import (
    ALL,
    Blend,
    DenseStack,
    MemberModule,
    NetworkConfig,
    make_generator,
)
from sktorch_tab._layers.tensors import add_constants, bend, full_precision
from sktorch_tab._sequence.nn.bilstm import (
    BiLSTM,
    changes_of,
    filled,
    lengths_of,
    may_look,
    steps_at,
    valid_steps,
)

# A hard threshold would turn a rounding error into a jump, and predictions would differ between
# float32, float64 and ONNX. So it is a clipped line, whose half-width is this fraction of the
# outputs' typical distance from the threshold.
THRESHOLD_WIDTH = 0.05
MIN_THRESHOLD_WIDTH = 3e-4


class KernelBank(nn.Module):
    """Layers of `n_kernels` kernels. A layer has one dilation, and reads `n_picks` input columns.

    `columns` holds all sequences end to end: (columns, rows * steps). `taps` indexes its second
    axis: (layers, taps, rows, positions). The result has shape (rows, features). Every kernel
    gives the proportion of positions above its threshold. In addition, `n_placed` kernels tell
    where in the sequence those positions lie, `n_peaks` give their maximum, and `n_sizes` give
    their mean absolute distance from the threshold.

    A patch is the values under a kernel. With `centres`, its mean is subtracted. With `min_size`,
    it is divided by `sqrt(mean square + min_size**2)`, so that only its shape counts.
    """

    columns: Tensor
    weight: Tensor

    def __init__(
        self,
        n_layers: int,
        n_taps: int,
        n_picks: int,
        n_kernels: int,
        n_placed: int,
        n_peaks: int,
        n_sizes: int,
        centres: bool,
        min_size: float | None,
    ) -> None:
        super().__init__()
        self.counts = n_kernels, 2 * n_placed, n_peaks, n_sizes
        self.n_placed = n_placed
        self.n_peaks = n_peaks
        self.n_sizes = n_sizes
        self.centres = centres
        self.min_size = min_size
        self.register_buffer("columns", torch.zeros(n_layers, n_picks, dtype=torch.int64))
        # The last input is a constant one, whose weight is minus the threshold.
        shape = n_layers, n_taps * n_picks + 1, n_kernels
        self.register_buffer("weight", torch.zeros(shape, dtype=torch.float32))
        self.views = [n_layers * n for n in self.counts if n]

    def forward(self, columns: Tensor, taps: Tensor, windows: Tensor) -> Tensor:
        """`windows`, (rows, 3, positions), are pooling weights: a constant and two cosines."""
        outputs = self._patches(columns, taps).mT.bmm(self.weight).unflatten(1, taps.shape[2:])
        extremes = []
        if self.n_peaks:
            extremes.append(outputs[..., : self.n_peaks].amax(2))
        if self.n_sizes:
            extremes.append((windows[:, :1] @ outputs[..., -self.n_sizes :].abs())[:, :, 0])
        above = outputs.clamp_(-1, 1)
        if self.n_placed:
            proportions, placed = (windows @ above).split([1, 2], 2)
            pooled = [proportions, placed[..., : self.n_placed].flatten(2)]
        else:
            pooled = [windows[:, :1] @ above]
        # The arcsine stabilises the variance of a proportion, so that rare events count too.
        pooled[0] = (0.999 * pooled[0][:, :, 0]).asin()
        return torch.cat([values.transpose(0, 1).flatten(1) for values in pooled + extremes], 1)

    def draw(
        self, columns: Tensor, taps: Tensor, picks: Tensor, generator: torch.Generator
    ) -> None:
        """Draw the kernels, and set each threshold to the output at a random position of `taps`."""
        n_layers, n_picks = picks.shape
        self.columns.copy_(picks)

        def uniform(*shape: int) -> Tensor:
            return torch.rand(shape, generator=generator, dtype=torch.float32)

        n_kernels = self.weight.shape[2]
        shape = n_layers, 1, taps.shape[1], n_kernels
        shapes = torch.randn(shape, generator=generator, dtype=torch.float32)
        # A kernel adds or subtracts a log-uniform number of its layer's columns.
        n_used = ((n_picks + 1) ** uniform(n_layers, 1, 1, n_kernels)).floor()
        draws = uniform(n_layers, n_picks, 1, n_kernels)
        signs = (uniform(*draws.shape) - 0.5).sign() * (draws.argsort(1) < n_used)
        kernels = (shapes * signs).flatten(1, 2).to(columns.dtype)
        kernels /= kernels.square().sum(1, keepdim=True).sqrt().clamp(min=1e-6)

        outputs = self._patches(columns, taps)[:, :-1].mT.bmm(kernels)
        chosen = (uniform(n_layers, 1, n_kernels) * outputs.shape[1]).long()
        thresholds = outputs.gather(1, chosen)
        typical = (outputs - thresholds).abs().sqrt().mean(1, keepdim=True).square()
        widths = (THRESHOLD_WIDTH * typical).clamp(min=MIN_THRESHOLD_WIDTH)
        self.weight.copy_(torch.cat([kernels, -thresholds], 1) / widths)

    def _patches(self, columns: Tensor, taps: Tensor) -> Tensor:
        """Return the kernels' inputs, of shape (layers, inputs, rows * positions)."""
        picked = columns[self.columns]
        patches = picked.gather(2, taps.flatten(1)[:, None].expand(-1, picked.shape[1], -1))
        patches = patches.unflatten(2, (taps.shape[1], -1))
        if self.centres:
            patches = patches - patches.mean(2, keepdim=True)
        patches = patches.flatten(1, 2)
        if self.min_size is not None:
            patches = patches * (patches.square().mean(1, keepdim=True) + self.min_size**2).rsqrt()
        return torch.cat([patches, torch.ones_like(patches[:, :1])], 1)


# How many kernel outputs are computed at a time. On a CPU, they then stay in the cache.
CPU_OUTPUTS = 2**20
GPU_OUTPUTS = 2**26
SAMPLE_POSITIONS = 128  # The positions among which the kernels' thresholds are drawn.
SAMPLE_STEPS = 4096  # How many steps of that sample are summarised at a time.
# The prior weights of the views. A bank has up to four, in the order of `KernelBank.counts`.
# A summary has two: its values, and their random Fourier features.
BANK_PRIORS = (1.0, 0.3, 0.2, 0.2)
SUMMARY_PRIORS = (0.05, 0.15)
# A second prior suits targets that are linear in the summaries. It multiplies the weights of
# their values by the first factor, and all other weights by the second.
LINEAR_PRIORS = (300.0, 0.01)


class KernelNetwork(MemberModule):
    """Fixed features of sequences, and a linear read-out. The input is that of `BiLSTM`.

    The features fall into views: groups of one kind that share a weight. Some come from `banks`,
    which tells for each `KernelBank` whether it reads first differences, and its arguments. The
    others come from three summaries (`outlines`): the sequence resampled to `n_points`, its
    `n_last` steps, and its moments. Each summary also has `n_waves` random Fourier features.

    Kernels are applied at every `stride`th step, to the input or to one of `n_smoothings` ever
    smoother versions of it. Inputs beyond `input_limit` are compressed, and the standardised
    features are clipped at `feature_limit`. A feature is `(statistic - center) * gain * share`.
    """

    outputs_per_input = 64
    offsets: Tensor
    center: Tensor
    gain: Tensor
    share: Tensor

    def __init__(
        self,
        n_features: int,
        n_outputs: int,
        *,
        banks: Sequence[tuple[bool, dict[str, Any]]],
        dilations: Sequence[int],
        n_taps: int,
        stride: int,
        n_smoothings: int,
        n_points: int,
        n_last: int,
        n_waves: int,
        gap_reach: int,
        input_limit: float,
        feature_limit: float,
        dropout: float = 0.0,
        output_bias: Sequence[float] | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__()
        self.stride = stride
        self.n_smoothings = n_smoothings
        self.gap_reach = gap_reach
        self.n_points = n_points
        self.n_last = n_last
        self.input_limit = input_limit
        self.feature_limit = feature_limit
        self.reads_changes = [reads for reads, _ in banks]
        self.banks: Any = nn.ModuleList(
            KernelBank(len(dilations), n_taps, **own) for _, own in banks
        )
        self.dilations = list(dilations)
        taps = torch.arange(n_taps) - n_taps // 2
        add_constants(self, offsets=torch.tensor(dilations)[:, None] * taps)
        widths = n_points * n_features, n_last * n_features, 4 * n_features + 1
        self.outlines: Any = nn.ModuleList(_FourierFeatures(width, n_waves) for width in widths)
        self.views = [width for part in (*self.banks, *self.outlines) for width in part.views]
        for name in ("center", "gain", "share"):
            self.register_buffer(name, torch.zeros(sum(self.views), dtype=torch.float32))
        self.dense = DenseStack(
            sum(self.views),
            (),
            n_outputs,
            activation="identity",
            dropout=dropout,
            output_bias=output_bias,
            generator=make_generator(seed),
        )

    @property
    def priors(self) -> Tensor:
        """Two rows of prior weights for the views: the usual one, and one for linear targets."""
        of_banks = [
            prior
            for bank in self.banks
            for prior, count in zip(BANK_PRIORS, bank.counts, strict=True)
            if count
        ]
        usual = torch.tensor([*of_banks, *SUMMARY_PRIORS * len(self.outlines)], dtype=torch.float32)
        factors = [*LINEAR_PRIORS[1:] * len(of_banks), *LINEAR_PRIORS * len(self.outlines)]
        return torch.stack([usual, usual * usual.new_tensor(factors)]) / usual.sum()

    def member_outputs(self, X: Tensor, *, members: slice = ALL) -> Tensor:
        """Return outputs of shape (1, n_outputs, rows)."""
        # bfloat16 is too coarse for comparing outputs with their thresholds.
        with full_precision(X):
            features = self.standardized(self.statistics(X)) * self.share
            return self.dense(self.dense.dropout(features).T[None])

    def standardized(self, statistics: Tensor) -> Tensor:
        """Standardise and clip `statistics` in place, and return them."""
        limit = self.feature_limit
        return statistics.sub_(self.center).mul_(self.gain).clamp_(-limit, limit)

    def statistics(self, X: Tensor) -> Tensor:
        """Return all views side by side, of shape (rows, width)."""
        if torch.compiler.is_exporting():
            return self._statistics(X)
        lengths = lengths_of(X) if may_look(X) else torch.full((len(X),), X.shape[1])
        # Rows of similar length are computed together, so that little time is spent on padding.
        lengths, order = lengths.sort(descending=True, stable=True)
        n_positions = (CPU_OUTPUTS if X.is_cpu else GPU_OUTPUTS) // self.banks[0].views[0]
        statistics = X.new_empty(len(X), len(self.center))
        start = 0
        while start < len(X):
            longest = int(lengths[start])
            rows = order[start : start + max(1, n_positions * self.stride // longest)]
            statistics[rows] = self._statistics(X[rows, :longest])
            start += len(rows)
        return statistics

    def draw(self, X: Tensor, generator: torch.Generator) -> None:
        """Draw the kernels and the Fourier features, scaled to the sample sequences `X`."""
        x, lengths = self._cleaned(X)
        columns = self._columns(x, lengths)
        # A kernel gives nothing on an all-zero feature, and a centring one nothing on a constant.
        varies, is_nonzero = (
            (values * valid_steps(x, lengths)).abs().amax((0, 1)) > 1e-4
            for values in (changes_of(x), x)
        )
        # A dilated kernel skips the steps between its taps. So every second layer reads a version
        # of the input that is smoothed over that distance.
        smoothings = torch.tensor(self.dilations).log2().long().clamp(max=self.n_smoothings)
        smoothings[::2] = 0
        shape = len(x), math.ceil(SAMPLE_POSITIONS / len(x))
        along = torch.rand(shape, generator=generator, dtype=torch.float32)
        taps = self._taps((along * lengths[:, None]).long(), lengths, x.shape[1])
        for bank, reads_changes in zip(self.banks, self.reads_changes, strict=True):
            odds = torch.where(varies if bank.centres else is_nonzero, 1.0, 1e-6)
            odds = odds.expand(len(self.dilations), -1)
            picks = odds.multinomial(bank.columns.shape[1], generator=generator)
            picks += 0 if reads_changes else x.shape[2] * (1 + smoothings[:, None])
            bank.draw(columns, taps, picks, generator)
        n_rows = math.ceil(SAMPLE_STEPS / x.shape[1])
        each = map(self._summaries, x.split(n_rows), lengths.split(n_rows), strict=True)
        for outline, values in zip(self.outlines, zip(*each, strict=True), strict=True):
            outline.draw(torch.cat(values), outline is self.outlines[-1], generator)

    def _statistics(self, X: Tensor) -> Tensor:
        x, lengths = self._cleaned(X)
        columns = self._columns(x, lengths)
        ends = lengths[:, None] - 1
        positions = torch.arange(0, x.shape[1], self.stride, device=x.device)
        inside = positions <= ends
        angles = math.pi * (positions.to(x.dtype) + 0.5) / (ends + 1)
        windows = torch.stack([torch.ones_like(angles), angles.cos(), (2 * angles).cos()], 1)
        windows = windows * (inside.to(x.dtype) / inside.sum(1, keepdim=True))[:, None]
        # Positions in the padding read position 0 again, so that they cannot change a maximum.
        taps = self._taps(positions * inside, lengths, x.shape[1])
        pooled = [bank(columns, taps, windows) for bank in self.banks]
        outlines = zip(self.outlines, self._summaries(x, lengths), strict=True)
        return torch.cat(pooled + [outline(values) for outline, values in outlines], 1)

    def _taps(self, positions: Tensor, lengths: Tensor, n_steps: int) -> Tensor:
        """Return the indices that kernels at `positions` read, clipped to each sequence's ends."""
        steps = (
            (positions + self.offsets[:, :, None, None]).clamp(min=0).minimum(lengths[:, None] - 1)
        )
        return steps + n_steps * torch.arange(lengths.shape[0], device=positions.device)[:, None]

    def _cleaned(self, X: Tensor) -> tuple[Tensor, Tensor]:
        """Fill missing values, and compress only outliers, so that linear targets stay linear."""
        near = X.clamp(-self.input_limit, self.input_limit)
        return filled(near + bend(X - near, 3 * self.input_limit, self.input_limit), self.gap_reach)

    def _columns(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Return a bank's input: the first differences, the values, and their smoothed versions."""
        columns = [changes_of(x), x]
        steps = torch.arange(x.shape[1], device=x.device)[None]
        for reach in (2**power for power in range(self.n_smoothings)):
            before, after = (steps_at(x, steps + side, lengths) for side in (-reach, reach))
            x = (before + after) / 4 + x / 2
            columns.append(x)
        return torch.cat([values.flatten(0, 1).T for values in columns])

    def _summaries(self, x: Tensor, lengths: Tensor) -> list[Tensor]:
        valid = valid_steps(x, lengths)
        n_steps = lengths[:, None].to(x.dtype)
        steps, points, back = (
            torch.arange(n, device=x.device) for n in (x.shape[1], self.n_points, self.n_last)
        )
        along = (steps.to(x.dtype) + 0.5) / n_steps
        distances = (along[:, None] - (points[:, None].to(x.dtype) + 0.5) / self.n_points).abs()
        near = (1 - distances * n_steps.clamp(max=self.n_points)[..., None]).relu() * valid.mT
        resampled = near @ x / near.sum(2, keepdim=True)
        # The earlier steps are taken relative to the last, or the series' level would dominate all.
        last = steps_at(x, lengths[:, None] - 1 - back, lengths)
        mean = (x * valid).sum(1) / n_steps
        whole = torch.where(valid, x, x[:, :1])
        deviation = (((x - mean[:, None]) * valid).square().sum(1) / n_steps).sqrt()
        return [
            resampled.flatten(1),
            torch.cat([last[:, :1], last[:, 1:] - last[:, :1]], 1).flatten(1),
            torch.cat([mean, deviation, whole.amin(1), whole.amax(1), n_steps.log()], 1),
        ]


class _FourierFeatures(nn.Module):
    """Appends `cos(values @ weight + phase)`, which approximates an RBF kernel, to its input.

    Maps (rows, width) to (rows, width + n_waves). See Rahimi and Recht (2007).
    """

    weight: Tensor
    phase: Tensor

    def __init__(self, width: int, n_waves: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(width, n_waves, dtype=torch.float32))
        self.register_buffer("phase", torch.zeros(n_waves, dtype=torch.float32))
        self.views = [width, n_waves]

    def forward(self, values: Tensor) -> Tensor:
        return torch.cat([values, self.phase.addmm(values, self.weight).cos()], 1)

    def draw(self, values: Tensor, scales_differ: bool, generator: torch.Generator) -> None:
        """Draw the weights, with a bandwidth of about the distance between two rows of `values`."""
        variances = values.var(0, correction=0)
        variances = variances if scales_differ else variances.mean().expand_as(variances)
        gains = torch.where(variances > 1e-6, (variances * len(variances)).rsqrt(), 0)
        self.weight.normal_(generator=generator).mul_(gains[:, None])
        self.phase.uniform_(0, 2 * math.pi, generator=generator)


class SequenceMixture(Blend):
    """A weighted sum of a `KernelNetwork` and perhaps a `BiLSTM`."""

    outputs_per_input = KernelNetwork.outputs_per_input

    def __init__(
        self,
        kernels: NetworkConfig,
        learnt: NetworkConfig | None,
        output_bias: Sequence[float],
        seed: int,
    ) -> None:
        shared: dict[str, Any] = {"output_bias": output_bias, "seed": seed}
        networks: list[MemberModule] = [KernelNetwork(**kernels.arguments | shared)]
        if learnt:
            networks.append(BiLSTM(**learnt.arguments | shared))
        super().__init__(networks)

    @classmethod
    def optimizer_groups(cls, arguments: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
        learnt = [(f"networks.1.{names}", {"rule": rule}) for names, rule in BiLSTM.rules]
        return [
            ("networks.0.*.bias", {"rule": "intercept"}),
            ("networks.0.*", {"rule": "read-out"}),
            *learnt,
        ]

    def for_export(self) -> MemberModule:
        module: Any = super().for_export()
        module.networks = nn.ModuleList(path.for_export() for path in module.networks)
        return module
