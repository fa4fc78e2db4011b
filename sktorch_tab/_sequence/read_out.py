"""The fixed kernels that suit some sequences.

A kernel path in closed form: its kernels, the weights of its views, and its read-out.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from sktorch_tab._heads.head import Head, Predictions
from sktorch_tab._sequence.encoder import SequenceEncoder
from sktorch_tab._sequence.kernel_ridge import ExactRidge, FoldedRidge, Sample, view_weights
from sktorch_tab._sequence.nn.bilstm import GAP_REACH
from sktorch_tab._sequence.nn.kernels import KernelNetwork
from sktorch_tab._training.loader import EncodedRows
from sktorch_tab._training.splits import NEVER_HELD, deal_folds

N_LAYERS, N_TAPS, MAX_PICKS = 12, 9, 4
# In deviations of the input, a patch that is flatter than this has no shape.
MIN_SIZE = 0.01
# Whether a bank reads changes; the kernels in a layer, and those with places, peaks and sizes;
# whether they are blind to a patch's level; and to its size.
BANKS = (
    (False, 192, 64, 64, 64, True, None),
    (True, 128, 0, 0, 0, True, None),
    (False, 128, 0, 64, 0, True, MIN_SIZE),
    (True, 128, 0, 0, 0, True, MIN_SIZE),
    (False, 64, 32, 0, 0, False, None),
)
# Kernels skip steps as long as this many places are left, but no more than their taps cover.
MIN_PLACES, MAX_STRIDE = 100, 7
MAX_POINTS, MAX_LAST, MAX_OUTLINE, N_WAVES = 64, 16, 512, 512
INPUT_LIMIT, FEATURE_LIMIT = 8.0, 12.0


def kernel_arguments(encoder: SequenceEncoder) -> dict[str, Any]:
    """Return the arguments of a `KernelNetwork` that depend on the input alone."""
    n_features, length = len(encoder.scales), int(encoder.typical_length)
    # The widest kernel spans a typical sequence.
    dilations = np.geomspace(1, max(1, (length - 1) / (N_TAPS - 1)), N_LAYERS).astype(int).tolist()
    shared = {"n_picks": min(n_features, MAX_PICKS)}
    names = ("n_kernels", "n_placed", "n_peaks", "n_sizes", "centres", "min_size")
    n_steps = min(length, max(1, MAX_OUTLINE // n_features))
    return {
        "n_features": n_features,
        "banks": [(reads, shared | dict(zip(names, own, strict=True))) for reads, *own in BANKS],
        "dilations": dilations,
        "n_taps": N_TAPS,
        # An odd stride keeps in step with no period of two or four.
        "stride": max(s for s in range(1, MAX_STRIDE + 1, 2) if s == 1 or length >= s * MIN_PLACES),
        "n_smoothings": int(math.log2(max(dilations))),
        "n_points": min(MAX_POINTS, n_steps),
        "n_last": min(MAX_LAST, n_steps),
        "n_waves": N_WAVES,
        "gap_reach": GAP_REACH,
        "input_limit": INPUT_LIMIT,
        "feature_limit": FEATURE_LIMIT,
    }


# The exact solution costs the cube of the rows. More rows are solved for in the span of this many.
EXACT_ROWS, VIEW_ROWS, JUDGED_ROWS, CHUNK_ROWS = 1500, 600, 2000, 1000
N_FOLDS = 5
# The kernels are drawn to suit this many sequences, or fewer if they hold more than these values.
SAMPLE_ROWS, SAMPLE_VALUES = 64, 2**19
# A statistic's deviation counts as larger by this share of its view's usual one, and by this much
# over the number of rows, so that neither a rare event nor a tiny sample makes a huge feature.
VIEW_FLOOR, SAMPLE_FLOOR = 0.05, 0.1
# Ridge outputs for classes are shares, and about this factor makes logits of them.
LOGIT_FACTOR = 8.0


@dataclass(frozen=True)
class Solution:
    """How a solved path fares on rows that it learnt from, had each been left out with its unit."""

    positions: np.ndarray  # Of the rows that could be left out, or a sample of them.
    left_out: Predictions | None
    in_sample: Predictions  # Of the rows or a sample of them, as the path now answers them.


def solve_read_out(
    path: KernelNetwork,
    head: Head,
    rows: EncodedRows,
    units: np.ndarray,
    device: str,
    rng: np.random.Generator,
) -> Solution:
    """Set all of `path` from `rows`. Rows with the same number in `units` are left out together."""
    solver = _Solver(path, head, rows, units, rng)
    solver.draw()
    try:
        path.to(device)
        return solver.solve()
    finally:
        path.cpu()


class _Solver:
    def __init__(
        self,
        path: KernelNetwork,
        head: Head,
        rows: EncodedRows,
        units: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.path, self.head, self.rows, self.units, self.rng = path, head, rows, units, rng
        self.order = rng.permutation(rows.positions)
        self.weights = np.ones(len(rows.targets)) if rows.weights is None else rows.weights
        self.folds = np.zeros(len(rows.targets), np.int64)
        strata = head.strata(rows.targets[self.order])
        self.folds[self.order] = deal_folds(len(rows), N_FOLDS, strata, units[self.order], rng)
        self.baseline = head.baseline(*rows.in_use())

    def draw(self) -> None:
        sample = self.rows.inputs["X"][self.order[:SAMPLE_ROWS]]
        X = torch.from_numpy(next(sample.chunks(SAMPLE_VALUES)).padded()).to(self.path.dtype)
        generator = torch.Generator().manual_seed(int(self.rng.integers(2**62)))
        self.path.draw(X, generator)

    def solve(self) -> Solution:
        positions = self.order[:EXACT_ROWS]
        features = self._first_features(positions)
        ridge = ExactRidge(features, Sample.of(self.weights[positions], self.units[positions]))
        guide, best = None, self._calibrated(positions, *ridge.solve(self._targets(positions)))
        for _ in range(self.head.n_refits if best.left_out else 0):
            targets = self._targets(positions, best.outputs)
            trial = self._calibrated(positions, *ridge.solve(targets))
            if trial.loss >= best.loss:
                break
            guide = best = trial
        in_sample = self._outcome(positions, _outputs(features, best.slopes))
        if len(positions) < len(self.order):
            basis, penalty = ridge.basis(), ridge.penalty
            del ridge, features
            positions, best, in_sample = self._solve_many(basis, penalty, guide)
        output = self.path.dense.output
        output.weight.detach().copy_(best.slopes[:-1].T)
        output.bias.detach().copy_(best.slopes[-1:].T)
        return Solution(positions[self.folds[positions] != NEVER_HELD], best.left_out, in_sample)

    def _first_features(self, positions: np.ndarray) -> Tensor:
        """Standardise the statistics and weigh the views. Return the features of `positions`."""
        path, statistics = self.path, self._statistics(positions)
        deviations, means = torch.std_mean(statistics, 0, correction=0)
        floors = [VIEW_FLOOR * own.median().expand_as(own) for own in deviations.split(path.views)]
        path.center.copy_(means)
        path.gain.copy_(1 / (deviations + torch.cat(floors) + SAMPLE_FLOOR / len(positions)))
        features, some = path.standardized(statistics), positions[:VIEW_ROWS]
        views = features[: len(some)].split(path.views, 1)
        grams = torch.stack([view @ view.T / view.shape[1] for view in views]).cpu()
        sample = Sample.of(self.weights[some], self.units[some])
        weights = view_weights(grams, path.priors, self._targets(some), sample)
        widths = torch.tensor(path.views)
        path.share.copy_((weights / widths).sqrt().repeat_interleave(widths))
        return features.mul_(path.share).cpu()

    def _solve_many(
        self, basis: Tensor, penalty: float, guide: _Fit | None
    ) -> tuple[np.ndarray, _Fit, Predictions]:
        """Return the rows that judge, the fit to all rows, and how it fares on some of them."""
        path, judges = self.path, self.order[-JUDGED_ROWS:]
        # The rows that are never held out have a fold of their own.
        ridge = FoldedRidge(basis, self.head.n_outputs, N_FOLDS + 1)
        weights = torch.from_numpy(self.weights / self.weights[self.order].mean())
        for chunk in np.array_split(self.order, -(-len(self.order) // CHUNK_ROWS)):
            features = path.standardized(self._statistics(chunk)).mul_(path.share).cpu()
            guesses = _outputs(features, guide.slopes) if guide else None
            ridge.add(
                features,
                self._targets(chunk, guesses),
                weights[chunk],
                torch.from_numpy(self.folds[chunk] % (N_FOLDS + 1)),
                torch.from_numpy(np.isin(chunk, judges)),
            )
        fit = self._calibrated(judges, *ridge.solve(penalty))
        return judges, fit, self._outcome(chunk, _outputs(features, fit.slopes))

    def _statistics(self, positions: np.ndarray) -> Tensor:
        like = self.path.center
        statistics, start = like.new_empty(len(positions), len(like)), 0
        for chunk in self.rows.inputs["X"][positions].chunks(max_rows=256):
            X = torch.from_numpy(chunk.padded()).to(like)
            statistics[start : start + len(X)] = self.path.statistics(X)
            start += len(X)
        return statistics

    def _targets(self, positions: np.ndarray, guesses: np.ndarray | None = None) -> Tensor:
        targets = self.head.working_response(self.rows.targets[positions], guesses)
        return torch.from_numpy(targets - self._usual_surrogate)

    @cached_property
    def _usual_surrogate(self) -> np.ndarray:
        some = self.order[:EXACT_ROWS]
        return np.average(
            self.head.working_response(self.rows.targets[some], None), 0, self.weights[some]
        )

    def _outcome(self, positions: np.ndarray, outputs: np.ndarray) -> Predictions:
        evidence = self.rows.sample_weights_at(positions)
        return Predictions(outputs, self.rows.targets[positions], evidence)

    def _calibrated(self, positions: np.ndarray, slopes: Tensor, left_out: Tensor) -> _Fit:
        """Stretch and shift a least-squares fit to where the head's own loss is lowest."""
        judged, raw = self.folds[positions] != NEVER_HELD, left_out.numpy()
        factor, shift = np.array(LOGIT_FACTOR if self.head.is_classifier else 1.0), self.baseline
        predicted = None
        if judged.any():
            predicted = self._outcome(positions[judged], raw[judged])
            factor, shift = _best_line(self.head, predicted, factor, shift)
            predicted = replace(predicted, outputs=predicted.outputs * factor + shift)
        slopes = slopes * torch.from_numpy(factor).to(slopes)
        slopes[-1] += torch.from_numpy(shift).to(slopes)
        loss = self.head.mean_loss(predicted) if predicted else np.inf
        return _Fit(slopes, raw * factor + shift, predicted, loss)


