"""Reading text as a number loses nothing: texts that differ and repeat still differ as inputs."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import regressor
from numpy.testing import assert_allclose, assert_array_equal

from sktorch_tab import load, save, to_onnx

pytestmark = pytest.mark.filterwarnings("ignore:Column .* holds text")
WORDS = ["ask", "free", "none", ""]
FORMS = {
    "versions": lambda i: f"{3 + i // 30}.{i % 30 + 1}",
    "at least": lambda i: f"{i // 2}{'+' * (i % 2)}",
    "ranges": lambda i: f"{40 - i % 4 + i // 4}-{50 + i % 4 + i // 4}",
    "flats": lambda i: f"{i // 2 + 1}{'ab'[i % 2]}",
    "magnitudes": lambda i: f"{i // 2 + 1}k" if i % 2 else f"{i // 2 + 1}000",
    "units": lambda i: f"{i // 2 + 1} {['kg', 'km'][i % 2]}",
    "currencies": lambda i: f"{'$€'[i % 2]}{i // 2 * 45:,}.50",
    "words": lambda i: WORDS[i] if i < 4 else f"({i},5 €)",
    "durations": lambda i: WORDS[i] if i < 2 else f"{i // 6}h {i % 6 * 10}m",
}


def table(form, n_texts, seed=0):
    rng = np.random.default_rng(seed)
    which = rng.permutation(np.arange(6 * n_texts) % n_texts)
    frame = pd.DataFrame({"c": [form(int(i)) for i in which]})
    return frame, rng.normal(size=n_texts)[which] + rng.normal(size=len(which))


def fitted(X, y, **parameters):
    return regressor(max_epochs=1, n_members=2, **parameters).fit(X, y)


def kind(texts):
    y = np.random.default_rng(0).normal(size=len(texts))
    return fitted(pd.DataFrame({"c": texts}), y).column_kinds_["kind"].item()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("form", FORMS)
def test_texts_that_repeat_stay_apart(form, seed):
    fewest, most = [(5, 12), (12, 21), (25, 60)][seed]
    X, y = table(FORMS[form], np.random.default_rng(seed).integers(fewest, most), seed)
    distinct = X.drop_duplicates()
    assert len(set(fitted(X, y).predict(distinct).round(9))) == len(distinct)


@pytest.mark.parametrize("n_texts", [4, 19, 20, 40])
@pytest.mark.parametrize("rare", [["more than 8"] * 2, ["1+ cars"] * 2, ["98 cars", "99 cars"]])
def test_two_rare_rows_do_not_change_the_kind(n_texts, rare):
    texts = [f"{i % n_texts} cars" for i in range(200)]
    assert kind(texts) == kind(texts + rare) == ("levels" if n_texts <= 20 else "number")


@pytest.mark.parametrize("write", ["{} kg".format, "{}h 30m".format, "{}b".format])
def test_the_number_comes_as_well(write):
    numbers = np.tile([1, 2, 4, 5, 7, 8], 40)
    X = pd.DataFrame({"c": [*map(write, numbers), "9a"]})
    y = np.r_[numbers, 9] + np.random.default_rng(0).normal(0, 0.3, len(X))
    model = regressor(max_epochs=20).fit(X, y)
    assert model.column_kinds_["kind"].item() == "levels"
    low, high = model.predict(pd.DataFrame({"c": [write(3), write(6)]}))
    assert high > low + 0.5


def test_a_constrained_column_uses_its_number_alone():
    X, y = table(FORMS["at least"], 8)
    model = fitted(X, y, monotonic_cst={"c": 1})
    assert model.column_kinds_["kind"].item() == "number"
    three, more = model.predict(pd.DataFrame({"c": ["3", "3+"]}))
    assert three == more


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_files_and_graphs_agree_also_on_new_texts(form, tmp_path):
    X, y = table(lambda i: FORMS[form](i + (i > 7)), 17)
    model = fitted(X, y)
    new = [] if form == "durations" else [FORMS[form](8), "7", "9-2"]
    later = pd.DataFrame({"c": [*X["c"].unique(), *new, "", "other"]})
    save(model, tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").predict(later), model.predict(later))
    to_onnx(model, tmp_path / "graph")
    session = onnxruntime.InferenceSession(tmp_path / "graph")
    (served,) = session.run(None, {"c": later["c"].to_numpy(object)})
    assert_allclose(served, model.predict(later), atol=1e-4)


def test_words_among_dates_stay_apart(tmp_path):
    words = ["never", "pending", None]
    days = pd.date_range("2020", periods=200).strftime("%d %b %Y")
    X = pd.DataFrame({"c": [*days, *words * 20]})
    model = fitted(X, np.random.default_rng(0).normal(size=len(X)))
    assert model.column_kinds_["kind"].item() == "time"
    save(model, tmp_path / "model")
    assert len(set(load(tmp_path / "model").predict(pd.DataFrame({"c": words})))) == 3
    assert model.predict({"c": days[0]}) == pytest.approx(model.predict(X)[0], abs=1e-5)
    with pytest.raises(ValueError, match="'c' holds words such as 'never'"):
        to_onnx(model, tmp_path / "graph")
