"""What a support set's held-out distances [E, S, N] say about trusting a new image's."""

import numpy as np
import tensorflow as tf

from .base import ABSENT_SCORE

# The sharpness of the softmax, in units of the mean distance to other classes, is log-normal.
LOG_SHARPNESS, LOG_SHARPNESS_DEVIATION = 2.1, 0.8
LOG_SHARPNESS_GRID = np.linspace(-2, 6, 41, dtype=np.float32)
SMALLEST_UNIT = 0.05  # identical classes would otherwise sharpen rounding errors
NOISE_REMOVED = 0.9
# A member's log distance to the nearest class is about normal; 1.28 deviations would flag 10%.
FAMILIAR_DEVIATIONS = 1.5
PRIOR_DEVIATION, PRIOR_IMAGES = 0.25, 2.0
COPY_DISTANCE = 1e-5


def _mean(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """[E, 1, 1]; 0 where nothing has weight."""
    total, weight = (tf.reduce_sum(x, (1, 2), keepdims=True) for x in (values * weights, weights))
    return tf.math.divide_no_nan(total, weight)


def _remaining(labels: tf.Tensor) -> tf.Tensor:
    """[E, S, N]: each class's size without this image; 0 in padding rows."""
    counts = tf.reduce_sum(labels, 1, keepdims=True)
    return (counts - labels) * tf.reduce_sum(labels, 2, keepdims=True)


def _testable(held_out: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """The labels of images whose class has another picture."""
    return labels * tf.cast((_remaining(labels) > 0) & (held_out > COPY_DISTANCE), tf.float32)


def mean_noise(held_out: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """[E, 1, 1]. A mean of n images looks too far by this over n, which hurts small classes."""
    others = _remaining(labels)
    return NOISE_REMOVED * _mean(held_out * others / (others + 1), _testable(held_out, labels))


def held_out_closeness(held_out: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """[E, S, N]: the scores before sharpening."""
    others = _remaining(labels)
    closeness = tf.math.divide_no_nan(mean_noise(held_out, labels), others) - held_out
    return tf.where(others > 0, closeness, ABSENT_SCORE)


def sharpness(held_out: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """[E, 1, 1]: the inverse temperature, from its posterior given the held-out answers."""
    unit = tf.maximum(_mean(held_out, tf.sign(_remaining(labels)) * (1 - labels)), SMALLEST_UNIT)
    closeness = held_out_closeness(held_out, labels) / unit
    log_p = tf.nn.log_softmax(closeness[:, None] * np.exp(LOG_SHARPNESS_GRID)[:, None, None])
    likelihood = tf.reduce_sum(log_p * _testable(held_out, labels)[:, None], (2, 3))
    prior = -(((LOG_SHARPNESS_GRID - LOG_SHARPNESS) / LOG_SHARPNESS_DEVIATION) ** 2) / 2
    log_sharpness = tf.reduce_sum(tf.nn.softmax(likelihood + prior) * LOG_SHARPNESS_GRID, 1)
    return tf.exp(log_sharpness)[:, None, None] / unit


def log_nearest(distances: tf.Tensor, labels: tf.Tensor, usable: tf.Tensor) -> tf.Tensor:
    """[E, images, 1]: to the nearest usable class, allowing for the noise in its mean."""
    counts = tf.reduce_sum(labels, 1, keepdims=True)
    fair = tf.where(usable, distances * counts / (counts + 1), -ABSENT_SCORE)
    return tf.math.log(tf.maximum(tf.reduce_min(fair, 2, keepdims=True), COPY_DISTANCE))


def familiar_range(held_out: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """[E, 1, 1] each: the `log_nearest` beyond which an image is unfamiliar, and its deviation.

    An image that is alone in its class stands in with the nearest other class, which is lenient.
    """
    usable = (_remaining(labels) > 0) & (held_out > COPY_DISTANCE)
    nearest = log_nearest(held_out, labels, usable)
    known = tf.cast(tf.reduce_any(usable, 2, keepdims=True), tf.float32)
    count = tf.reduce_sum(known, 1, keepdims=True)
    mean = _mean(nearest, known)
    squares = count * _mean(tf.square(nearest - mean), known) + PRIOR_IMAGES * PRIOR_DEVIATION**2
    deviation = tf.sqrt(squares / (tf.maximum(count - 1, 0) + PRIOR_IMAGES))
    return mean + FAMILIAR_DEVIATIONS * deviation, deviation
