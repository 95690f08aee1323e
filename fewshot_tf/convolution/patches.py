"""A kernel's gradient as one matrix product, of the input's patches and the output's gradient."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from ..processor import conv2d, on_avx2
from .parts import in_parts, part_size


def with_patch_gradient(x: tf.Tensor, kernel: tf.Tensor, stride: int, margin: int) -> tf.Tensor:
    """The convolution of `x` [B, H, W, C], of known H and W, with `margin` zeros around it."""
    size, (batch, height, width, channels) = kernel.shape[0], x.shape
    padding = "SAME" if margin else "VALID"
    positions = np.arange((height + 2 * margin) * (width + 2 * margin))
    windows = np.lib.stride_tricks.sliding_window_view(
        positions.reshape(height + 2 * margin, -1), (size, size)
    )[::stride, ::stride]

    def of_kernel(x: tf.Tensor, upstream: tf.Tensor) -> tf.Tensor:
        padded = tf.pad(x, ((0, 0), (margin, margin), (margin, margin), (0, 0)))
        flat = tf.reshape(padded, (-1, positions.size, channels))
        patches = tf.reshape(tf.gather(flat, windows, axis=1), (-1, size * size * channels))
        return tf.matmul(patches, tf.reshape(upstream, (-1, kernel.shape[-1])), transpose_a=True)

    @tf.custom_gradient
    def convolved(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        y = conv2d(x, kernel, (stride, stride), padding)

        def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            upstream = tf.ensure_shape(upstream, y.shape)
            part = part_size(x, stride) if on_avx2() else batch
            shares = in_parts(of_kernel, part, x, upstream, outputs=x.dtype)
            return (
                tf.nn.conv2d_transpose(upstream, kernel, tf.shape(x), stride, padding),
                tf.reshape(tf.reduce_sum(shares, 0), kernel.shape),
            )

        return y, gradients

    return convolved(x, kernel)
