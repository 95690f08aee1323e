"""Reading an untrusted string of bytes in a graph. No offset can make a read fail."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

MAX_STEPS = 10_000  # through a file's segments; real files need at most a few thousand


def long(value: Any) -> tf.Tensor:
    return tf.cast(value, tf.int64) if tf.is_tensor(value) else tf.constant(value, tf.int64)


class Binary:
    """Offsets are int64 and not negative. Past its end, the string reads as zeros."""

    def __init__(self, data: tf.Tensor) -> None:
        self.data = data
        self.size = long(tf.strings.length(data))

    def text(self, start: Any, length: Any) -> tf.Tensor:
        return tf.strings.substr(self.data, tf.minimum(long(start), self.size), long(length))

    def bytes(self, start: Any, length: Any) -> tf.Tensor:
        """uint8 [length], for a positive length."""
        return tf.io.decode_raw(self.text(start, length), tf.uint8, fixed_length=length)

    def numbers(self, start: Any, widths: Sequence[int], *, little: bool) -> list[tf.Tensor]:
        """Adjacent unsigned integers of these widths in bytes; a negative width is skipped."""
        ends = np.cumsum(np.abs(widths))
        weights = np.zeros((len(widths), ends[-1]), np.int64)
        for row, width, end in zip(weights, widths, ends, strict=True):
            if width > 0:
                row[end - width : end] = 256 ** np.arange(width)[:: 1 if little else -1]
        kept = weights[np.array(widths) > 0]
        values = tf.reduce_sum(long(self.bytes(start, int(ends[-1]))) * kept, 1)
        return tf.unstack(values, len(kept))

    def mentions(self, word: str) -> tf.Tensor:
        """Whether these letters occur anywhere: far quicker than walking to them."""
        return tf.strings.regex_full_match(self.data, rf"\C*{word}\C*")


def among(value: tf.Tensor, choices: Sequence[Any]) -> tf.Tensor:
    return tf.reduce_any(value[..., None] == tf.constant(choices, value.dtype), -1)


def walk(step: Callable[..., tuple[Any, ...]], going: Any, *start: Any) -> tuple[tf.Tensor, ...]:
    """Repeat `going, *values = step(*values)`. `going` stays true if the walk was too long."""
    initial = (tf.convert_to_tensor(going), *map(long, start))

    def body(_: tf.Tensor, *values: tf.Tensor) -> tuple[tf.Tensor, ...]:
        return step(*values)

    return tf.while_loop(lambda going, *_: going, body, initial, maximum_iterations=MAX_STEPS)
