"""`propagate`, with iNNvestigate doing the work."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from ...backbones.graph import INPUT, flatten
from ...errors import FewShotError
from ..backward import Backward, Bounds, Start
from ..composites import DEFAULT_COMPOSITE, Composite, ZBox
from ..plan import make_plan
from .description import Statistics, current_weights, describe_nodes, split_off_summaries
from .environment import find_python
from .process import WORKER


@tf.autograph.experimental.do_not_convert
def propagate(
    model: keras.Model,
    images: tf.Tensor,
    start: Start,
    *,
    output: str | None = None,
    composite: str | Composite = DEFAULT_COMPOSITE,
    bounds: Bounds | None = None,
    statistics: Statistics | None = None,
) -> tf.Tensor:
    """As `fewshot_tf.explain.lrp.propagate`. It runs in a `tf.function`, but cannot be exported.

    `statistics` give batch normalisation layers a mean and variance in place of their running
    ones. No gradient flows through the result.
    """
    plan = make_plan(flatten(model, output), composite)
    body, summaries = split_off_summaries(plan)
    nodes = describe_nodes(plan, body)
    find_python()
    images = tf.cast(images, tf.float32)
    native = Backward(plan, images, bounds)
    starts = native.spread(start, summaries)
    tensors = [
        images,
        tf.concat([tf.reshape(part, (tf.shape(images)[0], -1)) for part in starts.values()], 1),
        *_box(native),
        *current_weights(plan, statistics or {}),
    ]

    def analyse(*arrays: np.ndarray) -> np.ndarray:
        graph = {"nodes": nodes, "outputs": list(starts), "shape": arrays[0].shape[1:]}
        return WORKER.analyse(graph, arrays)

    if tf.executing_eagerly():  # where an error can reach the caller as it is
        return tf.constant(analyse(*(tensor.numpy() for tensor in tensors)))
    relevance = tf.numpy_function(analyse, list(map(tf.stop_gradient, tensors)), tf.float32)
    return tf.ensure_shape(relevance, images.shape)


def _box(native: Backward) -> Sequence[tf.Tensor]:
    boxed = {step.inputs[0] for step, rule in native.plan.rules.items() if rule == ZBox()}
    if len(boxed) > 1:
        raise FewShotError("iNNvestigate takes z-box bounds for one input: use --engine native")
    unused = tf.zeros([1] * len(native.values[INPUT].shape))
    return native.box(*boxed) if boxed else (unused, unused)
