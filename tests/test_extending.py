"""A loss and a kind of column, added from outside the package with one class and one line each."""

from dataclasses import dataclass

import numpy as np
import onnxruntime
import pytest
from helpers import mixed_frame, regressor
from numpy.testing import assert_allclose, assert_array_equal
from torch.nn import functional

from sktorch_tab import load, save, to_onnx
from sktorch_tab._heads.regression import LOSSES, RegressionHead, register_losses
from sktorch_tab._tabular.columns.column import KINDS, Column, NumberBlock, register_kinds


@dataclass(frozen=True, kw_only=True)
class Huber(RegressionHead):
    name = "huber"

    def row_losses(self, outputs, targets):
        return functional.huber_loss(outputs, targets, reduction="none", delta=0.01)


@dataclass(frozen=True, kw_only=True)
class Angle(Column):
    kind = "angle"

    @classmethod
    def recognise(cls, profile):
        return [cls(**profile.where)] if str(profile.column.name).endswith("_radians") else []

    def read(self, column):
        return column.to_numpy(float)

    def blocks(self):
        return [NumberBlock("sine and cosine", (self.position,), width=2)]

    def encode(self, values):
        return [np.column_stack([np.sin(values), np.cos(values)])]

    def onnx_encode(self, graph, values):  # Not needed if `encode` uses only what `Term` supports.
        return [graph("Sin", graph("Add", values, np.array([0, np.pi / 2])))]


@pytest.fixture(autouse=True)
def registered():
    register_losses(Huber)
    register_kinds(Angle)
    yield
    del LOSSES["huber"]
    KINDS.remove(Angle)


def assert_saves_and_exports(model, X, folder):
    save(model, folder / "model")
    assert_array_equal(load(folder / "model").predict(X), model.predict(X))
    to_onnx(model, folder / "graph")
    feed = {name: X[name].to_numpy(object if name == "color" else float) for name in X}
    (served,) = onnxruntime.InferenceSession(folder / "graph").run(None, feed)
    assert_allclose(served, model.predict(X), atol=1e-3)


@pytest.mark.slow
def test_a_new_loss(tmp_path):
    X, y = mixed_frame(1000)
    spoilt = y + 30 * (np.arange(1000) % 20 == 0)
    model = regressor(loss="huber", max_epochs=20).fit(X, spoilt)
    assert model.score(X, y) > 0.9 > regressor(max_epochs=20).fit(X, spoilt).score(X, y)
    assert model.predict_interval(X).shape == (1000, 2)
    assert_saves_and_exports(model, X, tmp_path)


@pytest.mark.slow
def test_a_new_kind_of_column(tmp_path):
    X = mixed_frame(1000)[0].assign(wind_radians=np.arange(1000) * 0.7)
    y, later = np.sin(X["wind_radians"]), X.assign(wind_radians=X["wind_radians"] + 2000 * np.pi)
    model = regressor().fit(X, y)
    assert model.column_kinds_.loc["wind_radians"].tolist() == ["angle", "sine and cosine"]
    assert model.predict(X[:1]) == pytest.approx(model.predict(X)[:1], abs=1e-5)
    assert model.feature_importances_[-1] > 0.9
    assert model.partial_fit(X, y).score(later, y) > 0.95
    assert_saves_and_exports(model, later, tmp_path)
