"""Fitting a `KernelNetwork` without gradient descent.

The kernels are drawn at random and stay fixed. Their statistics are standardised, and each view
(a group of statistics of one kind) gets a weight. Ridge regression on the head's working response
then gives the linear read-out. Last, a factor and a shift calibrate it under the head's own loss,
on leave-one-group-out outputs, so that no row has to be held out of the fit.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sktorch_tab._heads.calibration import fit_line
from sktorch_tab._heads.head import Head, Predictions
from sktorch_tab._sequence.encoder import SequenceEncoder
from sktorch_tab._sequence.kernel_ridge import ExactRidge, FoldedRidge, Sample, view_weights
from sktorch_tab._sequence.nn.bilstm import GAP_REACH
from sktorch_tab._sequence.nn.kernels import KernelNetwork
from sktorch_tab._training.loader import EncodedRows
from sktorch_tab._training.splits import NEVER_HELD, assign_folds

# The arguments of `KernelNetwork` that do not depend on the data.
FIXED_ARGUMENTS: dict[str, Any] = {
    "n_taps": 9,
    "n_waves": 512,
    "gap_reach": GAP_REACH,
    "input_limit": 8.0,
    "feature_limit": 12.0,
}
N_DILATIONS = 12
MAX_PICKS = 4  # The most input features that one kernel combines.
# For each `KernelBank`: whether it reads first differences, and then these of its arguments.
BANK_ARGUMENTS = ("n_kernels", "n_placed", "n_peaks", "n_sizes", "centres", "min_size")
BANKS = (
    (False, 192, 64, 64, 64, True, None),
    (True, 128, 0, 0, 0, True, None),
    (False, 128, 0, 64, 0, True, 0.01),
    (True, 128, 0, 0, 0, True, 0.01),
    (False, 64, 32, 0, 0, False, None),
)
# The stride grows with the length of the sequences, as long as this many positions remain.
MIN_POSITIONS = 100
# Limits on the summaries: the resampled points, the last steps, and the values in either.
MAX_POINTS = 64
MAX_LAST = 16
MAX_SUMMARY_VALUES = 512
# The exact solution takes cubic time in the rows, so further rows go to `FoldedRidge`.
EXACT_ROWS = 1500
VIEW_ROWS = 600  # The rows used to fit one weight for each view, which is a group of features.
VALIDATION_ROWS = 2000  # The rows on which `FoldedRidge` is validated.
CHUNK_ROWS = 1000
N_FOLDS = 5
# The kernels' thresholds are drawn from this many sequences, or fewer if they hold more values.
SAMPLE_ROWS = 64
SAMPLE_VALUES = 2**19
# A statistic is divided by `std + VIEW_FLOOR * median std of its view + SAMPLE_FLOOR / n_rows`,
# so that neither a rare event nor a tiny sample gives a huge feature.
VIEW_FLOOR = 0.05
SAMPLE_FLOOR = 0.1
# Ridge regression on one-hot labels gives rough probabilities. This factor makes logits of them.
LOGIT_FACTOR = 8.0
# The bounds on calibration's further factor, and the prior standard deviation of its logarithm.
FACTORS = (0.01, 150.0)
FACTOR_PRIOR = 1.4


def kernel_arguments(encoder: SequenceEncoder) -> dict[str, Any]:
    """Return the arguments of a `KernelNetwork` that depend on the input alone."""
    n_features = len(encoder.scales)
    length = int(encoder.typical_length)
    n_taps = FIXED_ARGUMENTS["n_taps"]
    # The widest kernel spans a typical sequence.
    widest = max(1, (length - 1) / (n_taps - 1))
    dilations = np.geomspace(1, widest, N_DILATIONS).astype(int).tolist()
    shared = {"n_picks": min(n_features, MAX_PICKS)}
    banks = [(reads, shared | dict(zip(BANK_ARGUMENTS, own, strict=True))) for reads, *own in BANKS]
    n_steps = min(length, max(1, MAX_SUMMARY_VALUES // n_features))
    # An even stride would always meet a signal of period two at the same phase.
    strides = [stride for stride in range(1, n_taps, 2) if length >= stride * MIN_POSITIONS]
    return FIXED_ARGUMENTS | {
        "n_features": n_features,
        "banks": banks,
        "dilations": dilations,
        "stride": max(strides, default=1),
        "n_smoothings": int(math.log2(max(dilations))),
        "n_points": min(MAX_POINTS, n_steps),
        "n_last": min(MAX_LAST, n_steps),
    }


@dataclass(frozen=True)
class Solution:
    """The predictions of a fitted network for its training rows, or for a sample of them."""

    positions: np.ndarray  # The rows that `left_out` covers.
    left_out: Predictions | None  # Each from a fit without the row's validation group.
    in_sample: Predictions  # From the final fit.


def fit_kernel_network(
    network: KernelNetwork,
    head: Head,
    rows: EncodedRows,
    groups: np.ndarray,
    device: str,
    rng: np.random.Generator,
) -> Solution:
    """Fit `network` in place. Rows with the same number in `groups` are left out together."""
    solver = _Solver(network, head, rows, groups, rng)
    solver.draw()
    try:
        network.to(device)
        return solver.solve()
    finally:
        network.cpu()


class _Solver:
    def __init__(
        self,
        network: KernelNetwork,
        head: Head,
        rows: EncodedRows,
        groups: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.network = network
        self.head = head
        self.rows = rows
        self.groups = groups
        self.rng = rng
        self.order = rng.permutation(rows.positions)
        self.weights = np.ones(len(rows.targets)) if rows.weights is None else rows.weights
        self.folds = np.zeros(len(rows.targets), np.int64)
        strata = head.strata(rows.targets[self.order])
        self.folds[self.order] = assign_folds(len(rows), N_FOLDS, strata, groups[self.order], rng)
        self.baseline = head.baseline(*rows.in_use())
        first = self.order[:EXACT_ROWS]
        responses = head.working_response(rows.targets[first], None)
        self.mean_response = np.average(responses, 0, self.weights[first])

    def draw(self) -> None:
        sample = self.rows.inputs["X"][self.order[:SAMPLE_ROWS]]
        X = torch.from_numpy(next(sample.chunks(SAMPLE_VALUES)).padded()).to(self.network.dtype)
        generator = torch.Generator().manual_seed(int(self.rng.integers(2**62)))
        self.network.draw(X, generator)

    def solve(self) -> Solution:
        positions = self.order[:EXACT_ROWS]
        features = self._first_features(positions)
        ridge = ExactRidge(features, Sample.of(self.weights[positions], self.groups[positions]))
        best = self._calibrated(positions, *ridge.solve(self._targets(positions)))
        previous = None
        # Some losses, such as the pinball loss, are fitted by iteration: each working response
        # comes from the previous fit's outputs.
        for _ in range(self.head.n_refits if best.left_out else 0):
            targets = self._targets(positions, best.outputs)
            trial = self._calibrated(positions, *ridge.solve(targets))
            if trial.loss >= best.loss:
                break
            previous = best = trial
        in_sample = self._predictions(positions, _outputs(features, best.coef))
        if len(positions) < len(self.order):
            basis = ridge.basis()
            penalty = ridge.penalty
            del ridge, features
            positions, best, in_sample = self._solve_many(basis, penalty, previous)
        output = self.network.dense.output
        output.weight.detach().copy_(best.coef[:-1].T)
        output.bias.detach().copy_(best.coef[-1:].T)
        return Solution(positions[self.folds[positions] != NEVER_HELD], best.left_out, in_sample)

    def _first_features(self, positions: np.ndarray) -> Tensor:
        """Standardise the statistics and weigh the views. Return the features of `positions`."""
        network = self.network
        statistics = self._statistics(positions)
        deviations, means = torch.std_mean(statistics, 0, correction=0)
        floors = [
            VIEW_FLOOR * own.median().expand_as(own) for own in deviations.split(network.views)
        ]
        network.center.copy_(means)
        network.gain.copy_(1 / (deviations + torch.cat(floors) + SAMPLE_FLOOR / len(positions)))
        features = network.standardized(statistics)
        some = positions[:VIEW_ROWS]
        views = features[: len(some)].split(network.views, 1)
        grams = torch.stack([view @ view.T / view.shape[1] for view in views]).cpu()
        sample = Sample.of(self.weights[some], self.groups[some])
        weights = view_weights(grams, network.priors, self._targets(some), sample)
        widths = torch.tensor(network.views)
        network.share.copy_((weights / widths).sqrt().repeat_interleave(widths))
        return features.mul_(network.share).cpu()

    def _solve_many(
        self, basis: Tensor, penalty: float, previous: _Fit | None
    ) -> tuple[np.ndarray, _Fit, Predictions]:
        """Return the validation rows, the fit to all rows, and its predictions for a sample."""
        network = self.network
        validation = self.order[-VALIDATION_ROWS:]
        # The rows that are never held out have a fold of their own.
        ridge = FoldedRidge(basis, self.head.n_outputs, N_FOLDS + 1)
        weights = torch.from_numpy(self.weights / self.weights[self.order].mean())
        for chunk in np.array_split(self.order, math.ceil(len(self.order) / CHUNK_ROWS)):
            features = network.standardized(self._statistics(chunk)).mul_(network.share).cpu()
            outputs = _outputs(features, previous.coef) if previous else None
            ridge.add(
                features,
                self._targets(chunk, outputs),
                weights[chunk],
                torch.from_numpy(self.folds[chunk] % (N_FOLDS + 1)),
                torch.from_numpy(np.isin(chunk, validation)),
            )
        fit = self._calibrated(validation, *ridge.solve(penalty))
        return validation, fit, self._predictions(chunk, _outputs(features, fit.coef))

    def _statistics(self, positions: np.ndarray) -> Tensor:
        like = self.network.center
        statistics = like.new_empty(len(positions), len(like))
        start = 0
        for chunk in self.rows.inputs["X"][positions].chunks(max_rows=256):
            X = torch.from_numpy(chunk.padded()).to(like)
            statistics[start : start + len(X)] = self.network.statistics(X)
            start += len(X)
        return statistics

    def _targets(self, positions: np.ndarray, outputs: np.ndarray | None = None) -> Tensor:
        targets = self.head.working_response(self.rows.targets[positions], outputs)
        return torch.from_numpy(targets - self.mean_response)

    def _predictions(self, positions: np.ndarray, outputs: np.ndarray) -> Predictions:
        weights = self.rows.sample_weights_at(positions)
        return Predictions(outputs, self.rows.targets[positions], weights)

    def _calibrated(self, positions: np.ndarray, coef: Tensor, left_out: Tensor) -> _Fit:
        """Scale and shift a least-squares fit, to minimise the head's own loss on `left_out`."""
        is_held = self.folds[positions] != NEVER_HELD
        raw = left_out.numpy()
        factor = np.array(LOGIT_FACTOR if self.head.is_classifier else 1.0)
        shift = self.baseline
        predicted = None
        if is_held.any():
            predicted = self._predictions(positions[is_held], raw[is_held] * factor)
            loss_of = partial(_smoothed_loss, self.head, predicted)
            correction, shift = fit_line(
                self.head, predicted, FACTORS, FACTOR_PRIOR, shift, loss_of
            )
            predicted = replace(predicted, outputs=predicted.outputs * correction + shift)
            factor = factor * correction
        coef = coef * torch.from_numpy(factor).to(coef)
        coef[-1] += torch.from_numpy(shift).to(coef)
        loss = self.head.mean_loss(predicted) if predicted else np.inf
        return _Fit(coef, raw * factor + shift, predicted, loss)


@dataclass(frozen=True)
class _Fit:
    coef: Tensor  # The last row is the intercept.
    outputs: np.ndarray  # Those of all rows, each from a fit without its validation group.
    left_out: Predictions | None
    loss: float


def _smoothed_loss(head: Head, rows: Predictions, outputs: Tensor) -> Tensor:
    """Smooth labels less than `calibration_loss`, which leaves tiny sets underconfident."""
    losses = head.losses(outputs[None], torch.from_numpy(rows.targets), 1 / (len(rows.targets) + 2))
    return losses[0] @ torch.from_numpy(rows.sample_weights.shares)


def _outputs(features: Tensor, coef: Tensor) -> np.ndarray:
    return coef[-1].addmm(features, coef[:-1]).double().numpy()
