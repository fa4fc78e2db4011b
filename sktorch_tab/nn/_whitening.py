"""A matrix that makes numbers uncorrelated. Its last column is what is then added."""

import torch
from torch import Tensor

from sktorch_tab.nn._layers import full_precision

# Whitening leaves alone what has less than this share of a number's variance, or this deviation.
WHITENING_FLOOR, MIN_DEVIATION = 0.03, 0.25


def find_whitening(numbers: Tensor, weights: Tensor) -> Tensor:
    """Return the matrix for these numbers, (rows, numbers), that leaves each nearest to itself."""
    weights = weights / weights.sum()
    means = weights @ numbers
    deviations = (weights @ (numbers - means).square()).sqrt().clamp(min=MIN_DEVIATION)
    scaled = (numbers - means) / deviations
    variances, axes = torch.linalg.eigh(scaled.T * weights @ scaled)
    factors = ((1 + WHITENING_FLOOR) / (variances.relu() + WHITENING_FLOOR)).sqrt()
    matrix = axes * factors @ axes.T / deviations
    return torch.cat([matrix, -matrix @ means[:, None]], 1)


def whiten(whitening: Tensor, numbers: Tensor) -> Tensor:
    """Return `numbers`, of shape (numbers, rows), whitened."""
    matrix, shift = whitening.to(dtype=numbers.dtype).tensor_split([-1], 1)
    if numbers.dtype == torch.float64:  # Autocast leaves it alone.
        return shift.addmm(matrix, numbers)
    # Small differences between correlated numbers would not survive bfloat16.
    with full_precision(numbers):
        return shift.addmm(matrix, numbers)


def fold_whitening(whitening: Tensor, weight: Tensor, start: int) -> tuple[Tensor, Tensor]:
    """Return weights for numbers that are not whitened, and what the biases then lack.

    The numbers are the features from `start` on, which lie along the last axis of `weight`.
    """
    numbers, weight = slice(start, start + len(whitening)), weight.clone()
    product = weight[..., numbers] @ whitening.to(weight.dtype)
    weight[..., numbers] = product[..., :-1]
    return weight, product[..., -1]
