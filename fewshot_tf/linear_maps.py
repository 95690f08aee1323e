"""How a kernel acts on an input, forwards and transposed."""

from dataclasses import dataclass

import tensorflow as tf


class LinearMap:
    """A dense layer's product over the last axis, and the base of the other maps."""

    def product(self, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return tf.matmul(x, kernel)

    def apply(self, x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor | None = None) -> tf.Tensor:
        z = self.product(x, kernel)
        return z if bias is None else tf.nn.bias_add(z, bias)

    def transpose(self, y: tf.Tensor, kernel: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
        """The transposed map, from an output's shape back to that of the input `like`."""
        return tf.matmul(y, kernel, transpose_b=True)


DENSE = LinearMap()


@dataclass(frozen=True)
class Convolution(LinearMap):
    """Channels-last and 2D. `padding` is "SAME", "VALID" or ((top, bottom), (left, right))."""

    strides: tuple[int, int] = (1, 1)
    padding: str | tuple[tuple[int, int], tuple[int, int]] = "VALID"

    @property
    def _window(self) -> dict[str, object]:
        padding = self.padding
        return {
            "strides": [1, *self.strides, 1],
            "padding": padding
            if isinstance(padding, str)
            else [[0, 0], *map(list, padding), [0, 0]],
        }

    def product(self, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return tf.nn.conv2d(x, kernel, **self._window)

    def transpose(self, y: tf.Tensor, kernel: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
        x = tf.compat.v1.nn.conv2d_backprop_input(tf.shape(like), kernel, y, **self._window)
        return tf.ensure_shape(x, like.shape)
