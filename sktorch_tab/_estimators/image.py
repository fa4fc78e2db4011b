"""The classifier for images."""

import math
from typing import Any

import numpy as np
from sklearn.utils import Tags

from sktorch_tab._estimators.base import NeuralEstimator
from sktorch_tab._estimators.classifier import Classifier
from sktorch_tab._estimators.docstrings import documented
from sktorch_tab._estimators.input import Input
from sktorch_tab._estimators.parameters import Parameters, check_value, layer_sizes
from sktorch_tab._estimators.raw_rows import RawRows
from sktorch_tab._estimators.regressor import Regressor
from sktorch_tab._heads.head import Head
from sktorch_tab._inputs.copies import find_copies, fingerprints
from sktorch_tab._inputs.images import ImageEncoder, read_images
from sktorch_tab._inputs.rows import Inputs
from sktorch_tab._inputs.tables.target_means import Supervision
from sktorch_tab._storage.records import public
from sktorch_tab._training.batches import EncodedRows
from sktorch_tab._training.trainer import Plan
from sktorch_tab.nn import ConvNet
from sktorch_tab.nn._convnet import POOLINGS, n_halvings
from sktorch_tab.nn._layers import INPUT_LIMIT

# For images of up to 32x32. Each doubling of the size adds a narrow layer in front.
CHANNELS = (16, 32, 64, 64, 64)
STEM_CHANNELS = 16
LEARNING_RATE = 0.002
WEIGHT_DECAY = 0.02
SMOOTHING = 0.05
BATCH_SIZE = 128
MIN_STEPS = 300
MIN_EPOCHS = 10
# Most images span few spreads, and the nearer a hot pixel is kept to them, the less it misleads.
MIN_INPUT_LIMIT = 4.0


class ImageParameters(Parameters):
    """What an estimator of images can be told besides."""

    conv_channels: Any = "auto"
    kernel_size: int = 3
    batch_norm: bool = True
    pooling: str | None = "grid"
    augment: bool = True
    image_shape: Any = None
    channels: str = "auto"
    activation: str = "relu"


class ImageInput(Input):
    """Images, through a `ConvNet`."""

    module = ConvNet
    params: ImageParameters

    def survey(self, rows: RawRows, targets: np.ndarray) -> np.ndarray | None:
        check_value("pooling", self.params.pooling, [*POOLINGS])
        return find_copies([fingerprints(rows.X)], targets)

    def learn(
        self, rows: RawRows, supervision: Supervision | None, forecasts: bool
    ) -> tuple[ImageEncoder, Inputs]:
        self.channels = "last" if rows.X.strides[1] < rows.X.strides[3] else "first"
        return ImageEncoder.learn(rows.X, rows.weights), {"X": rows.X}

    def arguments(self, encoder: ImageEncoder, head: Head, rows: EncodedRows) -> dict[str, Any]:
        stem = (STEM_CHANNELS,) * (n_halvings(encoder.shape[1:]) - 3)
        return {
            "image_shape": list(encoder.shape),
            "center": encoder.center,
            "spread": encoder.spread,
            "conv_channels": layer_sizes(self.params.conv_channels, stem + CHANNELS),
            "kernel_size": int(self.params.kernel_size),
            "batch_norm": bool(self.params.batch_norm),
            "pooling": self.params.pooling,
            "hidden_layer_sizes": layer_sizes(self.params.hidden_layer_sizes, ()),
            "augment": bool(self.params.augment),
            "input_limit": min(max(2 * encoder.scaled_peak, MIN_INPUT_LIMIT), INPUT_LIMIT),
        }

    def default_plan(self, encoder: ImageEncoder, n_rows: int) -> Plan:
        batch_size, n_batches = self.batches(n_rows, min(BATCH_SIZE, max(32, n_rows // 32)))
        return Plan(
            learning_rate=LEARNING_RATE,
            weight_decay=WEIGHT_DECAY,
            smoothing=SMOOTHING,
            batch_size=batch_size,
            max_epochs=max(MIN_EPOCHS, math.ceil(MIN_STEPS / n_batches)),
            warm_up=0.1,
            precision="bfloat16",
        )

    def resolved(self, encoder: ImageEncoder, arguments: dict[str, Any]) -> dict[str, Any]:
        return {
            "channels": self.channels,
            "conv_channels": tuple(arguments["conv_channels"]),
            "hidden_layer_sizes": tuple(arguments["hidden_layer_sizes"]),
        }


class ImageEstimator(ImageParameters, NeuralEstimator):
    """Images in."""

    def _input(self) -> ImageInput:
        return ImageInput(self)

    def _read(self, X: Any, *, reset: bool) -> np.ndarray:
        images = read_images(X, self.image_shape, self.channels)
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
    the same scale in `fit` and afterwards.

    Parameters
    ----------
    conv_channels : tuple of int or "auto", default="auto"
        The widths of the convolutions. "auto" follows the size of the images.
    kernel_size : int, default=3
    batch_norm : bool, default=True
    pooling : {"grid", "mean", "max", None}, default="grid"
        Strides shrink the image, and "grid" then averages it to at most 4x4. "mean" and "max"
        keep one value a channel. None uses neither strides nor padding, and flattens.
    augment : bool, default=True
        Whether training turns, zooms, skews and shifts each image a little. It mirrors none.
    image_shape : tuple of int, default=None
        The shape of one image, if `X` is flat rows.
    channels : {"auto", "first", "last"}, default="auto"
        Where an image has its channels. "auto" takes the end that has at most four.
    hidden_layer_sizes : tuple of int or "auto", default="auto"
        The dense layers after the pooling. "auto" is none.
    <class_weight>
    <training_parameters>

    Attributes
    ----------
    <attributes>
    n_features_in_ : int
        The number of values in an image.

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
    """Predicts numbers from images."""
