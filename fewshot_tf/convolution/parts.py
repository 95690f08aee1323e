"""A batch in equal parts, for work whose scratch space is several times its input."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

POSITIONS_PER_CHANNEL = 32  # in one part, so that reading the kernel costs little beside them
WHOLE_VALUES = 2**22  # up to here, a loop would only be slow to trace


def part_size(maps: tf.Tensor, stride: int = 1) -> int | None:
    """The fewest images that divide the batch evenly and still give efficient products."""
    batch, height, width, channels = maps.shape
    if batch is None or batch * height * width * channels <= WHOLE_VALUES:
        return batch
    fewest = -(-POSITIONS_PER_CHANNEL * channels * stride**2 // (height * width))
    return next((size for size in range(fewest, batch) if batch % size == 0), batch)


def in_parts(work: Callable, size: int | None, *batches: tf.Tensor, outputs: Any) -> Any:
    """`work`'s results for each part, stacked. `outputs` gives their types."""
    if size == batches[0].shape[0]:
        return tf.nest.map_structure(lambda result: tf.expand_dims(result, 0), work(*batches))
    parts = [tf.reshape(batch, (-1, size, *batch.shape[1:])) for batch in batches]
    at_once = None if tf.executing_eagerly() else 2  # each holds its scratch space
    return tf.map_fn(
        lambda part: work(*part), parts, parallel_iterations=at_once, fn_output_signature=outputs
    )
