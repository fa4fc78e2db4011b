"""Numbers, dates and spans that are written in many styles, and read back."""

import warnings
from itertools import product

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import regressor
from numpy.testing import assert_allclose, assert_array_equal
from stored_models import FIXTURES

from sktorch_tab import TabularRegressor, load, save, to_onnx
from sktorch_tab._tabular.columns.column import recognise
from sktorch_tab._tabular.columns.profile import Profile

SHARES = np.random.default_rng(0).random(300)
WHOLE = (SHARES * 900).astype(int) + 1


def column_of(values, name="c"):
    return pd.Series(list(values), name=name)


def readings(values, name="c"):
    return recognise(Profile(0, column_of(values, name)))


def read_back(values, kind):
    found = readings(values)
    # Where parsing merges texts that repeat, they are categories as well.
    assert [reading.kind for reading in found] in ([kind], ["levels", "number"]), values[0]
    return found[-1].read(column_of(values))


def seconds(times):
    return (times - pd.Timestamp(0)).total_seconds()


LABELS = ["{}", "${}", "₹ {}", "R$ {}", "CHF {}", "USD{}", "Rs. {}", "{} €", "{} zł", "{} SEK"]
LABELS += ["{}kg", "{} km/h", "{} m²", "{}°C", "{} sq ft", "{} %", "{}+", "{}+ users", "{}円"]
LABELS += ["{} m", "{} l/100km", "${}/month", "{} per hour"]
MARKS = [("", "."), (",", "."), (".", ","), ("\xa0", ","), ("'", "."), ("\u2019", "."), ("", ",")]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_numbers_come_back_from_any_style(seed):
    rng = np.random.default_rng(seed)
    for label, (group, mark) in product(LABELS, MARKS):
        numbers = (rng.normal(size=40) * 10 ** rng.uniform(0, 7, 40)).round(2)
        minus = rng.choice(["-{}", "\u2212{}"] + ["({})"] * ("+" not in label))
        marks = str.maketrans({",": group, ".": mark})
        texts = [label.format(f"{abs(v):,.2f}".translate(marks)) for v in numbers]
        texts = [
            minus.format(text) if v < 0 else text for v, text in zip(numbers, texts, strict=True)
        ]
        texts = [text.encode() for text in texts] if rng.random() < 0.2 else texts
        assert_array_equal(read_back(texts, "number"), numbers, err_msg=repr(texts[0]))


@pytest.mark.parametrize(
    ("write", "factor", "offset"),
    [
        (lambda v: f"${v / 100}M" if v > 99 else f"${v * 10}k", 1e4, 0),
        (lambda v: f"{v / 100}bn" if v > 99 else f"{v * 10}m", 1e7, 0),
        (lambda v: f"{v / 10} Mio. €".replace(".", ",", 1), 1e5, 0),
        (lambda v: f"{v / 10} Lakh", 1e4, 0),
        (lambda v: f"{v}k km", 1e3, 0),
        (lambda v: f"{v / 1000} kg" if v > 800 else f"{v} g", 1, 0),
        (lambda v: f"{v / 1000}km" if v > 800 else f"{v}m", 1, 0),
        (lambda v: f"{v / 1000} KB" if v > 800 else f"{v} B", 1, 0),
        (lambda v: f"{v} beds" if v > 9 else f"{v} Bed", 1, 0),
        (lambda v: f"{v}-{v + 4}", 1, 2),
        (lambda v: f"{v - 500} to {v - 499} °C", 1, -499.5),
        (lambda v: f"${v}\u2013{v + 2}K", 1e3, 1e3),
        (lambda v: f"£{v * 1000:,}.00 - £{v + 2}k", 1e3, 1e3),
        (lambda v: f"{v}.5-", -1, -0.5),
    ],
)
def test_magnitudes_units_and_ranges(write, factor, offset):
    assert_allclose(read_back(list(map(write, WHOLE)), "number"), WHOLE * factor + offset)


def test_later_units_are_converted_or_named():
    (reading,) = readings(f"{v} kg" for v in WHOLE)
    assert_allclose(reading.read(column_of(["500 g", "2k kg", "7", 8])), [0.5, 2000, 7, 8])
    with pytest.warns(UserWarning, match="'c' holds '5 km'"):
        assert np.isnan(reading.read(column_of(["5 km"]))).all()