@dataclass(frozen=True)
class _Fit:
    slopes: Tensor  # With the bias last.
    outputs: np.ndarray  # Each row's, had it been left out.
    left_out: Predictions | None
    loss: float


def _outputs(features: Tensor, slopes: Tensor) -> np.ndarray:
    return slopes[-1].addmm(features, slopes[:-1]).double().numpy()


def _best_line(
    head: Head, rows: Predictions, factor: np.ndarray, shift: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the best factor and shift for the outputs, starting from those given."""
    outputs, targets = torch.from_numpy(rows.outputs * factor).T, torch.from_numpy(rows.targets)
    shares, n_rows = torch.from_numpy(rows.evidence.shares), rows.evidence.n_rows
    n_factors, start = 1 if head.is_classifier else head.n_outputs, torch.from_numpy(shift)

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        values = torch.from_numpy(point).requires_grad_()
        logs, moves = values[:n_factors, None], values[n_factors:, None]
        moved = outputs * logs.exp() + start[:, None] + moves
        # Even rows that are all right leave a doubt of about one row (Platt 1999).
        loss = head.losses(moved[None], targets, 1 / (len(targets) + 2))[0] @ shares
        nats = loss if head.is_classifier else (loss + 1e-12).log() / 2
        total = nats + (logs.square().sum() / 4 + moves.square().sum() / 2) / n_rows
        return total.item(), torch.autograd.grad(total, values)[0].numpy()

    size = n_factors + head.n_outputs
    point = minimize(objective, np.zeros(size), jac=True, bounds=[(-5, 5)] * size).x
    return factor * np.exp(point[:n_factors]), shift + point[n_factors:]
