"""From a table's training rows and a network's held-out outputs to a `Forecast`."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, Self

import numpy as np
import pandas as pd

from sktorch_tab._forecasts.forecast import Forecast, Series
from sktorch_tab._forecasts.levels import HORIZONS, N_BUCKETS, REACH, LevelSearch, Residuals
from sktorch_tab._heads.head import Head, Outcome
from sktorch_tab._heads.numbers import Numbers
from sktorch_tab._inputs.evidence import Evidence
from sktorch_tab._inputs.rows import take
from sktorch_tab._inputs.tables.encoder import TableEncoder
from sktorch_tab._inputs.tables.keys import Key
from sktorch_tab._inputs.tables.numbers import NumberColumn
from sktorch_tab._inputs.tables.times import TimeColumn

MIN_TIMES, MIN_ROWS = 16, 48
# Members are judged on whole blocks of time, so that none can look a day's quirks up.
N_BLOCKS = 24
# The share of the rows that may lie before the span, as a mistyped year would.
STRAY_SHARE = 0.002
MAX_SERIES, MIN_ROWS_A_SERIES, MAX_PAIRED = 1000, 16, 3
MAX_LEVELLED_OUTPUTS = 16
# In multiples of the horizon that was tried: how soon the errors' variance may double, and how
# long it goes on growing.
DOUBLINGS, LONGEST = (1 / 8, 1 / 4, 1 / 2, 1, 2, 4), 50
MAX_ERRORS = 20_000


@dataclass(frozen=True)
class Timeline:
    """A table's main column of times, and the places of the numbers that depend on single days."""

    reading: int
    times: np.ndarray
    first: float
    last: float
    trends: list[int]  # Of all columns of times, and the main one's first.
    day_means: list[int]

    @classmethod
    def find(cls, encoder: TableEncoder, read: dict[int, Any]) -> Self | None:
        """Take the column that reaches latest, since the others may be birthdays."""
        clocks = {
            i: read[i] for i, column in encoder.used.items() if isinstance(column, TimeColumn)
        }
        usable = [
            i
            for i, t in clocks.items()
            if pd.Series(t).nunique() >= MIN_TIMES and np.isfinite(t).sum() >= MIN_ROWS
        ]
        if not usable:
            return None
        usable.sort(key=lambda i: -np.nanquantile(clocks[i], 0.9))
        times = clocks[usable[0]]
        trends = [encoder.numbers_of(encoder.readings[i])[0] for i in usable]
        by_day = [s for s in encoder.statistics if any(key.reading in clocks for key in s.keys)]
        day_means = [place for found in by_day for place in encoder.numbers_of(found)]
        first, last = np.nanquantile(times, STRAY_SHARE, method="lower"), np.nanmax(times)
        return (
            cls(usable[0], times, float(first), float(last), trends, day_means)
            if first < last
            else None
        )

    @property
    def ages(self) -> np.ndarray:
        """How long before the last time each row is, as a share of the span. A gap is oldest."""
        return np.nan_to_num((self.last - self.times) / (self.last - self.first), nan=1).clip(0, 1)

    def blocks(self) -> np.ndarray:
        """Return each row's block of time. They have about equal numbers of rows."""
        ages = self.ages
        return np.unique(np.quantile(ages, np.arange(1, N_BLOCKS) / N_BLOCKS)).searchsorted(ages)


def learn_forecast(
    timeline: Timeline,
    encoder: TableEncoder,
    read: dict[int, Any],
    head: Head,
    fixed: dict[int, float],
    rows: np.ndarray,
    at_end: Outcome,
    at_own_time: np.ndarray,
    clues: tuple[list[np.ndarray], list[np.ndarray]],
) -> Forecast:
    """Learn the levels and the errors from held-out outputs for `rows`, as if at two times.

    Outputs as if at the end leave the whole history of the level in the residuals. Outputs at the
    rows' own times leave only what the network's trend missed.
    """
    read = {
        place: take(values, rows)
        for place, values in read.items()
        if isinstance(values, np.ndarray)
    }
    zeros, ages = head.zeros(at_end.targets), timeline.ages[rows]
    bases = [
        _residuals(head, at_end, zeros),
        _residuals(head, replace(at_end, outputs=at_own_time), zeros),
    ]
    series = _best_series(encoder, read, timeline, ages, bases[0][0])
    search = LevelSearch(ages, series.of(read, len(rows)), len(series.known) + 1)
    levels = np.zeros((2, search.n_series, len(HORIZONS), head.n_outputs))
    for output, own in enumerate(zip(*bases, strict=True)):
        levels[..., output] = search.blend(*own, has_none=True)[:, :, -1]
    # A series that is new gets the usual level.
    levels[:, 0] = np.average(levels, 1, np.bincount(search.series, minlength=search.n_series))
    bucket = (timeline.last - timeline.first) / N_BUCKETS
    forecast = Forecast(
        reading=timeline.reading,
        last=timeline.last,
        fixed=fixed,
        series=series,
        times=timeline.last + HORIZONS * bucket,
        added=levels[0].clip(-head.largest_shift, head.largest_shift),
        factors=levels[1].clip(-1),
        zeros=np.zeros(head.n_outputs) if zeros is None else zeros,
    )
    if not isinstance(head, Numbers):
        return forecast
    errors, doubling = _forward_errors(head, search, bases[0], at_end, clues)
    return replace(
        forecast, errors=errors, widening=(doubling * REACH * bucket, LONGEST * REACH * bucket)
    )


