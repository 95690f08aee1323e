"""EXIF orientation in a graph. TensorFlow's decoders ignore it."""

import tensorflow as tf

from .binary import Binary, among, long

ORIENTATION_TAG = 0x0112
_SHORT_TYPES, _LONG_TYPES = (3, 8), (4, 9)  # unsigned and signed
_ENTRY_BYTES = 12


def orientation(exif: tf.Tensor) -> tf.Tensor:
    """1–8 from an EXIF block; 1, upright, if it is empty or damaged."""
    block = Binary(tf.strings.regex_replace(exif, r"^(Exif\x00\x00)+", ""))
    little = block.text(0, 2) == b"II"

    def number(fields: tf.Tensor, width: int) -> tf.Tensor:
        weights = [256**place for place in range(width)]
        return tf.reduce_sum(long(fields) * tf.where(little, long(weights), weights[::-1]), -1)

    directory = number(block.bytes(4, 4), 4)
    length = number(block.bytes(directory, 2), 2) * _ENTRY_BYTES
    known = among(block.text(0, 4), (b"II*\0", b"MM\0*", b"II\0*", b"MM*\0"))
    whole = known & (directory + 2 + length <= block.size)
    table = block.text(directory + 2, tf.where(whole, length, 0))
    entries = tf.reshape(tf.io.decode_raw(table, tf.uint8), (-1, _ENTRY_BYTES))
    tag, kind = number(entries[:, :2], 2), number(entries[:, 2:4], 2)
    short, repeats = among(kind, _SHORT_TYPES), number(entries[:, 4:8], 4)
    inline = tf.where(short, among(repeats, (1, 2)), among(kind, _LONG_TYPES) & (repeats == 1))
    found = inline & (tag == ORIENTATION_TAG)
    values = tf.where(short, number(entries[:, 8:10], 2), number(entries[:, 8:], 4))
    return tf.reduce_max(tf.concat([tf.where(found & (values <= 8), values, 1), [1]], 0))


def upright(picture: tf.Tensor, exif: tf.Tensor) -> tf.Tensor:
    """[H, W, 3] turned as its EXIF block says."""

    def turned() -> tf.Tensor:
        turn = orientation(exif)
        axes = tf.where([among(turn, (3, 4, 7, 8)), among(turn, (2, 3, 6, 7))])[:, 0]
        return tf.reverse(tf.transpose(picture, tf.where(turn > 4, [1, 0, 2], [0, 1, 2])), axes)

    return tf.ensure_shape(tf.cond(exif == b"", lambda: picture, turned), (None, None, 3))
