"""Training is skorch's own loop, with its callbacks and torch's optimizers."""

from collections import Counter
from contextlib import contextmanager
from copy import deepcopy

import numpy as np
import pytest
import torch
from helpers import (
    classifier,
    every_estimator,
    may_fall_back,
    mixed_frame,
    outputs,
    regressor,
    two_classes,
)
from numpy.testing import assert_allclose
from sklearn.model_selection import TimeSeriesSplit
from skorch.callbacks import (
    Callback,
    Checkpoint,
    EarlyStopping,
    EpochScoring,
    Freezer,
    GradientNormClipping,
    LoadInitState,
    LRScheduler,
    PrintLog,
    TrainEndCheckpoint,
)
from stars import CLASSIC, star_pipeline

from sktorch_tab import ImageClassifier, TabularClassifier
from sktorch_tab.datasets import make_stars

X, y = mixed_frame()


@contextmanager
def doubles():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


class Recorder(Callback):
    def on_train_begin(self, net, **kwargs):
        self.start, self.batches, self.events = deepcopy(net.module_), [], Counter()

    def on_batch_end(self, net, batch=None, training=False, **kwargs):
        self.events["train" if training else "valid"] += 1
        self.batches += [batch] * training

    def on_epoch_end(self, net, **kwargs):
        self.events["epoch"] += 1


def test_the_classic_recipe_is_a_bare_torch_loop():
    recorder = Recorder()
    settings = {**CLASSIC, "max_epochs": 3, "cv": None, "callbacks": [recorder], "device": "cpu"}
    trained = (
        star_pipeline(**settings).fit(*make_stars(return_X_y=True, random_state=0))[-1].net_.module_
    )

    def as_plain_layers(module):
        dense = [*module.dense.hidden, module.dense.output]
        weights = [table[:, 0] for table in module.embeddings.vectors().values()]
        weights += [tensor for layer in dense for tensor in (layer.weight[0], layer.bias[0, :, 0])]
        return [weight.detach().clone().requires_grad_() for weight in weights]

    weights = *tables, w1, b1, w2, b2, w3, b3 = as_plain_layers(recorder.start)
    assert [tuple(w.shape) for w in (w2, w3)] == [(16, 32), (6, 16)]
    optimizer, linear = torch.optim.ASGD(weights, lr=0.025), torch.nn.functional.linear
    for inputs, target in recorder.batches:
        vectors = [table[codes] for table, codes in zip(tables, inputs["codes"].T, strict=True)]
        hidden = linear(linear(torch.cat([inputs["X"], *vectors], 1), w1, b1).relu(), w2, b2).relu()
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(linear(hidden, w3, b3), target).backward()
        optimizer.step()
    assert [len(target) for _, target in recorder.batches] == ([25] * 9 + [15]) * 3
    torch.testing.assert_close(as_plain_layers(trained), weights)


@every_estimator
@may_fall_back
def test_batch_and_epoch_callbacks_fire(make):
    recorder = Recorder()
    rows, labels = two_classes(make)
    make(callbacks=[recorder], batch_size=50, max_epochs=2).fit(
        rows, labels, X_val=rows, y_val=labels
    )
    assert recorder.events == {"train": 6, "valid": 2, "epoch": 2}


@pytest.mark.parametrize("use_caching", [True, False])
def test_epoch_scoring(use_caching):
    scoring = EpochScoring("accuracy", name="hits", lower_is_better=False, use_caching=use_caching)
    history = (
        classifier(callbacks=[scoring], precision="float32")
        .fit(X, y > 1, X_val=X[:50], y_val=y[:50] > 1)
        .history_
    )
    assert_allclose(history["hits"], history["valid_acc"])


def test_skorchs_early_stopping_is_no_interruption():
    stopper = EarlyStopping(patience=2, threshold=0.99)
    assert regressor(callbacks=[("stop", stopper)]).fit(X, y).n_iter_ == 3


def test_a_scheduler_takes_over():
    halve = LRScheduler("StepLR", step_size=1, gamma=0.5)
    model = regressor(
        callbacks=[halve], optimizer=torch.optim.SGD, learning_rate=0.08, max_epochs=3
    )
    assert_allclose(model.fit(X, y).history_["lr"], [0.08, 0.04, 0.02])
    with pytest.raises(ValueError, match="overrule the LRScheduler"):
        model.set_params(schedule="cosine").fit(X, y)


@pytest.mark.slow
def test_checkpoint_clipping_and_log(tmp_path, capsys):
    callbacks = [Checkpoint(dirname=tmp_path), GradientNormClipping(1.0), PrintLog()]
    model = regressor(callbacks=callbacks, verbose=True, device="cpu").fit(X, y)
    torch.testing.assert_close(torch.load(tmp_path / "params.pt"), model.net_.module_.state_dict())
    assert "-----" in capsys.readouterr().out


def test_freezer():
    recorder = Recorder()
    module = (
        regressor(callbacks=[recorder, Freezer("*dense.hidden.*")], device="cpu")
        .fit(X, y)
        .net_.module_
    )
    kept = module.sub_models[0]
    trained, start = (
        kept.dense,
        next(p for p in recorder.start.sub_models if p.sources == kept.sources).dense,
    )
    torch.testing.assert_close(trained.first.weight, start.first.weight)
    assert not trained.output.weight.equal(start.output.weight)


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", [torch.optim.AdamW, torch.optim.Rprop, torch.optim.LBFGS])
def test_a_torch_optimizer_steps_every_weight_and_adds_nothing(optimizer):
    model = regressor(
        optimizer=optimizer, learning_rate=0.05, batch_size=300, max_epochs=40, dropout=0.0
    ).fit(X, y)
    net = model.net_
    assert type(net.optimizer_) is optimizer
    assert [len(group["params"]) for group in net.optimizer_.param_groups] == [
        len(list(net.module_.parameters()))
    ]
    assert net.module_.gate is None
    assert model.score(X, y) > 0.9


