import pickle
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import (
    default_sequence_classifier,
    every_estimator,
    image_classifier,
    may_fall_back,
    mixed_frame,
    outputs,
    regressor,
    sequence_classifier,
    two_classes,
)
from numpy.testing import assert_allclose
from pretend_gpu import on_gpu, pretend_gpu, tensors_in
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.model_selection import TimeSeriesSplit
from skorch.callbacks import Callback

from sktorch_tab import (
    ImageRegressor,
    SequenceClassifier,
    SequenceRegressor,
    TabularClassifier,
    TabularEmbedder,
    TabularRegressor,
)
from sktorch_tab._heads.regression import LOSSES
from sktorch_tab._training import inference, loader
from sktorch_tab._utils.rows import take

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.slow
def test_cuda_without_a_gpu_warns_once(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.warns(UserWarning, match="no GPU") as caught:
        model = regressor(device="cuda").fit(*mixed_frame())
    assert (len(caught), model.device_) == (1, "cpu")


@pytest.mark.parametrize(
    ("flags", "precision"),
    [
        ({"amx_bf16": True}, "bfloat16"),
        ({"neon": True, "bf16": True}, "bfloat16"),
        ({"avx2": True}, "float32"),
    ],
)
def test_bfloat16_only_where_it_is_native(monkeypatch, flags, precision):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: flags)
    model = regressor(device="cpu", max_epochs=1).fit(*mixed_frame())
    assert model.net_.precision == precision
    assert {weight.dtype for weight in model.net_.module_.parameters()} == {torch.float32}


@pytest.mark.parametrize("absent", [("is_available", lambda: False), ("enabled", False)])
def test_no_bfloat16_on_a_cpu_without_onednn(monkeypatch, absent):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"bf16": True})
    monkeypatch.setattr(torch.backends.mkldnn, *absent)
    model = regressor(device="cpu", max_epochs=1).fit(*mixed_frame())
    assert model.resolved_params_["precision"] == "float32"


class FirstEpochOver(Exception):
    pass


class StopAtEpochEnd(Callback):
    def __init__(self):
        self.devices = set()

    def on_batch_end(self, net, batch=None, training=False, **kwargs):
        tensors = [*batch[0].values(), batch[1], batch.weights, kwargs["y_pred"]]
        self.devices |= {tensor.device.type for tensor in tensors if tensor is not None}
        if not training:
            raise FirstEpochOver


def test_a_recipe_in_closed_form_is_solved_before_the_net_moves(monkeypatch):
    monkeypatch.setattr("sktorch_tab._core.fitting.choose_device", lambda device: "meta")

    def train(net, config, *rows, **options):
        assert (len(net.module_.sub_models), net.module_.mixing_weights.is_cpu) == (3, True)
        assert config.device == "meta"
        raise FirstEpochOver

    monkeypatch.setattr("sktorch_tab._core.backend.train", train)
    with pytest.raises(FirstEpochOver):
        TabularRegressor().fit(*mixed_frame())


@pytest.mark.slow
@every_estimator
@pytest.mark.parametrize("resident", [True, False])
def test_no_step_reads_a_value_from_the_device(make, resident, monkeypatch):
    """Meta tensors have no values, so reading one raises, and so does mixing devices."""
    monkeypatch.setattr("sktorch_tab._core.fitting.choose_device", lambda device: "meta")
    monkeypatch.setattr("sktorch_tab._training.trainer.move_to_cpu", lambda net: None)
    monkeypatch.setattr(loader, "_fits", lambda arrays, device: resident)
    if make is default_sequence_classifier:
        pytest.skip("the kernels are solved in closed form, which needs their values")
    X, y = two_classes(make)
    if is_regressor(make()):
        X = mixed_frame(120)[0].assign(
            text=[f"some words w{i % 70}" for i in range(120)],
            shop=[f"s{i % 30}" for i in range(120)],
        )
    watcher = StopAtEpochEnd()
    with pytest.raises(FirstEpochOver):
        make(cv=3, precision="float32", dropout=0.1, callbacks=[watcher]).fit(X, y, 1 + y)
    assert watcher.devices == {"meta"}


@pytest.mark.slow
def test_blocks_do_not_change_the_batches(monkeypatch):
    X, y = mixed_frame()
    expected = regressor().fit(X, y, np.arange(1, 301)).predict(X)
    monkeypatch.setattr(loader, "BLOCK_VALUES", 200)
    assert_allclose(regressor().fit(X, y, np.arange(1, 301)).predict(X), expected)


def table(n_rows=150):
    X, y = mixed_frame(n_rows)
    shops, days = [f"s{i % 30}" for i in range(n_rows)], pd.date_range("2020", periods=n_rows)
    return X.assign(shop=shops, day=days), y


def with_text():
    X, y = mixed_frame(600)
    return X.assign(text=[f"some words w{i % 70} w{i % 13}" for i in range(600)]), y


def labelled(X, y):
    return X, y > np.median(y)


def sequences():
    X, y = two_classes(sequence_classifier, 60)
    return [x[: 6 + row % 5] for row, x in enumerate(np.tile(X, 8))], y


