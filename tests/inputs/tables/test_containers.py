"""The same values give the same predictions, whatever holds them."""

import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import both_tabular, classifier, mixed_frame, outputs, regressor
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.preprocessing import OneHotEncoder

X, y = mixed_frame()
X = X.mask(np.random.default_rng(1).random(X.shape) < 0.05)
CONTAINERS = {
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda frame: frame.astype(object),
    "category": lambda frame: frame.astype({"color": "category"}),
    "decimal": lambda frame: frame.assign(size=[Decimal(str(v)) for v in frame["size"]]),
    "polars": pl.from_pandas,
    "pyarrow": pa.Table.from_pandas,
    "record batch": pa.RecordBatch.from_pandas,
    "array": lambda frame: frame.to_numpy(),
    "rows": lambda frame: frame.to_numpy().tolist(),
    "shuffled index": lambda frame: frame.set_axis(frame.index[::-1] // 2),
    **{
        f"gaps as {gap}": lambda frame, gap=gap: frame.astype(object).mask(frame.isna(), gap)
        for gap in (None, pd.NA, pd.NaT)
    },
}


@pytest.mark.slow
@both_tabular
@pytest.mark.parametrize("container", CONTAINERS)
def test_any_container(make, container):
    target, converted = pd.Series(y > 1).astype(int), CONTAINERS[container](X)
    assert_allclose(
        outputs(make().fit(converted, target), converted), outputs(make().fit(X, target), X)
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int64, np.float16, np.float32, object])
def test_any_numeric_type(dtype):
    values = np.random.default_rng(0).integers(0, 200, (100, 2))
    expected = regressor().fit(values.astype(float), values[:, 0]).predict(values)
    assert_array_equal(
        regressor().fit(values.astype(dtype), values[:, 0]).predict(values.astype(dtype)), expected
    )


def test_one_hot_matrix():
    levels = np.random.default_rng(0).integers(0, 60, (1500, 1))
    matrix, target = OneHotEncoder().fit_transform(levels), levels[:, 0] % 2
    model = classifier().fit(matrix, target)
    assert model.score(matrix, target) == 1
    assert_allclose(model.predict_proba(matrix.toarray()), model.predict_proba(matrix), atol=1e-6)


@pytest.mark.quality
def test_huge_sparse_matrix_is_never_dense():
    rng = np.random.default_rng(0)
    noise = sparse.random_array((2000, 200_000), density=1e-4, rng=rng)
    signal = rng.normal(size=(2000, 1))
    matrix = sparse.hstack([signal, noise]).tocsr()
    tracemalloc.start()
    model = regressor(max_epochs=3).fit(matrix, signal[:, 0])
    score, peak = model.score(matrix, signal[:, 0]), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert score > 0.9
    assert peak < 2000 * 200_000 / 4


def test_sparse_at_predict_only():
    values = np.random.default_rng(0).poisson(0.5, (200, 3))
    model = regressor().fit(values, values[:, 0])
    assert_array_equal(model.predict(sparse.csr_array(values)), model.predict(values))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.iloc[:, ::-1], "same order"),
        (lambda frame: frame.drop(columns="count"), "missing:\n- count"),
        (lambda frame: frame.assign(extra=1), "unseen at fit time:\n- extra"),
        (lambda frame: frame[["size", "size", "color"]], r"more than one column named \['size'\]"),
    ],
)
def test_other_columns_at_predict(change, message):
    with pytest.raises(ValueError, match=message):
        regressor().fit(X, y).predict(change(X))


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["auto", "standard", "none"])
def test_the_callers_data_is_never_changed(encoding):
    frame, array, weights = X.copy(), X[["size", "count"]].to_numpy(copy=True), np.arange(300.0)
    array.flags.writeable = weights.flags.writeable = False
    matrix = sparse.csc_array(np.eye(300)[:, ::30] * 5 + np.eye(300)[:, 1::30] * 3)
    before = matrix.toarray()
    for data in (frame, array, matrix):
        regressor(numeric_encoding=encoding).fit(data, y, weights).predict(data)
    pd.testing.assert_frame_equal(frame, X)
    assert_array_equal(matrix.toarray(), before)


@pytest.mark.parametrize("columns", [["color"], ["size"], ["size", "count"]])
def test_one_kind_of_column(columns):
    frame, _ = mixed_frame()
    target = frame["color"] == "red" if columns == ["color"] else frame["size"] > 0
    assert classifier().fit(frame[columns], target).score(frame[columns], target) > 0.95


@pytest.mark.quality
def test_two_thousand_columns():
    rng = np.random.default_rng(0)
    target = np.arange(400) % 2
    wide = rng.normal(size=(400, 2000)) + np.outer(target, np.arange(2000) < 100)
    assert classifier().fit(wide[:300], target[:300]).score(wide[300:], target[300:]) > 0.9


@pytest.mark.slow
def test_a_mask_marks_gaps():
    values = X[["size", "count"]].to_numpy()
    masked = np.ma.array(np.nan_to_num(values, nan=-999), mask=np.isnan(values))
    assert_array_equal(
        regressor().fit(masked, y).predict(masked), regressor().fit(values, y).predict(values)
    )


def test_numbered_columns_in_another_order():
    numbered = X[["size", "count"]].set_axis([0, 1], axis=1)
    with pytest.raises(ValueError, match="Column 0 was at position 0"):
        regressor().fit(numbered, y).predict(numbered[[1, 0]])


@pytest.mark.slow
def test_categories_that_hardly_repeat_are_read_by_their_values():
    frame = pd.DataFrame(
        {
            "day": pd.date_range("2020", periods=300),
            "title": [f"part {i} of w{i % 9}" for i in range(300)],
        }
    )
    categories = frame.astype("category")
    assert_array_equal(
        regressor().fit(categories, y).predict(categories), regressor().fit(frame, y).predict(frame)
    )


def test_a_record_batch_keeps_its_names():
    model = regressor().fit(pa.RecordBatch.from_pandas(X), y)
    assert model.feature_names_in_.tolist() == list(X)
    with pytest.raises(ValueError, match="same order"):
        model.predict(pa.RecordBatch.from_pandas(X.iloc[:, ::-1]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "dtype"), [(2**53, pa.int64()), (-(2**63), pa.int64()), (2**64 - 8, pa.uint64())]
)
@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table,
        lambda table: table.to_batches()[0],
        lambda table: {"id": table["id"]},
        pl.from_arrow,
        pa.Table.to_pylist,
        pa.Table.to_pydict,
    ],
)
def test_long_identifiers_beside_a_null_stay_apart(convert, first, dtype):
    ids = [None, *range(first, first + 5)] * 20
    given, texts = convert(pa.table({"id": pa.array(ids, dtype)})), [i and str(i) for i in ids]
    model = regressor(categorical_features=["id"]).fit(given, np.arange(120) % 6)
    assert len(np.unique(model.predict(given).round(6))) == 6
    assert_array_equal(model.predict(given), model.predict(pd.DataFrame({"id": texts})))


def test_a_lazy_frame_is_told_to_collect():
    with pytest.raises(TypeError, match=r"X\.collect\(\)"):
        regressor().fit(pl.from_pandas(X).lazy(), y)
    with pytest.raises(TypeError, match=r"y\.collect\(\)"):
        regressor().fit(X, pl.LazyFrame({"y": y}))
