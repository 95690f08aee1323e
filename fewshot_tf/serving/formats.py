"""Each format's header, read in a graph before any pixel is allocated, and its decoder."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import tensorflow as tf

from ..data import depth
from ..data.decoding import JPEG_MARGIN
from .binary import Binary, among, long, walk

_JPEG_FRAMES = (0xC0, 0xC1, 0xC2, 0xC9, 0xCA)  # baseline, extended and progressive
_JPEG_SCAN = 0xDA
_JPEG_REDUCTIONS = (1, 2, 4, 8)
_ADOBE_START = b"\xff\xd8\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\0"


class Header(NamedTuple):
    supported: tf.Tensor
    width: tf.Tensor
    height: tf.Tensor
    decode: Callable[[], tf.Tensor]  # uint8 [H, W, 3] as stored, or [H, W, 4] with alpha
    exif: Any = b""
    reduction: Any = 1  # of each side, while decoding


def jpeg(file: Binary, size: int) -> Header:
    def step(at: tf.Tensor, frame: tf.Tensor, exif: tf.Tensor) -> tuple[tf.Tensor, ...]:
        lead, marker, length = file.numbers(at, (1, 1, 2), little=False)
        padding = (lead != 0xFF) | among(marker, (0, 1, 0xFF, *range(0xD0, 0xDA)))
        marker = tf.where(padding, long(0), marker)
        is_exif = (marker == 0xE1) & (file.text(at + 4, 6) == b"Exif\0\0")
        return (
            (marker != _JPEG_SCAN) & (at < file.size),
            at + tf.where(padding, long(1), length + 2),
            tf.where((frame == 0) & among(marker, _JPEG_FRAMES), at, frame),
            tf.where((exif == 0) & is_exif, at, exif),
        )

    endless, _, frame, exif = walk(step, True, 2, 0, 0)
    bits, height, width, channels = file.numbers(frame + 4, (1, 2, 2, 1), little=False)
    [exif_length] = file.numbers(exif + 2, (2,), little=False)
    room = tf.minimum(width, height) // (JPEG_MARGIN * size)
    halvings = tf.reduce_sum(tf.cast(room >= _JPEG_REDUCTIONS[1:], tf.int32))

    def decode() -> tf.Tensor:
        # Pillow and browsers take all CMYK as inverted; TensorFlow needs Adobe's marker for that.
        data = tf.cond(channels == 4, lambda: _ADOBE_START + file.text(2, -1), lambda: file.data)
        exact = partial(tf.io.decode_jpeg, data, channels=3, dct_method="INTEGER_ACCURATE")
        return tf.switch_case(halvings, [partial(exact, ratio=n) for n in _JPEG_REDUCTIONS])

    return Header(
        ~endless & (frame > 0) & (bits == 8),
        width,
        height,
        decode,
        file.text(exif + 4, tf.where(exif > 0, tf.maximum(exif_length - 2, 0), 0)),
        tf.gather(long(_JPEG_REDUCTIONS), halvings),
    )


def png(file: Binary, white_level: int | None) -> Header:
    width, height, bits, colour_type = file.numbers(16, (4, 4, 1, 1), little=False)
    endless, exif = _chunk(file, "eXIf", file.mentions("eXIf"), riff=False)

    def shallow() -> tf.Tensor:
        return tf.cond(
            (colour_type >= 4) | file.mentions("tRNS"),
            lambda: tf.io.decode_png(file.data, channels=4),
            lambda: tf.io.decode_png(file.data, channels=3),
        )

    def deep() -> tf.Tensor:
        samples = tf.cast(tf.io.decode_png(file.data, channels=4, dtype=tf.uint16), tf.int32)
        fits = tf.reduce_max(samples[..., :3]) <= depth.WHITE_12_BIT
        white = tf.where(fits, white_level or depth.WHITE_12_BIT, depth.WHITE_16_BIT)
        whites = tf.stack([white, white, white, depth.WHITE_16_BIT])
        return tf.cast(depth.rescale(samples, whites), tf.uint8)

    supported = ~endless & (file.text(12, 4) == b"IHDR")
    return Header(supported, width, height, lambda: tf.cond(bits == 16, deep, shallow), exif)


def webp(file: Binary) -> Header:
    kind = file.text(12, 4)
    flags, *canvas = file.numbers(20, (1, -3, 3, 3), little=True)
    lossy = tf.stack(file.numbers(26, (2, 2), little=True)) % 2**14
    [packed] = file.numbers(21, (4,), little=True)
    lossless = tf.stack([packed, packed // 2**14]) % 2**14 + 1
    extended = kind == b"VP8X"
    sides = tf.where(extended, tf.stack(canvas) + 1, tf.where(kind == b"VP8L", lossless, lossy))
    endless, exif = _chunk(file, "EXIF", extended & (flags // 8 % 2 == 1), riff=True)
    supported = ~endless & among(kind, (b"VP8 ", b"VP8L", b"VP8X"))
    # Unlike DecodeWebP, this op stops at the first frame, and servers without WebP can load it.
    decode = partial(tf.raw_ops.DecodeImage, contents=file.data, expand_animations=False)
    return Header(supported, sides[0], sides[1], decode, exif)


def _chunk(file: Binary, name: str, expected: tf.Tensor, *, riff: bool) -> tuple[tf.Tensor, ...]:
    """Whether the search was given up, and the content of a PNG or RIFF chunk or else nothing."""

    def step(at: tf.Tensor, *_: tf.Tensor) -> tuple[tf.Tensor, ...]:
        [length] = file.numbers(at, (-4, 4) if riff else (4,), little=riff)
        kind = file.text(at if riff else at + 4, 4)
        following = at + 8 + length + (length % 2 if riff else 4)
        going = ~among(kind, (name, "IEND")) & (following < file.size)
        return going, following, at + 8, tf.where(kind == name, length, 0)

    endless, _, start, length = walk(step, expected, 12 if riff else 8, 0, 0)
    return endless, file.text(start, length)