def _residuals(head: Head, rows: Outcome, zeros: np.ndarray | None) -> list[Residuals]:
    pulls, curvatures = head.parabolas(rows, MAX_LEVELLED_OUTPUTS)
    sizes = None if zeros is None else np.maximum(rows.outputs - zeros, 0)
    return [
        Residuals(pulls[:, k], curvatures[:, k], None if sizes is None else sizes[:, k])
        for k in range(pulls.shape[1])
    ]


def _best_series(
    encoder: TableEncoder,
    read: dict[int, Any],
    timeline: Timeline,
    ages: np.ndarray,
    base: Residuals,
) -> Series:
    """Return the keys, none to two, under which the level differs most over time, beyond chance."""
    periods, limit = (
        np.minimum(ages * 6, 5).astype(int),
        min(MAX_SERIES, len(ages) // MIN_ROWS_A_SERIES),
    )
    noise = (base.pulls**2).sum() / base.curvatures.sum()

    def series(keys: list[Key]) -> Series:
        return Series(keys, np.unique(Series(keys, np.zeros(0)).cells(read, len(ages))))

    def gain(found: Series) -> float:
        numbers = found.of(read, len(ages))
        spans = pd.Series(periods).groupby(numbers).transform("nunique")
        # Groups that come and go, such as years, are no series.
        if len(found.known) > limit or spans.mean() < 0.6 * len(np.unique(periods)):
            return -np.inf
        sums, masses = (
            np.bincount(numbers * 6 + periods, v) for v in (base.pulls, base.curvatures)
        )
        return float((sums[masses > 0] ** 2 / masses[masses > 0] - 2 * noise).sum())

    singles = sorted(
        (series([key]) for key in _series_keys(encoder, read, limit)), key=gain, reverse=True
    )[:MAX_PAIRED]
    pairs = [series(a.keys + b.keys) for a, b in combinations(singles, 2)]
    return max([series([]), *singles, *pairs], key=gain)


def _series_keys(encoder: TableEncoder, read: dict[int, Any], limit: int) -> list[Key]:
    """Return a key for each column of levels or of whole numbers, which may name a series."""
    keys = []
    for place, column in encoder.used.items():
        if levels := column.known_levels():
            keys.append(Key(place, len(levels) + 1))
        elif isinstance(column, NumberColumn):
            values = np.unique(read[place])
            if 1 < len(values) <= limit and not (values % 1).any():
                keys.append(Key.between(place, (values[1:] + values[:-1]) / 2))
    return keys


def _forward_errors(
    head: Numbers,
    search: LevelSearch,
    bases: list[Residuals],
    at_end: Outcome,
    clues: tuple[list[np.ndarray], list[np.ndarray]],
) -> tuple[Any, float]:
    """Return models of the errors made from earlier cuts, and how soon their variance doubles."""
    places = search.ahead()
    some = np.random.default_rng(0).permutation(len(places[0]))[:MAX_ERRORS]
    rows, cuts, steps = (values[some] for values in places)
    outputs = at_end.outputs[rows]
    for output, base in enumerate(bases):
        added, factors = search.blend(base, has_none=False)[:, search.series[rows], cuts, steps]
        outputs[:, output] += added + (0 if base.sizes is None else factors * base.sizes[rows])
    made = Outcome(
        outputs, at_end.targets[rows], Evidence.of(len(rows), at_end.evidence.shares[rows], None)
    )
    sizes, horizons = np.abs(head.errors_of(made)).mean(1), HORIZONS[steps] / REACH

    def misfit(doubling: float) -> float:
        """Return minus the log likelihood of Laplace errors that grow so."""
        growth = np.sqrt(1 + horizons / doubling)
        return float(np.log((sizes / growth).mean() + 1e-300) + np.log(growth).mean())

    doubling = min(DOUBLINGS, key=misfit)
    numbers, codes = ([values[rows] for values in kind] for kind in clues)
    return head.error_models(made, (numbers, codes), np.sqrt(1 + horizons / doubling)), doubling
