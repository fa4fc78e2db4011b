"""The classifier for images."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import Tags

from sktorch_tab._estimators.classifier import Classifier
from sktorch_tab._estimators.parameters import check_value, documented, layer_sizes
from sktorch_tab._estimators.samples import Sample
from sktorch_tab._inputs.images import ImageEncoder, read_images
from sktorch_tab._inputs.means import Supervision
from sktorch_tab._inputs.rows import Inputs
from sktorch_tab._training.batches import Rows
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
RULES = [("convs.[1-9]*.weight", "muon"), ("dense.hidden.*.weight", "muon")]


@documented
@dataclass(kw_only=True, repr=False, eq=False)
class ImageClassifier(Classifier):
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

    conv_channels: Any = "auto"
    kernel_size: int = 3
    batch_norm: bool = True
    pooling: str | None = "grid"
    augment: bool = True
    image_shape: Any = None
    channels: str = "auto"
    activation: str = "relu"

    _module_class = ConvNet

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_value("pooling", self.pooling, [*POOLINGS])

    def _read(self, X: Any, *, reset: bool) -> np.ndarray:
        images = read_images(X, self.image_shape, self.channels)
        if reset:
            self.n_features_in_ = images[0].size
        return images

    def _learn_encoder(self, sample: Sample, supervision: Supervision | None) -> tuple[Any, Inputs]:
        return ImageEncoder.learn(sample.X, sample.weights), {"X": sample.X}

    def _widen(self, X: Any) -> None:
        self._encoder.encode(X)  # Pixels on quite another scale are still a mistake.
        super()._widen(X)

    def _module_arguments(self, rows: Rows) -> dict[str, Any]:
        stem = (STEM_CHANNELS,) * (n_halvings(self._encoder.shape[1:]) - 3)
        return {
            "image_shape": list(self._encoder.shape),
            "center": self._encoder.center,
            "spread": self._encoder.spread,
            "conv_channels": layer_sizes(self.conv_channels, stem + CHANNELS),
            "kernel_size": int(self.kernel_size),
            "batch_norm": bool(self.batch_norm),
            "pooling": self.pooling,
            "hidden_layer_sizes": layer_sizes(self.hidden_layer_sizes, ()),
            "augment": bool(self.augment),
            "input_limit": min(max(2 * self._encoder.scaled_peak, MIN_INPUT_LIMIT), INPUT_LIMIT),
        }

    def _default_plan(self, n_rows: int) -> Plan:
        batch_size, n_batches = self._batches(n_rows, min(BATCH_SIZE, max(32, n_rows // 32)))
        return Plan(
            learning_rate=LEARNING_RATE,
            weight_decay=WEIGHT_DECAY,
            smoothing=SMOOTHING,
            batch_size=batch_size,
            max_epochs=max(MIN_EPOCHS, math.ceil(MIN_STEPS / n_batches)),
            warm_up=0.1,
            rules=RULES,
            precision="bfloat16",
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags
