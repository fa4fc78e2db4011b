"""scikit-learn's global setting for polars output changes the container and nothing else."""

import polars as pl
import pytest
import sklearn
from helpers import QUICK, classifier, mixed_frame
from numpy.testing import assert_array_equal
from polars.testing import assert_frame_equal
from sklearn.base import clone

from sktorch_tab import (
    ColorNormalizer,
    Log10Scaler,
    RareLevelLumper,
    TabularEmbedder,
    make_tabular_pipeline,
    to_onnx,
)

X, y = mixed_frame()
X = X.assign(store=[f"s{row % 40}" for row in range(len(X))], color=X["color"].mask(y > 3))
any_input = pytest.mark.parametrize(
    "convert", [lambda frame: frame, pl.from_pandas, lambda frame: frame.to_dict("records")]
)


@pytest.mark.slow
@any_input
@pytest.mark.parametrize(
    ("transformer", "columns"),
    [
        (ColorNormalizer(), ["color", "count"]),
        (RareLevelLumper(n_levels=2), ["color", "count"]),
        (Log10Scaler(), ["count"]),
        (TabularEmbedder(**QUICK), list(X)),
    ],
)
def test_transformers(transformer, columns, convert):
    expected = clone(transformer).set_output(transform="pandas").fit_transform(X[columns], y)
    with sklearn.config_context(transform_output="polars"):
        found = clone(transformer).fit_transform(convert(X[columns]), y)
    assert_frame_equal(found, pl.from_pandas(expected), categorical_as_str=True)


@pytest.mark.slow
@any_input
def test_pipeline(convert):
    pipeline = make_tabular_pipeline(classifier(), color=["color"], log10=["count"])
    expected = clone(pipeline).fit(X, y > 1).predict_proba(X)
    with sklearn.config_context(transform_output="polars"):
        assert_array_equal(pipeline.fit(convert(X), y > 1).predict_proba(convert(X)), expected)


@pytest.mark.slow
def test_export(tmp_path):
    pipeline = make_tabular_pipeline(classifier(), color=["color"]).fit(X, y > 1)
    to_onnx(pipeline, tmp_path / "usual")
    with sklearn.config_context(transform_output="polars"):
        to_onnx(pipeline, tmp_path / "polars")
    assert (tmp_path / "polars").read_bytes() == (tmp_path / "usual").read_bytes()
