import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import regressor
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import TimeSeriesSplit

from sktorch_tab import TabularRegressor, load, save, to_onnx
from sktorch_tab._tabular.columns.calendars import CYCLES, Calendar, Clock

DAYS = pd.Series(pd.date_range("2012", "2019-12-31"))
HOURS = pd.Series(pd.date_range("2021", "2022-03", freq="h", tz="America/New_York"))


def frame_of(values):
    return pd.DataFrame({"t": values})


def seconds_of(times):
    return pd.DatetimeIndex(times).as_unit("s").asi8.astype(float)


def test_the_parts_are_those_of_pandas():
    times = pd.DatetimeIndex(np.arange("1590", "2410", 82_801, dtype="M8[s]"))
    calendar = Calendar(seconds_of(times))
    expected = {
        "time_of_day": 3600 * times.hour + 60 * times.minute + times.second,
        "weekday": times.day_of_week,
        "day_of_month": times.day - 1,
        "last_of_month": times.is_month_end,
        "month": times.month - 1,
        "day_of_year": times.day_of_year - 1 + (~times.is_leap_year & (times.month > 2)),
    }
    for part, values in expected.items():
        assert_array_equal(getattr(calendar, part), values, err_msg=part)
    turn = calendar.year_cosine + 1j * calendar.year_sine
    assert_allclose(turn, np.exp(2j * np.pi * calendar.day_of_year / 366), atol=1e-6)


def test_a_gap_has_no_parts():
    assert np.isnan([getattr(Calendar(np.array([np.nan])), part) for part in CYCLES]).all()


@pytest.mark.parametrize(
    "zone",
    ["Europe/London", "Australia/Lord_Howe", "Asia/Kolkata", "dateutil/US/Pacific", "+03:00"],
)
def test_a_clock_shows_local_time(zone):
    times = pd.date_range("1960", "2030", freq="7h", tz="UTC").tz_convert(zone)
    clock = Clock.learn(times.tz, seconds_of(times)[0])
    edges = np.add.outer([change for change in clock.changes if change < 2e9], [-1, 0]).ravel()
    times = times.append(pd.to_datetime(edges, unit="s", utc=True).tz_convert(zone))
    local = times.tz_localize(None)
    assert_array_equal(clock.local(seconds_of(times)), seconds_of(local))


@pytest.mark.quality
@pytest.mark.parametrize(
    "special",
    [
        DAYS.dt.day.isin([15, 25]),
        DAYS.dt.is_month_end,
        (DAYS.dt.month == 12) & (DAYS.dt.day == 25),
        (DAYS.dt.month == 11) & (DAYS.dt.day_of_week == 3) & DAYS.dt.day.between(22, 28),
    ],
    ids=["paydays", "last of the month", "25 December", "fourth Thursday of November"],
)
def test_special_days_stand_out_in_a_year_left_out(special):
    target = special + np.random.default_rng(0).normal(0, 0.05, len(DAYS))
    test = DAYS.dt.year == 2016
    model = TabularRegressor(random_state=0).fit(frame_of(DAYS[~test]), target[~test])
    predicted = model.predict(frame_of(DAYS[test]))
    assert predicted[special[test]].min() > 0.5 > predicted[~special[test]].max()


@pytest.fixture(scope="module")
def opening_hours():
    is_open = HOURS.dt.hour.between(9, 16).astype(float)
    return regressor().fit(frame_of(HOURS[::5]), is_open[::5])


@pytest.mark.slow
def test_opening_hours_follow_daylight_saving(opening_hours):
    assert_array_equal(opening_hours.predict(frame_of(HOURS)) > 0.5, HOURS.dt.hour.between(9, 16))


@pytest.mark.parametrize("zone", ["UTC", "Asia/Tokyo"])
def test_the_same_instant_in_another_zone(opening_hours, zone):
    elsewhere = opening_hours.predict(frame_of(HOURS.dt.tz_convert(zone)))
    assert_array_equal(elsewhere, opening_hours.predict(frame_of(HOURS)))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [object, "timestamp[s, tz=America/New_York][pyarrow]"])
def test_a_zone_in_any_form(opening_hours, dtype):
    times = frame_of(HOURS[::5]).astype(dtype)
    model = regressor().fit(times, HOURS[::5].dt.hour.between(9, 16).astype(float))
    assert_allclose(model.predict(times), opening_hours.predict(frame_of(HOURS[::5])))


def test_the_clock_is_saved(opening_hours, tmp_path):
    save(opening_hours, tmp_path / "model")
    X = frame_of(HOURS)
    assert_array_equal(load(tmp_path / "model").predict(X), opening_hours.predict(X))


@pytest.mark.slow
@pytest.mark.parametrize("zone", ["UTC", "Asia/Tokyo", "America/New_York"])
def test_onnx_has_the_same_calendar(zone, tmp_path):
    times = pd.Series(pd.date_range("2019", "2023", freq="3h", tz=zone))
    target = times.dt.hour + times.dt.day + times.dt.month + 9 * times.dt.is_month_end
    model = regressor().fit(frame_of(times[::7]), target[::7])
    assert model.column_kinds_.loc["t", "encoding"].endswith("holidays")
    far = pd.DatetimeIndex(np.arange("1700", "2500", 9_999_991, dtype="M8[s]"), tz="UTC")
    seconds = np.r_[seconds_of(times), seconds_of(far), np.nan]
    X = frame_of(pd.DatetimeIndex(seconds.astype("M8[s]"), tz="UTC"))
    to_onnx(model, tmp_path / "model.onnx")
    served = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"t": seconds})
    assert_allclose(served[0].ravel(), model.predict(X), atol=1e-3, equal_nan=False)
    for row in [*range(0, len(X), 499), len(X) - 1]:
        assert_allclose(model.predict(X[row : row + 1]), served[0].ravel()[row], atol=1e-3)


@pytest.mark.parametrize(
    ("times", "words"),
    [
        (pd.date_range("2020", periods=100, freq="h"), "time of day"),
        (pd.date_range("2020", periods=25), "weekday"),
        (pd.date_range("2020", periods=60, freq="W"), "day of month, last of month, {yearly}"),
        (pd.date_range("2020", periods=60, freq="MS"), "weekday, {yearly}"),
    ],
)
@pytest.mark.parametrize("parameters", [{}, {"cv": TimeSeriesSplit(2)}])
def test_only_parts_that_vary_and_come_round(times, words, parameters):
    model = regressor(max_epochs=1, **parameters).fit(frame_of(times), np.arange(len(times)))
    expected = "scaled value, " + words.format(yearly="month, day of year, year cycle")
    assert model.column_kinds_.loc["t", "encoding"] == expected
