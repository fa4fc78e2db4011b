"""A path for sequences whose features are fixed, so that its read-out can be solved for.

The default network for sequences.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sktorch_tab._layers.config import NetworkConfig
from sktorch_tab._layers.members import ALL, Blend, DenseStack, MemberModule, make_generator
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
from sktorch_tab._sequence.nn.kernel_bank import KernelBank

# So many kernel outputs are made at a time, which then stay in the processor's cache.
CACHED_OUTPUTS, GPU_OUTPUTS = 2**20, 2**26
SAMPLE_PLACES, SAMPLE_STEPS = 128, 4096
# The weight that a view has before the rows are seen: shares, places, peaks and sizes for
# each bank, and then an outline's values and its waves.
BANK_PRIORS, OUTLINE_PRIORS = (1.0, 0.3, 0.2, 0.2), (0.05, 0.15)
# For a target that is nearly linear in the outlines, the factors on their values and on the rest.
LINEAR_PRIORS = (300.0, 0.01)


class KernelNetwork(MemberModule):
    """Fixed features of sequences, and a linear read-out. The input is that of `BiLSTM`.

    The features fall into views, each of which is weighed as a whole. Some come from `banks`,
    which has for each `KernelBank` its arguments and whether it reads changes. The others come
    from three outlines: the sequence resampled to `n_points`, its `n_last` steps, and its moments.

    Every `stride`th step has kernels centred on it. `n_smoothings` copies of the input are each
    twice as smooth as the one before. Inputs beyond `input_limit` are bent, and features are cut
    off at `feature_limit` deviations.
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
        self.stride, self.n_smoothings, self.gap_reach = stride, n_smoothings, gap_reach
        self.n_points, self.n_last = n_points, n_last
        self.input_limit, self.feature_limit = input_limit, feature_limit
        self.reads_changes = [reads for reads, _ in banks]
        self.banks: Any = nn.ModuleList(
            KernelBank(len(dilations), n_taps, **own) for _, own in banks
        )
        self.dilations, taps = list(dilations), torch.arange(n_taps) - n_taps // 2
        add_constants(self, offsets=torch.tensor(dilations)[:, None] * taps)
        widths = n_points * n_features, n_last * n_features, 4 * n_features + 1
        self.outlines: Any = nn.ModuleList(_Outline(width, n_waves) for width in widths)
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
        """The weight of each view before the rows are seen: as a rule, and for a linear target."""
        of_banks = [
            prior
            for bank in self.banks
            for prior, count in zip(BANK_PRIORS, bank.counts, strict=True)
            if count
        ]
        usual = torch.tensor([*of_banks, *OUTLINE_PRIORS * len(self.outlines)])
        factors = [*LINEAR_PRIORS[1:] * len(of_banks), *LINEAR_PRIORS * len(self.outlines)]
        return torch.stack([usual, usual * torch.tensor(factors)]) / usual.sum()

    def member_outputs(self, X: Tensor, *, members: slice = ALL) -> Tensor:
        """Return outputs of shape (1, n_outputs, rows)."""
        # Three digits are too few for the thresholds.
        with full_precision(X):
            features = self.standardized(self.statistics(X)) * self.share
            return self.dense(self.dense.dropout(features).T[None])

    def standardized(self, statistics: Tensor) -> Tensor:
        """Return `statistics` in deviations from their usual values. They are overwritten."""
        limit = self.feature_limit
        return statistics.sub_(self.center).mul_(self.gain).clamp_(-limit, limit)

    def statistics(self, X: Tensor) -> Tensor:
        """Return all views side by side, of shape (rows, width)."""
        if torch.compiler.is_exporting():
            return self._statistics(X)
        lengths = lengths_of(X) if may_look(X) else torch.full((len(X),), X.shape[1])
        # Rows of like lengths go together, so that little time is spent on padding.
        lengths, order = lengths.sort(descending=True, stable=True)
        n_places = (CACHED_OUTPUTS if X.is_cpu else GPU_OUTPUTS) // self.banks[0].views[0]
        statistics, start = X.new_empty(len(X), len(self.center)), 0
        while start < len(X):
            longest = int(lengths[start])
            rows = order[start : start + max(1, n_places * self.stride // longest)]
            statistics[rows] = self._statistics(X[rows, :longest])
            start += len(rows)
        return statistics

    def draw(self, X: Tensor, generator: torch.Generator) -> None:
        """Draw the kernels and the waves, to suit a few sample sequences."""
        x, lengths = self._cleaned(X)
        columns, n_features = self._columns(x, lengths), x.shape[2]
        # Kernels are wasted on a feature that is zero, and most on one that never moves.
        moves, exists = (
            (values * valid_steps(x, lengths)).abs().amax((0, 1)) > 1e-4
            for values in (changes_of(x), x)
        )
        # Every other layer reads a copy that is smooth enough to lose nothing between its taps.
        dilations = torch.tensor(self.dilations)
        smoothings = dilations.log2().long().clamp(max=self.n_smoothings)
        smoothings[::2] = 0
        shares = torch.rand(len(x), math.ceil(SAMPLE_PLACES / len(x)), generator=generator)
        taps = self._taps((shares * lengths[:, None]).long(), lengths, x.shape[1])
        for bank, reads_changes in zip(self.banks, self.reads_changes, strict=True):
            odds = torch.where(moves if bank.centres else exists, 1.0, 1e-6).expand(
                len(dilations), -1
            )
            picks = odds.multinomial(bank.columns.shape[1], generator=generator)
            picks += 0 if reads_changes else n_features * (1 + smoothings[:, None])
            bank.draw(columns, taps, picks, generator)
        n_rows = math.ceil(SAMPLE_STEPS / x.shape[1])
        each = map(self._outlines, x.split(n_rows), lengths.split(n_rows), strict=True)
        for outline, values in zip(self.outlines, zip(*each, strict=True), strict=True):
            outline.draw(torch.cat(values), outline is self.outlines[-1], generator)

    def _statistics(self, X: Tensor) -> Tensor:
        x, lengths = self._cleaned(X)
        columns, ends = self._columns(x, lengths), lengths[:, None] - 1
        places = torch.arange(0, x.shape[1], self.stride, device=x.device)
        inside, angles = places <= ends, math.pi * (places.to(x.dtype) + 0.5) / (ends + 1)
        windows = torch.stack([torch.ones_like(angles), angles.cos(), (2 * angles).cos()], 1)
        windows = windows * (inside.to(x.dtype) / inside.sum(1, keepdim=True))[:, None]
        # Padding repeats the first place, which leaves the peaks as they are.
        taps = self._taps(places * inside, lengths, x.shape[1])
        pooled = [bank(columns, taps, windows) for bank in self.banks]
        outlines = zip(self.outlines, self._outlines(x, lengths), strict=True)
        return torch.cat(pooled + [outline(values) for outline, values in outlines], 1)

    def _taps(self, places: Tensor, lengths: Tensor, n_steps: int) -> Tensor:
        """Return the steps that kernels at `places` read. Beyond an end is that end again."""
        steps = (places + self.offsets[:, :, None, None]).clamp(min=0).minimum(lengths[:, None] - 1)
        return steps + n_steps * torch.arange(lengths.shape[0], device=places.device)[:, None]

    def _cleaned(self, X: Tensor) -> tuple[Tensor, Tensor]:
        """Ordinary values stay as they are, so that a linear target stays linear."""
        near = X.clamp(-self.input_limit, self.input_limit)
        return filled(near + bend(X - near, 3 * self.input_limit, self.input_limit), self.gap_reach)

    def _columns(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Return the changes, the values and their ever smoother copies, as a bank takes them."""
        columns, steps = [changes_of(x), x], torch.arange(x.shape[1], device=x.device)[None]
        for reach in (2**level for level in range(self.n_smoothings)):
            before, after = (steps_at(x, steps + side, lengths) for side in (-reach, reach))
            x = (before + after) / 4 + x / 2
            columns.append(x)
        return torch.cat([values.flatten(0, 1).T for values in columns])

    def _outlines(self, x: Tensor, lengths: Tensor) -> list[Tensor]:
        valid, n_steps = valid_steps(x, lengths), lengths[:, None].to(x.dtype)
        steps, points, back = (
            torch.arange(n, device=x.device) for n in (x.shape[1], self.n_points, self.n_last)
        )
        along = (steps.to(x.dtype) + 0.5) / n_steps
        distances = (along[:, None] - (points[:, None].to(x.dtype) + 0.5) / self.n_points).abs()
        near = (1 - distances * n_steps.clamp(max=self.n_points)[..., None]).relu() * valid.mT
        course = near @ x / near.sum(2, keepdim=True)
        # The last step, and how the others differ from it, which its level would hide.
        last = steps_at(x, lengths[:, None] - 1 - back, lengths)
        mean, whole = (x * valid).sum(1) / n_steps, torch.where(valid, x, x[:, :1])
        deviation = (((x - mean[:, None]) * valid).square().sum(1) / n_steps).sqrt()
        return [
            course.flatten(1),
            torch.cat([last[:, :1], last[:, 1:] - last[:, :1]], 1).flatten(1),
            torch.cat([mean, deviation, whole.amin(1), whole.amax(1), n_steps.log()], 1),
        ]


class _Outline(nn.Module):
    """Some numbers for each row, and random waves over them, which add up to smooth bumps.

    Maps (rows, width) to (rows, width + n_waves). The waves are Rahimi and Recht's (2007).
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

    def draw(self, values: Tensor, units_differ: bool, generator: torch.Generator) -> None:
        """Give the waves about the length of the distance between two rows of `values`."""
        variances = values.var(0, correction=0)
        variances = variances if units_differ else variances.mean().expand_as(variances)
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
        shared = {"output_bias": output_bias, "seed": seed}
        paths: list[MemberModule] = [KernelNetwork(**kernels.arguments | shared)]
        if learnt:
            paths.append(BiLSTM(**learnt.arguments | shared))
        super().__init__(paths)

    @classmethod
    def optimizer_groups(cls, arguments: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
        learnt = [(f"paths.1.{names}", {"rule": rule}) for names, rule in BiLSTM.rules]
        return [("paths.0.*.bias", {"rule": "level"}), ("paths.0.*", {"rule": "read-out"}), *learnt]

    def for_export(self) -> MemberModule:
        module: Any = super().for_export()
        module.paths = nn.ModuleList(path.for_export() for path in module.paths)
        return module
