from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import Spy, image_classifier
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits

from sktorch_tab import ImageClassifier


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
    model = ImageClassifier(max_epochs=5, random_state=0).fit(X, y)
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
