"""`propagate`, with iNNvestigate doing the work."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ...backbones.graph import Graph, flatten
from ...errors import FewShotError
from ..backward import input_box
from ..composites import DEFAULT_COMPOSITE, Composite, ZBox
from ..lrp import Bounds, Start
from ..plan import Plan, make_plan
from .description import Statistics, current_weights, describe_nodes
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
    nodes = describe_nodes(plan)
    find_python()
    images = tf.cast(images, tf.float32)
    if callable(start):
        start = start(tf.cast(_result(plan.graph, images), tf.float32))
    tensors = [
        images,
        tf.cast(start, tf.float32),
        *_box(plan, images, bounds),
        *current_weights(plan, statistics or {}),
    ]

    def analyse(*arrays: np.ndarray) -> np.ndarray:
        graph = {"nodes": nodes, "output": plan.graph.output, "shape": arrays[0].shape[1:]}
        return WORKER.analyse(graph, arrays)

    if tf.executing_eagerly():  # where an error can reach the caller as it is
        return tf.constant(analyse(*(tensor.numpy() for tensor in tensors)))
    relevance = tf.numpy_function(analyse, list(map(tf.stop_gradient, tensors)), tf.float32)
    return tf.ensure_shape(relevance, images.shape)


def _result(graph: Graph, images: tf.Tensor) -> tf.Tensor:
    return graph.run(images)[graph.output]


def _box(plan: Plan, images: tf.Tensor, bounds: Bounds | None) -> Any:
    boxed = [step for step, rule in plan.rules.items() if rule == ZBox()]
    if not boxed:
        return [tf.zeros([1] * len(images.shape))] * 2
    if len({step.inputs for step in boxed}) > 1:
        raise FewShotError("iNNvestigate takes z-box bounds for one input: use --engine native")
    x = _result(plan.graph.up_to(boxed[0].inputs[0]), images)
    return input_box(plan, boxed[0], x, images, bounds)
