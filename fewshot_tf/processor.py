"""What this machine computes on, and ways around the kernels that are poor on it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path

import tensorflow as tf

_portable = ContextVar("portable", default=False)


@cache
def cpu_flags() -> frozenset[str]:
    """Empty except on Linux."""
    info = Path("/proc/cpuinfo")
    return frozenset(info.read_text().split() if info.is_file() else ())


def has_gpu() -> bool:
    return bool(tf.config.list_physical_devices("GPU"))


@contextmanager
def portable() -> Iterator[None]:
    """Graphs traced within this do not depend on the processor."""
    token = _portable.set(True)
    try:
        yield
    finally:
        _portable.reset(token)


def on_avx2() -> bool:
    """Whether graphs are for a CPU without AVX-512, where some of oneDNN's kernels are poor."""
    narrow = "avx2" in cpu_flags() and "avx512f" not in cpu_flags()
    return narrow and not _portable.get() and not has_gpu()


def dense_on_rows(rows: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, training: bool) -> tf.Tensor:
    """One fused kernel. On AVX2 a pointwise convolution is quicker, except for its gradients."""
    if training or rows.shape[0] == 0 or rows.dtype != tf.float32 or not on_avx2():
        return tf.nn.bias_add(rows @ kernel, bias)
    volume = tf.reshape(rows, (1, 1, 1, -1, kernel.shape[0]))
    products = tf.nn.conv3d(volume, tf.reshape(kernel, (1, 1, 1, *kernel.shape)), [1] * 5, "VALID")
    return tf.reshape(tf.nn.bias_add(products, bias), (-1, kernel.shape[1]))


def conv2d(
    x: tf.Tensor,
    kernel: tf.Tensor,
    strides: Sequence[int],
    padding: str | list[list[int]],
    dilations: Sequence[int] = (1, 1),
) -> tf.Tensor:
    """`tf.nn.conv2d`, but on AVX2 what may be one image is a volume one slice deep.

    TensorFlow 2.22 would give it to oneDNN's reference kernel, hundreds of times as slow.
    """
    if x.shape[0] not in (1, None) or tuple(dilations) != (1, 1) or not on_avx2():
        return tf.nn.conv2d(x, kernel, strides, padding, dilations=dilations)
    if not isinstance(padding, str):
        x, padding = tf.pad(x, padding), "VALID"
    volume, kernel = tf.expand_dims(x, 1), tf.expand_dims(kernel, 0)
    return tf.squeeze(tf.nn.conv3d(volume, kernel, (1, 1, *strides, 1), padding), 1)
