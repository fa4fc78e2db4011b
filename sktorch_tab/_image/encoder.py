"""Reading images from arrays or from Pillow, and checking their shape and their range of values.

Pillow's images are recognised by their methods, so Pillow is not a dependency.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_array

from sktorch_tab._core.model import Encoder
from sktorch_tab._utils.onnx import Graph, Source
from sktorch_tab._utils.rows import Inputs, is_list
from sktorch_tab._utils.scales import winsorized
from sktorch_tab._utils.serialization import stored

# The 8-bit mode that has each number of channels.
BYTE_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
SIXTEEN_BITS = "I;16"
# The modes "I" and "F" have no fixed white, so their values are never rescaled.
UNSCALED = "F"
_SIXTEEN_BITS_PER_BYTE = 65535 / 255
_GREY_MODES = {"1", "L", "LA", SIXTEEN_BITS, UNSCALED}

MAX_PIXELS = 1024 * 1024
# Images this many times brighter or dimmer than all training images must be on another scale.
SCALE_FACTOR = 8
# Noise or sharpening may lift 8-bit pixels above 255, but not above this.
BEYOND_BYTES = 2 * 255
_SAMPLE_VALUES = 2**22
# An image's peak is its largest absolute value, ignoring possible hot pixels (sensor faults): the
# brightest one, and one more in every `_PIXELS_PER_HOT`. Tiny images ignore none.
_PIXELS_PER_HOT = 1024
_MIN_PIXELS_FOR_HOT = 9


def has_pillow_images(X: Any) -> bool:
    """Return whether `X` is a list with Pillow's images in it."""
    return is_list(X) and any(map(_is_pillow, X))


def common_mode(X: Any) -> str:
    """Return the smallest mode that keeps the colours and the transparency of all images."""
    images = [image for image in X if _is_pillow(image)]
    modes = {_mode(image) for image in images}
    alpha = "A" if any(image.has_transparency_data for image in images) else ""
    if not modes <= _GREY_MODES:
        return "RGB" + alpha
    return next((mode for mode in (SIXTEEN_BITS, UNSCALED) if mode in modes), "L" + alpha)


def as_arrays(X: Any, mode: str | None, n_values: int = 0) -> list[Any]:
    """Return each of Pillow's images in `X` as an array in `mode`, with its channels last.

    A model that was fitted on arrays has no mode. Then the number of channels follows from
    `n_values`, the size of one training image.
    """
    return [
        _pixels(image, mode or _mode_with(image, n_values)) if _is_pillow(image) else image
        for image in X
    ]


def _is_pillow(image: Any) -> bool:
    return hasattr(type(image), "getbands")


def _mode(image: Any) -> str:
    """Return an image's mode, whatever its byte order and whether its alpha is premultiplied."""
    if image.mode.startswith(SIXTEEN_BITS):
        return SIXTEEN_BITS
    return {"I": UNSCALED, "La": "LA", "RGBa": "RGBA"}.get(image.mode, image.mode)


def _mode_with(image: Any, n_values: int) -> str:
    """Return the mode that gives `n_values` values. Palette and 1-bit images are converted."""
    n_channels = n_values // max(1, image.width * image.height)
    if n_channels == len(image.getbands()) and image.mode not in ("1", "P", "PA"):
        return _mode(image)
    return BYTE_MODES.get(n_channels, "RGB")


def _pixels(image: Any, mode: str) -> np.ndarray:
    own = _mode(image)
    if own in (SIXTEEN_BITS, UNSCALED):
        grey = np.asarray(image, np.float32)
        if mode not in BYTE_MODES.values():
            return grey
        grey = grey / _SIXTEEN_BITS_PER_BYTE if own == SIXTEEN_BITS else grey
        bands = [np.full_like(grey, 255) if band == "A" else grey for band in mode]
        return np.stack(bands, 2) if len(bands) > 1 else grey
    if mode in (SIXTEEN_BITS, UNSCALED):
        grey = _pixels(image, "L").astype(np.float32)
        return grey * _SIXTEEN_BITS_PER_BYTE if mode == SIXTEEN_BITS else grey
    if image.mode != mode:
        # Pillow cannot convert between every two modes, but it can by way of RGBA.
        image = image if image.mode == own else image.convert(own)
        image = image.convert("RGBA").convert(mode)
    return np.asarray(image)


def read_images(X: Any, image_shape: Sequence[int] | None, channels: str) -> np.ndarray:
    """Return images of shape (samples, channels, height, width). Contiguous uint8 is not copied."""
    if is_list(X):
        X = [np.asarray(image) for image in X]
        if len(shapes := sorted({image.shape for image in X})) > 1:
            raise ValueError(f"The images in X differ in shape: {shapes[:3]}. Resize them to one.")
        X = np.array(X)
    images = check_array(X, ensure_2d=False, allow_nd=True, input_name="X")
    if images.dtype.kind in "biu" and images.dtype != np.uint8:
        fits = images.min() >= 0 and images.max() <= 255
        # Not uint8, which would make a dark 16-bit image pass for an 8-bit one.
        images = images.astype(np.int16 if fits else np.float32)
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
    images = np.ascontiguousarray(images)  # So that the strides tell where the channels were.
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


def had_channels_last(images: np.ndarray) -> bool:
    """Return whether the input from which `read_images` made `images` had its channels last."""
    return images.strides[1] <= images.strides[3]


