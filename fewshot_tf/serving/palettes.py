"""GIF and BMP in a graph. TensorFlow's own decoders lose GIF transparency and BMP palettes."""

import numpy as np
import tensorflow as tf

from .binary import Binary, among, long, walk
from .formats import Header

_GREYS = np.arange(256, dtype=np.uint8).repeat(3).tobytes()
_GIF_IMAGE, _GIF_EXTENSION, _GIF_CONTROL, _GIF_END = 0x2C, 0x21, 0xF9, 0x3B
_OPAQUE = 256  # as a transparent index, none
_RUN = 256  # sub-blocks looked at in one step
_BMP_PLAIN, _BMP_MASKED = 0, 3
_BYTE_MASKS = (0xFF, 0xFF00, 0xFF0000, 0xFF000000)


def gif(file: Binary) -> Header:
    def palette_bytes(flags: tf.Tensor) -> tf.Tensor:
        return flags // 128 * 6 * 2 ** (flags % 8)

    screen_width, screen_height, screen_flags = file.numbers(6, (2, 2, 1), little=True)
    shared_bytes = palette_bytes(screen_flags)
    endless, frame, clear = _first_gif_frame(file, 13 + shared_bytes)
    kind, left, top, width, height, flags = file.numbers(frame, (1, 2, 2, 2, 2, 1), little=True)
    canvas_width = tf.maximum(screen_width, left + width)
    canvas_height = tf.maximum(screen_height, top + height)
    own_bytes = palette_bytes(flags)
    start = frame + 10 + own_bytes

    def decode() -> tf.Tensor:
        # TensorFlow would unpack every frame. It gets the first alone, with greys for indices.
        sides, interlacing = file.text(frame + 5, 4), tf.gather([b"\0", b"@"], flags // 64 % 2)
        body = file.text(start, _after_sub_blocks(file, start + 1) - start)
        head = [b"GIF89a", sides, b"\xf7\0\0" + _GREYS + b",\0\0\0\0", sides, interlacing]
        indices = tf.io.decode_gif(tf.strings.join([*head, body, b";"]))[0, :, :, 0]
        margins = [[top, canvas_height - top - height], [left, canvas_width - left - width]]
        background = tf.cast(clear % _OPAQUE, tf.int32)
        indices = tf.pad(tf.cast(indices, tf.int32), margins, constant_values=background)
        stored = tf.where(
            own_bytes > 0, file.text(frame + 10, own_bytes), file.text(13, shared_bytes)
        )
        palette = Binary(tf.where(stored == b"", _GREYS, stored)).bytes(0, len(_GREYS))
        is_clear = long(np.arange(256)[:, None]) == clear
        return tf.gather(tf.where(is_clear, np.uint8(255), tf.reshape(palette, (256, 3))), indices)

    supported = ~endless & (kind == _GIF_IMAGE) & (width * height > 0)
    return Header(supported, canvas_width, canvas_height, decode)


def _first_gif_frame(file: Binary, start: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """Whether the search was given up, where the frame is, and its transparent index."""

    def step(at: tf.Tensor, inside: tf.Tensor, clear: tf.Tensor) -> tuple[tf.Tensor, ...]:
        first, label, flags, index = file.numbers(at, (1, 1, -1, 1, -2, 1), little=True)
        opens = (inside == 0) & (first == _GIF_EXTENSION)
        going = ((inside == 1) | ~among(first, (_GIF_IMAGE, _GIF_END))) & (at < file.size)
        return (
            going,
            at + long(going) + long(opens) + inside * first,
            long(opens | (inside * first > 0)),
            tf.where(opens & (label == _GIF_CONTROL) & (flags % 2 == 1), index, clear),
        )

    endless, frame, _, clear = walk(step, True, start, 0, _OPAQUE)
    return endless, frame, clear


def _after_sub_blocks(file: Binary, start: tf.Tensor) -> tf.Tensor:
    def step(at: tf.Tensor) -> tuple[tf.Tensor, ...]:
        # Encoders fill their blocks alike, so a whole run is passed at once.
        ahead = long(file.bytes(at, _RUN * 256))
        lengths = tf.gather(ahead, long(np.arange(_RUN)) * (ahead[0] + 1))
        run = tf.reduce_sum(tf.math.cumprod(long(lengths == ahead[0])))
        return ahead[0] > 0, at + tf.maximum(run * (ahead[0] + 1) * tf.sign(ahead[0]), 1)

    return walk(step, True, start)[1]


def bmp(file: Binary) -> Header:
    offset, header, width, signed_height, bits, compression, colours, *stored = file.numbers(
        10, (4, 4, 4, 4, -2, 2, 4, -12, 4, -4, 4, 4, 4, 4), little=True
    )
    top_down = signed_height >= 2**31
    height = tf.where(top_down, 2**32 - signed_height, signed_height)
    masked = compression == _BMP_MASKED
    masks = tf.where(masked, tf.stack(stored), long([0xFF0000, 0xFF00, 0xFF, 0]))
    has_alpha = (header >= 56) & (bits == 32) & among(masks[3], _BYTE_MASKS)
    palette_bytes = 4 * tf.where(colours > 0, colours, 2 ** tf.minimum(bits, 8))

    def decode() -> tf.Tensor:
        stride = (width * bits + 31) // 32 * 4
        start = offset + tf.where((offset == 14 + header) & (bits <= 8), palette_bytes, 0)
        body = tf.io.decode_raw(file.text(start, height * stride), tf.uint8)
        rows = tf.reshape(body, (height, stride), name="whole_bmp_body")
        rows = tf.cond(top_down, lambda: rows, lambda: tf.reverse(rows, [0]))

        def indexed() -> tf.Tensor:
            shifts = tf.cast(tf.range(8 - bits, -1, -bits), tf.uint8)
            shifted = tf.bitwise.right_shift(rows[..., None], shifts)
            indices = tf.bitwise.bitwise_and(shifted, tf.cast(2**bits - 1, tf.uint8))
            stored = Binary(file.text(14 + header, palette_bytes)).bytes(0, 1024)
            palette = tf.reshape(stored, (256, 4))[:, 2::-1]
            return tf.gather(
                palette, tf.cast(tf.reshape(indices, (height, -1))[:, :width], "int32")
            )

        def direct() -> tf.Tensor:
            pixels = tf.reshape(rows[:, : width * bits // 8], (height, width, bits // 8))
            places = tf.reduce_sum(long(masks[:, None] > _BYTE_MASKS), 1)
            return tf.gather(pixels, places[: 3 + long(has_alpha)], axis=2)

        return tf.cond(bits <= 8, indexed, direct)

    whole_bytes = among(bits, (24, 32)) & tf.reduce_all(among(masks[:3], _BYTE_MASKS))
    plain = (compression == _BMP_PLAIN) & among(bits, (1, 4, 8, 24, 32))
    supported = among(header, (40, 52, 56, 64, 108, 124)) & (plain | (masked & whole_bytes))
    return Header(supported, width, height, decode)
