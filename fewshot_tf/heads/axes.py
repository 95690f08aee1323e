"""Moving between tensors with several leading axes and the batches that layers take."""

import tensorflow as tf


def as_batch(tensor: tf.Tensor, kept: int) -> tf.Tensor:
    """Merge all axes but the last `kept`."""
    return tf.reshape(tensor, (-1, *tensor.shape[-kept:]))


def with_axes(batch: tf.Tensor, leading: tf.Tensor) -> tf.Tensor:
    """Split the first axis into these."""
    return tf.reshape(batch, [*tf.unstack(leading), *batch.shape[1:]])
