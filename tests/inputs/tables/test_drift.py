"""A column that drifted is named once, and an ordinary one never."""

import re
import warnings
from itertools import product

import numpy as np
import pandas as pd
import pytest
from helpers import regressor

from sktorch_tab import load, save

N = 600
RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "height": RNG.uniform(150, 200, N),
        "patchy": np.where(RNG.random(N) < 0.1, np.nan, RNG.normal(size=N)),
        "empty": np.where(RNG.random(N) < 0.9, np.nan, RNG.normal(size=N)),
        "color": RNG.choice(["red", "green", "blue"], N),
        "shop": [f"shop{i}" for i in RNG.integers(40, size=N)],
        "customer": [f"{i * 2654435761:x}" for i in RNG.integers(1, 150, N)],
        "term": RNG.choice(["spring-2020", "autumn-2020", "spring-2021"], N),
        "note": [" ".join(words) for words in RNG.choice(list("abcdefgh"), (N, 5))],
        "day": pd.to_datetime(RNG.integers(10**7, size=N), unit="s"),
        "order": RNG.permutation(N),
        "year": RNG.integers(2011, 2013, N),
    }
)
Y = RNG.normal(size=N)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("drift") / "model"
    save(regressor(max_epochs=1).fit(X, Y), path)
    return load(path)


def said(call, *arguments, **keywords):
    with warnings.catch_warnings(record=True, action="always") as caught:
        call(*arguments, **keywords)
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize(
    ("name", "values", "fault"),
    [
        ("height", np.nan, "missing"),
        ("height", X["height"] / 100, "far out of range"),
        ("height", X["height"] * 10, "far out of range"),
        ("patchy", np.nan, "missing"),
        ("patchy", -999, "far out of range"),
        ("color", None, "missing"),
        ("color", "N/A", "missing"),
        ("color", X["color"].str[0], "unseen"),
        ("shop", X["shop"].str[4:], "unseen"),
        ("note", "no such words", "unseen"),
        ("note", "", "missing"),
        ("day", pd.NaT, "missing"),
    ],
)
def test_a_broken_column_is_named(model, name, values, fault):
    broken = X.assign(**{name: values})
    (message,) = said(model.predict, broken)
    assert f"rows, column {name!r} is 100% {fault} (" in message
    assert not said(model.predict, broken[:10])


@pytest.mark.parametrize(
    ("name", "value", "fault"),
    [
        ("height", np.nan, "missing"),
        ("height", -999, "far out of range"),
        ("patchy", np.nan, "missing"),
        ("color", "mauve", "unseen"),
        ("shop", "head office", "unseen"),
    ],
)
def test_a_part_of_the_rows_is_enough(model, name, value, fault):
    (message,) = said(model.predict, X.assign(**{name: X[name].mask(X.index % 3 == 0, value)}))
    assert re.search(rf"column {name!r} is \d\d% {fault}", message)
    assert not said(model.predict, X.assign(**{name: X[name].mask(X.index % 20 == 0, value)}))


@pytest.mark.parametrize("n_names", [2, 50, 150])
def test_the_commonest_category_is_renamed(n_names):
    names = np.array(["".join(letters) for letters in product("ghijkl", repeat=3)])
    frame = pd.DataFrame({"c": np.where(X.index % 3, names[X.index // 3 % n_names], "home")})
    frame = pd.concat([frame, frame], ignore_index=True)
    model = regressor(max_epochs=1).fit(frame, np.r_[Y, Y + 1])
    (message,) = said(model.predict, frame.replace("home", "domestic"))
    assert "column 'c' is 33% unseen" in message


def test_a_fit_that_can_use_no_column_names_them():
    frame = pd.DataFrame({"ref": [f"R{i:05}" for i in range(N)], "same": 1, "none": np.nan})
    (message,) = said(regressor(max_epochs=1).fit, frame, Y)
    assert "none of its columns, ['ref', 'same', 'none']" in message
    assert not said(regressor(max_epochs=1).fit, frame.assign(x=X["height"]), Y)


def test_several_broken_columns_share_a_warning(model):
    (message,) = said(model.predict, X.assign(height=0, color="mauve"))
    assert "'height'" in message
    assert "'color'" in message


def test_later_rows_are_ordinary(model):
    later = X.assign(
        empty=np.nan,
        shop="shop99",
        customer=[f"{i * 2654435761:x}" for i in range(200, 200 + N)],
        term="autumn-2021",
        day=X["day"] + pd.Timedelta(days=20_000),
        order=X["order"] + 10**6,
        year=2030,
    )
    assert not said(model.predict, later)


def test_sorted_rows_are_ordinary(model):
    for name in X:
        assert not said(model.predict, X.sort_values(name, na_position="first")[:40])


def test_broken_validation_rows_are_named_once():
    fit = regressor(max_epochs=2).fit
    assert len(said(fit, X, Y, X_val=X.assign(height=np.nan), y_val=Y)) == 1


@pytest.mark.parametrize("change", [{"height": np.nan}, {"color": "mauve"}])
def test_partial_fit_says_it_once(change):
    model = regressor().partial_fit(X, Y)
    (message,) = said(model.partial_fit, X.assign(**change), Y)
    assert "partial_fit cannot learn" in message


def test_partial_fit_widens_what_is_usual():
    taller = X.assign(height=X["height"] * 10)
    model = regressor().partial_fit(X, Y)
    assert not said(model.partial_fit, taller, Y)
    assert not said(model.predict, taller)
    assert len(said(model.predict, X.assign(height=1e6))) == 1


def test_a_few_training_rows_do_not_show_what_is_usual():
    model = regressor(max_epochs=1).fit(X[:5], Y[:5])
    assert not said(model.predict, X.assign(height=np.nan))