@pytest.mark.parametrize("pair", [("{} kmpl", "{} km/kg"), ("${}", "€{}"), ("{}%", "{}")])
def test_mixed_units_warn(pair):
    with pytest.warns(UserWarning, match="'c' .* mixes the units"):
        assert_array_equal(read_back([pair[v % 2].format(v) for v in WHOLE], "number"), WHOLE)


@pytest.mark.parametrize(
    "write",
    [
        lambda i: f"C{i:05}",
        lambda i: f"store_{i}",
        lambda i: f"SKU{i}",
        lambda i: f"R{i}",
        lambda i: f"555-{1000 + i * 7}",
        lambda i: f"(415) 555-{1000 + i}",
        lambda i: f"415-555-{1000 + i}",
        lambda i: f"+1415555{1000 + i}",
        lambda i: f"415555{1000 + i}",
        lambda i: f"612 345 {100 + i}",
        lambda i: f"{10_000 + i * 31}-{i * 37 % 10_000:04}",
        lambda i: f"{i // 6 + 1}{'ABCDEF'[i % 6]}",
        lambda i: f"{1000 + i} {chr(65 + i % 26)}{chr(65 + i % 23)}",
        lambda i: f"{i // 17}-{i % 17}",
    ],
)
def test_unique_codes_stay_unused(write):
    frame = pd.DataFrame({"c": list(map(write, range(300))), "x": SHARES})
    assert "number" not in [reading.kind for reading in readings(frame["c"])]
    if " " not in write(0):
        assert regressor(max_epochs=1).fit(frame, SHARES).column_kinds_.encoding["c"] == "unused"


def test_digits_under_the_name_of_an_identifier_are_no_amount():
    assert [r.kind for r in readings(map(str, range(10_000, 10_300)), "order_id")] == ["levels"]


