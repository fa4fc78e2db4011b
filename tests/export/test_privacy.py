"""A saved model gives away no row."""

import re
import zipfile

import numpy as np
import pandas as pd
import pytest
from helpers import regressor

from sktorch_tab import TabularRegressor, save

FORMS = {
    "text": lambda names: names,
    "ordered": lambda names: pd.Categorical(names, ordered=True),
    "words": lambda names: [f"written by {name} for us" for name in names],
}


def people_in(path):
    with zipfile.ZipFile(path) as archive:
        stored = b"".join(map(archive.read, archive.namelist()))
    return {int(number) for number in re.findall(rb"person(\d+)x", stored.replace(b"\0", b""))}


@pytest.mark.parametrize(
    ("n_repeated", "n_single", "form", "n_duplicates", "embedding_dim"),
    [
        (100, 50, "text", 1, "auto"),
        (100, 50, "text", 1, 4),
        (100, 50, "text", 3, "auto"),
        (100, 50, "ordered", 1, "auto"),
        (100, 50, "words", 1, "auto"),
        (40, 40, "text", 1, "auto"),
        (5, 30, "text", 1, "auto"),
    ],
)
def test_no_category_of_one_row_is_stored(
    n_repeated, n_single, form, n_duplicates, embedding_dim, tmp_path
):
    rng = np.random.default_rng(0)
    repeated = np.arange(n_repeated)
    who = np.r_[repeated.repeat(2 + 5 * (repeated % 2)), 1000 + np.arange(n_single)]
    X = pd.DataFrame({"who": FORMS[form]([f"person{i}x" for i in who])})
    X["x"] = rng.normal(size=len(who))
    y = rng.normal(size=2000)[who] + 0.1 * rng.normal(size=len(who))
    rows = np.tile(np.arange(len(who)), n_duplicates)
    model = regressor(max_epochs=1, embedding_dim=embedding_dim).fit(X.iloc[rows], y[rows])
    save(model, tmp_path / "model")
    assert people_in(tmp_path / "model") == set(repeated)


@pytest.mark.quality
def test_intervals_hold_for_the_categories_of_one_row():
    rng = np.random.default_rng(0)
    who = rng.integers(800, size=6000)
    X = pd.DataFrame({"who": [f"person{i}x" for i in who], "x": rng.normal(size=6000)})
    y = 5 * rng.normal(size=800)[who] + X["x"].to_numpy() + rng.normal(size=6000)
    model = TabularRegressor(random_state=0).fit(X[:2000], y[:2000])
    low, high = model.predict_interval(X[2000:]).T
    is_covered = (low < y[2000:]) & (y[2000:] < high)
    counts = np.bincount(who[:2000], minlength=800)[who[2000:]]
    assert is_covered[counts == 1].mean() > 0.85
    assert is_covered[counts > 1].mean() > 0.85