TRAININGS = {
    "default": (TabularRegressor(n_members=2), table),
    "text": (TabularClassifier(n_members=2, max_epochs=2), lambda: labelled(*with_text())),
    "monotone": (regressor(monotonic_cst={"size": 1}, loss="quantile", quantile=[0.2, 0.8]), table),
    "time split": (TabularRegressor(n_members=2, cv=TimeSeriesSplit(2), max_epochs=2), table),
    "Adam": (regressor(optimizer=torch.optim.Adam), table),
    "L-BFGS": (regressor(optimizer=torch.optim.LBFGS, learning_rate=0.01, max_epochs=1), table),
    "embedder": (TabularEmbedder(n_members=2, max_epochs=2), table),
    "kernels": (SequenceClassifier(channels="last"), sequences),
    "both paths": (
        SequenceRegressor(architecture="both", channels="last", max_epochs=2, cv=3),
        sequences,
    ),
    "LSTM": (sequence_classifier(max_epochs=2), sequences),
    "images": (image_classifier(max_epochs=2), lambda: two_classes(image_classifier)),
    "image numbers": (ImageRegressor(max_epochs=2, cv=3), lambda: two_classes(image_classifier)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TRAININGS)
@may_fall_back
def test_a_whole_life_keeps_the_devices_apart(name, monkeypatch):
    model, (X, y) = clone(TRAININGS[name][0]).set_params(random_state=0), TRAININGS[name][1]()
    many = X * 8 if isinstance(X, list) else take(X, np.arange(1000) % len(y))
    methods = ("transform", "predict_proba", "predict")
    method = next(method for method in methods if hasattr(model, method))
    with pretend_gpu(monkeypatch, free_bytes=0 if name == "Adam" else 2**30):
        assert model.fit(X, y).device_ == "cuda"
        if hasattr(model, "partial_fit"):
            model.partial_fit(X, y).partial_fit(X, y)
        expected = getattr(model, method)(many)
        assert not any(
            map(
                on_gpu,
                tensors_in(model.net_.module_.state_dict(), model.net_.optimizer_.state_dict()),
            )
        )
    assert_allclose(getattr(pickle.loads(pickle.dumps(model)), method)(many), expected, atol=1e-3)


def test_the_stand_in_refuses_what_a_gpu_does(monkeypatch):
    with pretend_gpu(monkeypatch):
        there = torch.ones(2).to("cuda")
        for mistake in (there.numpy, lambda: there + torch.ones(2)):
            with pytest.raises(AssertionError, match=r"GPU|two devices"):
                mistake()


STEPS = {
    **{loss: TabularRegressor(loss=loss, dropout=0.1) for loss in LOSSES},
    "several quantiles": TabularRegressor(loss="quantile", quantile=[0.1, 0.9]),
    "monotone": TabularRegressor(monotonic_cst={"size": 1}),
    "one member": TabularRegressor(n_members=1),
    "linear": TabularRegressor(hidden_layer_sizes=()),
    "classes": TabularClassifier(),
}


def weighted_rows(model):
    X, y = table(500)
    return X, y > 1 if is_classifier(model) else np.exp(y / 2), 1 + np.arange(500) % 3


@pytest.mark.parametrize("name", STEPS)
def test_a_step_transfers_nothing(name, monkeypatch):
    """A transfer can make the host wait for the GPU."""
    counts = []

    class Count(Callback):
        def on_batch_begin(self, net, **kwargs):
            self.before = gpu.n_transfers

        def on_batch_end(self, net, **kwargs):
            counts.append(gpu.n_transfers - self.before)
            if len(counts) == 2:
                raise FirstEpochOver

    model = clone(STEPS[name]).set_params(device="cuda", callbacks=[Count()])
    with pretend_gpu(monkeypatch) as gpu, pytest.raises(FirstEpochOver):
        model.fit(*weighted_rows(model))
    assert counts[1] == 0


def test_training_and_validation_share_one_upload(monkeypatch):
    uploads, as_tensor = [], loader.as_tensor
    monkeypatch.setattr(
        loader, "as_tensor", lambda a, to: uploads.append((a.shape, to)) or as_tensor(a, to)
    )
    with pretend_gpu(monkeypatch):
        regressor().fit(np.random.default_rng(0).normal(size=(100, 7)), np.arange(100))
    assert uploads.count(((100, 7), torch.device("cuda"))) == 1


def test_predictions_follow_the_device_and_share_one_upload(monkeypatch):
    duplicates = []
    monkeypatch.setattr(inference, "deepcopy", lambda m: duplicates.append(m) or deepcopy(m))
    X, y = mixed_frame(3000)
    with pretend_gpu(monkeypatch):
        model = regressor(device="cpu").fit(X, y).set_params(device="cuda")
        on_cuda = model.predict(X)
        model.predict(X)
        assert len(duplicates) == 1
        model.partial_fit(X, y + 1).set_params(device="cpu")
        duplicates.clear()
        assert not np.allclose(model.predict(X), on_cuda)
        assert not duplicates


def test_a_checkpoint_is_still_read_safely_after_pickling():
    model = pickle.loads(pickle.dumps(regressor().fit(*mixed_frame())))
    assert model.net_.torch_load_kwargs is None


@needs_gpu
@every_estimator
@pytest.mark.parametrize("share", [0.5, 0])
def test_trained_on_a_gpu_and_opened_without_one(make, share, monkeypatch):
    monkeypatch.setattr(loader, "RESIDENT_SHARE", share)
    X, y = two_classes(make, 2000)
    model = make(device="cuda").fit(X, y).partial_fit(X, y)
    expected, stored = outputs(model, X), pickle.dumps(model)
    assert model.device_ == "cuda"
    assert model.score(X, y) > 0.85
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert_allclose(outputs(pickle.loads(stored), X), expected, atol=1e-2)
