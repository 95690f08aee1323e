"""Work on a few queries at a time, so that memory does not grow with their number."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

VALUES_AT_ONCE = 8_000_000  # in a chunk's largest tensor


@tf.autograph.experimental.do_not_convert
def in_chunks(work: Callable[..., Any], cost: tf.Tensor, like: Any, *per_query: tf.Tensor) -> Any:
    """`work(*per_query)`, where all tensors start with [E, Q] and the queries are independent.

    `cost` counts the values that one query needs. `like` has the result's structure, with the
    static shape of each tensor after [E, Q] as a `tf.TensorShape`.
    """
    episodes, count = tf.unstack(tf.shape(per_query[0])[:2])
    most = tf.maximum(1, VALUES_AT_ONCE // tf.maximum(1, cost) // episodes)
    # Zeros fill the last chunk. None is ever empty, which would crash oneDNN's pooling gradient.
    chunks = tf.maximum(1, -(-count // most))
    size = tf.maximum(1, -(-count // chunks))
    filled = [
        tf.pad(tensor, [[0, 0], [0, chunks * size - count], *[[0, 0]] * (tensor.shape.rank - 2)])
        for tensor in per_query
    ]
    stacked = tf.map_fn(
        lambda start: work(*(tensor[:, start : start + size] for tensor in filled)),
        tf.range(chunks) * size,
        fn_output_signature=tf.nest.map_structure(lambda _: tf.float32, like),
        parallel_iterations=1,
    )

    def joined(parts: tf.Tensor, rest: tf.TensorShape) -> tf.Tensor:
        by_episode = tf.transpose(parts, [1, 0, *range(2, 3 + rest.rank)])
        shape = tf.concat([[episodes, chunks * size], tf.shape(parts)[3:]], 0)
        result = tf.reshape(by_episode, shape)[:, :count]
        return tf.ensure_shape(result, per_query[0].shape[:2].concatenate(rest))

    return tf.nest.map_structure(joined, stacked, like)
