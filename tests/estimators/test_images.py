from copy import deepcopy

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from helpers import Spy, image_classifier
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from skorch.callbacks import Callback

from sktorch_tab import ImageClassifier, ImageRegressor, load, save, to_onnx
from sktorch_tab._image.nn.convnet import distorted


def halves(shape, n_rows=40):
    """Return uint8 images that are bright on the left in class 0, and mirrored in class 1."""
    images = np.random.default_rng(0).integers(0, 100, (n_rows, *shape), np.uint8)
    images[:, :, : shape[1] // 2] += 150
    images[1::2] = images[1::2, :, ::-1]
    return images, np.arange(n_rows) % 2


X, y = halves((10, 12, 3))


@pytest.fixture(scope="module")
def model():
    return image_classifier(max_epochs=20).fit(X, y)


def test_a_mirrored_image_is_another_class(model):
    assert_array_equal(model.predict(X), y)
    assert_array_equal(model.predict(X[:, :, ::-1]), 1 - y)


@pytest.mark.parametrize(
    ("images", "parameters"),
    [
        (np.moveaxis(X, 3, 1).copy(), {}),
        (X.astype(float), {}),
        (list(X), {}),
        (X.reshape(40, -1), {"image_shape": (10, 12, 3)}),
        (pd.DataFrame(X.reshape(40, -1).astype(int)), {"image_shape": (10, 12, 3)}),
    ],
)
def test_any_layout_gives_the_same_model(model, images, parameters):
    other = image_classifier(max_epochs=20, **parameters).fit(images, y)
    assert_allclose(other.predict_proba(images), model.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize(
    ("images", "channels"), [(X, "last"), (X[..., :1], "last"), (np.moveaxis(X, 3, 1), "first")]
)
def test_the_channel_axis_is_reported(images, channels):
    assert image_classifier(max_epochs=1).fit(images, y).resolved_params_["channels"] == channels


def test_a_batch_of_one_image_that_shrinks_to_one_pixel():
    model = image_classifier(pooling=None, batch_size=39, max_epochs=1).fit(X[:, :3, 4:7, 0], y)
    assert np.isfinite(model.predict_proba(X[:, :3, 4:7, 0])).all()


def test_an_ambiguous_channel_axis():
    images, labels = halves((8, 8, 8))
    with pytest.raises(ValueError, match="channels='first' or channels='last'"):
        image_classifier().fit(images, labels)
    assert (
        image_classifier(channels="last", max_epochs=20).fit(images, labels).score(images, labels)
        == 1
    )


def test_uint8_is_not_copied():
    spy = Spy()
    image_classifier(callbacks=[spy]).fit(X, y)
    assert np.shares_memory(spy.runs[0][0].inputs["X"], X)


def test_pixels_on_another_scale(model):
    with pytest.raises(ValueError, match="same scale"):
        model.predict(X / 255)
    with pytest.raises(ValueError, match="same scale"):
        image_classifier().fit(X / 255, y).predict(X)
    assert model.predict_proba(np.r_[X[:1] * 0, X[:1] // 200]).shape == (2, 2)


def with_hot_pixel(images, value):
    images = images.astype(np.result_type(images, np.array(value)))
    images[0, 4, 5] = value
    return images


@pytest.mark.parametrize("value", [65535, -9999, 1e30])
def test_a_hot_pixel_in_fit(model, value):
    hot = image_classifier(max_epochs=20).fit(with_hot_pixel(X, value), y)
    assert_allclose(hot.predict_proba(X), model.predict_proba(X), atol=0.1)
    for factor in (255.0, 1 / 255):
        with pytest.raises(ValueError, match="same scale"):
            hot.predict(X * factor)


@pytest.mark.parametrize("value", [65535, -9999, 1e30])
def test_a_hot_pixel_in_a_single_new_image(model, value):
    assert [model.predict(with_hot_pixel(x[None], value))[0] for x in X[:6]] == y[:6].tolist()
    for dark in (X[:1] * 0, X[:1] // 200):
        assert model.predict_proba(with_hot_pixel(dark, value)).shape == (1, 2)
    with pytest.raises(ValueError, match="same scale"):
        model.predict(with_hot_pixel(X[:1] / 255, value))


def test_a_few_percent_of_sentinels():
    bad = np.where(np.random.default_rng(1).random(X.shape) < 0.03, -9999.0, X)
    model = ImageClassifier(max_epochs=20, random_state=0).fit(bad, y)
    assert model.score(X, y) == model.score(bad, y) == 1


@pytest.mark.quality
def test_the_brightness_of_small_spots_is_signal():
    rng, labels = np.random.default_rng(0), np.arange(300) % 2
    sky = rng.normal(0, 0.01, (300, 16, 16))
    for image, label, (top, left) in zip(sky, labels, rng.integers(2, 13, (300, 2)), strict=True):
        image[top : top + 2, left : left + 2] += 1 + label
    sky[0, 0, 0] = 65535
    model = ImageClassifier(random_state=0).fit(sky[:200], labels[:200])
    assert model.score(sky[200:], labels[200:]) > 0.9


@pytest.mark.parametrize("factor", [5.0, 0.2])
def test_a_stream_widens_the_range(model, factor):
    with pytest.raises(ValueError, match="same scale"):
        deepcopy(model).partial_fit(X * factor**2, y)
    assert len(deepcopy(model).partial_fit(X * factor, y).predict(X * factor**2)) == len(X)


@pytest.mark.parametrize("shape", [(8, 8), (9, 31), (8, 224), (224, 224)])
def test_any_size_without_a_growing_dense_layer(shape):
    images, labels = halves(shape, 16)
    model = ImageClassifier(max_epochs=15, random_state=0).fit(images, labels)
    assert model.score(images, labels) == 1
    assert sum(weight.numel() for weight in model.net_.module_.parameters()) < 400_000


def test_a_short_run_has_usable_batch_statistics():
    model = ImageClassifier(max_epochs=5, cv=None, random_state=0).fit(X, y)  # Not calibrated.
    assert model.predict_proba(X)[np.arange(len(y)), y].min() > 0.9


def test_dropout_acts_without_a_hidden_layer():
    plain, dropped = (
        ImageClassifier(dropout=rate, max_epochs=2, random_state=0).fit(X, y).predict_proba(X)
        for rate in (0.0, 0.5)
    )
    assert np.abs(plain - dropped).max() > 1e-3


def test_the_classic_network():
    classic = {
        "conv_channels": (32,),
        "batch_norm": False,
        "pooling": None,
        "hidden_layer_sizes": (128,),
    }
    model = ImageClassifier(**classic, optimizer=torch.optim.Adam, max_epochs=1).fit(
        *halves((28, 28))
    )
    sizes = [weight.numel() for weight in model.net_.module_.parameters()]
    assert sizes == [32 * 9, 32, 26 * 26 * 32 * 128, 128, 128 * 2, 2]
    assert model.net_.criterion_.smoothing == 0


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (X[:, :8], r"\(3, 8, 12\), but those in fit were \(3, 10, 12\)"),
        (X.reshape(40, -1), "set image_shape"),
        ([X[0], X[1, :5]], "differ in shape"),
        (X * np.nan, "NaN"),
        (np.zeros((1, 1100, 1100), np.uint8), "the limit is 1,048,576"),
    ],
)
def test_bad_images(model, bad, message):
    with pytest.raises(ValueError, match=message):
        model.predict(bad)


@pytest.mark.quality
def test_defaults_on_digits():
    pixels, digits = load_digits(return_X_y=True)
    model = ImageClassifier(image_shape=(8, 8), random_state=0).fit(pixels[::2], digits[::2])
    assert model.score(pixels[1::2], digits[1::2]) > 0.98


@pytest.mark.parametrize("factor", [4, 16, 257])
def test_bytes_for_a_model_of_more_bits(factor):
    deep = X.astype(np.uint16) * factor
    deep[0] = X[0] // 4  # A dark image in training is no excuse.
    model = image_classifier().fit(deep, y)
    for refused in (model.predict, lambda images: model.partial_fit(images, y)):
        with pytest.raises(ValueError, match=r"X is uint8.*same scale"):
            refused(X)
    assert model.predict_proba(deep[:1] // 8).shape == (1, 2)


def test_bytes_for_a_model_of_small_values_in_a_wide_type(model):
    wide = image_classifier(max_epochs=20).fit(X.astype(np.uint16), y)
    assert_allclose(wide.predict_proba(X), model.predict_proba(X), atol=1e-5)


def test_a_flat_image_is_not_printed(model):
    with pytest.raises(ValueError, match="set image_shape") as caught:
        model.predict(np.full(360, 123))
    assert "123" not in str(caught.value)


def discs(n_rows, seed):
    """Return colour images of one disc each, and its row, column and radius."""
    rng = np.random.default_rng(seed)
    targets = rng.uniform([4, 4, 1.5], [12, 12, 3.5], (n_rows, 3))
    row, column, radius = targets.T[..., None, None]
    down, right = np.indices((16, 16))
    cover = (0.5 + radius - np.hypot(down - row, right - column)).clip(0, 1)
    noise = rng.integers(0, 30, (n_rows, 16, 16, 3))
    return np.uint8(noise + cover[..., None] * [200, 40, 120]), targets


DISCS, GEOMETRY = discs(200, 0)
NEW_DISCS, NEW_GEOMETRY = discs(300, 1)
RADII, NEW_RADII = GEOMETRY[:, 2], NEW_GEOMETRY[:, 2]


def image_regressor(**parameters):
    small = {"conv_channels": (16, 32, 32), "max_epochs": 10, "random_state": 0}
    return ImageRegressor(**{**small, **parameters})


@pytest.mark.quality
def test_augmentation_spares_positions_and_sizes_near_a_billion():
    model = ImageRegressor(max_epochs=30, random_state=0).fit(DISCS, GEOMETRY + 1e9)
    errors = np.abs(model.predict(NEW_DISCS) - 1e9 - NEW_GEOMETRY).mean(0)
    assert (errors < [0.15, 0.15, 0.08]).all()  # In pixels. A shift alone is up to one.


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["absolute_error", "poisson", "gamma", "tweedie", "quantile"])
def test_every_loss(loss):
    assert image_regressor(loss=loss).fit(DISCS, RADII).score(NEW_DISCS, NEW_RADII) > 0.8


def test_several_quantiles():
    model = image_regressor(loss="quantile", quantile=[0.1, 0.9]).fit(DISCS, RADII)
    low, high = model.predict(NEW_DISCS).T
    assert np.mean(low > NEW_RADII) < 0.25
    assert np.mean(high < NEW_RADII) < 0.25


@pytest.mark.quality
@pytest.mark.parametrize(
    ("parameters", "keywords"),
    [
        ({}, {}),
        ({"cv": 3}, {}),
        ({"early_stopping": True}, {}),
        ({}, dict(zip(["X_val", "y_val"], discs(100, 2), strict=True))),
    ],
)
def test_intervals_from_held_out_rows(parameters, keywords):
    model = image_regressor(**parameters).fit(DISCS, GEOMETRY, **keywords)
    low, high = np.moveaxis(model.predict_interval(NEW_DISCS, 0.8), 2, 0)
    assert 0.7 < np.mean((low <= NEW_GEOMETRY) & (high >= NEW_GEOMETRY)) < 0.95


def test_no_intervals_with_nothing_held_out():
    with pytest.raises(ValueError, match="as with cv=None"):
        image_regressor(max_epochs=1, cv=None).fit(DISCS, RADII).predict_interval(DISCS)


def test_a_stream_of_numbers():
    model = image_regressor(learning_rate=0.002)
    for _ in range(10):
        model.partial_fit(DISCS, RADII)
    assert model.score(NEW_DISCS, NEW_RADII) > 0.8


@pytest.mark.slow
def test_a_regressor_in_files(tmp_path):
    model = image_regressor(early_stopping=True).fit(DISCS, RADII)
    expected = model.predict(NEW_DISCS), model.predict_interval(NEW_DISCS)
    save(model, tmp_path / "model.skops")
    loaded = load(tmp_path / "model.skops")
    assert_array_equal(loaded.predict_interval(NEW_DISCS), expected[1])
    assert loaded.partial_fit(DISCS, RADII).score(NEW_DISCS, NEW_RADII) > 0.8
    to_onnx(model, tmp_path / "model.onnx", coverage=0.9)
    feed = {"X": np.float32(np.moveaxis(NEW_DISCS, 3, 1))}
    served = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feed)
    for theirs, ours in zip(served, expected, strict=True):
        assert_allclose(theirs, ours, atol=1e-4)


@pytest.mark.quality
def test_faint_stripes_on_colours_that_vary_far_more():
    rng, labels = np.random.default_rng(0), np.arange(400) % 2
    images = rng.uniform(30, 220, (400, 4, 4, 1)).repeat(4, 1).repeat(4, 2)
    images = gaussian_filter(images, 3, axes=(1, 2)) + rng.normal(0, 20, (400, 1, 1, 3))
    wave = 2 * np.cos(np.pi / 2 * np.arange(16))[:, None]
    images[labels == 0] += wave[:, None]
    images[labels == 1] += wave
    model = ImageClassifier(conv_channels=(8, 16, 16), max_epochs=60, random_state=0)
    assert model.fit(images[:160], labels[:160]).score(images[160:], labels[160:]) > 0.95


def test_distortion_invents_no_pixel_values():
    images = torch.rand(4, 3, 9, 14, generator=torch.Generator().manual_seed(0))
    moved, _ = distorted(images, np.random.default_rng(0))
    assert torch.isin(moved, images).all()
    assert not moved.equal(images)


class Distorting(Callback):
    """Writes into the history whether each epoch distorted its images."""

    def on_epoch_end(self, net, **kwargs):
        net.history.record("distorts", net.module_.augment)


@pytest.mark.parametrize(("augment", "n_distorting"), [(True, 7), (False, 0)])
def test_the_last_epochs_are_undistorted(augment, n_distorting):
    model = image_classifier(augment=augment, max_epochs=10, callbacks=[Distorting()])
    model.fit(X, y).partial_fit(X, y)
    expected = [epoch < n_distorting for epoch in range(10)]
    assert model.history_["distorts"].tolist() == [*expected, augment]


def test_a_torch_optimizer_gets_a_plain_network():
    module = image_classifier(optimizer=torch.optim.Adam).fit(X, y).net_.module_
    assert module.flat_gain == module.grey_gain == module.mean_gain == module.place_gain == 1


@pytest.mark.parametrize(("side", "augments"), [(8, False), (16, True)])
def test_tiny_images_are_not_distorted_for_regression(side, augments):
    X = np.random.default_rng(0).normal(size=(20, side, side))
    model = image_regressor(max_epochs=1).fit(X, X.mean((1, 2)))
    assert model.resolved_params_["augment"] is model.net_.module_.augment is augments


class RowsOfEachEpoch(Callback):
    """Writes into the history how many different rows each epoch trained on."""

    def on_epoch_end(self, net, dataset_train=None, **kwargs):
        net.history.record("n_rows", len(set(dataset_train.positions)))


@pytest.mark.parametrize(("cv", "n_first"), [("auto", 32), (None, 40)])
def test_held_out_images_are_trained_on_in_the_end(cv, n_first):
    model = image_classifier(cv=cv, max_epochs=10, callbacks=[RowsOfEachEpoch()]).fit(X, y)
    assert model.history_["n_rows"].tolist() == [n_first] * 8 + [40] * 2


@pytest.mark.quality
def test_probabilities_on_a_hard_task_are_calibrated():
    images = np.random.default_rng(0).normal(size=(1200, 8, 8))
    labels = np.arange(1200) % 2
    images[labels == 1] += 0.15
    model = image_classifier(conv_channels=(16, 16), max_epochs=60, augment=False)
    model.fit(images[:200], labels[:200])
    assert log_loss(labels[200:], model.predict_proba(images[200:])) < np.log(2)


@pytest.mark.quality
def test_augmentation_is_dropped_where_particular_pixels_decide():
    images = np.random.default_rng(0).normal(size=(1000, 16, 16))
    target = images[:, 5, 7] - images[:, 11, 2]
    guessed, forced = (
        image_regressor(augment=augment, conv_channels=(8, 8), max_epochs=20).fit(
            images[:700], target[:700]
        )
        for augment in ("auto", True)
    )
    assert not guessed.resolved_params_["augment"]
    assert forced.resolved_params_["augment"]
    new = images[700:], target[700:]
    assert guessed.score(*new) > forced.score(*new) + 0.1


GREY = X[..., 0]


def in_mode(pixels, mode):
    if mode == "I;16":
        return Image.fromarray(pixels.astype(np.uint16) * 257)
    if mode == "P":
        image = Image.fromarray(255 - pixels)
        image.putpalette(np.arange(255, -1, -1).repeat(3).tolist())
        return image
    return Image.fromarray(pixels).convert(mode)


@pytest.mark.parametrize("fit_mode", ["L", "LA", "P", "RGBA", "CMYK", "I;16", "F"])
def test_the_mode_of_an_image_changes_nothing(fit_mode, tmp_path):
    images = [in_mode(pixels, fit_mode) for pixels in GREY]
    model = image_classifier().fit(images, y, X_val=[in_mode(x, "RGB") for x in GREY], y_val=y)
    assert model.image_mode_ == {"P": "RGB", "CMYK": "RGB"}.get(fit_mode, fit_mode)
    save(model, tmp_path / "model")
    model = load(tmp_path / "model")
    modes = ["L", "LA", "P", "RGB", "RGBA", "CMYK", "YCbCr", "HSV"]
    modes += [] if fit_mode == "F" else ["I;16"]
    mixed = [in_mode(pixels, modes[row % len(modes)]) for row, pixels in enumerate(GREY)]
    assert_allclose(model.predict_proba(mixed), model.predict_proba(images), atol=1e-5)


def test_images_with_a_mode_for_a_model_of_arrays(model):
    images = [Image.fromarray(pixels).quantize(256) for pixels in X]
    colours = np.array([image.convert("RGB") for image in images])
    assert_allclose(model.predict_proba(images), model.predict_proba(colours))
    bits = [Image.fromarray(pixels > 125) for pixels in GREY]
    assert_array_equal(model.predict(pd.Series(bits)), y)
