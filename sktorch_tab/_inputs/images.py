"""Images in any usual layout as the array that `ConvNet` takes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_array

from sktorch_tab._inputs.rows import Inputs

MAX_PIXELS = 1024 * 1024
# An axis of up to this length can be taken for the channels.
MAX_GUESSED_CHANNELS = 4
# Pixels this many times brighter or dimmer than any image in training are on another scale.
SCALE_FACTOR = 8
_SAMPLE_VALUES = 2**22


def read_images(X: Any, image_shape: Sequence[int] | None, channels: str) -> np.ndarray:
    """Return images of shape (samples, channels, height, width). uint8 is not copied."""
    if isinstance(X, list | tuple):
        X = [np.asarray(image) for image in X]
        if len(shapes := sorted({image.shape for image in X})) > 1:
            raise ValueError(f"The images in X differ in shape: {shapes[:3]}. Resize them to one.")
        X = np.array(X)
    images = check_array(X, allow_nd=True, input_name="X")
    if images.dtype.kind in "biu" and images.dtype != np.uint8:
        fits = images.min() >= 0 and images.max() <= 255
        images = images.astype(np.uint8 if fits else np.float32)
    if image_shape is not None:
        if images.shape[1:] not in [(math.prod(image_shape),), tuple(image_shape)]:
            raise ValueError(
                f"X has shape {images.shape}, which does not fit image_shape={image_shape}."
            )
        images = images.reshape(-1, *image_shape)
    if images.ndim not in (3, 4):
        raise ValueError(
            "X must have shape (samples, height, width), with or without an axis of channels. "
            f"Got {images.shape}. For flat rows, set image_shape, such as (28, 28)."
        )
    if images.ndim == 3:
        images = images[:, None]
    elif _channels_last(images.shape, channels):
        images = np.moveaxis(images, 3, 1)
    if math.prod(images.shape[2:]) > MAX_PIXELS:
        raise ValueError(
            f"The images are {images.shape[2]}x{images.shape[3]}; the limit is {MAX_PIXELS:,} "
            "pixels each. Resize them."
        )
    return images


def _channels_last(shape: tuple[int, ...], channels: str) -> bool:
    first, last = shape[1] <= MAX_GUESSED_CHANNELS, shape[3] <= MAX_GUESSED_CHANNELS
    if channels == "auto" and first == last:
        raise ValueError(
            f"In images of shape {shape[1:]}, either end may be the channel axis. Name it with "
            "channels='first' or channels='last'."
        )
    return last if channels == "auto" else channels == "last"


@dataclass
class ImageEncoder:
    """The shape and the range of the training images. The module scales each batch itself."""

    shape: tuple[int, ...]
    center: list[float]
    spread: list[float]
    dimmest: float  # The lowest and the highest peak among the images that are not blank.
    brightest: float

    @classmethod
    def learn(cls, images: np.ndarray, weights: np.ndarray | None) -> Self:
        """Find each channel's mean and deviation, from an even sample of the images."""
        step = 1 + images.size // _SAMPLE_VALUES
        some, weights = (
            images[::step].astype(np.float64),
            None if weights is None else weights[::step],
        )
        center = np.average(some.mean((2, 3)), 0, weights)
        spread = np.average(((some - center[:, None, None]) ** 2).mean((2, 3)), 0, weights) ** 0.5
        peaks = _peaks(images)
        dimmest = float(peaks[peaks > 0].min(initial=peaks.max()))
        spread = np.where(spread > 1e-6 * peaks.max(), spread, peaks.max() or 1)
        return cls(images.shape[1:], center.tolist(), spread.tolist(), dimmest, float(peaks.max()))

    def encode(self, images: np.ndarray) -> Inputs:
        """Return `images`, unless they are unlike those of training in shape or in scale."""
        if images.shape[1:] != self.shape:
            raise ValueError(
                f"X has images of (channels, height, width) {images.shape[1:]}, but those in fit "
                f"were {self.shape}."
            )
        peak = float(_peaks(images).max())
        too_dim = peak * SCALE_FACTOR < self.dimmest or (
            peak <= 1 < self.brightest / SCALE_FACTOR and peak < self.dimmest
        )
        if peak > SCALE_FACTOR * self.brightest > 0 or (
            peak and too_dim and images.dtype.kind == "f"
        ):
            raise ValueError(
                f"The pixels of X reach {peak:g}, but those in fit reached {self.brightest:g}. "
                "Put them on the same scale, for example by multiplying or dividing by 255."
            )
        return {"X": images}


def _peaks(images: np.ndarray) -> np.ndarray:
    highest, lowest = images.max((1, 2, 3)), images.min((1, 2, 3))
    return np.maximum(highest.astype(np.float64), -lowest.astype(np.float64))
