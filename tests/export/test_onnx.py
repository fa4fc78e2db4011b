import json
import re
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from helpers import (
    classifier,
    image_classifier,
    mixed_frame,
    outputs,
    real_table,
    regressor,
    sequence_classifier,
    two_classes,
)
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from stored_models import FRAME, LABEL

from sktorch_tab import TabularEmbedder, make_tabular_pipeline, to_onnx
from sktorch_tab.datasets import make_stars

SERVE = """
import json, sys
sys.modules["torch"] = sys.modules["sktorch_tab"] = None  # Importing either now fails.
import numpy, onnxruntime
feed = {name: numpy.array(values) for name, values in json.load(sys.stdin).items()}
print(onnxruntime.InferenceSession(sys.argv[1]).run(["probabilities"], feed)[0].tolist())
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def by_contract(frame, runtime):
    """Return the inputs for a frame, from the file's metadata alone."""
    convert = {
        "number": lambda column: column.to_numpy(float, na_value=np.nan),
        "text": lambda column: column.astype("string").fillna("").to_numpy(object),
        "time": lambda column: (
            (pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC"))
            .dt.total_seconds()
            .to_numpy()
        ),
        "duration": lambda column: column.dt.total_seconds().to_numpy(),
    }
    kinds = json.loads(runtime.get_modelmeta().custom_metadata_map["inputs"])
    return {name: convert[kind](frame[name]) for name, kind in kinds.items()}


def served(model, path):
    to_onnx(model, path)
    runtime = onnxruntime.InferenceSession(path)
    return lambda X: runtime.run(
        None, by_contract(X, runtime) if isinstance(X, pd.DataFrame) else {"X": X}
    )


def test_the_star_pipeline_without_torch(path, capfd):
    X, y = make_stars(return_X_y=True, random_state=0)
    pipeline = make_tabular_pipeline(classifier(), color=["Color"], log10=["Temperature", "L", "R"])
    pipeline.set_params(preprocess__color__normalize__synonyms={"weiss": "white"})
    to_onnx(pipeline.fit(X.mask(np.eye(240, 6, dtype=bool)), y), path)
    assert capfd.readouterr() == ("", "")
    rows = X[:8].assign(
        Color=[" BLUE / white", "mauve", None, "Weiß", "-", "other", "red_", "re d"],
        L=[1, np.nan, 0, 1e-12, 1e30, 1, 1, 1],
        Spectral_Class=["M", " M ", "Z", None, "m", "M M", " ", "O"],
    )
    feed = {
        name: values.tolist()
        for name, values in by_contract(rows, onnxruntime.InferenceSession(path)).items()
    }
    printed = subprocess.check_output(
        [sys.executable, "-c", SERVE, path], input=json.dumps(feed), text=True
    )
    assert_allclose(json.loads(printed), pipeline.predict_proba(rows), atol=1e-4)
    assert b"site-packages" not in path.read_bytes()


@pytest.mark.slow
def test_every_kind_of_column(path):
    rng = np.random.default_rng(0)
    X, y = mixed_frame(4000)
    first, second = rng.integers(0, 70, 4000), rng.integers(0, 4, 4000)
    X = X.assign(
        first=[f"shop no {i}"[: 30 if i % 2 else 4] + str(i) for i in first],
        second=pd.Categorical(second),
        label=rng.choice([f"k{i}" for i in range(30)], 4000),
        when=pd.to_datetime(rng.integers(-(10**7), 3 * 10**7, 4000), unit="s", utc=True),
        span=pd.to_timedelta(rng.integers(0, 9999, 4000), "s"),
        flag=y > 2,
        same="x",
    ).mask(rng.random((4000, 10)) < 0.03)
    y = np.where(y + rng.normal(size=(70, 4))[first, second] * 3 > 1, "yes", "no")
    pipeline = make_tabular_pipeline(classifier(max_epochs=2), lump=["color"]).fit(
        X[:3000], y[:3000]
    )
    assert "pair target encoding" in pipeline[-1].column_kinds_.loc["first", "encoding"]
    rows = X[3000:].assign(
        first=X["first"].str.replace(" ", "  "), when=X["when"] + pd.Timedelta(days=30)
    )
    labels, probabilities = served(pipeline, path)(rows)
    assert_allclose(probabilities, pipeline.predict_proba(rows), atol=1e-4)
    assert_array_equal(labels, pipeline.predict(rows))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "columns", "target"),
    [
        (
            regressor(loss="poisson", numeric_encoding="standard"),
            ["size"],
            lambda y: np.exp(np.c_[y, -y]),
        ),
        (classifier(embedding_dim="half"), ["color"], lambda y: np.c_[y > 0, y > 1].astype(int)),
    ],
)
def test_other_targets_and_encodings(model, columns, target, path):
    X, y = mixed_frame()
    X = X[columns]
    assert_allclose(
        served(model.fit(X, target(y)), path)(X[:1])[-1], outputs(model, X[:1]), rtol=1e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "make"), [("adult", classifier), ("ames", regressor), ("bike_sharing", regressor)]
)
def test_real_tables(data_folder, name, make, path):
    X, y, X_test, _ = real_table(data_folder, name)
    model = make(max_epochs=2, hidden_layer_sizes="auto").fit(X, y)
    assert_allclose(served(model, path)(X_test)[-1], outputs(model, X_test), atol=1e-4, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "parameters", [{}, {"conv_channels": (), "pooling": "last", "n_layers": 2}]
)
def test_sequences_of_any_length(parameters, path):
    X, y = two_classes(sequence_classifier)
    model = sequence_classifier(**parameters).fit(np.tile(X, (1, 8, 1)), y)
    serve = served(model, path)
    X[0, 6:], X[1, 2, 0], X[2, 0, 1] = np.nan, np.nan, -999
    for rows in (X, X[2:3, :1], np.tile(X[:4], (1, 31, 1))):
        assert_allclose(serve(rows)[1], model.predict_proba(rows), atol=1e-4)


