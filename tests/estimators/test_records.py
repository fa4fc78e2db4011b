"""Requests as services send them: matched by name, and never printed."""

from collections import defaultdict

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import classifier, mixed_frame, outputs, regressor
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from sktorch_tab import Log10Scaler, TabularEmbedder, load, make_tabular_pipeline, save
from sktorch_tab._tabular.columns.parsed_text import CodeAmount

X, y = mixed_frame()
X = X.assign(day=pd.date_range("2020", periods=len(X), tz="UTC"), member=X["count"] > 20)
X = X.mask(np.random.default_rng(1).random(X.shape) < 0.05)
MODELS = {
    "classifier": classifier(),
    "regressor": regressor(),
    "pipeline": make_tabular_pipeline(classifier(), color=["color"], log10=["count"]),
}
ONE = {
    "dict": lambda frame: frame.iloc[0].to_dict(),
    "list": lambda frame: frame.to_dict("records"),
    "series": lambda frame: frame.iloc[0],
    "series without a name": lambda frame: frame.iloc[0].rename(None),
}
MANY = {
    "dicts": lambda frame: frame.to_dict("records"),
    "dicts with None": lambda frame: pa.Table.from_pandas(frame).to_pylist(),
    "rows as series": lambda frame: [row for _, row in frame.iterrows()],
    "lists": lambda frame: frame.to_dict("list"),
    "dict of dicts": lambda frame: frame.to_dict(),
    "arrays": lambda frame: {name: column.to_numpy() for name, column in frame.items()},
    "polars series": lambda frame: pl.from_pandas(frame).to_dict(),
    "series with other indices": lambda frame: {
        name: column.set_axis(np.roll(column.index, shift))
        for shift, (name, column) in enumerate(frame.items())
    },
}


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    return clone(MODELS[request.param]).fit(X, (y > 1).astype(int))


@pytest.mark.parametrize("form", ONE)
def test_one_record_in_any_order_with_other_keys(model, form):
    for row in [0, *X.isna().to_numpy().argmax(0)]:
        frame = X.iloc[[row]]
        sent = frame.iloc[:, ::-1].assign(trace=[["a", "b"]], client=[{"id": 1}])
        assert_allclose(outputs(model, ONE[form](sent)), outputs(model, frame))


@pytest.mark.parametrize("form", MANY)
def test_many_records_in_any_order_with_other_keys(model, form):
    sent = X.iloc[:, ::-1].assign(client="app")
    assert_allclose(outputs(model, MANY[form](sent)), outputs(model, X))


@pytest.mark.slow
@pytest.mark.parametrize("form", MANY)
@pytest.mark.parametrize("name", ["regressor", "pipeline"])
def test_records_in_fit(name, form):
    given, expected = (clone(MODELS[name]).fit(rows, y > 1) for rows in (MANY[form](X), X))
    assert_allclose(outputs(given, X), outputs(expected, X))


@pytest.mark.slow
def test_records_to_validate_and_to_stream():
    def trained(convert):
        model = regressor().fit(X[:200], y[:200], X_val=convert(X[200:]), y_val=y[200:])
        return model.partial_fit(convert(X[200:]), y[200:]).predict(convert(X))

    assert_allclose(trained(lambda f: f.iloc[:, ::-1].to_dict("records")), trained(lambda f: f))


@pytest.mark.parametrize("form", [*ONE.values(), *MANY.values()], ids=[*ONE, *MANY])
def test_a_missing_key_is_named_and_no_value_is(model, form):
    with pytest.raises(ValueError, match=r"lacks the keys \['count'\]") as caught:
        model.predict(form(X[:2].drop(columns="count").assign(color="secret")))
    assert "secret" not in str(caught.value)


