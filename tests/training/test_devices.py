import pickle

import numpy as np
import pytest
import torch
from helpers import every_estimator, mixed_frame, outputs, regressor, two_classes
from numpy.testing import assert_allclose
from skorch.callbacks import Callback

from sktorch_tab import TabularRegressor
from sktorch_tab._training import batches

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_cuda_without_a_gpu_warns_once(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.warns(UserWarning, match="no GPU") as caught:
        model = regressor(device="cuda").fit(*mixed_frame())
    assert (len(caught), model.device_) == (1, "cpu")


@pytest.mark.parametrize(
    ("flags", "precision"), [({"amx_bf16": True}, "bfloat16"), ({"avx2": True}, "float32")]
)
def test_bfloat16_only_where_it_is_native(monkeypatch, flags, precision):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: flags)
    model = regressor(device="cpu", max_epochs=1).fit(*mixed_frame())
    assert model.net_.precision == precision
    assert {weight.dtype for weight in model.net_.module_.parameters()} == {torch.float32}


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
    monkeypatch.setattr("sktorch_tab._estimators.fitting.choose_device", lambda device: "meta")

    def train(net, plan, *rows, **options):
        assert (len(net.module_.recipes), net.module_.shares.is_cpu) == (3, True)
        assert plan.device == "meta"
        raise FirstEpochOver

    monkeypatch.setattr("sktorch_tab._estimators.input.train", train)
    with pytest.raises(FirstEpochOver):
        TabularRegressor().fit(*mixed_frame())


@every_estimator
@pytest.mark.parametrize("resident", [True, False])
def test_no_step_reads_a_value_from_the_device(make, resident, monkeypatch):
    """Meta tensors have no values, so reading one raises, and so does mixing devices."""
    monkeypatch.setattr("sktorch_tab._estimators.fitting.choose_device", lambda device: "meta")
    monkeypatch.setattr("sktorch_tab._training.trainer.move_to_cpu", lambda net: None)
    monkeypatch.setattr(batches, "_fits", lambda arrays, device: resident)
    X, y = two_classes(make)
    if make is regressor:
        X = mixed_frame(120)[0].assign(
            text=[f"some words w{i % 70}" for i in range(120)],
            shop=[f"s{i % 30}" for i in range(120)],
        )
    watcher = StopAtEpochEnd()
    with pytest.raises(FirstEpochOver):
        make(cv=3, precision="float32", dropout=0.1, callbacks=[watcher]).fit(X, y, 1 + y)
    assert watcher.devices == {"meta"}


def test_blocks_do_not_change_the_batches(monkeypatch):
    X, y = mixed_frame()
    expected = regressor().fit(X, y, np.arange(1, 301)).predict(X)
    monkeypatch.setattr(batches, "BLOCK_VALUES", 200)
    assert_allclose(regressor().fit(X, y, np.arange(1, 301)).predict(X), expected)


@needs_gpu
@every_estimator
@pytest.mark.parametrize("share", [0.5, 0])
def test_trained_on_a_gpu_and_opened_without_one(make, share, monkeypatch):
    monkeypatch.setattr(batches, "RESIDENT_SHARE", share)
    X, y = two_classes(make, 2000)
    model = make().fit(X, y).partial_fit(X, y)
    expected, stored = outputs(model, X), pickle.dumps(model)
    assert model.device_ == "cuda"
    assert model.score(X, y) > 0.85
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert_allclose(outputs(pickle.loads(stored), X), expected, atol=1e-2)
