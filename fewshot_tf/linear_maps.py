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

    def scaled(self, kernel: tf.Tensor, factors: tf.Tensor) -> tf.Tensor:
        """The kernel whose output channels are multiplied by `factors`."""
        return kernel * factors


DENSE = LinearMap()


@dataclass(frozen=True)
class Convolution(LinearMap):
    """Channels-last and 2D. `padding` is "SAME", "VALID" or ((top, bottom), (left, right))."""

    strides: tuple[int, int] = (1, 1)
    padding: str | tuple[tuple[int, int], tuple[int, int]] = "VALID"
    dilations: tuple[int, int] = (1, 1)

    @property
    def tf_padding(self) -> str | list[list[int]]:
        padding = self.padding
        return padding if isinstance(padding, str) else [[0, 0], *map(list, padding), [0, 0]]

    def product(self, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return tf.nn.conv2d(x, kernel, self.strides, self.tf_padding, dilations=self.dilations)

    def transpose(self, y: tf.Tensor, kernel: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(like)
            z = self.product(like, kernel)
        return tf.ensure_shape(tape.gradient(z, like, y), like.shape)


class Depthwise(Convolution):
    """Each channel has kernels of its own."""

    def product(self, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        strides = [1, *self.strides, 1]
        return tf.nn.depthwise_conv2d(x, kernel, strides, self.tf_padding, dilations=self.dilations)

    def scaled(self, kernel: tf.Tensor, factors: tf.Tensor) -> tf.Tensor:
        return kernel * tf.reshape(factors, kernel.shape[2:])
