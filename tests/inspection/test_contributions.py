import numpy as np
import pandas as pd
import pytest
import torch
from helpers import mixed_frame, regressor
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit
from stored_models import CASES, FIXTURES

from sktorch_tab import TabularRegressor, load
from sktorch_tab._tabular.nn.first_layer import TableNetwork
from sktorch_tab.nn import EmbeddingMLP

STORED = [
    file
    for file in sorted(FIXTURES.glob("v*/*.skops"))
    if file.stem in CASES and hasattr(CASES[file.stem][0], "predict_contributions")
]
RISING = {"places": [1], "signs": [1], "knots": [[-1, 0, 1]], "directions": [1], "n_units": 4}


def sums(frame):
    has_levels = frame.columns.nlevels > 1
    return frame.T.groupby(level=0, sort=False).sum().T if has_levels else frame.sum(axis=1)


@pytest.fixture(scope="module")
def additive():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.normal(size=1000), "b": rng.uniform(-2, 2, 1000), "same": 1.0})
    X["shop"], X["note"] = rng.choice(list("xyz"), 1000), rng.choice(["good", "bad"], 1000)
    truth = pd.DataFrame(
        {"a": 2 * X["a"], "b": X["b"] ** 2, "shop": X["shop"] == "x", "note": X["note"] == "good"}
    ).astype(float)
    X["note"] += [f" and w{i}" for i in rng.integers(0, 20, 1000)]
    model = TabularRegressor(n_members=2, text_features=["note"], random_state=0)
    return model.fit(X, truth.sum(axis=1)), X.set_axis(X.index[::-1] + 5), truth


@pytest.mark.parametrize("file", STORED, ids=lambda file: f"{file.parent.name} {file.stem}")
def test_rows_sum_to_the_answer_of_every_stored_model(file):
    model, X = load(file), CASES[file.stem][1][:24]
    frame = model.predict_contributions(X)
    found = sums(frame).to_numpy()
    if hasattr(model, "classes_"):
        wanted = model.predict_proba(X)
        found, wanted = expit(found), wanted[:, 1] if found.ndim == 1 else wanted
    else:
        has_log_link = model.loss in ("poisson", "gamma", "tweedie")
        found, wanted = np.exp(found) if has_log_link else found, model.predict(X)
    assert_allclose(found, wanted, atol=1e-8)
    assert frame.columns.get_level_values(-1)[-1] == "baseline"
    assert frame.iloc[:, -1].nunique() == 1


@pytest.mark.quality
def test_the_terms_of_a_sum_are_found(additive):
    model, X, truth = additive
    frame = model.predict_contributions(X)
    assert list(frame) == [*X, "baseline"]
    assert frame.index.equals(X.index)
    assert (frame["same"] == 0).all()
    assert ((frame[list(truth)] - truth.to_numpy()).std() < 0.3 * truth.std()).all()
    assert frame[["a", "b", "shop"]].mean().abs().max() < 0.2
    assert_allclose(sums(frame), model.predict(X), atol=1e-8)


def test_neither_the_batch_nor_the_callers_mode_matters(additive):
    model, X, _ = additive
    with torch.inference_mode():
        one = model.predict_contributions(X[700:701])
    assert_allclose(one, model.predict_contributions(X)[700:701], atol=1e-4)


def test_the_baseline_follows_a_change_of_the_weights():
    X, y = mixed_frame()
    model = regressor().fit(X, y)
    before = model.predict_contributions(X[:1])["baseline"].item()
    for path in model.net_.module_.sub_models:
        path.dense.output.bias.data += 1
    assert model.predict_contributions(X[:1])["baseline"].item() > before + 0.1 * y.std()


def test_several_classes_add_a_level():
    model, X = load(FIXTURES / "v2/18_levels.skops"), CASES["18_levels"][1]
    frame = model.predict_contributions(X[:3])
    assert list(frame) == [(c, name) for c in model.classes_ for name in [*X, "baseline"]]


@pytest.mark.slow
def test_several_quantiles_add_a_level():
    X, y = mixed_frame(200)
    model = regressor(loss="quantile", quantile=[0.1, 0.5, 0.9]).fit(X, y)
    found = sums(model.predict_contributions(X))
    assert list(found) == [0.1, 0.5, 0.9]
    assert_allclose(found, model.predict(X), atol=1e-8)


@pytest.mark.quality
def test_each_sparse_column_gets_its_own():
    X = sparse.random_array((1500, 60), density=0.03, format="csr", rng=0)
    dense = X.toarray()
    model = regressor(max_epochs=20).fit(X, 5 * dense[:, 7] - 5 * dense[:, 30])
    frame = model.predict_contributions(X).drop(columns="baseline")
    assert set(frame.std().nlargest(2).index) == {7, 30}
    assert np.corrcoef(frame[30], dense[:, 30])[0, 1] < -0.9


@pytest.mark.quality
def test_a_forecasts_level_and_trend_go_to_the_time():
    days = np.arange(460)
    X = pd.DataFrame({"x": np.sin(days * 1.7), "day": pd.date_range("2022", periods=460)})
    model = TabularRegressor(n_members=2, random_state=0).fit(X[:400], (X["x"] + days / 20)[:400])
    frame = model.predict_contributions(X)
    assert_allclose(sums(frame), model.predict(X), atol=1e-8)
    assert frame["day"][400:].min() > 8
    assert frame["x"][400:].abs().max() < 2


def test_a_column_named_baseline_is_refused():
    X, y = mixed_frame(60)
    X = X.rename(columns={"size": "baseline"})
    with pytest.raises(ValueError, match="named 'baseline'"):
        regressor().fit(X, y).predict_contributions(X)


@pytest.mark.parametrize("monotone", [None, RISING])
def test_the_quick_credits_are_those_of_the_parts(monotone):
    shapes = {"level_shares": [[0.5, 0.5], [0.05] * 20], "knots": [[-1, 0, 1], []]}
    module = EmbeddingMLP(
        2, [3, 21], 1, n_members=2, whitens=True, seed=0, monotone=monotone, **shapes
    )
    generator = torch.Generator().manual_seed(0)
    X, slopes = (torch.randn(s, generator=generator) for s in [(5, 2), (2, module.n_units, 5)])
    inputs, groups = {"X": X, "codes": torch.ones(5, 2).long()}, [[0, 3], [2], [1]]
    with torch.no_grad():
        module.embeddings.weight.normal_(generator=generator)
        module.learn_whitening(X, torch.ones(5).double())
        quick = module.credits(groups, slopes, **inputs)
        assert_allclose(quick, TableNetwork.credits(module, groups, slopes, **inputs), atol=1e-4)
