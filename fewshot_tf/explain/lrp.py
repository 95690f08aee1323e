"""Layer-wise relevance propagation through a Keras model, in ordinary TensorFlow operations."""

import keras
import tensorflow as tf

from ..backbones.graph import INPUT, flatten
from .backward import Backward, Bounds, Start
from .composites import DEFAULT_COMPOSITE, Composite
from .layer_rules import pass_through, register_rule
from .plan import Plan, make_plan

__all__ = ["DEFAULT_COMPOSITE", "pass_through", "propagate", "register_rule", "walk"]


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
    backward = Backward(plan, tf.cast(images, tf.float32), bounds)
    arrived = backward.spread(start, plan.graph.steps)
    relevance = arrived[INPUT] if INPUT in arrived else backward.zeros(INPUT)
    return tf.ensure_shape(relevance, backward.value(INPUT).shape)
