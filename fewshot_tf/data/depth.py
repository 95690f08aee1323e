"""Samples deeper than 8 bits: 12- and 16-bit integers, and floating point."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .images import ImageError

WHITE_12_BIT, WHITE_16_BIT = 4095, 65535
DEEP_MODES = {"I", "F", "I;16", "I;16L", "I;16B", "I;16N"}
_ROUNDING = 1e-3  # how far arithmetic may have pushed a float out of [0, 1]
# Pillow keeps only the high byte of 16-bit colour, which leaves a 12-bit picture almost black.
# Unpacking the file again in the opposite byte order gives the low byte.
_LOW_BYTES = {
    f"{bands};16{order}": f"{bands};16{opposite}"
    for bands in ("RGB", "RGBA", "RGBX")
    for order, opposite in ("BL", "LB", "NB")
} | {"LA;16B": "ARGB"}


def load(picture: Any, reopen: Callable[[], Any]) -> np.ndarray | None:
    """Load a newly opened Pillow image, and return its samples if they are deeper than 8 bits."""
    split = picture.format in ("PNG", "TIFF") and _packing(picture.tile[0].args) in _LOW_BYTES
    grey_with_alpha = split and picture.tile[0].args == "LA;16B"
    picture.load()
    if split:
        again = reopen()
        again.tile = [tile._replace(args=_for_low_bytes(tile.args)) for tile in again.tile]
        high, low = np.asarray(picture).astype(np.uint16), np.asarray(again)
        samples = high[..., 2:] << 8 | low[..., ::2] if grey_with_alpha else high << 8 | low
    elif picture.mode == "F":
        return as_samples(np.asarray(picture))
    elif picture.mode in DEEP_MODES:
        samples = _unsigned(np.asarray(picture))
    else:
        return None
    if "transparency" not in picture.info:
        return samples
    opaque = (np.atleast_3d(samples) != picture.info["transparency"]).any(axis=-1)
    return np.dstack([samples, opaque * np.uint16(WHITE_16_BIT)])


def as_samples(array: np.ndarray) -> np.ndarray:
    """uint8 or uint16 from an array, refusing any whose scale or layout would be a guess."""
    if array.ndim not in (2, 3) or np.atleast_3d(array).shape[2] > 4 or not array.size:
        raise ImageError(
            f"shape {array.shape} is not an image's: pass [height, width] or "
            "[height, width, channels] with at most 4 channels"
        )
    if array.dtype.kind == "u" and array.itemsize <= 2:
        return array
    if array.dtype.kind not in "bf":
        raise ImageError(f"{array.dtype} pixels have no known scale: convert to uint8 or uint16")
    low, high = float(array.min()), float(array.max())
    if not -_ROUNDING <= low <= high <= 1 + _ROUNDING:
        raise ImageError(
            f"floating-point values from {low:g} to {high:g}: scale them to [0, 1] or to uint8"
        )
    return np.rint(array.astype(np.float32) * 255).astype(np.uint8)


def white_level(samples: np.ndarray) -> int | None:
    """The lowest white level that clips none of these 16-bit samples."""
    if samples.dtype == np.uint8:
        return None
    return WHITE_12_BIT if _split_alpha(samples)[0].max() <= WHITE_12_BIT else WHITE_16_BIT


def to_8_bits(samples: np.ndarray, stored_level: int | None) -> np.ndarray:
    """Scale from the stored white level, or from the image's own where that is higher."""
    own_level = white_level(samples)
    if own_level is None:
        return samples
    colour, alpha = _split_alpha(samples)
    scaled = _scaled(colour, max(own_level, stored_level or 0))
    return scaled if alpha is None else np.dstack([scaled, _scaled(alpha, WHITE_16_BIT)])


def rescale(levels: Any, white: Any) -> Any:
    """0–white to 0–255, rounded, for NumPy and TensorFlow integers of at least 32 bits."""
    return (levels * 255 + white // 2) // white


def _scaled(samples: np.ndarray, white: int) -> np.ndarray:
    return rescale(np.arange(white + 1), white).astype(np.uint8)[samples]


def _split_alpha(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    if samples.ndim == 3 and samples.shape[2] in (2, 4):
        return samples[..., :-1], samples[..., -1]
    return samples, None


def _unsigned(array: np.ndarray) -> np.ndarray:
    low, high = int(array.min()), int(array.max())
    if low < 0 or high > WHITE_16_BIT:
        raise ImageError(f"values from {low} to {high}: scale them to 8 or 16 unsigned bits")
    return array.astype(np.uint16)


def _packing(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else arguments[0]


def _for_low_bytes(arguments: Any) -> Any:
    packing = _LOW_BYTES[_packing(arguments)]
    return packing if isinstance(arguments, str) else (packing, *arguments[1:])
