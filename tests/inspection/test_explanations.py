import numpy as np
import pandas as pd
import pytest
from helpers import both_tabular, classifier, mixed_frame, regressor
from numpy.testing import assert_allclose
from sklearn.cluster import KMeans
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline

from sktorch_tab import TabularEmbedder, TabularRegressor
from sktorch_tab.datasets import make_stars


@pytest.mark.quality
@both_tabular
@pytest.mark.parametrize("cv", ["auto", None])
def test_informative_columns_outrank_noise(make, cv):
    rng = np.random.default_rng(0)
    X, y = mixed_frame(2000)
    mood = rng.integers(0, 2, 2000)
    X["many"] = [f"k{i}" for i in rng.integers(0, 500, 2000)]
    X["review"] = [f"{['bad', 'good'][m]} w{rng.integers(50)} w{rng.integers(50)}" for m in mood]
    X["remark"] = [f"so w{rng.integers(50)} w{rng.integers(50)}" for _ in mood]
    y = y + 2 * mood + rng.normal(size=2000) / 2
    importances = pd.Series(make(cv=cv).fit(X, y > 1.5).feature_importances_, X.columns)
    assert importances.sum() == pytest.approx(1)
    assert (
        importances[["size", "color", "review"]].min()
        > 3 * importances[["count", "many", "remark"]].max()
    )


@pytest.mark.slow
def test_select_from_model():
    X = np.random.default_rng(0).normal(size=(600, 6))
    selector = SelectFromModel(regressor()).fit(X, X[:, 1] - X[:, 4])
    assert selector.get_support(indices=True).tolist() == [1, 4]


@pytest.mark.slow
def test_column_kinds():
    X, y = mixed_frame()
    X = X.assign(
        size=X["size"].mask(y > 3), day=pd.date_range("2020", periods=300), same=1, id=range(300)
    )
    assert regressor().fit(X, y).column_kinds_.T.to_dict("list") == {
        "size": ["number", "scaled value, missing indicator"],
        "count": ["number", "scaled value"],
        "color": ["levels", "3 categories"],
        "day": ["time", "scaled value, weekday, day of month, last of month"],
        "same": ["number", "unused"],
        "id": ["identifier", "unused"],
    }


@pytest.mark.quality
@pytest.mark.parametrize(
    ("n_levels", "embedding_dim"), [(6, "auto"), (6, 4), (30, "auto"), (100, "auto")]
)
def test_levels_that_act_alike_have_close_vectors(n_levels, embedding_dim):
    codes = np.arange(3000) % n_levels
    X = mixed_frame(3000)[0].assign(shop=[f"s{code}" for code in codes])
    vectors = classifier(embedding_dim=embedding_dim).fit(X, codes % 2).level_vectors_["shop"]
    clusters = KMeans(2, random_state=0, n_init=5).fit_predict(
        vectors.loc[[f"s{i}" for i in range(n_levels)]]
    )
    assert adjusted_rand_score(np.arange(n_levels) % 2, clusters) == 1


@pytest.mark.quality
def test_the_embedding_separates_the_classes():
    X, y = make_stars(400, return_X_y=True, random_state=0)
    embedder = TabularEmbedder(random_state=0, scoring="accuracy").set_output(transform="pandas")
    pipeline = make_pipeline(embedder, LogisticRegression(max_iter=1000)).fit(X[:300], y[:300])
    assert pipeline.score(X[300:], y[300:]) > 0.95
    assert embedder.transform(X).columns.tolist() == [f"tabularembedder{i}" for i in range(16)]
    assert_allclose(embedder.transform(X[:1]), embedder.transform(X)[:1], atol=1e-4)


@pytest.mark.parametrize(
    ("task", "y", "classifies"),
    [
        ("auto", np.arange(300) % 3, True),
        ("auto", np.arange(300), False),
        ("auto", np.arange(300) % 3 / 2, False),
        ("regression", np.arange(300) % 3, False),
    ],
)
def test_the_embedders_task(task, y, classifies):
    embedder = TabularEmbedder(task=task, max_epochs=1, n_members=2).fit(mixed_frame()[0], y)
    assert ("valid_acc" in embedder.history_) == classifies
    assert embedder.transform(mixed_frame()[0]).shape == (300, 32)


@pytest.mark.quality
def test_a_rare_strong_column_gets_its_share():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 40))
    X[:, 0] = np.arange(6000) % 200 == 0
    y = 10 * X[:, 0] + X[:, 1] + 0.5 * rng.normal(size=6000)
    importances = TabularRegressor(random_state=0).fit(X, y).feature_importances_
    assert importances[:2] == pytest.approx([1 / 3, 2 / 3], abs=0.1)
    assert importances[2:].max() < 0.005


@pytest.mark.quality
def test_many_weak_columns_each_get_a_share():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 100))
    model = TabularRegressor(random_state=0).fit(X, X.sum(1) + 9 * rng.normal(size=1500))
    assert np.mean(model.feature_importances_ > 0.001) > 0.9
