"""The default optimizer and the weight average, against their formulas."""

import numpy as np
import pytest
import torch
from helpers import classifier, mixed_frame, regressor, watched
from skorch.callbacks import Callback

from sktorch_tab._training import loader
from sktorch_tab._training.optimizer import AutoOptimizer, orthogonalize


def by_svd(matrix):
    """Three Newton-Schulz steps are a polynomial of each singular value."""
    left, values, right = torch.linalg.svd(matrix / matrix.norm(), full_matrices=False)
    for _ in range(3):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    return left * values @ right


@pytest.mark.parametrize("shape", [(2, 4, 9), (2, 9, 4)])
def test_orthogonalize(shape):
    stack = torch.tensor(np.random.default_rng(0).normal(size=shape))
    unit = stack / stack.norm(dim=(1, 2), keepdim=True)
    found = orthogonalize([unit[:, :3], unit, unit.mT])[1]
    torch.testing.assert_close(found, torch.stack([by_svd(matrix) for matrix in stack]))


def test_two_muon_steps():
    start, *gradients = torch.tensor(np.random.default_rng(0).normal(size=(3, 2, 4, 6)))
    weight, expected, momentum = torch.nn.Parameter(start.clone()), start, 0
    optimizer = AutoOptimizer([{"params": [weight], "rule": "muon"}], 0.01, 0.5, torch.float64)
    for gradient in gradients:
        weight.grad = gradient.clone()
        optimizer.step()
        momentum = 0.95 * momentum + 0.05 * gradient
        update = torch.stack([by_svd(matrix) for matrix in 0.95 * momentum + 0.05 * gradient])
        expected = expected * (1 - 0.2 * 0.5) - 0.2 * update
    torch.testing.assert_close(weight.detach(), expected)


class Steps(Callback):
    def initialize(self):
        self.weights = []
        return self

    def on_batch_end(self, net, training=False, **kwargs):
        self.weights += [net.module_.dense.output.weight.detach().clone()] * training


def test_the_kept_weights_are_the_moving_average():
    steps, settings = Steps(), {"cv": None, "max_epochs": 9, "device": "cpu"}
    regressor(average_weights=False, callbacks=[steps], **settings).fit(*mixed_frame())
    expected = 0
    for count, weight in enumerate(steps.weights):
        decay = min(0.95, count / (count + 4))
        expected = decay * expected + (1 - decay) * weight
    assert decay == 0.95
    kept = regressor(**settings).fit(*mixed_frame()).net_.module_.dense.output.weight
    torch.testing.assert_close(kept.detach(), expected)


def test_many_outputs_are_validated_on_a_sample_of_each_fold(monkeypatch):
    X, y = mixed_frame(600)
    whole = classifier().fit(X, y > 1).predict_proba(X)
    monkeypatch.setattr(loader, "VALIDATED_OUTPUTS", 400)
    monkeypatch.setattr(loader, "MIN_VALIDATED_ROWS", 100)
    (_, held), *_ = watched(classifier(), X, y > 1)
    assert len(held) == 600
    assert [len(part.positions) for part in held.validation_sample(2).parts] == [67] * 3
    assert 0 < abs(classifier().fit(X, y > 1).predict_proba(X) - whole).mean() < 0.03