def test_the_net_predicts_encoded_rows_by_itself():
    rows, labels = two_classes(classifier)
    model = classifier(numeric_encoding="none", cv=None).fit(rows, labels)
    assert_allclose(
        model.net_.predict_proba(rows.astype(np.float32)), model.predict_proba(rows), atol=1e-5
    )


@pytest.mark.slow
@every_estimator
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, doubles])
def test_fit_whatever_mode_torch_is_in(make, mode):
    rows, labels = two_classes(make)
    with mode():
        found = outputs(make().fit(rows, labels).partial_fit(rows, labels), rows)
    assert_allclose(
        found, outputs(make().fit(rows, labels).partial_fit(rows, labels), rows), atol=1e-5
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Checkpoint, TrainEndCheckpoint])
@pytest.mark.parametrize("cv", ["auto", TimeSeriesSplit(2)], ids=str)
def test_a_checkpoint_holds_the_kept_weights(kind, cv, tmp_path):
    saver = kind(dirname=tmp_path, fn_prefix="")
    noise = np.random.default_rng(0).normal(size=300)
    loose = {"dropout": 0.0, "weight_decay": 0.0, "hidden_layer_sizes": (64,)}
    model = regressor(callbacks=[saver], cv=cv, max_epochs=30, device="cpu", **loose).fit(X, noise)
    assert model.best_epoch_ < len(model.net_.history) or cv != "auto"  # A refit keeps its last.
    torch.testing.assert_close(torch.load(tmp_path / "params.pt"), model.net_.module_.state_dict())


@every_estimator
def test_resuming_from_a_checkpoint(make, tmp_path):
    rows, labels = two_classes(make)
    saver = Checkpoint(dirname=tmp_path, monitor=None)
    # An epoch moves the batch statistics at any rate, and calibration would magnify that.
    cv = None if isinstance(make(), ImageClassifier) else "auto"
    first = make(callbacks=[saver], cv=cv, early_stopping=False).fit(rows, labels)
    settings = {"max_epochs": 1, "learning_rate": 1e-9, "cv": cv, "early_stopping": False}
    again = make(callbacks=[LoadInitState(saver)], **settings).fit(rows, labels)
    assert again.history_["epoch"].tolist() == list(range(1, 8))
    assert_allclose(outputs(again, rows), outputs(first, rows), atol=0.05)
    assert len(again.partial_fit(rows, labels).partial_fit(rows, labels).net_.history) == 9


@pytest.mark.slow
def test_a_default_fit_resumes_with_other_settings(tmp_path):
    saver, labels = Checkpoint(dirname=tmp_path, monitor=None), y > np.median(y)
    first = TabularClassifier(callbacks=[saver], random_state=0).fit(X, labels)
    again = TabularClassifier(
        callbacks=[LoadInitState(saver)], max_epochs=1, learning_rate=1e-9, random_state=0
    )
    assert len(again.fit(X, labels).history_) == len(first.history_) + 1
    assert np.mean(again.predict(X) == first.predict(X)) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize(
    "callbacks",
    [
        [EarlyStopping(load_best=True)],
        [
            EpochScoring("r2", lower_is_better=False, name="fit"),
            EarlyStopping("fit", lower_is_better=False),
        ],
        [
            LRScheduler(
                "ReduceLROnPlateau", monitor="valid_loss", patience=1, threshold=0.5, factor=0.5
            )
        ],
    ],
)
def test_callbacks_that_watch_held_out_rows(callbacks):
    model = regressor(callbacks=callbacks, cv=TimeSeriesSplit(2), max_epochs=12).fit(X, y)
    assert model.score(X, y) > 0.8
    if isinstance(callbacks[0], LRScheduler):
        rates = model.net_.history[:, "lr"]
        assert rates == model.history_["lr"][: len(rates)].tolist() != rates[:1] * len(rates)
    assert model.partial_fit(X, y).score(X, y) > 0.8
    with pytest.raises(ValueError, match=f"{type(callbacks[-1]).__name__} in callbacks watches"):
        model.set_params(cv=None).fit(X, y)


@every_estimator
def test_a_stopper_gets_rows_to_watch_and_chooses_the_epoch(make):
    stopper = EarlyStopping(patience=2, threshold=1, load_best=True, sink=len)
    model = make(callbacks=[stopper]).fit(*two_classes(make))
    assert (model.best_epoch_, model.n_iter_) == (1, 3)


def test_a_schedule_goes_on_across_calls():
    halve = LRScheduler("StepLR", step_size=2, gamma=0.5)
    model = regressor(callbacks=[halve], learning_rate=0.008)
    for _ in range(6):
        model.partial_fit(X, y)
    assert_allclose(model.history_["lr"], [0.008, 0.008, 0.004, 0.004, 0.002, 0.002])


@pytest.mark.parametrize(
    "schedule",
    [
        LRScheduler("WarmRestartLR", min_lr=0.01, max_lr=0.01),
        LRScheduler("CyclicLR", base_lr=0.01, max_lr=0.01, base_momentum=0.9, max_momentum=0.9),
    ],
)
def test_a_schedule_that_sets_one_rate_keeps_the_rules_apart(schedule):
    constant = regressor(learning_rate=0.01, schedule="constant").fit(X, y)
    assert_allclose(regressor(callbacks=[schedule]).fit(X, y).predict(X), constant.predict(X))
