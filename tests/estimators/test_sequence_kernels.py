"""The default for sequences: fixed kernels, their read-out, and the learnt path beside them."""

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import Spy, may_fall_back, watched
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss
from sklearn.model_selection import LeaveOneGroupOut, TimeSeriesSplit, cross_val_predict

from sktorch_tab import SequenceClassifier, SequenceRegressor, load, save, to_onnx
from sktorch_tab._sequence import backend, kernel_ridge, read_out
from sktorch_tab.nn import BiLSTM


def waves(n_rows=200, n_steps=40, seed=0, noise=0.2):
    """Return noisy waves, and the share of the way from the slowest to the fastest."""
    rng = np.random.default_rng(seed)
    rate, phase = rng.uniform(size=(2, n_rows, 1))
    X = np.sin((0.3 + 0.6 * rate) * np.arange(n_steps) + 6 * phase)
    return rng.normal(X, noise), rate[:, 0]


X, RATE = waves()
FAST = RATE > 0.5
OLD, NEW = slice(80), slice(80, None)


def classifier(**parameters):
    return SequenceClassifier(random_state=0, **parameters)


def regressor(**parameters):
    return SequenceRegressor(random_state=0, **parameters)


def covered(model, X, y):
    low, high = model.predict_interval(X).T
    return np.mean((low <= y) & (y <= high))


def shares(model):
    return model.net_.module_.mixing_weights.tolist()


def test_left_out_errors_are_those_of_refitting():
    rng = np.random.default_rng(0)
    features, targets = rng.normal(size=(30, 50)) / 7, rng.normal(size=(30, 2))
    weights, units = rng.uniform(0.5, 2, 30), rng.integers(15, size=30)
    ridge = kernel_ridge.ExactRidge(torch.tensor(features), kernel_ridge.Sample.of(weights, units))
    _, left_out = ridge.solve(torch.tensor(targets))
    refitted = cross_val_predict(
        Ridge(ridge.penalty * weights.mean(), fit_intercept=False),
        np.c_[features, np.full(30, kernel_ridge.CONSTANT**0.5)],
        targets,
        groups=units,
        cv=LeaveOneGroupOut(),
        params={"sample_weight": weights},
    )
    assert_allclose(left_out, refitted, atol=1e-9)


@pytest.mark.quality
def test_the_default_is_solved_and_has_a_history(capsys):
    model = classifier(verbose=True).fit(X[OLD], FAST[OLD])
    assert model.score(X[NEW], FAST[NEW]) > 0.92
    assert log_loss(FAST[NEW], model.predict_proba(X[NEW])) < 0.2
    assert shares(model) == [1]
    assert model.n_iter_ == model.best_epoch_ == 1
    assert model.history_.loc[0, "train_loss"] < model.history_.loc[0, "valid_loss"]
    assert model.resolved_params_["hidden_size"] is None
    assert "valid_acc" in capsys.readouterr().out


@pytest.mark.slow
def test_an_answer_depends_on_no_other_row():
    rows = [x[: 25 + i % 15].round(1) for i, x in enumerate(X)]
    model = classifier().fit(rows[OLD], FAST[OLD])
    alone = np.concatenate([model.predict_proba([x]) for x in rows[:8]])
    assert_allclose(model.predict_proba(rows)[:8], alone, atol=2e-5)


@pytest.mark.quality
@pytest.mark.parametrize("by_groups", [False, True])
@may_fall_back
def test_copies_and_groups_are_left_out_together(by_groups):
    rng, of = np.random.default_rng(0), np.arange(120) % 30
    noise, y = rng.normal(size=(30, 20)), rng.normal(size=30)
    rows = noise[of] + by_groups * 0.01 * rng.normal(size=(120, 20))
    keywords = {"groups": of} if by_groups else {}
    model = regressor().fit(rows, y[of], **keywords)
    assert covered(model, rng.normal(size=(200, 20)), rng.normal(size=200)) > 0.75
    unsure = classifier().fit(rows, y[of] > 0, **keywords).predict_proba(rng.normal(size=(99, 20)))
    assert unsure.max(1).mean() < 0.7


