"""Ridge regression on many features, with leave-one-group-out errors from a single fit.

With the Gram matrix K of the rows and H = inv(K + penalty * I), the dual coefficients are
a = H @ y. A fit without the rows g would have the errors inv(H[g, g]) @ a[g] on them (Pahikkala,
Boberg and Salakoski 2006). Those errors choose the penalty and the weights of the views.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn import functional

# These suit features whose squares sum to about one in each row, and a mean row weight of one.
PENALTIES = tuple(10 ** (power / 2) for power in range(-12, 5))
USUAL_PENALTY = 0.03
# The best penalty changes little with more rows, so `FoldedRidge` tries only these multiples.
PENALTY_FACTORS = (0.2, 1.0, 5.0)
# The square of the constant feature. It is large, so that the intercept is hardly penalised.
CONSTANT = 10.0
# The strength of the Gaussian priors on the logarithms of a view's weight and of the penalty.
VIEW_PRIOR = 1.0
PENALTY_PRIOR = 0.05
MAX_LOG_FACTOR = 8.0
MAX_EVALUATIONS = 20


@dataclass(frozen=True)
class Sample:
    """The weights of a regression's rows, and the groups that are left out together."""

    roots: Tensor  # The square roots of the weights, as a column.
    blocks: list[Tensor]  # For each group size, the row numbers, of shape (groups, size).

    @classmethod
    def of(cls, weights: np.ndarray, groups: np.ndarray) -> Sample:
        """Describe the rows. If all are in one group, they are left out one by one instead."""
        _, groups, counts = np.unique(groups, return_inverse=True, return_counts=True)
        sizes = counts[groups] if len(counts) > 1 else np.ones_like(groups)
        order = np.argsort(groups, kind="stable")
        blocks = [order[sizes[order] == size].reshape(-1, size) for size in np.unique(sizes)]
        roots = torch.from_numpy(np.sqrt(weights / weights.mean()))[:, None]
        return cls(roots, list(map(torch.from_numpy, blocks)))

    @property
    def n_groups(self) -> int:
        """The number of groups."""
        return sum(map(len, self.blocks))

    def weighted(self, gram: Tensor) -> Tensor:
        """Return the Gram matrix with the constant feature and the rows' weights applied."""
        return (gram.double() + CONSTANT) * self.roots * self.roots.T

    def left_out_errors(self, duals: Tensor, inverse_at: Callable[[Tensor], Tensor]) -> Tensor:
        """Return each row's weighted error without its group. `inverse_at` gives blocks of H."""
        errors = torch.empty_like(duals)
        for rows in self.blocks:
            block = inverse_at(rows)
            is_alone = rows.shape[1] == 1
            errors[rows] = duals[rows] / block if is_alone else block.inverse() @ duals[rows]
        return errors


def view_weights(grams: Tensor, priors: Tensor, targets: Tensor, sample: Sample) -> Tensor:
    """Return the weights of the views' Gram matrices that minimise the left-out error.

    The search starts from the best row of `priors`, and a Gaussian prior keeps it near there.
    """
    targets = targets * sample.roots
    n_views, n_rows = grams.shape[:2]
    starts = functional.pad(priors.double(), (0, 1), value=USUAL_PENALTY)
    strengths = starts.new_tensor([VIEW_PRIOR] * n_views + [PENALTY_PRIOR])
    # The rank counts independent targets: the centred one-hot labels of k classes have k - 1.
    n_values = sample.n_groups * max(1, int(torch.linalg.matrix_rank(targets.T @ targets)))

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
        loss = log_error(start * logs.exp()) + strengths @ logs.square() / n_values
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
    """Ridge regression for any targets and penalty, from one eigendecomposition of K."""

    def __init__(self, features: Tensor, sample: Sample) -> None:
        self.features = features
        self.sample = sample
        values, self.eigenvectors = torch.linalg.eigh(sample.weighted(features @ features.T))
        self.eigenvalues = values.clamp(min=0)
        self.penalty = USUAL_PENALTY

    def solve(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Choose the penalty. Return the coefficients, and each row's left-out outputs."""
        roots = self.sample.roots
        rotated = self.eigenvectors.T @ (targets * roots)
        trials = ((penalty, *self._trial(rotated, penalty)) for penalty in PENALTIES)
        self.penalty, duals, errors = min(trials, key=lambda trial: trial[2].square().sum())
        return self.coef(duals), targets - errors / roots

    def coef(self, duals: Tensor) -> Tensor:
        """Return the coefficients that these dual ones stand for, with the intercept last."""
        duals = duals * self.sample.roots
        coef = self.features.T @ duals.to(self.features.dtype)
        return torch.cat([coef, CONSTANT * duals.sum(0, keepdim=True).to(coef.dtype)])

    def basis(self) -> Tensor:
        """Return an orthonormal basis for the span of the rows, laid out like `coef`."""
        kept = self.eigenvalues > PENALTIES[0]
        return self.coef(self.eigenvectors[:, kept] * self.eigenvalues[kept].rsqrt())

    def _trial(self, rotated: Tensor, penalty: float) -> tuple[Tensor, Tensor]:
        scaled = self.eigenvectors / (self.eigenvalues + penalty)
        duals = scaled @ rotated
        return duals, self.sample.left_out_errors(
            duals, lambda rows: scaled[rows] @ self.eigenvectors[rows].mT
        )


class FoldedRidge:
    """Ridge regression in one pass over many rows, with coefficients in the span of `basis`.

    This is the Nyström approximation. Each fold accumulates its own X'X and X'y, so the fit
    without a fold comes from a subtraction, and cross-validation needs no second pass.
    """

    def __init__(self, basis: Tensor, n_outputs: int, n_folds: int) -> None:
        self.basis = basis
        size = basis.shape[1]
        self.moments = basis.new_zeros(n_folds, size, size + n_outputs, dtype=torch.float64)
        self.validation: list[list[Tensor]] = []

    def add(
        self,
        features: Tensor,
        targets: Tensor,
        weights: Tensor,
        folds: Tensor,
        is_validation: Tensor,
    ) -> None:
        """Accumulate a chunk of rows, and keep those that are for validation."""
        inputs = self.basis[-1].addmm(features, self.basis[:-1]).double()
        for fold in folds.unique().tolist():
            own = folds == fold
            both = torch.cat([inputs[own], targets[own]], 1)
            self.moments[fold].addmm_(inputs[own].T * weights[own], both)
        self.validation.append([x[is_validation] for x in (inputs, targets, weights, folds)])

    def solve(self, usual_penalty: float) -> tuple[Tensor, Tensor]:
        """Return the coefficients, and the out-of-fold outputs of the validation rows."""
        inputs, targets, weights, folds = map(torch.cat, zip(*self.validation, strict=True))
        whole = self.moments.sum(0)
        size = inputs.shape[1]

        def solved(moments: Tensor, penalty: float) -> Tensor:
            gram = moments[:, :size] + penalty * torch.eye(size, dtype=torch.float32)
            return moments[:, size:].cholesky_solve(torch.linalg.cholesky(gram))

        def trial(penalty: float) -> tuple[float, float, Tensor]:
            outputs = torch.empty_like(targets)
            for fold in folds.unique():
                coef = solved(whole - self.moments[fold], penalty)
                outputs[folds == fold] = inputs[folds == fold] @ coef
            return float(weights @ (outputs - targets).square().sum(1)), penalty, outputs

        trials = (trial(factor * usual_penalty) for factor in PENALTY_FACTORS)
        _, penalty, outputs = min(trials, key=lambda found: found[0])
        return self.basis @ solved(whole, penalty).to(self.basis.dtype), outputs
