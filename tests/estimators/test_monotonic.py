"""`monotonic_cst` holds everywhere, also where the data say otherwise."""

from copy import deepcopy

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import classifier, outputs, regressor
from scipy import sparse

from sktorch_tab import TabularClassifier, TabularRegressor, load, save, to_onnx

GRADES = pd.CategoricalDtype(list("edcba"), ordered=True)
SIGNS = {"income": -1, "wait": 1, "grade": 1, "count": 1, "noise": 0}
# Each from far below its training range to far above.
STEPS = {
    "income": np.r_[-1e6, np.linspace(-5, 5, 41), 1e6],
    "wait": pd.to_timedelta(np.arange(-5, 40), "h"),
    "grade": pd.Categorical(list("edcba"), dtype=GRADES),
    "count": np.arange(-2, 9),
    "day": pd.date_range("2019", "2023", periods=40),
}
pytestmark = pytest.mark.filterwarnings("ignore:.*drift")


def table(n_rows, seed):
    """The target wiggles in every constrained column."""
    rng = np.random.default_rng(seed)
    days, hours, grades = (rng.integers(top, size=n_rows) for top in (500, 30, 5))
    X = pd.DataFrame(
        {
            "income": np.where(rng.random(n_rows) < 0.05, np.nan, rng.normal(size=n_rows)),
            "wait": pd.to_timedelta(hours, "h"),
            "grade": pd.Categorical.from_codes(grades, dtype=GRADES),
            "count": rng.integers(6, size=n_rows),
            "noise": rng.normal(size=n_rows),
            "day": pd.Timestamp("2020") + pd.to_timedelta(days, "D"),
        }
    )
    y = (
        np.sin(3 * X["income"].fillna(0))
        + np.sin(hours)
        + grades % 2
        + days / 200 * (X["count"] % 2)
    )
    return X, (y + X["noise"] * X["income"].fillna(0)).to_numpy()


def assert_monotone(predict, signs):
    rows = table(12, 1)[0]
    rows["day"] += pd.to_timedelta(np.arange(12) % 2 * 600, "D")
    for name, sign in signs.items():
        if sign:
            steps = STEPS[name]
            grid = rows.iloc[np.repeat(range(12), len(steps))]
            found = predict(grid.assign(**{name: steps.take(np.tile(range(len(steps)), 12))}))
            rises = sign * np.diff(found.reshape(12, len(steps), -1)[..., -1], axis=1)
            assert rises.min() > -1e-5, name
            assert rises.max() > 0, name


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        TabularRegressor(monotonic_cst=SIGNS, n_members=3, random_state=0),
        TabularRegressor(
            monotonic_cst=SIGNS, n_members=2, effort="high", max_epochs=3, random_state=0
        ),
        regressor(monotonic_cst=SIGNS, loss="poisson"),
        regressor(monotonic_cst=SIGNS, loss="quantile", quantile=0.8, numeric_encoding="standard"),
        regressor(monotonic_cst=SIGNS | {"day": -1}, n_members=1),
        classifier(monotonic_cst=SIGNS | {"day": 1}),
    ],
    ids=["normal", "high", "poisson", "quantile", "single", "classifier"],
)
def test_no_violation(model, tmp_path):
    def target(y):
        return y > 1 if isinstance(model, TabularClassifier) else np.abs(y)

    (X, y), (X_new, y_new) = table(600, 0), table(200, 2)
    save(model.fit(X, target(y)), tmp_path / "model")
    X_new = X_new.assign(income=3 * X_new["income"], day=X_new["day"] + pd.Timedelta(days=200))
    refreshed = deepcopy(model).partial_fit(X_new, target(-y_new))
    for each in (model, load(tmp_path / "model"), refreshed):
        assert_monotone(lambda rows, each=each: outputs(each, rows), model.monotonic_cst)


@pytest.mark.slow
def test_no_violation_in_onnx(tmp_path):
    X, y = table(400, 0)
    model = classifier(monotonic_cst=SIGNS | {"day": 1}).fit(X, y > 1)
    to_onnx(model, tmp_path / "graph")
    session = onnxruntime.InferenceSession(tmp_path / "graph")

    def served(rows):
        spans = {"wait": rows["wait"], "day": rows["day"] - pd.Timestamp(0)}
        feed = {name: values.dt.total_seconds().to_numpy() for name, values in spans.items()}
        feed |= {name: rows[name].to_numpy(float) for name in ("income", "count", "noise")}
        return session.run(None, feed | {"grade": rows["grade"].to_numpy(object)})[1]

    np.testing.assert_allclose(served(X), model.predict_proba(X), atol=1e-5)
    assert_monotone(served, model.monotonic_cst)


@pytest.mark.quality
def test_constrained_columns_interact_with_all():
    X = np.random.default_rng(0).uniform(size=(4000, 3))
    y = X[:, 0] * X[:, 1] + (X[:, 0] > 0.6) * np.sin(6 * X[:, 2]) ** 2
    model = TabularRegressor(monotonic_cst=[1, 1, 0], random_state=0).fit(X[:3000], y[:3000])
    assert model.score(X[3000:], y[3000:]) > 0.95
    assert model.feature_importances_.min() > 0.05


@pytest.mark.quality
def test_a_thin_sparse_column():
    X = sparse.random_array((500, 20), density=0.03, rng=0, format="csr")
    model = regressor(monotonic_cst={3: -1}).fit(X, X[:, [3]].toarray().ravel())
    assert np.diff(model.predict(np.outer(np.linspace(0, 1, 9), np.arange(20) == 3))).max() <= 0


@pytest.mark.parametrize(
    ("constraints", "n_classes", "message"),
    [
        ({"shop": 1}, 2, "'shop', which was read as levels"),
        ({"age": 1}, 2, "'age', which is not a column"),
        ({"income": 2}, 2, "takes 1, -1 or 0"),
        ([1, 0], 2, "2 values for 7 columns"),
        ({"income": 1}, 3, "regressor or two classes"),
    ],
)
def test_what_is_refused(constraints, n_classes, message):
    X = table(90, 0)[0].assign(shop=list("abc") * 30)
    with pytest.raises(ValueError, match=f"monotonic_cst.*{message}"):
        classifier(monotonic_cst=constraints).fit(X, np.arange(90) % n_classes)
