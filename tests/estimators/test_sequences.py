import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import sequence_classifier
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold, cross_val_score

from sktorch_tab import SequenceClassifier, load, save
from sktorch_tab._sequence.encoder import read_sequences


def waves(n_rows=60, longest=90, seed=0):
    """Return waves of unequal length, slow in class 0 and fast in class 1, beside a constant."""
    rng = np.random.default_rng(seed)
    y = np.arange(n_rows) % 2
    steps = [np.arange(rng.integers(longest // 2, longest)) + rng.uniform(0, 20) for _ in y]
    return [
        np.c_[np.sin(t * (0.2 + 0.8 * label)), 0 * t] for t, label in zip(steps, y, strict=True)
    ], y


def padded(sequences, length):
    return np.array([np.r_[x, np.full((length - len(x), x.shape[1]), np.nan)] for x in sequences])


X, y = waves()


@pytest.fixture(scope="module")
def model():
    return sequence_classifier(max_epochs=25).fit(X, y)


@pytest.mark.parametrize("pooling", ["mean_max", "last"])
@pytest.mark.parametrize("channels", [(), (4, 4)])
def test_padding_and_neighbours_change_nothing(pooling, channels):
    model = sequence_classifier(
        pooling=pooling, conv_channels=channels, n_layers=2, max_epochs=2
    ).fit(X, y)
    alone = np.concatenate([model.predict_proba([x]) for x in X[:6]])
    for together in (X, padded(X, 90), padded(X, 333)):
        assert_allclose(model.predict_proba(together)[:6], alone, atol=1e-6)


@pytest.mark.slow
def test_any_container_gives_the_same_model(model):
    for container in (
        padded(X, 100),
        np.ma.fix_invalid(padded(X, 95)),
        pd.Series(X),
        [x.tolist() for x in X],
    ):
        assert_array_equal(
            sequence_classifier(max_epochs=25).fit(container, y).predict_proba(X),
            model.predict_proba(X),
        )


def test_one_feature_needs_no_axis():
    flat = padded(X, 90)[:, :, 0]
    model = sequence_classifier().fit(flat, y)
    assert_array_equal(
        model.predict_proba([x[:, 0] for x in X]), model.predict_proba(flat[:, :, None])
    )


@pytest.mark.slow
def test_longer_sequences_and_gaps(model):
    longer, labels = waves(longest=300, seed=1)
    assert model.score(longer, labels) == 1
    gappy = [np.where(np.random.default_rng(0).random(x.shape) < 0.1, np.nan, x) for x in X]
    assert model.score(gappy, y) == 1
    assert sequence_classifier(max_epochs=25).fit(gappy, y).score(X, y) == 1


@pytest.mark.slow
def test_features_are_scaled_from_the_training_data():
    shifted = [1e9 + 1e3 * x for x in X]
    model = sequence_classifier(max_epochs=25).fit(shifted, y)
    assert model.score(shifted, y) == 1
    assert_array_equal(
        model.predict_proba([x * [1, 5] for x in shifted]), model.predict_proba(shifted)
    )


def spoilt(sequences, share, sentinel):
    rng = np.random.default_rng(1)
    return [np.where(rng.random(x.shape) < share, sentinel, x) for x in sequences]


@pytest.mark.quality
@pytest.mark.parametrize(("share", "sentinel"), [(0.001, 9999), (0.001, 1e36), (0.03, -999)])
def test_sentinels_in_fit_and_afterwards(share, sentinel):
    model = SequenceClassifier(architecture="both", max_epochs=25, random_state=0).fit(
        spoilt(X, share, sentinel), y
    )
    new, labels = waves(seed=1)
    assert model.score(new, labels) > 0.95
    assert model.score(spoilt(new, share, sentinel), labels) > 0.95


@pytest.mark.quality
@pytest.mark.parametrize("noise", [0, 0.01])
def test_the_height_of_rare_spikes_is_signal(noise):
    rng, labels = np.random.default_rng(0), np.arange(160) % 2
    spikes = noise * rng.normal(size=(160, 60))
    spikes[np.arange(160), rng.integers(5, 55, 160)] = np.where(labels, 3, 1)
    spikes[0, 0] = -9999
    model = SequenceClassifier(architecture="both", max_epochs=25, random_state=0).fit(
        spikes[:100], labels[:100]
    )
    assert model.score(spikes[100:], labels[100:]) > 0.95


def test_a_sentinel_leaves_the_gain_of_changes():
    clean, bad = (
        sequence_classifier(max_epochs=1).fit(rows, y).net_.module_.change_gains[0].item()
        for rows in (X, spoilt(X, 0.001, -999))
    )
    assert bad == pytest.approx(clean, rel=0.2)


def test_a_widened_range(model):
    def encoded(encoder, rows):
        return encoder.encode(read_sequences(rows))["X"].values

    far = [100 * x for x in X]
    before = encoded(model._fitted.encoder, far)
    wide = model._fitted.encoder.widened(read_sequences(far))
    assert_array_equal(encoded(wide, X), encoded(model._fitted.encoder, X))
    assert np.ptp(encoded(wide, far)) == pytest.approx(100 * np.ptp(encoded(wide, X)))
    assert_array_equal(encoded(model._fitted.encoder, far), before)
    assert wide.widened(read_sequences([x * [np.nan, 1] for x in X])) == wide


@pytest.mark.quality
def test_lists_in_cross_validation():
    assert cross_val_score(sequence_classifier(max_epochs=25, cv=KFold(4)), X, y, cv=2).min() > 0.9


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ([X[0], np.full((5, 2), np.nan)], "Sequence 1 of X is empty"),
        ([X[0], np.zeros((0, 2))], "Sequence 1 of X is empty"),
        ([x.T for x in X], "transpose them"),
        ([np.zeros((9, 3))], "X has 3 features"),
        ([np.full((9, 2), np.inf)], "infinity"),
        (np.zeros((2, 3, 4, 5)), r"shape \(samples, steps, features\)"),
        (np.zeros((1, 100_001, 2)), "the limit is 100,000"),
    ],
)
def test_bad_sequences(model, bad, message):
    with pytest.raises(ValueError, match=message):
        model.predict(bad)


def test_defaults_on_real_vowels(data_folder):
    data = np.load(data_folder / "sequences/JapaneseVowels.npz")
    model = SequenceClassifier(random_state=0).fit(data["X_train"], data["y_train"])
    assert model.score(data["X_test"], data["y_test"]) >= 0.94


def frames(names, make=pd.DataFrame):
    columns = [{"wave": x[:, 0], "still": x[:, 1], "note": ["text"] * len(x)} for x in X]
    return [make({name: own[name] for name in names}) for own in columns]


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
def test_channels_are_matched_by_name(make, tmp_path):
    def fitted(rows, validation):
        model = sequence_classifier(max_epochs=2).fit(rows, y, X_val=validation, y_val=y)
        return model.partial_fit(validation, y)

    usual = frames(["wave", "still"], make)
    other = frames(["still", "note", "wave"], make)
    model = fitted(usual[:30] + frames(["still", "wave"], make)[30:], other)
    assert model.feature_names_in_.tolist() == ["wave", "still"]
    save(model, tmp_path / "model")
    model = load(tmp_path / "model")
    wanted = fitted(X, X).predict_proba(X)
    for rows in (usual, other, X):
        assert_allclose(model.predict_proba(rows), wanted, atol=1e-6)
    with pytest.raises(ValueError, match=r"Sequence 1 of X lacks the channels \['still'\]"):
        model.predict([usual[0], frames(["wave", "note"], make)[1]])
    assert not hasattr(model.fit(X, y), "feature_names_in_")


def test_channels_first_are_named_by_the_index():
    rows = [frame.T for frame in frames(["wave", "still"])]
    model = sequence_classifier(channels="first", max_epochs=1).fit(rows, y)
    assert_array_equal(model.predict_proba([x[::-1] for x in rows]), model.predict_proba(rows))
