"""The course of the target's level through the training span, apart from its seasons.

A network cannot tell a trend from the day of the year: in the rows that it sees, each pair of the
two occurs once. So it is given this course as an offset, and learns only what is left.
"""

import numpy as np

from sktorch_tab._inputs.tables.calendars import YEAR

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
    curvatures: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the level at each row, and that of each series at the end, by penalised least squares.

    The seasons and the `controls` are fitted too, only so that the level does not take them in.
    """
    weights, values = curvatures / curvatures.sum(), pulls / curvatures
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
