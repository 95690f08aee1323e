"""Layer-wise relevance propagation through a Keras model, in ordinary TensorFlow operations."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from ..backbones.graph import INPUT, flatten
from .backward import Backward
from .composites import DEFAULT_COMPOSITE, Composite
from .layer_rules import pass_through, register_rule
from .plan import Plan, make_plan

__all__ = ["DEFAULT_COMPOSITE", "pass_through", "propagate", "register_rule", "walk"]

Start = tf.Tensor | Callable[[tf.Tensor], tf.Tensor]
Bounds = tuple[Any, Any]


@tf.autograph.experimental.do_not_convert
def propagate(
    model: keras.Model,
    images: tf.Tensor,
    start: Start,
    *,
    output: str | None = None,
    composite: str | Composite = DEFAULT_COMPOSITE,
    bounds: Bounds | None = None,
) -> tf.Tensor:
    """The relevance of each value of `images`, with the model in inference mode.

    `start` is the relevance of the model's `output`, or a function from that output to it.
    `bounds` are the lowest and highest possible input, numbers or one for each channel. Only the
    z-box rule reads them, and without them it takes each image's own range.
    """
    return walk(make_plan(flatten(model, output), composite), images, start, bounds)


def walk(plan: Plan, images: tf.Tensor, start: Start, bounds: Bounds | None = None) -> tf.Tensor:
    """Run the plan's steps forwards, then backwards with relevance."""
    graph = plan.graph
    backward = Backward(plan, tf.cast(images, tf.float32), bounds)
    result = backward.value(graph.output)
    first = tf.cast(start(result) if callable(start) else start, tf.float32)
    arrived = {graph.output: [tf.ensure_shape(first, result.shape)]}
    for step in reversed(graph.steps):
        if not any(value in arrived for value in step.outputs):
            continue  # a gate's branch
        relevance = [
            tf.add_n(arrived.pop(value) if value in arrived else [backward.zeros(value)])
            for value in step.outputs
        ]
        for value, share in zip(step.inputs, backward(step, relevance), strict=True):
            if share is not None:
                arrived.setdefault(value, []).append(share)
    relevance = tf.add_n(arrived.get(INPUT) or [backward.zeros(INPUT)])
    return tf.ensure_shape(relevance, backward.value(INPUT).shape)
