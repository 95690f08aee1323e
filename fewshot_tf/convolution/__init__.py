"""Convolutions for training: oneDNN's, or matrix products where those were measured as faster."""

import tensorflow as tf

from ..processor import conv2d, on_avx2
from .patches import with_patch_gradient
from .winograd import winograd

FEW_POSITIONS = 49  # up to here, patches give the kernel's gradient up to six times as fast


def convolve(x: tf.Tensor, kernel: tf.Tensor, stride: int, padding: str) -> tf.Tensor:
    """`tf.nn.conv2d` with a square, odd kernel; "SAME" needs a stride of 1."""
    if x.dtype == tf.bfloat16 and on_avx2():  # a run resumed here: round as its hardware did
        exact = convolve(tf.cast(x, tf.float32), tf.cast(kernel, tf.float32), stride, padding)
        return tf.cast(exact, tf.bfloat16)
    size, (height, width) = kernel.shape[0], x.shape[1:3]
    margin = size // 2 if padding == "SAME" else 0
    if None in (height, width):
        return conv2d(x, kernel, (stride, stride), padding)
    if margin and height == width == 1:  # all but the kernel's centre would meet padding
        return convolve(x, kernel[margin, margin][None, None], stride, "VALID")
    wide = _is_wide_on_avx2(x)
    if wide and margin == 1:
        return winograd(x, kernel)
    rows, columns = ((side + 2 * margin - size) // stride + 1 for side in (height, width))
    if rows * columns <= FEW_POSITIONS or (wide and size > 1):
        return with_patch_gradient(x, kernel, stride, margin)
    return conv2d(x, kernel, (stride, stride), padding)


def _is_wide_on_avx2(x: tf.Tensor) -> bool:
    """A training batch of many channels, in float32."""
    if not x.shape.is_fully_defined() or x.dtype != tf.float32:
        return False
    batch, height, width, channels = x.shape
    return channels >= 64 and batch * height * width >= 512 and on_avx2()
