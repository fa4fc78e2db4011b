"""Ridge regression on few rows of many features, with exact leave-one-out errors."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn import functional

# For features whose squares sum to about one in each row, and rows that weigh one on average.
PENALTIES = tuple(10 ** (power / 2) for power in range(-12, 5))
USUAL_PENALTY = 0.03
# The square of a constant feature, which is large enough to leave the bias all but free.
CONSTANT = 10.0
# The pull of a view's weight and of the penalty to their priors, in nats for a factor of e.
VIEW_PULL, PENALTY_PULL = 1.0, 0.05
# More rows want about the same penalty, so only these multiples of it are tried on them.
NEARBY = (0.2, 1.0, 5.0)
MAX_EVALUATIONS, MAX_LOG_FACTOR = 20, 8.0


@dataclass(frozen=True)
class Sample:
    """What the rows of a regression weigh, and which of them are left out together."""

    roots: Tensor  # The square roots of the weights, as a column.
    blocks: list[Tensor]  # For each size of unit, the rows of such units: (units, size).

    @classmethod
    def of(cls, weights: np.ndarray, units: np.ndarray) -> Sample:
        """A single unit cannot be left out, so its rows then stand alone."""
        _, units, counts = np.unique(units, return_inverse=True, return_counts=True)
        sizes = counts[units] if len(counts) > 1 else np.ones_like(units)
        order = np.argsort(units, kind="stable")
        blocks = [order[sizes[order] == size].reshape(-1, size) for size in np.unique(sizes)]
        roots = torch.from_numpy(np.sqrt(weights / weights.mean()))[:, None]
        return cls(roots, list(map(torch.from_numpy, blocks)))

    @property
    def n_units(self) -> int:
        """How many pieces of evidence there are."""
        return sum(map(len, self.blocks))

    def weighted(self, gram: Tensor) -> Tensor:
        """Return the products of the weighted rows, given those of the plain ones."""
        return (gram.double() + CONSTANT) * self.roots * self.roots.T

    def left_out_errors(self, duals: Tensor, inverse_at: Callable[[Tensor], Tensor]) -> Tensor:
        """Return each row's weighted error, had its unit been left out.

        That is the unit's block of the inverse, solved for its duals (Pahikkala et al. 2006).
        """
        errors = torch.empty_like(duals)
        for rows in self.blocks:
            block = inverse_at(rows)
            is_alone = rows.shape[1] == 1
            errors[rows] = duals[rows] / block if is_alone else block.inverse() @ duals[rows]
        return errors


def view_weights(grams: Tensor, priors: Tensor, targets: Tensor, sample: Sample) -> Tensor:
    """Return the weights of the views that leave the least error. `grams` has their products.

    The search starts from the best row of `priors`, and is pulled back to it.
    """
    targets, n_rows, n_views = targets * sample.roots, len(targets), len(grams)
    starts = functional.pad(priors.double(), (0, 1), value=USUAL_PENALTY)
    pulls = starts.new_tensor([VIEW_PULL] * n_views + [PENALTY_PULL])
    # Outputs that sum to zero, as those of classes do, tell less than their number.
    n_values = sample.n_units * max(1, int(torch.linalg.matrix_rank(targets.T @ targets)))

    def log_error(point: Tensor) -> Tensor:
        weights, penalty = point.split(n_views)
        gram = sample.weighted(torch.tensordot(weights.to(grams.dtype), grams, 1))
        floor = PENALTIES[0] * weights.sum()
        inverse = (gram + (penalty + floor).expand(n_rows).diag()).inverse()
        errors = sample.left_out_errors(
            inverse @ targets, lambda rows: inverse[rows[:, :, None], rows[:, None]]
        )
        return (errors.square().sum() + 1e-12).log() / 2

    start = min(starts, key=lambda point: float(log_error(point)))

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        logs = torch.from_numpy(point).requires_grad_()
        loss = log_error(start * logs.exp()) + pulls @ logs.square() / n_values
        return loss.item(), torch.autograd.grad(loss, logs)[0].numpy()

    found = minimize(
        objective,
        np.zeros(len(start)),
        jac=True,
        bounds=[(-MAX_LOG_FACTOR, MAX_LOG_FACTOR)] * len(start),
        options={"maxfun": MAX_EVALUATIONS, "ftol": 1e-4},
    )
    weights = (start * torch.from_numpy(found.x).exp())[:-1]
    return weights / weights.sum()


class ExactRidge:
    """Solves for any targets and penalty from one decomposition of the rows' products."""

    def __init__(self, features: Tensor, sample: Sample) -> None:
        self.features, self.sample = features, sample
        values, self.vectors = torch.linalg.eigh(sample.weighted(features @ features.T))
        self.values, self.penalty = values.clamp(min=0), USUAL_PENALTY

    def solve(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return the slopes with the bias last, and each row's outputs had it been left out."""
        roots = self.sample.roots
        turned = self.vectors.T @ (targets * roots)
        trials = ((penalty, *self._trial(turned, penalty)) for penalty in PENALTIES)
        self.penalty, duals, errors = min(trials, key=lambda trial: trial[2].square().sum())
        return self.slopes(duals), targets - errors / roots

    def slopes(self, duals: Tensor) -> Tensor:
        """Return the slopes, with the bias last, that are these multiples of the weighted rows."""
        duals = duals * self.sample.roots
        slopes = self.features.T @ duals.to(self.features.dtype)
        return torch.cat([slopes, CONSTANT * duals.sum(0, keepdim=True).to(slopes.dtype)])

    def basis(self) -> Tensor:
        """Return orthonormal slopes, as `slopes` has them, that span the rows."""
        kept = self.values > PENALTIES[0]
        return self.slopes(self.vectors[:, kept] * self.values[kept].rsqrt())

    def _trial(self, turned: Tensor, penalty: float) -> tuple[Tensor, Tensor]:
        scaled = self.vectors / (self.values + penalty)
        duals = scaled @ turned
        return duals, self.sample.left_out_errors(
            duals, lambda rows: scaled[rows] @ self.vectors[rows].mT
        )


class FoldedRidge:
    """Solves for many rows, which it sees once, in the span of `basis`. Folds judge the penalty."""

    def __init__(self, basis: Tensor, n_outputs: int, n_folds: int) -> None:
        self.basis, size = basis, basis.shape[1]
        self.moments = basis.new_zeros(n_folds, size, size + n_outputs, dtype=torch.float64)
        self.judges: list[tuple[Tensor, ...]] = []

    def add(
        self, features: Tensor, targets: Tensor, weights: Tensor, folds: Tensor, judged: Tensor
    ) -> None:
        """Count some rows in, and keep those marked in `judged`."""
        inputs = self.basis[-1].addmm(features, self.basis[:-1]).double()
        for fold in folds.unique().tolist():
            own = folds == fold
            both = torch.cat([inputs[own], targets[own]], 1)
            self.moments[fold].addmm_(inputs[own].T * weights[own], both)
        self.judges.append((inputs[judged], targets[judged], weights[judged], folds[judged]))

    def solve(self, usual_penalty: float) -> tuple[Tensor, Tensor]:
        """Return the slopes with the bias last, and each judge's outputs from the other folds."""
        inputs, targets, weights, folds = map(torch.cat, zip(*self.judges, strict=True))
        whole, size = self.moments.sum(0), inputs.shape[1]

        def solved(moments: Tensor, penalty: float) -> Tensor:
            gram = moments[:, :size] + penalty * torch.eye(size)
            return moments[:, size:].cholesky_solve(torch.linalg.cholesky(gram))

        def trial(penalty: float) -> tuple[float, float, Tensor]:
            outputs = torch.empty_like(targets)
            for fold in folds.unique():
                slopes = solved(whole - self.moments[fold], penalty)
                outputs[folds == fold] = inputs[folds == fold] @ slopes
            return float(weights @ (outputs - targets).square().sum(1)), penalty, outputs

        trials = (trial(factor * usual_penalty) for factor in NEARBY)
        _, penalty, outputs = min(trials, key=lambda found: found[0])
        return self.basis @ solved(whole, penalty).to(self.basis.dtype), outputs
