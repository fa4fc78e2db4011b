"""Estimators as other libraries and users' own classes take them."""

import pytest
import skops.io
from helpers import Spy, classifier, every_estimator, mixed_frame, outputs, regressor, two_classes
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.ensemble import StackingClassifier, VotingClassifier

from sktorch_tab import (
    TabularEmbedder,
    TabularRegressor,
    load,
    make_tabular_pipeline,
    save,
    to_onnx,
)

X, y = mixed_frame()


class Capped(TabularRegressor):
    cap: float = 1.0

    def fit(self, X, y):
        self.lowest_ = float(y.min())
        return super().fit(X, y)

    def predict(self, X):
        return super().predict(X).clip(self.lowest_, self.cap)


class Small(TabularRegressor):
    def __init__(self, size=4):
        super().__init__(hidden_layer_sizes=(size,), n_members=2, max_epochs=2)
        self.size = size


class Smaller(Small):
    pass


def test_an_annotation_is_a_parameter():
    assert (
        clone(Capped(cap=2.0, n_members=3)).get_params().items()
        >= {"cap": 2.0, "n_members": 3}.items()
    )
    assert Smaller(size=2).get_params() == {"size": 2}


@pytest.mark.parametrize("model", [Capped(cap=0.5, max_epochs=2), Smaller(size=3)], ids=repr)
def test_a_subclass_is_saved(model, tmp_path):
    save(model.fit(X, y), tmp_path / "model")
    with pytest.raises(TypeError, match=f"{type(model).__name__}.*trusted"):
        load(tmp_path / "model")
    loaded = load(tmp_path / "model", trusted=[type(model)])
    assert (type(loaded), vars(loaded).keys()) == (type(model), vars(model).keys())
    assert_array_equal(loaded.predict(X), model.predict(X))


def test_a_subclass_with_its_own_answers_is_not_exported(tmp_path):
    with pytest.raises(ValueError, match=r"Capped.*cannot be expressed"):
        to_onnx(Capped(max_epochs=1).fit(X, y), tmp_path / "graph")


@pytest.mark.slow
@pytest.mark.parametrize("kind", [VotingClassifier, StackingClassifier])
def test_an_ensemble_is_saved(kind, tmp_path):
    members = [("a", classifier()), ("b", make_tabular_pipeline(classifier(), lump=["color"]))]
    model = kind(members, **({"voting": "soft"} if kind is VotingClassifier else {"cv": 2}))
    save(model.fit(X, y > 1), tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert loaded.named_estimators_.a is loaded.estimators_[0]


@every_estimator
def test_skops_takes_an_estimator_as_it_is(make):
    rows, labels = two_classes(make)
    model = make(callbacks=[Spy()]).fit(rows, labels)
    content = skops.io.dumps(model)
    assert skops.io.get_untrusted_types(data=content) == [f"sktorch_tab.{type(model).__name__}"]
    loaded = skops.io.loads(content, trusted=[type(model)])
    assert_array_equal(outputs(loaded, rows), outputs(model, rows))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_mlflow(tmp_path):
    import mlflow.sklearn

    pipeline = make_tabular_pipeline(regressor(), color=["color"]).fit(X, y)
    trusted = skops.io.get_untrusted_types(data=skops.io.dumps(pipeline))
    assert not [name for name in trusted if name.startswith("sktorch_tab.") and "._" in name]
    mlflow.sklearn.save_model(
        pipeline,
        tmp_path / "model",
        serialization_format="skops",
        skops_trusted_types=trusted,
        pip_requirements=[],
    )
    assert_array_equal(
        mlflow.sklearn.load_model(str(tmp_path / "model")).predict(X), pipeline.predict(X)
    )


@every_estimator
def test_resolved_params_shows_every_auto(make):
    model = type(make())(max_epochs=2)
    if hasattr(model, "architecture"):  # The kernels alone have no batches.
        model.set_params(architecture="both")
    model.fit(*two_classes(make))
    autos = {name for name, value in model.get_params().items() if value == "auto"}
    assert autos <= model.resolved_params_.keys()
    assert "auto" not in model.resolved_params_.values()
    assert model.resolved_params_["batch_size"] == model.net_.batch_size


def test_resolved_params_of_a_table():
    model = TabularEmbedder(max_epochs=1).fit(X.assign(shop=[f"s{i % 20}" for i in range(300)]), y)
    assert model.resolved_params_["embedding_dim"] == {"color": "flags", "shop": 8}
    assert (model.resolved_params_["cv"], model.resolved_params_["task"]) == (5, "regression")
