"""A relevance map drawn over its picture, in pure TensorFlow. Every output uses this rendering."""

import tensorflow as tf

MAX_SIDE = 512
SATURATED_SHARE = 0.01  # of the map's values, which get the full colour
FOR, AGAINST = (215.0, 20.0, 25.0), (20.0, 80.0, 220.0)
DARKEST_GREY = 95.0  # the picture is faded to greys above this, so colour always means relevance
OPACITY = 0.88
LUMA = (0.299, 0.587, 0.114)


def scaled(relevance: tf.Tensor) -> tf.Tensor:
    """One map in [−1, 1], with 0 kept. A few outlying values saturate and leave the rest alone."""
    relevance = tf.where(tf.math.is_finite(relevance), relevance, 0.0)
    sizes = tf.reshape(tf.abs(relevance), [-1])
    count = tf.cast(tf.math.count_nonzero(sizes), tf.float32)
    largest = tf.math.top_k(sizes, tf.cast(SATURATED_SHARE * count, tf.int32) + 1).values
    limit = largest[-1]
    return tf.math.divide_no_nan(tf.clip_by_value(relevance, -limit, limit), limit)


def tint(ground: tf.Tensor, strength: tf.Tensor) -> tf.Tensor:
    """Greys [..., 1] in 0–255, reddened or blued by `strength` [..., 1] in [−1, 1]: uint8 RGB."""
    colour = tf.where(strength > 0, FOR, AGAINST)
    mixed = ground + OPACITY * tf.abs(strength) * (colour - ground)
    return tf.saturate_cast(mixed + 0.5, tf.uint8)


def overlay(picture: tf.Tensor, relevance: tf.Tensor, max_side: int = MAX_SIDE) -> tf.Tensor:
    """An upright uint8 picture [H, W, 3] and a map [h, w] of all of it, to uint8 [H′, W′, 3].

    Red speaks for the class and blue against it. The result has the picture's proportions, and
    is as large as the picture or the map, up to `max_side`.
    """
    relevance = tf.cast(relevance, tf.float32)
    shape = tf.cast(tf.shape(picture)[:2], tf.float32)
    longest = tf.reduce_max(shape)
    side = tf.maximum(longest, tf.cast(tf.reduce_max(tf.shape(relevance)), tf.float32))
    zoom = tf.minimum(side, float(max_side)) / longest
    size = tf.maximum(tf.cast(tf.round(shape * zoom), tf.int32), 1)

    small = tf.image.resize(picture, size, antialias=True)
    grey = tf.reduce_sum(small * LUMA, -1, keepdims=True)
    strength = tf.image.resize(scaled(relevance)[..., None], size, antialias=True)
    return tint(DARKEST_GREY + grey * (1 - DARKEST_GREY / 255), strength)


def legend(width: int, *, signed: bool = True) -> tf.Tensor:
    """The colours over white, from the strongest against (or from none) to the strongest for."""
    strength = tf.linspace(-1.0 if signed else 0.0, 1.0, width)[None, :, None]
    return tint(tf.constant(255.0), strength)