def _channels_last(shape: tuple[int, ...], channels: str) -> bool:
    first, last = (shape[axis] <= max(BYTE_MODES) for axis in (1, 3))
    if channels == "auto" and first == last:
        raise ValueError(
            f"In images of shape {shape[1:]}, either end may be the channel axis. Name it with "
            "channels='first' or channels='last'."
        )
    return last if channels == "auto" else channels == "last"


@stored("images")
@dataclass(frozen=True)
class ImageEncoder(Encoder):
    """The shape and the range of the training images. The module scales each batch itself."""

    shape: tuple[int, ...]
    center: list[float]
    spread: list[float]
    dimmest: float  # The lowest and the highest peak among the images that are not blank.
    brightest: float

    @classmethod
    def learn(cls, images: np.ndarray, weights: np.ndarray | None) -> Self:
        """Find each channel's mean and standard deviation in a sample, after winsorising it."""
        step = 1 + images.size // _SAMPLE_VALUES
        some = images[::step]
        lengths = np.full(len(some), math.prod(images.shape[2:]))
        weights = None if weights is None else np.repeat(weights[::step], lengths)
        channels = some.swapaxes(0, 1).reshape(images.shape[1], -1)
        usual = np.array([winsorized(x.astype(np.float64), weights, lengths) for x in channels])
        center = np.average(usual, 1, weights)
        spread = np.average((usual - center[:, None]) ** 2, 1, weights) ** 0.5
        # A constant channel has no deviation, so the size of the pixels stands in.
        largest = np.abs(usual).max(1)
        spread = np.where(spread > 1e-6 * largest, spread, largest.max() or 1)
        blank = cls(images.shape[1:], center.tolist(), spread.tolist(), 0.0, 0.0)
        return blank._covering(images)

    @property
    def scaled_peak(self) -> float:
        """The largest size of a pixel after scaling."""
        return float(np.max(np.abs(self.brightest - np.abs(self.center)) / self.spread))

    @property
    def _exceeds_bytes(self) -> bool:
        """Whether ordinary pixels, and not only no-data codes, needed more than 8 bits."""
        center = np.abs(self.center)
        spread = np.array(self.spread)
        # Values between 0 and b have E[x^2] <= b * E[x], so a larger mean square rules b out.
        is_wide = (center**2 + spread**2).sum() > BEYOND_BYTES * center.sum()
        return self.brightest > BEYOND_BYTES and bool(is_wide)

    def widened(self, images: np.ndarray) -> Self:
        self.encode(images)  # Raises an error if the pixels are on another scale.
        return self._covering(images)

    def to_onnx(self, graph: Graph, sources: Sequence[Source]) -> tuple[str, tuple[int, ...]]:
        return graph.input("X", "images", np.float32, *self.shape), self.shape

    def _covering(self, images: np.ndarray) -> Self:
        """Return a copy that accepts the brightness of `images` too. Centres and spreads stay."""
        peaks = np.r_[self.dimmest, self.brightest, _peaks(images)]
        dimmest = float(peaks[peaks > 0].min(initial=peaks.max()))
        return replace(self, dimmest=dimmest, brightest=float(peaks.max()))

    def encode(self, images: np.ndarray) -> Inputs:
        """Return `images` unchanged, after checking their shape and scale against training."""
        if images.shape[1:] != self.shape:
            raise ValueError(
                f"X has images of (channels, height, width) {images.shape[1:]}, but those in fit "
                f"were {self.shape}."
            )
        if images.dtype == np.uint8 and self._exceeds_bytes:
            raise ValueError(
                f"X is uint8, but the pixels in fit reached {self.brightest:g}. Put them on the "
                "same scale and type, for example as X.astype('uint16') * 257 for 16 bits."
            )
        peak = float(_peaks(images).max())
        too_bright = peak > SCALE_FACTOR * self.brightest > 0
        is_normalized = peak <= 1 < self.brightest / SCALE_FACTOR and peak < self.dimmest
        too_dim = peak > 0 and (peak * SCALE_FACTOR < self.dimmest or is_normalized)
        if too_bright or (too_dim and not _were_bytes(images, peak)):
            raise ValueError(
                f"The pixels of X reach {peak:g}, but those in fit reached {self.brightest:g}. "
                "Put them on the same scale, for example by multiplying or dividing by 255."
            )
        return {"X": images}


def _peaks(images: np.ndarray) -> np.ndarray:
    """Return each image's largest absolute value, ignoring a few possible hot pixels."""
    n_pixels = math.prod(images.shape[2:])
    rank = -1 if n_pixels < _MIN_PIXELS_FOR_HOT else -2 - n_pixels // _PIXELS_PER_HOT
    step = max(1, _SAMPLE_VALUES // images[0].size)
    peaks = np.empty(len(images))
    for start in range(0, len(images), step):
        sizes = np.abs(images[start : start + step]).max(1).reshape(-1, n_pixels)
        # NumPy partitions floats several times as fast as bytes.
        sizes = sizes.astype(np.promote_types(sizes.dtype, np.float32), copy=False)
        peaks[start : start + step] = np.partition(sizes, rank)[:, rank]
    return peaks


def _were_bytes(images: np.ndarray, peak: float) -> bool:
    """Return whether `images` hold 8-bit values apart from hot pixels, and so are merely dark."""
    if images.dtype.kind in "iu":
        return True
    has_hot = images.min() < 0 or images.max() > 255
    return bool(has_hot and peak <= 255 and not (images % 1).any())
