"""The classifier and the regressor for images."""

from typing import Any

import numpy as np
from sklearn.utils import Tags

from sktorch_tab._core.base import NeuralEstimator
from sktorch_tab._core.docstrings import SHARED_DOCS, documented
from sktorch_tab._core.predictors import Classifier, Regressor
from sktorch_tab._image.backend import ImageBackend, ImageParameters
from sktorch_tab._image.encoder import (
    as_arrays,
    common_mode,
    has_pillow_images,
    read_images,
)
from sktorch_tab._utils.serialization import public

SHARED_DOCS["image_parameters"] = """\
conv_channels : tuple of int or "auto", default="auto"
    The widths of the convolutions. "auto" follows the size of the images.
kernel_size : int, default=3
batch_norm : bool, default=True
pooling : {"grid", "mean", "max", None}, default="grid"
    Strides shrink the image, and "grid" then averages it to at most 4x4. "mean" and "max"
    keep one value a channel. None uses neither strides nor padding, and flattens.
augment : bool or "auto", default="auto"
    Whether the first 70% of the epochs turn, zoom, skew and shift each image a little. None is
    mirrored. A regressor learns how that moves its targets, and allows for it. "auto" is True,
    except for regression on images under 16 pixels a side, or where held-out rows show that a
    network without it is better, as when particular pixels decide the target.
image_shape : tuple of int, default=None
    The shape of one image, if `X` is flat rows.
channels : {"auto", "first", "last"}, default="auto"
    Where an image has its channels. "auto" takes the end that has at most four.
hidden_layer_sizes : tuple of int or "auto", default="auto"
    The dense layers after the pooling. "auto" is none.
cv : "auto", int, splitter, list of index pairs or None, default="auto"
    Which rows are held out for stopping, calibration and intervals, as its first split says.
    "auto" keeps a fifth, and at most 500 images, out of the first 80% of the epochs, or a fifth
    out of all if `early_stopping` or `scoring` asks for it. After an explicit `cv`, the network
    is refitted on every row."""


class ImageEstimator(ImageParameters, NeuralEstimator):
    """Images in."""

    def _backend(self) -> ImageBackend:
        return ImageBackend(self)

    def _read(self, X: Any, *, reset: bool) -> np.ndarray:
        channels = self.channels
        if has_pillow_images(X):
            if reset:
                self.image_mode_ = common_mode(X)
            X = as_arrays(X, getattr(self, "image_mode_", None), getattr(self, "n_features_in_", 0))
            channels = "last"
        images = read_images(X, self.image_shape, channels)
        if reset:
            self.n_features_in_ = images[0].size
        return images

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags


@documented
@public
class ImageClassifier(ImageEstimator, Classifier):
    """A convolutional network that classifies images.

    `X` has shape (samples, height, width), with or without an axis of channels after the
    samples or at the end, or is flat rows with `image_shape`. Pixels are uint8 or floats, on
    the same scale in `fit` and afterwards. A list of Pillow's images may have any modes.

    Parameters
    ----------
    <image_parameters>
    <class_weight>
    <training_parameters>

    Attributes
    ----------
    <attributes>
    n_features_in_ : int
        The number of values in an image.
    image_mode_ : str
        The mode to which Pillow's images are converted, if `fit` was given such.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> model = ImageClassifier(image_shape=(8, 8), max_epochs=5, random_state=0)
    >>> model.fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > 0.9
    True
    """


@documented
@public
class ImageRegressor(ImageEstimator, Regressor):
    """A convolutional network that predicts one or several numbers from each image.

    `X` has shape (samples, height, width), with or without an axis of channels after the
    samples or at the end, or is flat rows with `image_shape`. Pixels are uint8 or floats, on
    the same scale in `fit` and afterwards. A list of Pillow's images may have any modes.
    `y` may be on any scale.

    Parameters
    ----------
    <loss_parameters>
    <image_parameters>
    <training_parameters>

    Attributes
    ----------
    <attributes>
    n_features_in_ : int
        The number of values in an image.
    image_mode_ : str
        The mode to which Pillow's images are converted, if `fit` was given such.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> X = load_digits().images
    >>> ink = X.sum(axis=(1, 2))
    >>> model = ImageRegressor(max_epochs=8, random_state=0)
    >>> model.fit(X[:500], ink[:500]).score(X[500:], ink[500:]) > 0.8
    True
    >>> model.predict_interval(X[500:503], coverage=0.9).shape
    (3, 2)
    """