RECORD = {"size": 0.123456, "count": 3, "color": "secret", "day": None, "member": True}


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ([RECORD, {"size": 1.0}], r"Record 1 of X lacks the keys \['count', 'color'"),
        (defaultdict(float, size=1.0), "lacks the keys"),
        ({}, "lacks the keys"),
        ([RECORD, list(RECORD.values())], "mixes records with a list"),
        (RECORD | {"size": [1.0, 2.0]}, "but a int under 'count'"),
        ({key: [value] for key, value in RECORD.items()} | {"day": []}, "'day' has 0"),
        ({key: [] for key in RECORD}, "at least one row"),
        ({key: np.ones((2, 2)) for key in RECORD}, "needs one dimension"),
        (pd.concat([pd.Series(RECORD)] * 2), "repeats the keys"),
        (pd.Series(list(RECORD.values())), "without a name"),
        (list(RECORD.values()), "Reshape your data|by name"),
        (np.array(list(RECORD.values())), "Reshape your data|by name"),
        ([list(RECORD.values()), [1.0]], "Reshape your data|by name"),
        (str(RECORD), "Reshape your data|by name"),
        (np.full((1, 5), 0.123456j), "Complex data|by name"),
    ],
)
def test_errors_print_no_row(model, bad, message):
    with pytest.raises((TypeError, ValueError), match=message) as caught:
        model.predict(bad)
    assert "secret" not in str(caught.value)
    assert "0.123456" not in str(caught.value)


@pytest.mark.parametrize("convert", [lambda column: column, pl.from_pandas])
def test_a_named_series_is_a_column(convert):
    expected = regressor().fit(X[["size"]], y).predict(X[["size"]])
    model = regressor().fit(convert(X["size"]), y)
    assert_array_equal(model.predict(convert(X["size"])), expected)
    assert_allclose(model.predict(X.iloc[0]), expected[:1])
    with pytest.raises(ValueError, match=r"lacks the keys \['size'\]"):
        model.predict(convert(X["count"]))


@pytest.mark.parametrize("labels", [[2, 0, 1], [("n", "a"), ("n", "b"), ("k", "c")]])
def test_labels_that_are_not_text(labels, tmp_path):
    frame = X.iloc[:, :3].set_axis(labels, axis=1)
    save(regressor().fit(frame, y), tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.column_kinds_.index.tolist() == labels
    assert model.column_kinds_["kind"][labels[2]] == "levels"
    for record in (frame.iloc[0, ::-1], frame.iloc[0, ::-1].to_dict()):
        assert_allclose(model.predict(record), model.predict(frame[:1]))
    with pytest.raises(ValueError, match="lacks the keys"):
        model.predict(frame[labels[0]])


def test_names_cannot_be_matched_to_an_array():
    values = X[["count"]].to_numpy()
    with pytest.raises(ValueError, match=r"lacks the keys \[0\]"):
        regressor().fit(values, y).predict({"count": 1})
    with pytest.raises(ValueError, match="no text names"):
        Log10Scaler().fit(values).transform({"count": 1})


def test_a_matrix_that_is_a_dict_stays_a_matrix():
    values = np.random.default_rng(0).poisson(0.5, (200, 3))
    model = regressor().fit(values, values[:, 0])
    assert_array_equal(model.predict(sparse.dok_array(values)), model.predict(values))


@pytest.mark.parametrize("output", ["default", "pandas"])
@pytest.mark.parametrize("transformer", [Log10Scaler(), TabularEmbedder(max_epochs=2)], ids=str)
@pytest.mark.parametrize("form", ONE)
def test_transformers(transformer, form, output):
    frame = X[["size", "count"]].abs()
    fitted = clone(transformer).set_output(transform=output).fit(frame, y)
    found, expected = fitted.transform(ONE[form](frame.iloc[:1, ::-1])), fitted.transform(frame[:1])
    assert type(found) is type(expected)
    assert_allclose(found, expected)


@pytest.mark.parametrize("dtypes", ["numpy", "numpy_nullable", "pyarrow"])
def test_one_row_is_encoded_as_it_is_among_many(dtypes):
    frame = X.assign(narrow=X["count"].astype("float32") / 7, kind=X["color"].astype("category"))
    frame["code"] = (frame["count"].fillna(0).astype(int) * 37 + 10_000).astype("str")
    model = classifier().fit(frame, y > 1)
    assert any(isinstance(reading, CodeAmount) for reading in model._encoder.used.values())
    frame = frame if dtypes == "numpy" else frame.convert_dtypes(dtype_backend=dtypes)
    many = model._encoder.encode(pd.concat([frame] * 2))
    for row in [0, *frame.isna().to_numpy().argmax(0)]:
        for sent in (frame.iloc[[row]], frame.iloc[[row]].to_dict("records")[0]):
            for name, values in model._encoder.encode(model._request(sent)).items():
                assert_array_equal(values, many[name][[row]])
