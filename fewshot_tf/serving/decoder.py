"""`data.decoding.decode` again, in standard TensorFlow ops, for servers without Pillow."""

from collections.abc import Callable
from functools import partial

import tensorflow as tf

from ..data.decoding import MAX_PIXELS
from . import formats, palettes
from .binary import Binary, long
from .exif import upright

MAX_DECODED_PIXELS = 50_000_000  # after a JPEG's reduction; a server decodes several at once
_Decoded = tuple[tf.Tensor, tf.Tensor, tf.Tensor]


def decode(
    data: tf.Tensor, *, size: int, white_level: int | None = None, webp: bool = True
) -> tuple[tf.Tensor, tf.Tensor]:
    """A scalar string to upright uint8 [H, W, 3], and whether that is valid.

    An unknown format, an unreadable header or too many pixels gives one black pixel and false.
    A corrupt body is an error.
    """
    # This keeps each branch a function of its own. Flattened into one graph, every format's
    # branches would be visited for every image, and a server would take longer to load them.
    with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"):
        picture, exif, valid = _stored(Binary(data), size, white_level, webp)
        picture = tf.ensure_shape(picture, (None, None, None))
        opaque = tf.cond(tf.shape(picture)[2] == 4, lambda: _on_white(picture), lambda: picture)
        return upright(opaque, exif), valid


def _stored(file: Binary, size: int, white_level: int | None, webp: bool) -> _Decoded:
    """The picture as stored, its EXIF block, and whether it is valid."""
    readers: list[tuple[tf.Tensor, Callable[[Binary], formats.Header]]] = [
        (file.text(0, 3) == b"\xff\xd8\xff", partial(formats.jpeg, size=size)),
        (file.text(0, 8) == b"\x89PNG\r\n\x1a\n", partial(formats.png, white_level=white_level)),
        (file.text(0, 4) == b"GIF8", palettes.gif),
        (file.text(0, 2) == b"BM", palettes.bmp),
    ]
    if webp:
        readers.append((file.text(0, 4) + file.text(8, 4) == b"RIFFWEBP", formats.webp))
    chosen = tf.reduce_min(tf.where([*(matches for matches, _ in readers), True]))
    branches = [partial(_guarded, reader, file) for _, reader in readers]
    return tf.switch_case(tf.cast(chosen, tf.int32), [*branches, _nothing])


def _guarded(reader: Callable[[Binary], formats.Header], file: Binary) -> _Decoded:
    header = reader(file)
    # Clipped, so that the product cannot overflow into a small number.
    pixels = tf.reduce_prod(tf.minimum(tf.stack([header.width, header.height]), MAX_PIXELS + 1))
    limit = tf.minimum(MAX_DECODED_PIXELS * long(header.reduction) ** 2, MAX_PIXELS)
    return tf.cond(
        header.supported & (pixels > 0) & (pixels <= limit),
        lambda: (header.decode(), tf.convert_to_tensor(header.exif), tf.constant(True)),
        _nothing,
    )


def _nothing() -> _Decoded:
    return tf.zeros((1, 1, 3), tf.uint8), tf.constant(b""), tf.constant(False)


def _on_white(picture: tf.Tensor) -> tf.Tensor:
    ink = 255 - tf.cast(picture[..., :3], tf.float32)
    return tf.cast(255.5 - ink * (tf.cast(picture[..., 3:], tf.float32) / 255), tf.uint8)
