"""From a table's training rows and a network's held-out outputs to a `Forecast`."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, Self

import numpy as np
import pandas as pd

from sktorch_tab._heads.head import Head, Predictions
from sktorch_tab._heads.intervals import ErrorModel
from sktorch_tab._heads.regression import RegressionHead
from sktorch_tab._tabular.columns.calendars import HOUR, YEAR, CalendarPart
from sktorch_tab._tabular.columns.numbers import NumberColumn
from sktorch_tab._tabular.columns.times import TimeColumn
from sktorch_tab._tabular.encoder import TableEncoder
from sktorch_tab._tabular.forecasting.forecast import Forecast, Series
from sktorch_tab._tabular.forecasting.levels import (
    HORIZONS,
    N_BUCKETS,
    REACH,
    LevelSearch,
    Residuals,
    course,
)
from sktorch_tab._tabular.target_encoding.groupings import Grouping
from sktorch_tab._utils.weights import SampleWeights

MIN_TIMES, MIN_ROWS = 16, 48
# Members are judged on whole blocks of time, so that none can look a day's quirks up.
N_BLOCKS = 24
# The share of the rows that may lie before the span, as a mistyped year would.
STRAY_SHARE = 0.002
MAX_SERIES, MIN_ROWS_A_SERIES, MAX_PAIRED = 1000, 16, 3
MAX_LEVELLED_OUTPUTS, N_PERIODS = 16, 6
# In multiples of the horizon that was tried: how soon the errors' variance may double, and how
# long it goes on growing.
DOUBLINGS, LONGEST = (1 / 8, 1 / 4, 1 / 2, 1, 2, 4), 50
MONTHLY = CalendarPart("day_of_month"), CalendarPart("last_of_month")
YEARS_FOR_HOLIDAYS, MONTHLY_EVIDENCE = 2, 3.0
MIN_FACTOR = 0.02
MAX_ERRORS = 20_000


@dataclass(frozen=True)
class Timeline:
    """A table's main column of times, and the places of the numbers that depend on single days."""

    column_index: int
    times: np.ndarray
    first: float
    last: float
    trends: list[int]  # Of all columns of times, and the main one's first.
    day_means: list[int]

    @classmethod
    def find(cls, encoder: TableEncoder, read: dict[int, Any]) -> Self | None:
        """Take the column that reaches latest, since the others may be birthdays."""
        clocks = {i: read[i] for i in read if isinstance(encoder.used[i], TimeColumn)}
        usable = [
            i
            for i, t in clocks.items()
            if pd.Series(t).nunique() >= MIN_TIMES and np.isfinite(t).sum() >= MIN_ROWS
        ]
        if not usable:
            return None
        usable.sort(key=lambda i: -np.nanquantile(clocks[i], 0.9))
        times = clocks[usable[0]]
        trends = [encoder.numbers_of(encoder.column_encoders[i])[0] for i in usable]
        by_day = [
            s for s in encoder.statistics if any(key.column_index in clocks for key in s.keys)
        ]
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


def learn_course(
    timeline: Timeline,
    encoder: TableEncoder,
    read: dict[int, Any],
    head: Head,
    rows: Predictions,
    numbers: np.ndarray,
) -> tuple[Series, np.ndarray, np.ndarray]:
    """Return the series, and offsets from the outputs of `rows`: for each row, and at the end."""
    ages, n_rows = timeline.ages, len(numbers)
    pulls, hessians = head.gradients_and_hessians(rows, MAX_LEVELLED_OUTPUTS)
    series = _best_series(encoder, read, ages, pulls[:, 0], hessians[:, 0])
    places = series.of(read, n_rows)
    controls = np.delete(numbers, [*timeline.trends, *timeline.day_means], axis=1)
    offsets, ends = (
        np.zeros((n_rows, head.n_outputs)),
        np.zeros((len(series.known) + 1, head.n_outputs)),
    )
    limit = head.largest_shift
    for _ in range(head.newton_steps):
        near = rows.outputs + offsets.clip(-limit, limit)
        for k, base in enumerate(_residuals(head, rows, near, None)):
            offsets[:, k], ends[:, k] = course(
                ages, timeline.times, places, controls, base.pulls, base.hessians
            )
    zeros = head.zeros(rows.targets)
    return (
        series,
        _with_factors(offsets.clip(-limit, limit), zeros),
        _with_factors(ends.clip(-limit, limit), zeros),
    )


