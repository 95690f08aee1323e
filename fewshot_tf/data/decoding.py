"""From encoded bytes to upright 8-bit RGB, whatever the file is called."""

import io
import os
import struct
import threading
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pi_heif
from PIL import ExifTags, Image, ImageChops, UnidentifiedImageError

from . import depth
from .images import ImageError, ImageFile

MAX_PIXELS = 250_000_000  # phones reach 200 million
LARGE_PIXELS, _ONE_LARGE = 20_000_000, threading.Lock()  # threads take turns at these, for memory
JPEG_MARGIN = 2  # a reduced JPEG keeps at least this many times the model's side
# EPS starts Ghostscript, IPTC can wrap EPS, and Pillow only recognises the others.
_REFUSED_FORMATS = {"EPS", "IPTC", "WMF", "BUFR", "GRIB", "HDF5", "MPEG"}
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TOO_LARGE = f"more than {MAX_PIXELS // 10**6} million pixels: scale it down or cut it into tiles"

Image.preinit()  # the common formats, so that they are tried first
Image.init()
pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
_FORMATS = [name for name in Image.ID if name not in _REFUSED_FORMATS]
if Image.MAX_IMAGE_PIXELS is not None:  # Pillow's own limit would refuse those phones
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
warnings.filterwarnings("ignore", module=r"PIL\.")  # remarks on metadata, naming no file


def decode(data: bytes, *, size: int | None = None, white_level: int | None = None) -> np.ndarray:
    """Upright uint8 [H, W, 3].

    With `size`, the model's input side, a large JPEG is decoded at 1/2, 1/4 or 1/8 scale.
    `white_level` is the data set's for 16-bit values; without it the image decides for itself.
    """
    with _explained(), _loaded(data, size) as (picture, samples):
        orientation = _orientation(picture)
        if samples is not None:
            picture = Image.fromarray(depth.to_8_bits(samples, white_level))
        return np.array(_upright(_on_white(picture), orientation))


def decode_file(
    file: ImageFile, *, size: int | None = None, white_level: int | None = None
) -> np.ndarray:
    """`decode`, with the file's path in any error."""
    with naming(file.path):
        return decode(file.read(), size=size, white_level=white_level)


def verify(data: bytes) -> int | None:
    """Fail where `decode` would, but sooner. Returns a 16-bit image's own white level."""
    with _explained(), _loaded(data, size=1) as (_, samples):
        return None if samples is None else depth.white_level(samples)


@contextmanager
def naming(path: str) -> Iterator[None]:
    """Put `path` in front of an `ImageError`."""
    try:
        yield
    except ImageError as error:
        raise ImageError(error.reason, path) from error


def as_image_file(source: Any, name: str) -> ImageFile:
    """A path, encoded bytes, a Pillow image, or an array [H, W] or [H, W, 1–4]."""
    if isinstance(source, ImageFile):
        return source
    if isinstance(source, str | os.PathLike):
        return ImageFile.on_disk(Path(source), name)
    if isinstance(source, bytes | bytearray | memoryview):
        data = bytes(source)
    else:
        with naming(name), _explained():
            data = encode_png(depth.as_samples(_pixels(source)))
    return ImageFile(name, name, lambda: data)


def encode_png(pixels: np.ndarray) -> bytes:
    """uint8 or uint16, [H, W] or [H, W, 1–4], as a PNG without metadata."""
    pixels = np.atleast_3d(pixels)
    height, width, channels = pixels.shape
    # Pillow cannot write 16-bit colour.
    rows = pixels.astype(pixels.dtype.newbyteorder(">"), order="C").reshape(height, -1).view("u1")
    above = np.diff(rows, axis=0, prepend=np.zeros_like(rows[:1]))
    filtered = np.pad(above, ((0, 0), (1, 0)), constant_values=2)  # PNG's filter "Up"
    colour_type = (0, 4, 2, 6)[channels - 1]
    header = struct.pack(">IIBB3x", width, height, 8 * pixels.itemsize, colour_type)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(filtered.tobytes(), 1), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except ImageError:
        raise
    except MemoryError as error:
        raise ImageError("too large for the free memory: scale it down") from error
    except UnidentifiedImageError as error:
        raise ImageError("not an image in a readable format: save it as PNG or JPEG") from error
    except Image.DecompressionBombError as error:
        raise ImageError(_TOO_LARGE) from error
    except Exception as error:  # Pillow's many decoders share no type of error
        raise ImageError(f"damaged image ({' '.join(str(error).split())})") from error


@contextmanager
def _loaded(data: bytes, size: int | None) -> Iterator[tuple[Image.Image, np.ndarray | None]]:
    """The first frame as stored, and its samples if they are deeper than 8 bits."""
    if not data:
        raise ImageError("empty file")

    def reopen() -> Any:
        return Image.open(io.BytesIO(data), formats=_FORMATS)

    picture = reopen()
    if picture.width * picture.height > MAX_PIXELS:
        raise ImageError(_TOO_LARGE)
    if _is_raw_preview(picture):
        raise ImageError("a camera's raw file: save it as JPEG or TIFF")
    if size and picture.format in ("JPEG", "MPO"):
        picture.draft(None, (JPEG_MARGIN * size, JPEG_MARGIN * size))
    with _ONE_LARGE if picture.width * picture.height > LARGE_PIXELS else nullcontext():
        yield picture, depth.load(picture, reopen)


def _is_raw_preview(picture: Any) -> bool:
    """NEF, DNG and their kin are TIFF files of which Pillow would read only a thumbnail."""
    tags = getattr(picture, "tag_v2", {})
    return ExifTags.Base.SubIFDs in tags and tags.get(ExifTags.Base.NewSubfileType) == 1


def _pixels(source: Any) -> np.ndarray:
    if not isinstance(source, Image.Image):
        return np.asarray(source)
    source.load()
    picture = source if source.mode in depth.DEEP_MODES else _on_white(source)
    return np.asarray(_upright(picture, _orientation(source)))


def _orientation(loaded: Image.Image) -> Any:
    """From EXIF alone, as in browsers. Loading has already turned a TIFF or HEIC upright."""
    if "exif" not in loaded.info:
        return None
    exif = Image.Exif()
    try:
        exif.load(loaded.info["exif"])
        return exif.get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, TypeError, struct.error):
        return None  # damaged metadata leaves the pixels whole


def _upright(picture: Image.Image, orientation: Any) -> Image.Image:
    return picture.transpose(_UPRIGHT[orientation]) if orientation in _UPRIGHT else picture


def _on_white(picture: Image.Image) -> Image.Image:
    if picture.mode == "CMYK":  # rounded down, as TensorFlow does in an export
        *colours, light = ImageChops.invert(picture).split()
        return Image.merge("RGB", [ImageChops.multiply(colour, light) for colour in colours])
    if not picture.has_transparency_data:
        return picture if picture.mode == "RGB" else picture.convert("RGB")
    layer = picture.convert("RGBA")
    page = Image.new("RGB", picture.size, "white")
    page.paste(layer, mask=layer)
    return page
