"""How a kernel acts on an input, forwards and transposed."""

from dataclasses import dataclass

import tensorflow as tf

from .processor import conv2d

FEW_CHANNELS = 4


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
        return conv2d(x, kernel, self.strides, self.tf_padding, self.dilations)

    def transpose(self, y: tf.Tensor, kernel: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
        if isinstance(self.padding, str) or self.dilations != (1, 1):
            return self._transpose_by_gradient(y, kernel, like)
        # oneDNN has no transposed convolution with explicit padding, so pad and crop around it.
        (top, bottom), (left, right) = self.padding
        shape, stride = tf.shape(like), self.strides[0]
        if (
            kernel.shape[2] <= FEW_CHANNELS
            and self.strides[1] == stride
            and kernel.shape[0] % stride == kernel.shape[1] % stride == 1
        ):
            padded = _transpose_by_phases(y, kernel, stride)
        else:
            grown = shape + tf.constant([0, top + bottom, left + right, 0])
            padded = tf.nn.conv2d_transpose(y, kernel, grown, self.strides, "VALID")
        return tf.ensure_shape(tf.slice(padded, [0, top, left, 0], shape), like.shape)

    def _transpose_by_gradient(self, y: tf.Tensor, kernel: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(like)
            z = self.product(like, kernel)
        return tf.ensure_shape(tape.gradient(z, like, y), like.shape)


class Depthwise(Convolution):
    """Each channel has kernels of its own."""

    def product(self, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        strides = [1, *self.strides, 1]
        return tf.nn.depthwise_conv2d(x, kernel, strides, self.tf_padding, dilations=self.dilations)

    def transpose(self, y: tf.Tensor, kernel: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
        return self._transpose_by_gradient(y, kernel, like)

    def scaled(self, kernel: tf.Tensor, factors: tf.Tensor) -> tf.Tensor:
        return kernel * tf.reshape(factors, kernel.shape[2:])


def _transpose_by_phases(y: tf.Tensor, kernel: tf.Tensor, stride: int) -> tf.Tensor:
    """A strided transposed convolution as a plain one, with channels for each phase of the stride.

    Three output channels would leave most of a vector register empty.
    """
    height, width, inputs, outputs = kernel.shape
    rows, columns = height // stride + 1, width // stride + 1
    kernel = tf.pad(kernel, [[0, stride - 1], [0, stride - 1], [0, 0], [0, 0]])
    phases = tf.reverse(
        tf.reshape(kernel, (rows, stride, columns, stride, inputs, outputs)), [0, 2]
    )
    phases = tf.reshape(tf.transpose(phases, (0, 2, 5, 1, 3, 4)), (rows, columns, outputs, -1))
    full = Convolution(padding=((rows - 1, rows - 1), (columns - 1, columns - 1)))
    return tf.nn.depth_to_space(full.product(y, phases), stride)
