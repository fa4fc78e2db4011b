import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from helpers import classifier
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from stars import fit_classic, star_pipeline

from sktorch_tab import make_tabular_pipeline
from sktorch_tab.datasets import make_stars

X, y = make_stars(return_X_y=True, random_state=0)


@pytest.fixture
def pipeline():
    return make_tabular_pipeline(classifier(), color=["Color"], log10=["Temperature", "L", "R"])


@pytest.mark.quality
def test_cross_validate_with_probability_scorers(pipeline):
    scores = cross_validate(
        pipeline, X, y, cv=3, scoring=["accuracy", "roc_auc_ovr", "neg_log_loss"]
    )
    assert scores["test_accuracy"].min() > 0.9
    assert scores["test_roc_auc_ovr"].min() > 0.98
    assert scores["test_neg_log_loss"].min() > -0.3


@pytest.mark.slow
def test_search_in_two_processes_matches_the_serial_one(pipeline):
    grid = {
        "preprocess__color__lump__n_levels": [1, 5],
        "model__hidden_layer_sizes": [(4,), (8, 8)],
    }
    serial, parallel = (
        GridSearchCV(pipeline, grid, cv=2, scoring="neg_log_loss", n_jobs=n).fit(X, y).cv_results_
        for n in (1, 2)
    )
    assert len(set(serial["mean_test_score"])) == 4
    assert_allclose(parallel["mean_test_score"], serial["mean_test_score"])


def test_clone_and_pickle(pipeline):
    expected = pipeline.fit(X, y).predict_proba(X)
    assert_array_equal(pickle.loads(pickle.dumps(pipeline)).predict_proba(X), expected)
    assert_array_equal(clone(pipeline).fit(X, y).predict_proba(X), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    "convert",
    [pl.from_pandas, pa.Table.from_pandas, pa.RecordBatch.from_pandas, lambda f: f.iloc[:, ::-1]],
)
def test_any_frame_in_any_column_order(pipeline, convert):
    dated = X.assign(seen=pd.date_range("2020", periods=len(X), tz="Asia/Tokyo"))
    assert_allclose(
        pipeline.fit(dated, y).predict_proba(convert(dated)), pipeline.predict_proba(dated)
    )
    assert pipeline.fit(convert(dated), y)[-1].column_kinds_.loc["seen", "kind"] == "time"


def test_other_columns_keep_their_names_and_dtypes():
    frame = X.astype({"Spectral_Class": "category", "Temperature": "Int32"})
    prepared = make_tabular_pipeline(classifier(), lump=["Color"])[:-1].fit_transform(frame)
    pd.testing.assert_frame_equal(prepared.drop(columns="lump__Color"), frame.drop(columns="Color"))


def test_duplicated_index_matches_by_position(pipeline):
    expected = clone(pipeline).fit(X, y).predict_proba(X)
    repeated = X.set_axis(np.arange(len(X)) % 7)
    assert_array_equal(pipeline.fit(repeated, y).predict_proba(repeated), expected)


def test_arrays_and_repeated_columns_are_refused(pipeline):
    with pytest.raises(TypeError, match="matches columns by name"):
        pipeline.fit(X.to_numpy(), y)
    with pytest.raises(TypeError, match="collect"):
        pipeline.fit(pl.from_pandas(X).lazy(), y)
    with pytest.raises(ValueError, match=r"Repeated: \['L'\]"):
        make_tabular_pipeline(classifier(), lump=["L"], log10=["L"])


@pytest.mark.parametrize("prefix", ["model__", ""], ids=["by step", "routed"])
def test_validation_rows_through_the_pipeline(pipeline, prefix):
    held = {f"{prefix}X_val": X[180:], f"{prefix}y_val": y[180:]}
    with sklearn.config_context(enable_metadata_routing=not prefix):
        pipeline.fit(X[:180], y[:180], **held)
    model = pipeline[-1]
    assert model.history_["valid_acc"][model.best_epoch_ - 1] == pipeline.score(X[180:], y[180:])


def test_validation_rows_are_scaled_once():
    numbers = X[["Temperature", "A_M"]]
    pipeline = make_pipeline(StandardScaler(), classifier())
    held = {"tabularclassifier__X_val": numbers[180:], "tabularclassifier__y_val": y[180:]}
    pipeline.fit(numbers[:180], y[:180], **held)
    scaled = pipeline[0].transform(numbers)
    alone = classifier().fit(scaled[:180], y[:180], X_val=scaled[180:], y_val=y[180:])
    assert_allclose(pipeline[-1].history_["valid_loss"], alone.history_["valid_loss"], rtol=1e-5)


def test_validation_rows_that_a_pipeline_leaves_untransformed(pipeline):
    pipeline.set_params(transform_input=None)
    with pytest.raises(ValueError, match="transform_input"):
        pipeline.fit(X[:180], y[:180], model__X_val=X[180:], model__y_val=y[180:])


@pytest.mark.quality
def test_defaults_on_the_real_stars(data_folder):
    stars = pd.read_csv(data_folder / "stars.csv")
    types = stars.pop("Type")
    shuffles = [StratifiedKFold(5, shuffle=True, random_state=seed) for seed in range(3)]
    scores = [
        cross_val_score(star_pipeline(random_state=0), stars, types, cv=cv) for cv in shuffles
    ]
    assert np.mean(scores) >= 0.99


@pytest.mark.quality
def test_classic_recipe_on_the_real_stars(data_folder):
    stars = pd.read_csv(data_folder / "stars.csv")
    types = stars.pop("Type")
    assert np.mean([fit_classic(stars, types, seed)[1] for seed in range(10)]) >= 0.97