@pytest.mark.slow
def test_images(path):
    X = np.random.default_rng(0).integers(0, 256, (40, 3, 21, 30), np.uint8)
    model = image_classifier().fit(X, np.arange(40) % 3)
    X = X.astype(np.int32)
    X[0, 1, 2, 3], X[1, 0, 5, 5] = 65535, -9999
    assert_allclose(served(model, path)(X.astype(np.float32))[1], model.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize(
    ("model", "X", "message"),
    [
        (classifier(), FRAME, "'note' is free text"),
        (make_pipeline(StandardScaler(), classifier()), FRAME[["size"]], "StandardScaler"),
        (TabularEmbedder(max_epochs=1), FRAME[["size"]], "TabularEmbedder"),
        (
            classifier(),
            pd.DataFrame({"ns": 2**60 + np.arange(240)}),
            "'ns' holds numbers that a float64",
        ),
    ],
)
def test_what_cannot_be_exact_is_refused(model, X, message, path):
    with pytest.raises(ValueError, match=message):
        to_onnx(model.fit(X, LABEL), path)
    assert not path.exists()


@pytest.mark.parametrize("name", ["", "\x01c0", "caf\udce9"])
def test_a_name_that_onnx_cannot_hold_is_refused(name, path):
    X = FRAME[["size"]].set_axis(pd.Index([name], dtype=object), axis=1)
    with pytest.raises(ValueError, match=re.escape(f"Column {name!r} has a name")):
        to_onnx(classifier(max_epochs=1).fit(X, LABEL), path)


@pytest.mark.slow
def test_other_forms_and_ranks(path):
    levels = ["New York", "us", "US", "02134", "1.50", "1.1", "1.10", "1", "0", "-7", "0.1"]
    values = np.resize(levels, 440)
    order = pd.CategoricalDtype([*levels[:5], "between", *levels[5:]], ordered=True)
    X = pd.DataFrame({"plain": values, "lumped": values, "ranked": pd.Series(values, dtype=order)})
    pipeline = make_tabular_pipeline(regressor(max_epochs=2), lump=["lumped"])
    pipeline.fit(X, np.arange(440) % 11)
    later = [*levels, "NEW  YORK", "new york", "New york", "Us", "2134", " 002134.0 ", "1.5"]
    later += ["15e-1", "1.100", "TRUE", "False", "-0.0", "-07", "0.10000000149011612", "Between"]
    later += ["2135", "1e999", "9" * 400, "nan", None]
    rows = pd.DataFrame(dict.fromkeys(X, later))
    assert_allclose(served(pipeline, path)(rows)[0], pipeline.predict(rows), atol=1e-5)


@pytest.mark.slow
def test_a_long_text_is_not_split_into_all_its_words(path):
    long = "(a) b.c\\ é\t " * 2000
    X = pd.DataFrame({"c": ["one", "two words", long] * 40})
    model = regressor(max_epochs=2, categorical_features=["c"]).fit(X, [0, 1, 2] * 40)
    rows = pd.DataFrame({"c": ["one", long, long.replace(" ", "  "), long + "x", "one " * 5000]})
    assert_allclose(served(model, path)(rows)[0], model.predict(rows), atol=1e-5)
    limits = re.findall(r'name: "maxsplit"\s+i: (\d+)', str(onnx.load(path).graph))
    assert limits == ["3"]
