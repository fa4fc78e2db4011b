import numpy as np
import pandas as pd
import pytest
from helpers import classifier, mixed_frame, regressor
from numpy.testing import assert_allclose, assert_array_equal

from sktorch_tab import TabularRegressor

X, y = mixed_frame()


@pytest.fixture(scope="module")
def model():
    return TabularRegressor(random_state=0).fit(X, y)


@pytest.mark.slow
def test_a_gap_can_carry_signal():
    missing = np.arange(300) % 3 == 0
    frame = X[["size"]].mask(missing[:, None])
    assert classifier().fit(frame, missing).score(frame, missing) == 1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*drift")
def test_a_gap_at_predict_only_is_a_typical_value(model):
    assert_allclose(
        model.predict(X.assign(size=np.nan)), y - X["size"] + X["size"].median(), atol=0.2
    )
    assert_allclose(model.predict(X.assign(color=None)) - X["size"], 2 / 3, atol=0.7)


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["auto", "standard", "none"])
@pytest.mark.parametrize(
    ("constant", "later"),
    [
        (3.0, np.arange(300)),
        (np.nan, np.arange(300)),
        (None, X["color"]),
        ("a", X["color"]),
        (pd.Timestamp(0), pd.date_range("2020", periods=300)),
    ],
)
def test_a_constant_column_has_no_effect(constant, later, encoding):
    model = regressor(numeric_encoding=encoding).fit(X.assign(extra=constant), y)
    assert_array_equal(
        model.predict(X.assign(extra=later)), model.predict(X.assign(extra=constant))
    )


@pytest.mark.slow
def test_nothing_but_constants_predicts_the_mean():
    with pytest.warns(UserWarning, match="none of its columns"):
        model = regressor().fit(np.ones((300, 2)), y)
    assert_allclose(model.predict([[1, 5]]), y.mean(), atol=0.2)


@pytest.mark.parametrize("factor", [1e6, 1e300])
@pytest.mark.filterwarnings("ignore:.*drift")
def test_far_values_stop_at_the_edge(model, factor):
    for edge in (X["size"].min(), X["size"].max()):
        assert_allclose(
            model.predict(X.assign(size=edge * factor)), model.predict(X.assign(size=edge))
        )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*drift")
def test_far_values_stay_finite_without_the_edge():
    model = regressor(numeric_encoding="standard").fit(X, y)
    assert np.isfinite(model.predict(X.assign(size=1e300))).all()


def test_infinity(model):
    broken = X.assign(size=np.r_[np.inf, X["size"][1:]])
    for call in (lambda: regressor().fit(broken, y), lambda: model.predict(broken)):
        with pytest.raises(ValueError, match="'size' contains infinity"):
            call()


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["auto", "standard"])
@pytest.mark.parametrize(
    ("start", "step"), [(1_700_000_000_000_000_000, 1), (1e9, 1e-3), (0, 1e-200)]
)
def test_small_differences_survive(start, step, encoding):
    frame = pd.DataFrame({"x": start + step * X["count"]})
    assert (
        regressor(numeric_encoding=encoding).fit(frame, X["count"]).score(frame, X["count"]) > 0.95
    )


def test_numbers_that_arrive_as_text(model):
    assert_array_equal(model.predict(X.astype(str)), model.predict(X))
    with pytest.raises(ValueError, match="'size' should hold numbers, but holds '1,5'"):
        model.predict(X.assign(size="1,5"))
    with pytest.raises(ValueError, match="'size' held numbers in fit"):
        model.predict(X.assign(size=pd.Timestamp(0)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "write",
    [
        lambda v: f"{v}",
        lambda v: f"{v}".replace(".", ","),
        lambda v: f"{v:,.1f}",
        lambda v: f"{v:,.1f}".replace(",", "\xa0").replace("5", "\uff15"),
        lambda v: f" ${v:,.2f}",
        lambda v: f"{v:_.1f} €".replace(".", ",").replace("_", "."),
    ],
)
def test_numbers_written_as_text(write):
    numbers = pd.DataFrame({"price": np.where(X.index % 20, (np.abs(y) * 1000).round(1), np.nan)})
    texts = numbers.map(lambda v: "n/a" if np.isnan(v) else write(v))
    model = regressor().fit(texts, y)
    assert_array_equal(model.predict(texts), regressor().fit(numbers, y).predict(numbers))
    assert_array_equal(model.predict(numbers), model.predict(texts))
    with pytest.warns(UserWarning, match="'price' holds 'cheap'"):
        assert model.predict(pd.DataFrame({"price": ["cheap"]})) == pytest.approx(
            model.predict(texts[:1])
        )


@pytest.mark.parametrize(
    ("texts", "reading"),
    [
        ([f"{i}.5 {'kg' if i % 2 else 'km'}" for i in range(300)], "numbers .* mixes the units"),
        ([f"1,{200 + i}" for i in range(300)], "numbers, with '1,200' as 1200"),
        ([f"{i}.5" for i in range(299)] + ["ask"], "numbers, with 'ask' and the like as missing"),
        ([f"{i}.5" if i % 2 else "ask" for i in range(300)], "categories: it mixes numbers"),
    ],
)
def test_doubtful_numbers_warn(texts, reading):
    with pytest.warns(UserWarning, match=f"'price' holds text and was read as {reading}"):
        regressor().fit(pd.DataFrame({"price": texts}), y)