@pytest.mark.quality
@pytest.mark.parametrize("parameters", [{}, {"cv": TimeSeriesSplit()}])
def test_sliding_windows_forecast_beyond_their_range(parameters):
    rng, steps = np.random.default_rng(0), np.arange(360)
    series = 0.3 * rng.normal(size=360).cumsum() + 0.05 * steps + 2 * np.sin(steps / 2)
    windows, y = np.lib.stride_tricks.sliding_window_view(series[:-1], 24), series[24:]
    model = regressor(**parameters).fit(windows[:250], y[:250])
    assert np.std(model.predict(windows[250:]) - y[250:]) < 0.4
    assert covered(model, windows[250:], y[250:]) > 0.75


def test_a_flat_sequence_in_every_group_does_not_join_them():
    rows = X[:60].copy()
    rows[:6] = 0
    model = regressor().fit(rows, RATE[:60], groups=np.arange(60) % 6)
    assert covered(model, X[NEW], RATE[NEW]) > 0.8


@pytest.mark.parametrize("n_shared", [1, 9])
def test_duplicates_in_different_groups_are_held_out_together(n_shared):
    groups = np.arange(60) // 6
    originals = np.arange(60)
    originals[6 : 6 + 6 * n_shared : 6] = 1 + 6 * np.arange(n_shared)  # From the group before.
    for seed in range(4):
        model = SequenceRegressor(hidden_size=2, max_epochs=1, cv=3, random_state=seed)
        training, held = watched(model, X[originals, :8], RATE[originals], groups=groups)[0]
        assert 6 <= len(held) <= 30
        assert not np.isin(originals[held.positions], originals[training.positions]).any()
        if n_shared == 1:
            assert not np.isin(groups[held.positions], groups[training.positions]).any()


