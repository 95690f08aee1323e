"""Colour changes and blur for a batch, with different parameters for each image.

Images are planar, [batch, 3, height, width] in 0–255: each change is then a small matrix
product, where channels-last would broadcast slowly over an axis of three.
"""

import math

import tensorflow as tf

LUMA = (0.299, 0.587, 0.114)
BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)


def blend(images: tf.Tensor, change: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    """Blend each image with black, its mean grey or its grey version, as its `change` says."""
    planes = tf.reshape(images, (tf.shape(images)[0], 3, -1))
    change, factor = change[:, None, None], factor[:, None, None]
    mix = factor * tf.eye(3) + tf.where(change == SATURATION, 1 - factor, 0) * [LUMA] * tf.ones(
        (3, 1)
    )
    mean_grey = tf.constant([LUMA]) @ tf.reduce_mean(planes, -1, keepdims=True)
    offset = tf.where(change == CONTRAST, 1 - factor, 0) * mean_grey
    return tf.reshape(tf.clip_by_value(mix @ planes + offset, 0, 255), tf.shape(images))


def shift_hue(images: tf.Tensor, turns: tf.Tensor) -> tf.Tensor:
    """Only the images with a shift are touched; the kernel takes one shift at a time."""
    chosen = tf.where(turns != 0)

    def shifted() -> tf.Tensor:
        pictures = tf.transpose(tf.gather_nd(images, chosen), (0, 2, 3, 1))
        pictures = tf.map_fn(
            lambda pair: tf.image.adjust_hue(*pair),
            (pictures, tf.gather_nd(turns, chosen)),
            fn_output_signature=tf.float32,
        )
        return tf.transpose(pictures, (0, 3, 1, 2))

    updates = tf.cond(tf.size(chosen) > 0, shifted, lambda: images[:0])
    return tf.tensor_scatter_nd_update(images, chosen, updates)


def gaussian_blur(images: tf.Tensor, sigma: tf.Tensor, max_sigma: float) -> tf.Tensor:
    """Blur square images, reflecting at the border. A `sigma` of 0 leaves an image as it is."""
    side = images.shape[-1]
    radius = min(math.ceil(3 * max_sigma), side - 1)
    chosen = tf.where(sigma > 0)
    offsets = tf.range(-radius, radius + 1)
    spread = tf.cast(offsets, tf.float32) / tf.gather_nd(sigma, chosen)[:, None]
    taps = tf.nn.softmax(-0.5 * tf.square(spread))
    # Far taps are denormal numbers, which slow the products down many times.
    taps = tf.where(taps > 1e-9, taps, 0)
    sources = side - 1 - tf.abs(side - 1 - tf.abs(tf.range(side) + offsets[:, None]))
    matrix = tf.tensordot(taps, tf.one_hot(sources, side), 1)[:, None]
    blurred = tf.matmul(matrix @ tf.gather_nd(images, chosen), matrix, transpose_b=True)
    return tf.tensor_scatter_nd_update(images, chosen, blurred)
