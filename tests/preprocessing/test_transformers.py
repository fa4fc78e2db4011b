import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline

from sktorch_tab import ColorNormalizer, Log10Scaler, RareLevelLumper


def column(*values, dtype=None):
    return pd.DataFrame({"c": pd.Series(values, dtype=dtype)})


def listed(frame):
    return [None if pd.isna(value) else value for value in frame["c"]]


@pytest.mark.parametrize(
    "text",
    [
        "Blue White",
        " blue-white ",
        "BLUE / _WHITE",
        "blue\u2013white",
        "\uff22lue\xa0white",
        "blue\twhite",
    ],
)
def test_one_spelling(text):
    assert listed(ColorNormalizer().fit_transform(column(text))) == ["blue_white"]


@pytest.mark.parametrize("dtype", [object, "str", "string", "category"])
def test_gaps_and_blanks_are_missing(dtype):
    colors = column("Red", None, " ", dtype=dtype)
    assert listed(ColorNormalizer().fit_transform(colors)) == ["red", None, None]
    assert listed(RareLevelLumper().fit_transform(colors)) == ["Red", None, None]


def test_synonyms_take_any_spelling_and_do_not_chain():
    normalizer = ColorNormalizer(synonyms={"Pale Yellow": "Yellow", "yellow": "gold"})
    assert listed(normalizer.fit_transform(column("pale-yellow", "YELLOW"))) == ["yellow", "gold"]


def test_contradictory_synonyms_are_refused():
    with pytest.raises(ValueError, match="both 'a' and 'b'"):
        ColorNormalizer(synonyms={"Red": "a", "RED": "b"}).fit(column("red"))


@pytest.mark.parametrize(
    ("parameters", "kept"),
    [
        ({"n_levels": 1}, ["a"]),
        ({"n_levels": 2}, ["a", "b", "c"]),
        ({"min_frequency": 3}, ["a"]),
        ({"min_frequency": 0.25}, ["a", "b", "c"]),
    ],
)
def test_levels_kept(parameters, kept):
    lumper = RareLevelLumper(**parameters).fit(column(*"aaabbccd", None, None))
    assert listed(lumper.transform(column(*"abcdz"))) == [
        c if c in kept else "other" for c in "abcdz"
    ]


def test_lumped_numbers_match_by_value():
    lumper = RareLevelLumper(n_levels=1, other_level="rest").fit(column(7, 7, 8))
    assert listed(lumper.transform(column(7.0, np.nan, 8.0))) == ["7", None, "rest"]


def test_real_colors(data_folder):
    colors = pd.read_csv(data_folder / "stars.csv")[["Color"]]
    lumped = make_pipeline(ColorNormalizer(), RareLevelLumper()).fit_transform(colors)
    expected = {
        "red": 112,
        "blue": 56,
        "blue_white": 41,
        "other": 13,
        "white": 10,
        "yellow_white": 8,
    }
    assert lumped["Color"].value_counts().to_dict() == expected


def test_zero_stays_below_every_positive_value_and_inverts():
    scaler = Log10Scaler().fit(column(0, 0.01, 100))
    values = column(0, 1e-9, 0.005, 0.01, 100, np.nan)
    logs = scaler.transform(values)
    assert_allclose(logs["c"][[0, 3, 4, 5]], [-3, -2, 2, np.nan])
    assert (np.diff(logs["c"][:5]) > 0).all()
    assert_allclose(scaler.inverse_transform(logs), values, rtol=1e-6)


@pytest.mark.parametrize(
    ("value", "message"),
    [(-1, "Negative values in data.*'c'"), (np.inf, "'c' contains infinity"), ("x", "'c'.*'x'")],
)
def test_what_has_no_logarithm(value, message):
    with pytest.raises(ValueError, match=message):
        Log10Scaler().fit(column(1.0)).transform(column(value))


def test_polars_in_and_out():
    normalizer = ColorNormalizer().set_output(transform="polars")
    assert normalizer.fit_transform(pl.DataFrame({"c": ["A b", None]}))["c"].to_list() == [
        "a_b",
        None,
    ]


@pytest.mark.slow
def test_transformers_do_not_import_torch():
    code = "import sys; from sktorch_tab import Log10Scaler; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