def test_duplicates_in_different_groups_do_not_narrow_the_intervals():
    rng = np.random.default_rng(0)
    originals = np.tile(np.arange(100), 2)
    rows = rng.normal(size=(100, 20))[originals]
    model = regressor().fit(rows, rng.normal(size=100)[originals], groups=np.arange(200) // 4)
    assert covered(model, rng.normal(size=(200, 20)), rng.normal(size=200)) > 0.75


@pytest.mark.slow
def test_an_integer_cv_holds_overlapping_windows_out_in_blocks():
    series = np.random.default_rng(0).normal(size=120)
    windows = np.lib.stride_tricks.sliding_window_view(series[:-1], 20)
    _, held = watched(regressor(architecture="both", cv=5, max_epochs=1), windows, series[20:])[0]
    assert_array_equal(np.unique(held.positions // 10, return_counts=True)[1], [10, 10])


OWN = np.random.default_rng(1).normal(size=(len(X), 1))


@pytest.mark.quality
@pytest.mark.parametrize("parameters", [{}, {"hidden_size": 8, "max_epochs": 25}])
@pytest.mark.parametrize("rows", [X + 1e3 * OWN, X + 1e9 * OWN, X * np.exp(4 * OWN)])
def test_offsets_and_scales_of_their_own_hide_nothing(rows, parameters):
    model = classifier(**parameters).fit(rows[OLD], FAST[OLD])
    assert model.score(rows[NEW], FAST[NEW]) > 0.85


@pytest.mark.parametrize("rows", [X + 1e3 * OWN, X * np.exp(4 * OWN), X * np.exp(OWN / 2)])
def test_level_and_scale_are_signal(rows):
    assert regressor().fit(rows[OLD], OWN[OLD, 0]).score(rows[NEW], OWN[NEW, 0]) > 0.95


@pytest.mark.slow
def test_channels_first():
    last = np.stack([X, X**2], 2)[:30]
    first = last.transpose(0, 2, 1)
    with pytest.warns(UserWarning, match="channels='first'"):
        classifier().fit(first, FAST[:30])
    classifier(channels="last").fit(first, FAST[:30])
    wanted = classifier().fit(last, FAST[:30]).predict_proba(last)
    for rows in (first, list(first)):
        model = classifier(channels="first").fit(rows, FAST[:30])
        assert_array_equal(model.predict_proba(rows), wanted)


def test_a_network_parameter_gives_the_learnt_network_alone():
    model = classifier(hidden_size=32, max_epochs=1).fit(X[:20], FAST[:20])
    assert type(model.net_.module_) is BiLSTM


@pytest.mark.quality
@pytest.mark.parametrize(
    ("parameters", "architecture"),
    [
        ({}, "kernels"),
        ({"cv": 3}, "kernels"),
        ({"architecture": "kernels"}, "kernels"),
        ({"pooling": "last", "max_epochs": 1}, "network"),
        ({"architecture": "network", "max_epochs": 1}, "network"),
        ({"architecture": "both", "hidden_size": 4, "max_epochs": 1}, "both"),
    ],
)
def test_the_architecture_is_reported(parameters, architecture):
    model = classifier(**parameters).fit(X[:20], FAST[:20])
    assert model.resolved_params_["architecture"] == architecture


@pytest.mark.parametrize(
    "parameters",
    [{"learning_rate": 0.005}, {"dropout": 0.5}, {"patience": 2}, {"activation": "relu"}],
)
def test_a_parameter_of_training_leaves_the_kernels_and_says_so(parameters):
    with pytest.warns(UserWarning, match=f"no network for {next(iter(parameters))} to act on"):
        model = regressor(**parameters).fit(X[:20], RATE[:20])
    assert_array_equal(model.predict(X[:30]), regressor().fit(X[:20], RATE[:20]).predict(X[:30]))


def test_kernels_refuse_the_design_of_a_network():
    with pytest.raises(ValueError, match="no network for hidden_size"):
        classifier(architecture="kernels", hidden_size=8).fit(X[:20], FAST[:20])


@pytest.mark.quality
@pytest.mark.parametrize("parameters", [{}, {"cv": 4}, {"cv": TimeSeriesSplit(2)}])
def test_an_untrained_learnt_path_does_little_harm(parameters):
    spy = Spy()
    model = regressor(architecture="both", max_epochs=2, callbacks=[spy], **parameters).fit(
        X[OLD], RATE[OLD]
    )
    assert spy.runs
    assert model.n_iter_ == 2
    assert 0 < shares(model)[1] < 0.1
    assert model.score(X[NEW], RATE[NEW]) > 0.96


@pytest.mark.quality
def test_many_rows_are_solved_in_chunks_and_get_the_learnt_path(monkeypatch):
    for name, value in {"EXACT_ROWS": 40, "VALIDATION_ROWS": 150, "CHUNK_ROWS": 64}.items():
        monkeypatch.setattr(read_out, name, value)
    monkeypatch.setattr(backend, "MIN_UPDATES", 30)
    (old, y), (new, y_new) = waves(320, 20, noise=1.1), waves(300, 20, seed=1, noise=1.1)
    noisy = regressor().fit(old, y)
    assert len(shares(noisy)) == 2
    assert 0.8 < covered(noisy, new, y_new) < 0.97
    precise = regressor().fit(*waves(320))
    assert shares(precise) == [1]
    assert precise.score(*waves(seed=1)) > regressor().fit(*waves(40)).score(*waves(seed=1))


@pytest.mark.quality
def test_intervals_by_default_and_several_targets():
    assert 0.8 < covered(regressor().fit(X[OLD], 1e9 + RATE[OLD]), X[NEW], 1e9 + RATE[NEW]) < 0.98
    y = np.c_[RATE, X[:, -1]]
    model = regressor().fit(X[OLD], y[OLD])
    assert model.score(X[NEW], y[NEW]) > 0.95
    assert model.predict_interval(X[NEW]).shape == (120, 2, 2)


@pytest.mark.quality
def test_other_losses():
    rng = np.random.default_rng(2)
    spoilt = RATE + 100 * (rng.random(len(X)) < 0.1)
    median = regressor(loss="absolute_error").fit(X[OLD], spoilt[OLD])
    assert np.abs(median.predict(X[NEW]) - RATE[NEW]).mean() < 0.06
    counts = rng.poisson(np.exp(3 * RATE))
    poisson = regressor(loss="poisson").fit(X[OLD], counts[OLD])
    assert poisson.score(X[NEW], np.exp(3 * RATE[NEW])) > 0.85
    assert poisson.predict(X[OLD]).sum() == pytest.approx(counts[OLD].sum(), rel=1e-3)
    y = rng.normal(RATE, 0.2)
    bounds = regressor(loss="quantile", quantile=[0.2, 0.8]).fit(X[OLD], y[OLD]).predict(X[NEW])
    assert_allclose((y[NEW, None] < bounds).mean(0), [0.2, 0.8], atol=0.12)


def test_weights_count():
    rows, y = np.r_[X[OLD], X[OLD] + 0.01], np.r_[RATE[OLD], 1 - RATE[OLD]]
    model = regressor().fit(rows, y, sample_weight=np.repeat([1, 1e-3], 80))
    assert model.score(X[NEW], RATE[NEW]) > 0.9


@pytest.mark.quality
def test_a_stream_learns_on_from_a_tiny_first_chunk():
    model = classifier().partial_fit(X[:1], FAST[:1], classes=[False, True])
    for rows in np.array_split(np.tile(np.arange(80), 6), 20):
        model.partial_fit(X[rows], FAST[rows])
    assert model.score(X[NEW], FAST[NEW]) > 0.85


@pytest.mark.quality
def test_partial_fit_after_fit_follows_a_drift_and_does_no_harm():
    model = regressor().fit(X[OLD], RATE[OLD])
    before = model.score(X[NEW], RATE[NEW])
    assert model.partial_fit(*waves(seed=3)).score(X[NEW], RATE[NEW]) > before - 0.005
    more, rate = waves(400, seed=4)
    assert model.partial_fit(more, rate + 0.3).score(X[NEW], RATE[NEW] + 0.3) > 0.8


@pytest.mark.slow
def test_saving_and_onnx_at_any_length(tmp_path):
    def rows(n_steps):
        first, _ = waves(30, n_steps)
        both = np.stack([first + 1e6 * OWN[:30], first**2 * np.exp(4 * OWN[:30])], 1)
        both[::2, :, n_steps // 2 + 1 :] = both[1, 0, 2] = np.nan
        return both

    model = regressor(architecture="both", channels="first", max_epochs=2).fit(
        rows(40), waves(30)[1]
    )
    save(model, tmp_path / "model.skops")
    assert_array_equal(load(tmp_path / "model.skops").predict(rows(40)), model.predict(rows(40)))
    to_onnx(model, tmp_path / "model.onnx", coverage=0.9)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for n_steps in (3, 40, 333):
        prediction, interval = session.run(None, {"X": rows(n_steps)})
        assert_allclose(prediction, model.predict(rows(n_steps)), atol=1e-4)
        assert_allclose(interval, model.predict_interval(rows(n_steps)), atol=1e-4)


@pytest.mark.quality
@pytest.mark.parametrize(("name", "least"), [("Beef", 0.8), ("NATOPS", 0.9), ("PLAID", 0.9)])
def test_real_sets(data_folder, name, least):
    data = np.load(data_folder / f"sequences/{name}.npz")
    model = classifier().fit(data["X_train"], data["y_train"])
    assert model.score(data["X_test"], data["y_test"]) >= least
