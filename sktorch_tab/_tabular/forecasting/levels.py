"""The course of the target's level through the training span, apart from its seasons.

A network cannot tell a trend from the day of the year: in the rows that it sees, each pair of the
two occurs once. So it is given this course as an offset, and learns only what is left.

The level that a network's errors point to after the last training time.

Many simple rules are tried: a recent mean with some share of a damped trend. They are averaged by
how well they did from earlier cuts, which is steadier than taking the best.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from sktorch_tab._tabular.columns.calendars import YEAR

N_SHARED, N_OWN, N_SEASONS = 24, 4, 24
# Penalties, in the weight of the rows between two knots.
STIFFNESS, SEASON_PENALTY, CONTROL_PENALTY, OWN_PENALTY = 0.7, 0.005, 0.001, 0.05
MAX_CONTROLS = 48


def course(
    ages: np.ndarray,
    times: np.ndarray,
    series: np.ndarray,
    controls: np.ndarray,
    pulls: np.ndarray,
    hessians: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the level at each row, and that of each series at the end, by penalised least squares.

    The seasons and the `controls` are fitted too, only so that the level does not take them in.
    """
    weights, values = hessians / hessians.sum(), pulls / hessians
    masses = np.bincount(series, weights) + 1e-300
    means = np.bincount(series, weights * values) / masses
    trend, others = _hats(ages, N_SHARED), [_standardised(controls, series, weights)]
    penalties = [CONTROL_PENALTY] * others[0].shape[1]
    if np.nanmax(times) - np.nanmin(times) > YEAR:
        seasons = _hats(np.nan_to_num(times) % YEAR / YEAR, N_SEASONS)
        others.append(np.c_[seasons[:, 0] + seasons[:, -1], seasons[:, 1:-1]])
        penalties += [SEASON_PENALTY] * N_SEASONS
    basis = np.hstack([trend, *others])
    penalty = np.diag([1e-6] * (N_SHARED + 1) + penalties)
    bends = np.diff(np.eye(N_SHARED + 1), 2, axis=0)
    penalty[: N_SHARED + 1, : N_SHARED + 1] += STIFFNESS * bends.T @ bends
    centred = values - means[series]
    slopes = np.linalg.solve(
        basis.T * weights @ basis + penalty / N_SHARED, basis.T @ (weights * centred)
    )
    shared, end = trend @ slopes[: N_SHARED + 1], slopes[0]
    levels, ends = means[series] + shared, means + end
    if len(np.unique(series)) > 1:
        # Each series may follow the shared course more or less, and stray from it slowly.
        own, rest, size = _hats(ages, N_OWN), centred - basis @ slopes, shared.std() + 1e-12
        own, own_end = (
            np.c_[own, shared / size / 2],
            np.r_[_hats(np.zeros(1), N_OWN)[0], end / size / 2],
        )
        for rows in np.split(np.argsort(series, kind="stable"), np.bincount(series).cumsum()[:-1]):
            if len(rows):
                weighted = own[rows].T * weights[rows] / weights[rows].sum()
                gram = weighted @ own[rows] + OWN_PENALTY / N_OWN * np.eye(own.shape[1])
                found = np.linalg.solve(gram, weighted @ rest[rows])
                levels[rows] += own[rows] @ found
                ends[series[rows[0]]] += own_end @ found
    return levels, ends


def _hats(shares: np.ndarray, n_pieces: int) -> np.ndarray:
    """Return the basis of lines that bend at even steps from 0 to 1."""
    return np.maximum(1 - np.abs(shares[:, None] * n_pieces - np.arange(n_pieces + 1)), 0)


def _standardised(controls: np.ndarray, series: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the numbers and their squares, bounded and without each series' own mean."""
    bounded = np.tanh(controls[:, :MAX_CONTROLS].astype(np.float64) / 2)
    both = np.c_[bounded, bounded**2]
    totals = np.zeros((series.max() + 1, both.shape[1]))
    np.add.at(totals, series, both * weights[:, None])
    both -= (totals / (np.bincount(series, weights)[:, None] + 1e-300))[series]
    return both / (np.sqrt(weights @ both**2) + 0.02)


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
    hessians: np.ndarray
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
                np.array([self._total(base.pulls), self._total(base.hessians * unit)]),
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
        flat = base.pulls**2 / np.maximum(base.hessians, base.hessians.mean())
        terms = np.array(
            [self._total(t) for t in (flat, base.pulls * unit, base.hessians * unit**2)]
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
