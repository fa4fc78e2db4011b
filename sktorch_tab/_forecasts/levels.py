"""The level that a network's errors point to after the last training time.

Many simple rules are tried: a recent mean with some share of a damped trend. They are averaged by
how well they did from earlier cuts, which is steadier than taking the best.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

# The training span is cut into buckets. Rules are tried from each cut, up to `REACH` buckets ahead.
N_BUCKETS, REACH = 192, 24
CUTS = np.r_[np.linspace(0.4 * N_BUCKETS, N_BUCKETS - REACH // 3, 16).astype(int), N_BUCKETS]
HALF_LIVES, TREND_HALF_LIFE = (2, 4, 8, 16, 32, 64, 128), 48
TREND_SHARES = (0.0, 0.5, 1.0)
# In buckets. In all, a trend adds as much as it would undamped in this time.
DAMPING = 3 * REACH
# The horizons, in buckets, at which a level is stated. Those beyond `REACH` cannot be tried.
HORIZONS = np.r_[np.arange(REACH) + 0.5, REACH * 2.0 ** (np.arange(1, 9) / 2)]
# A rule whose loss is higher than the lowest by this share gets 1/e of the weight.
TEMPERATURE = 0.1


@dataclass(frozen=True)
class Residuals:
    """One output's loss around a network's value, as a parabola for each row."""

    pulls: np.ndarray  # Minus the slope.
    curvatures: np.ndarray
    sizes: np.ndarray | None  # The prediction, if a level may be a multiple of it.
    are_labels: bool = False


@dataclass(frozen=True)
class Rule:
    """A level for each series, cut and horizon, and its loss at each horizon that was tried."""

    levels: np.ndarray
    losses: np.ndarray
    is_factor: bool


class LevelSearch:
    """The rows' places: `ages` as shares of the span before its end, and `series` from 0."""

    def __init__(self, ages: np.ndarray, series: np.ndarray, n_series: int) -> None:
        self.buckets = np.minimum((1 - ages) * N_BUCKETS, N_BUCKETS - 1).astype(int)
        self.series, self.n_series = series, n_series

    def blend(self, base: Residuals) -> np.ndarray:
        """Return what to add and what to multiply by, of shape (2, series, cuts, horizons)."""
        # Neighbouring horizons share their evidence.
        nearness = np.exp(-3 * np.abs(np.log(HORIZONS[:REACH, None] / HORIZONS)))
        losses = np.array([rule.losses for rule in self._rules(base)]).clip(1e-300) @ nearness
        weights = np.exp(-np.minimum(losses / losses.min(0) - 1, 30) / TEMPERATURE)
        # Twice through the rules, since together they may not fit in memory.
        levels = np.zeros((2, self.n_series, len(CUTS), len(HORIZONS)))
        for rule, weight in zip(self._rules(base), weights / weights.sum(0), strict=True):
            levels[int(rule.is_factor)] += rule.levels * weight
        return levels

    def ahead(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the rows within reach of each earlier cut, that cut, and their horizon's place."""
        steps = self.buckets - CUTS[:-1, None]
        cuts, rows = np.nonzero((steps >= 0) & (steps < REACH))
        return rows, cuts, steps[cuts, rows]

    def _rules(self, base: Residuals) -> Iterator[Rule]:
        for is_factor in (False, True)[: 1 + (base.sizes is not None)]:
            unit = base.sizes if is_factor and base.sizes is not None else 1.0
            sums, own = (
                self._sums(base, unit),
                np.array([self._total(base.pulls), self._total(base.curvatures * unit)]),
            )
            for pulls, masses in [own, own.sum(1, keepdims=True)][: 1 + (self.n_series > 1)]:
                level, age, level_by_age, age_squared = _moments(pulls, masses, TREND_HALF_LIFE)
                slope = (level * age - level_by_age) / (age_squared - age**2 + 1)
                for half_life, share in product(HALF_LIVES, TREND_SHARES):
                    level, age, *_ = _moments(pulls, masses, half_life)
                    # A series that ended long ago has no trend to catch up on.
                    way = np.minimum(age, DAMPING)[..., None] - DAMPING * np.expm1(
                        -HORIZONS / DAMPING
                    )
                    yield self._judged(
                        level[..., None] + share * slope[..., None] * way, sums, is_factor
                    )

    def _sums(self, base: Residuals, unit: np.ndarray | float) -> np.ndarray:
        """Return the three terms of the loss of a level, for each series, cut and horizon."""
        flat = base.pulls**2 / np.maximum(base.curvatures, base.curvatures.mean())
        terms = np.array(
            [self._total(t) for t in (flat, base.pulls * unit, base.curvatures * unit**2)]
        )
        if base.are_labels:
            # The chance in single labels would make all rules look alike, so buckets are judged.
            terms[0] = terms[1] ** 2 / (terms[2] + 1e-300)
        return np.pad(terms, [(0, 0), (0, 0), (0, REACH)])[:, :, CUTS[:-1, None] + np.arange(REACH)]

    def _judged(self, levels: np.ndarray, sums: np.ndarray, is_factor: bool) -> Rule:
        tried, (flat, linear, square) = levels[:, :-1, :REACH], sums
        return Rule(levels, (flat - tried * (2 * linear - tried * square)).sum((0, 1)), is_factor)

    def _total(self, values: np.ndarray) -> np.ndarray:
        cells = self.series * N_BUCKETS + self.buckets
        return np.bincount(cells, values, self.n_series * N_BUCKETS).reshape(-1, N_BUCKETS)


def _moments(pulls: np.ndarray, masses: np.ndarray, half_life: float) -> tuple[np.ndarray, ...]:
    """Return each cut's fading means of the level, the age, their product and age squared."""
    ages = CUTS[:, None] - 0.5 - np.arange(N_BUCKETS)
    fading = np.where(ages > 0, 0.5 ** (np.abs(ages) / half_life), 0).T
    total = masses @ fading + 1e-9 * masses.mean() + 1e-300
    parts = (
        (pulls, fading),
        (masses, fading * ages.T),
        (pulls, fading * ages.T),
        (masses, fading * ages.T**2),
    )
    return tuple(values @ weights / total for values, weights in parts)
