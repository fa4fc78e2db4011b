"""Pillow's images as arrays of one mode. Pillow itself is never imported."""

from typing import Any

import numpy as np

from sktorch_tab._inputs.rows import is_list

# The 8-bit mode that has each number of channels.
BYTE_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
SIXTEEN_BITS = "I;16"
# The modes "I" and "F" have no fixed white, so their values are never rescaled.
UNSCALED = "F"
_SIXTEEN_BITS_PER_BYTE = 65535 / 255
_GREY_MODES = {"1", "L", "LA", SIXTEEN_BITS, UNSCALED}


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

    A model that was fitted on arrays has no mode, but its `n_values` in an image tell the channels.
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
    """An image with the right number of channels stays as it is, unless those are indices."""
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
