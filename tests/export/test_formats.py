"""Stored models of every format: they open whole, and depend on no constant of today's code."""

import importlib
import json
import pkgutil
import sys

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from stored_models import CASES, FIXTURES, answers

import sktorch_tab
from sktorch_tab import load, to_onnx
from sktorch_tab._io.networks import NETWORKS
from sktorch_tab._io.state import FORMAT_VERSION
from sktorch_tab._utils import serialization

FILES = sorted(f"{path.parent.name}/{path.stem}" for path in FIXTURES.glob("*/*.skops"))
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def assert_answers_as_stored(file):
    found = answers(load(FIXTURES / f"{file}.skops"), CASES[file.split("/")[1]][1][:12])
    expected = json.loads((FIXTURES / f"{file}.json").read_text())
    assert found.keys() >= expected.keys()
    for method, values in expected.items():
        if isinstance(values[0], str):
            assert found[method] == values, file
        else:
            assert_allclose(found[method], values, atol=1e-5, err_msg=file)


def test_the_present_format_has_every_case():
    assert {f"v{FORMAT_VERSION}/{name}" for name in CASES} <= set(FILES)


@pytest.mark.slow
def test_the_present_format_has_every_estimator_network_and_record(monkeypatch):
    # No fit makes the legacy records any more.
    found = {name for name, kind in serialization.RECORDS.items() if ".legacy." in kind.__module__}

    real_build = serialization.build

    def build(record, /, **fields):
        found.update([record, fields.get("kind")])
        return real_build(record, **fields)

    monkeypatch.setattr(serialization, "build", build)
    for name in CASES:
        load(FIXTURES / f"v{FORMAT_VERSION}/{name}.skops")
    estimators = [
        name for name in sktorch_tab.__all__ if hasattr(getattr(sktorch_tab, name), "fit")
    ]
    assert sorted({*estimators, *NETWORKS, *serialization.RECORDS} - found) == []


@pytest.mark.parametrize("file", FILES)
def test_a_file_answers_as_it_did(file):
    assert_answers_as_stored(file)


@pytest.mark.parametrize("file", FILES)
def test_a_file_goes_on_learning(file):
    model, (_, X, y) = load(FIXTURES / f"{file}.skops"), CASES[file.split("/")[1]]
    if hasattr(model, "partial_fit"):
        n_epochs = model.n_iter_
        assert model.partial_fit(X, y).n_iter_ == n_epochs + 1
        assert "auto" not in model.resolved_params_.values()
    else:
        assert type(model).__name__ in ("Pipeline", "TabularEmbedder")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["18_levels", "gamma", "group_means", "multilabel", "written"])
def test_a_file_of_format_1_exports(name, tmp_path):
    model = load(FIXTURES / f"v1/{name}.skops")
    to_onnx(model, tmp_path / "graph")
    session, X = onnxruntime.InferenceSession(tmp_path / "graph"), CASES[name][1][:12]
    forms = json.loads(session.get_modelmeta().custom_metadata_map["inputs"])
    readings = dict(zip(X, model._encoder.first_encoders(X.shape[1]), strict=True))
    feed = {
        name: X[name].fillna("").to_numpy(object)
        if form == "text"
        else readings[name].read(X[name])
        for name, form in forms.items()
    }
    feed = {name: np.zeros(12) if values is None else values for name, values in feed.items()}
    expected = getattr(model, "predict_proba", model.predict)(X)
    assert_allclose(session.run(None, feed)[-1], expected, atol=1e-4)


def changed(value):
    """Return another value for a tuning constant, or None if `value` is no such thing."""
    if type(value) in (int, float):
        return value + 3 if type(value) is int else value * 0.8 - 0.01
    if type(value) in (tuple, dict) and value:
        items = [changed(item) for item in (value.values() if type(value) is dict else value)]
        if None not in items:
            return dict(zip(value, items, strict=True)) if type(value) is dict else tuple(items)
    return None


def tuning_constants():
    for found in pkgutil.walk_packages(sktorch_tab.__path__, "sktorch_tab."):
        if not found.name.endswith(("format1", "_io.state", "_io.files", "archive")):
            module = importlib.import_module(found.name)
            for name, value in vars(module).items():
                if name.isupper() and changed(value) is not None:
                    yield module, name, value


def change(monkeypatch, module, name, value):
    """Change the constant, and the defaults that took its value when they were defined."""
    monkeypatch.setattr(module, name, changed(value))
    for thing in vars(module).values():
        function = getattr(thing, "__init__", None) if isinstance(thing, type) else thing
        if sys.modules.get(getattr(thing, "__module__", None)) is module:
            for argument, default in (getattr(function, "__kwdefaults__", None) or {}).items():
                if default is value and argument.upper() in name:
                    monkeypatch.setitem(function.__kwdefaults__, argument, changed(value))


@pytest.mark.slow
def test_no_tuning_constant_moves_a_stored_model(monkeypatch):
    """All are changed at once, which is quick. If that shows, each in turn finds the culprit."""
    constants = list(tuning_constants())
    assert {"MAX_ONE_HOT", "RAMP_HEIGHT", "CYCLES", "LSTM_STEPS"} <= {c[1] for c in constants}
    try:
        with monkeypatch.context() as patch:
            for constant in constants:
                change(patch, *constant)
            for file in FILES:
                assert_answers_as_stored(file)
    except Exception:
        for module, name, value in constants:
            with monkeypatch.context() as patch:
                change(patch, module, name, value)
                print(module.__name__, name)
                assert_answers_as_stored(file)
        raise


@pytest.mark.slow
@pytest.mark.parametrize(
    "package", ["_layers", "_heads", "_utils", "_tabular", "_sequence", "_image"]
)
def test_each_constant_near_a_prediction_in_turn(package, monkeypatch):
    files = [f for f in FILES if f.endswith(("18_levels", "gamma", "Classifier"))]
    for module, name, value in tuning_constants():
        if module.__name__.startswith(f"sktorch_tab.{package}."):
            with monkeypatch.context() as patch:
                change(patch, module, name, value)
                for file in files:
                    assert_answers_as_stored(file)
