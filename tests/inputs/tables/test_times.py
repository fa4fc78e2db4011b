import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import regressor
from numpy.testing import assert_allclose

from sktorch_tab import TabularRegressor

SECONDS = np.random.default_rng(0).integers(0, 3 * 365 * 86_400, 1500)
TIMES = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(SECONDS, "s"))
DAYS = TIMES.dt.floor("D")


def frame_of(values):
    return pd.DataFrame({"t": values})


@pytest.mark.quality
@pytest.mark.parametrize(
    "target",
    [SECONDS / 1e7, TIMES.dt.hour > 11, TIMES.dt.day_of_week > 4, TIMES.dt.month.isin([6, 7, 8])],
    ids=["trend", "day", "week", "year"],
)
def test_trend_and_cycles(target):
    model = TabularRegressor(n_members=3, random_state=0).fit(frame_of(TIMES[:1200]), target[:1200])
    assert model.score(frame_of(TIMES[1200:]), target[1200:]) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    "convert",
    [
        lambda t: t.dt.tz_localize("UTC"),
        lambda t: t.dt.as_unit("ns"),
        lambda t: t.dt.as_unit("s"),
        lambda t: t.astype("timestamp[ms][pyarrow]"),
        lambda t: t.astype(object),
        lambda t: t.astype(str),
        lambda t: " " + t.astype(str).str.replace(" ", "\xa0"),
        lambda t: t.dt.tz_localize("UTC").dt.tz_convert("Europe/Paris").astype(str),
    ],
)
def test_the_same_instant_in_any_form(convert):
    times = TIMES.mask(TIMES.index % 30 == 7)
    model = regressor().fit(frame_of(times), TIMES.dt.hour)
    expected, converted = model.predict(frame_of(times)), frame_of(convert(times))
    assert_allclose(model.predict(converted), expected)
    assert_allclose(regressor().fit(converted, TIMES.dt.hour).predict(converted), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    "dates",
    [
        frame_of(DAYS.dt.date),
        frame_of(DAYS.dt.to_period("D")),
        frame_of(DAYS.astype("date32[pyarrow]")),
        pl.DataFrame({"t": DAYS.dt.date.tolist()}),
        *(
            frame_of(DAYS.dt.strftime(style))
            for style in ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y"]
        ),
    ],
)
def test_dates_in_any_form(dates):
    expected = regressor().fit(frame_of(DAYS), SECONDS).predict(frame_of(DAYS))
    assert_allclose(regressor().fit(dates, SECONDS).predict(dates), expected)


@pytest.mark.parametrize("dtype", ["timedelta64[ns]", "duration[s][pyarrow]", object])
def test_durations(dtype):
    spans = frame_of(pd.to_timedelta(SECONDS, "s"))
    model = regressor().fit(spans.astype(dtype), SECONDS)
    assert model.column_kinds_.loc["t", "kind"] == "duration"
    assert model.score(spans, SECONDS) > 0.98


def test_day_or_month_first_is_a_warning():
    dates = frame_of(DAYS[DAYS.dt.day <= 12].dt.strftime("%d/%m/%Y"))
    with pytest.warns(UserWarning, match="'t'.*day and month may be the other way round"):
        regressor().fit(dates, np.arange(len(dates)))


@pytest.mark.parametrize(
    ("later", "message"),
    [
        (TIMES, "time zone Asia/Tokyo in fit"),
        (TIMES.astype(str), "time zone"),
        (SECONDS, "held times in fit"),
        (["soon"], "now holds 'soon'"),
    ],
)
def test_times_that_cannot_be_matched(later, message):
    model = regressor(max_epochs=1).fit(frame_of(TIMES.dt.tz_localize("Asia/Tokyo")), SECONDS)
    with pytest.raises(ValueError, match=message):
        model.predict(frame_of(later))


@pytest.mark.quality
def test_particular_days_are_learnt():
    rng = np.random.default_rng(0)
    days = rng.integers(0, 200, 5000)
    times, target = (
        frame_of(pd.to_datetime(days * 24 + rng.integers(0, 24, 5000), unit="h")),
        rng.normal(size=200)[days],
    )
    assert regressor().fit(times[:4000], target[:4000]).score(times[4000:], target[4000:]) > 0.9