def idle_monthly(timeline: Timeline, encoder: TableEncoder, rest: np.ndarray) -> list[int]:
    """Return the places of the monthly numbers, unless `rest` shows a cycle or there are years.

    With few months, the day of the month serves a network only to tell single days apart.
    """
    column = encoder.column_encoders[timeline.column_index]
    assert isinstance(column, TimeColumn)
    if timeline.last - timeline.first > YEARS_FOR_HOLIDAYS * YEAR:
        return []
    calendar = column.calendar(timeline.times)
    rows = {
        "rest": rest,
        "weekday": calendar.weekday,
        "day": calendar.day_of_month,
        "last": calendar.last_of_month,
    }
    # The rows of a day share its luck, so each day counts once.
    days = pd.DataFrame(rows).groupby((timeline.times - calendar.time_of_day) // HOUR).mean()
    values = days["rest"] - days.groupby("weekday")["rest"].transform("mean")
    by_day = values.groupby(days["day"].mask(days["last"] > 0, -1))
    squares = by_day.sum() ** 2 / by_day.size() / (values.var() + 1e-300)
    if squares.sum() > len(squares) + MONTHLY_EVIDENCE * (2 * len(squares)) ** 0.5:
        return []
    places = zip(encoder.numbers_of(column), column.views, strict=True)
    return [place for place, (view, _) in places if view in MONTHLY]


def _with_factors(levels: np.ndarray, zeros: np.ndarray | None) -> np.ndarray:
    """Where targets are amounts, what moves them about their level grows with that level."""
    # A low quantile of amounts may be zero, and then no level is a multiple of it.
    factors = 1 + levels / (np.inf if zeros is None else np.where(zeros < 0, -zeros, np.inf))
    return np.stack([np.maximum(factors, MIN_FACTOR), levels], 1)


def learn_forecast(
    timeline: Timeline,
    head: Head,
    fixed: dict[int, float],
    series: Series,
    ends: np.ndarray,
    places: tuple[np.ndarray, np.ndarray],
    at_end: Predictions,
    as_then: np.ndarray,
    covariates: tuple[list[np.ndarray], list[np.ndarray]],
) -> Forecast:
    """Learn the levels and the errors from held-out outputs as if at the end of the span.

    Those leave the whole history of the level in the residuals. `places` are their rows' ages and
    series, and `ends` each series' factor and offset on the network's outputs. `as_then` are the
    same outputs at the level of their own time.
    """
    zeros, search = head.zeros(at_end.targets), LevelSearch(*places, len(ends))
    bases = _residuals(head, at_end, as_then, zeros)
    blends = [search.blend(base) for base in bases]
    levels = np.zeros((2, len(ends), len(HORIZONS), head.n_outputs))
    levels[..., : len(blends)] = np.stack([blend[:, :, -1] for blend in blends], -1)
    levels[0] = levels[0].clip(-head.largest_shift, head.largest_shift)
    # A series that is new gets the usual level.
    sizes, ends = np.bincount(search.series, minlength=len(ends)), ends.copy()
    levels[:, 0], ends[0] = np.average(levels, 1, sizes), np.average(ends, 0, sizes)
    bucket = (timeline.last - timeline.first) / N_BUCKETS
    forecast = Forecast(
        column_index=timeline.column_index,
        last=timeline.last,
        fixed=fixed,
        series=series,
        times=timeline.last + HORIZONS * bucket,
        ends=ends,
        added=levels[0],
        factors=levels[1].clip(-1),
        zeros=np.zeros(head.n_outputs) if zeros is None else zeros,
    )
    if not isinstance(head, RegressionHead):
        return forecast
    errors, doubling = _forward_errors(head, search, bases, blends, at_end, covariates)
    if (years := (timeline.last - timeline.first) / YEAR) > 1:
        # The seasons took in one in `years` of each slow swing. That part is missing from the
        # errors that were measured, and comes on top of those in the future.
        doubling *= max((years - 1) / (years + 1), 1 / 3)
    return replace(
        forecast, errors=errors, widening=(doubling * REACH * bucket, LONGEST * REACH * bucket)
    )


def _residuals(
    head: Head, rows: Predictions, near: np.ndarray, zeros: np.ndarray | None
) -> list[Residuals]:
    """Return the parabolas around the outputs of `rows`, as measured `near` the targets."""
    pulls, hessians = head.gradients_and_hessians(replace(rows, outputs=near), MAX_LEVELLED_OUTPUTS)
    pulls += (
        hessians * (head.corrected(near) - head.corrected(rows.outputs))[:, :MAX_LEVELLED_OUTPUTS]
    )
    sizes = None if zeros is None else np.maximum(rows.outputs - zeros, 0)
    return [
        Residuals(
            pulls[:, k],
            hessians[:, k],
            None if sizes is None else sizes[:, k],
            head.is_classifier,
        )
        for k in range(pulls.shape[1])
    ]


def _best_series(
    encoder: TableEncoder,
    read: dict[int, Any],
    ages: np.ndarray,
    pulls: np.ndarray,
    hessians: np.ndarray,
) -> Series:
    """Return the keys, none to two, whose groups go their own ways most, beyond chance."""
    periods = np.minimum(ages * N_PERIODS, N_PERIODS - 1).astype(int)
    limit, total = min(MAX_SERIES, len(ages) // MIN_ROWS_A_SERIES), (pulls**2 / hessians).sum()

    def explained(cells: np.ndarray) -> tuple[float, int]:
        sums, masses = np.bincount(cells, pulls), np.bincount(cells, hessians)
        return (sums[masses > 0] ** 2 / masses[masses > 0]).sum(), int(np.count_nonzero(masses))

    def series(keys: list[Grouping]) -> Series:
        return Series(keys, np.unique(Series(keys, np.zeros(0)).cells(read, len(ages))))

    def gain(found: Series) -> float:
        numbers = found.of(read, len(ages))
        (over_time, n_cells), (steady, n_series) = map(
            explained, (numbers * N_PERIODS + periods, numbers)
        )
        # Groups that come and go, such as years, are no series.
        if n_series > limit or n_cells < 0.6 * n_series * len(np.unique(periods)):
            return -np.inf
        noise = (total - over_time) / max(len(ages) - n_cells, 1)
        return over_time - steady - 2 * noise * (n_cells - n_series)

    singles = sorted(
        (series([key]) for key in _series_keys(encoder, read, limit)), key=gain, reverse=True
    )[:MAX_PAIRED]
    pairs = [series(a.keys + b.keys) for a, b in combinations(singles, 2)]
    return max([series([]), *singles, *pairs], key=gain)


def _series_keys(encoder: TableEncoder, read: dict[int, Any], limit: int) -> list[Grouping]:
    """Return a key for each column of levels or of whole numbers, which may name a series."""
    keys = []
    for place in read:
        column = encoder.used[place]
        if levels := column.known_categories():
            keys.append(Grouping(place, len(levels) + 1))
        elif isinstance(column, NumberColumn):
            values = np.unique(read[place])
            if 1 < len(values) <= limit and not (values % 1).any():
                keys.append(Grouping.between(place, (values[1:] + values[:-1]) / 2))
    return keys


def _changes_quickly(values: np.ndarray, buckets: np.ndarray) -> bool:
    periods = buckets // (REACH // 3)
    means = np.bincount(periods, values) / np.maximum(np.bincount(periods), 1)
    return bool(means[periods].var() < values.var() / 8)


def _forward_errors(
    head: RegressionHead,
    search: LevelSearch,
    bases: list[Residuals],
    blends: list[np.ndarray],
    at_end: Predictions,
    covariates: tuple[list[np.ndarray], list[np.ndarray]],
) -> tuple[Any, float]:
    """Return models of the errors made from earlier cuts, and how soon their variance doubles."""
    places = search.ahead()
    some = np.random.default_rng(0).permutation(len(places[0]))[:MAX_ERRORS]
    rows, cuts, steps = (values[some] for values in places)
    outputs = at_end.outputs[rows]
    for output, (base, blend) in enumerate(zip(bases, blends, strict=True)):
        added, factors = blend[:, search.series[rows], cuts, steps]
        outputs[:, output] += added + (0 if base.sizes is None else factors * base.sizes[rows])
    made = Predictions(
        outputs,
        at_end.targets[rows],
        SampleWeights.of(len(rows), at_end.sample_weights.shares[rows], None),
    )
    sizes, horizons = np.abs(head.errors_of(made)).mean(1), HORIZONS[steps] / REACH

    def misfit(doubling: float) -> float:
        """Return minus the log likelihood of Laplace errors that grow so."""
        growth = np.sqrt(1 + horizons / doubling)
        return float(np.log((sizes / growth).mean() + 1e-300) + np.log(growth).mean())

    doubling = min(DOUBLINGS, key=misfit)
    # A clue that changes slowly would only tell which few periods happened to go badly.
    numbers, codes = (
        [values[rows] * _changes_quickly(values, search.buckets) for values in kind]
        for kind in covariates
    )
    # These errors come in long runs, in which a finer model would take luck for a shape.
    growth = np.sqrt(1 + horizons / doubling)
    return head.error_models(made, (numbers, codes), growth, ErrorModel.learn_coarse), doubling