@pytest.mark.quality
@pytest.mark.parametrize("pattern", ["64{:03}", "{}B"])
def test_a_code_or_amount_is_read_both_ways(pattern, tmp_path):
    values = np.r_[np.arange(1200) % 60 * 10 + 10, 13:600:10, 17:600:10]
    frame, target = (
        pd.DataFrame({"c": map(pattern.format, values)}),
        values / 100 + 2 * (values % 20 == 0),
    )
    target += np.random.default_rng(0).normal(0, 0.05, len(target))  # Or rows would be copies.
    model = TabularRegressor(n_members=3, random_state=0).fit(frame, target)
    assert model.score(frame, target) > 0.95
    later = pd.DataFrame({"c": [*map(pattern.format, [15, 595, 20]), "", "X1", " 64030.0 "]})
    low, high, *_ = expected = model.predict(later)
    assert high > low + 1
    save(model, tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").predict(later), expected)
    if pattern.endswith("B"):
        with pytest.raises(ValueError, match="'c' is read both as codes and as amounts"):
            to_onnx(model, tmp_path / "graph")
        return
    to_onnx(model, tmp_path / "graph")
    session = onnxruntime.InferenceSession(tmp_path / "graph")
    assert_allclose(session.run(None, {"c": later["c"].to_numpy(object)})[0], expected, atol=1e-4)
    with pytest.warns(UserWarning, match="'c' holds '64,020'"):
        model.predict(pd.DataFrame({"c": ["64,020"]}))


@pytest.mark.parametrize("convert", [float, str])
def test_plain_numbers_for_percentages(convert):
    (narrow,) = readings(f"{5 + 20 * v:.1f}%" for v in SHARES)
    for plain in ([0.1, 0.2], [10, 20]):
        assert_allclose(narrow.read(column_of(map(convert, plain))), [10, 20])
    (wide,) = readings(f"{v:.1%}" for v in SHARES)
    for reading, plain in [(wide, [0.5]), (narrow, [0.1, 20]), (narrow, [900])]:
        with pytest.raises(ValueError, match="'c' held percentages in fit"):
            reading.read(column_of(map(convert, plain)))


DAYS = [m.join(o) for m in "/.-" for y in ("%Y", "%y") for o in [("%m", "%d", y), ("%d", "%m", y)]]
DAYS += ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%d-%b-%Y", "%d-%b-%y", "%d%b%Y", "%d%b%y"]
DAYS += ["%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%A, %d %B %Y"]
CLOCKS = {"": "D", " %H:%M": "min", " %H:%M:%S": "s", " %I:%M %p": "min", " %I:%M:%S %p": "s"}
CLOCKS |= {", %I%p": "h", " %H:%M:%S UTC": "s", "T%H:%M:%S+0000": "s", ":%H:%M:%S": "s"}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_dates_come_back_from_any_style(seed):
    rng = np.random.default_rng(seed)
    for day, (clock, unit) in product(DAYS, CLOCKS.items()):
        times = pd.to_datetime(rng.integers(5 * 10**8, 17 * 10**8, 40), unit="s").floor(unit)
        texts = times.strftime(day + clock)
        if rng.random() < 0.3:
            texts = texts.str.upper()
        if rng.random() < 0.3 and "%d%" not in day and "%m%" not in day:
            texts = texts.str.replace(r"(^|[-/])0(?=\d[-/])", r"\1", regex=True)
        assert_array_equal(read_back(texts, "time"), seconds(times), err_msg=texts[0])


@pytest.mark.parametrize("style", ["%b-%Y", "%B %Y", "%b. %Y", "%b%Y", "%Y-%b", "%Y %B", "%m/%Y"])
@pytest.mark.parametrize("case", [str, str.upper])
def test_a_month_is_read_as_its_first_day(style, case):
    months = pd.date_range("2014-05", periods=40, freq="MS")
    assert_array_equal(read_back(months.strftime(style).map(case), "time"), seconds(months))


@pytest.mark.parametrize("form", ["Lot-{year}", "Mayfair {year}", "{number}/{year}"])
def test_a_year_alone_makes_no_month(form):
    texts = [form.format(year=2000 + i % 20, number=1 + i % 40) for i in range(120)]
    with warnings.catch_warnings(action="ignore"):
        assert readings(texts)[0].kind != "time"


def test_compact_dates_may_arrive_as_numbers():
    days = pd.date_range("2020", periods=50)
    (reading,) = readings(days.strftime("%Y%m%d"))
    later = column_of([20200101, None])
    assert_array_equal(reading.read(later), [seconds(days)[0], np.nan])


@pytest.mark.parametrize(("first", "last"), [(1940, 1997), (1955, 2010), (1930, 2020)])
def test_two_digit_years_span_least(first, last):
    days = pd.date_range(str(first), str(last), freq="97D")
    with pytest.warns(UserWarning, match=f"'c' .* from {first} .* century is a guess"):
        (reading,) = readings(days.strftime("%d/%m/%y"))
    assert_array_equal(reading.read(column_of(days.strftime("%d/%m/%y"))), seconds(days))
    assert_array_equal(reading.read(column_of([days[0], "n/a"])), [seconds(days)[0], np.nan])


@pytest.mark.parametrize("word", ["now", "today"])
def test_the_clock_is_not_read(word):
    (reading,) = readings(pd.date_range("2020", periods=50).strftime("%Y-%m-%d"))
    with pytest.warns(UserWarning, match=f"'c' holds '{word}'"):
        assert np.isnan(reading.read(column_of([word]))).all()


@pytest.mark.parametrize(
    "write",
    [
        lambda h, m: f"{h:02}:{m:02}",
        lambda h, m: f"{h}:{m:02}:00.000",
        lambda h, m: f"{h % 12 or 12}:{m:02} {'AP'[h > 11]}M",
        lambda h, m: f"{h % 12 or 12}:{m:02}:00{'ap'[h > 11]}.m.",
        lambda h, m: f"{h}h {m}m" if h and m else f"{h}h" if h else f"{m}m",
        lambda h, m: f"{h} hrs and {m} mins",
        lambda h, m: f"PT{h}H{m}M",
        lambda h, m: str(pd.Timedelta(hours=h, minutes=m)),
    ],
)
def test_times_of_day_and_spans(write):
    minutes = (SHARES * 1440).astype(int)
    assert_array_equal(
        read_back([write(*divmod(int(m), 60)) for m in minutes], "duration"), minutes * 60
    )


def test_race_times_and_negative_spans():
    assert read_back(["58:10", "1:02:30"], "duration").tolist() == [3490, 3750]
    assert read_back(["-1 days +23:00:00", "-1h 30m"], "duration").tolist() == [-3600, -5400]


def test_format_1_reads_as_it_did():
    with warnings.catch_warnings(action="ignore"):
        price, share, born, *_ = load(FIXTURES / "v1/written.skops")._encoder.column_encoders
    with pytest.warns(UserWarning, match="counts as missing"):
        found = price.read(column_of(["€1,200.5", "5k", "(5)", "1-3", "USD 5", "5 kg", "5+"]))
    assert_array_equal(found, [1200.5, *[np.nan] * 6])
    assert share.read(column_of([0.5])) == [0.5]
    assert born.read(column_of(["01/01/60"])) == seconds(pd.to_datetime(["2060"]))
