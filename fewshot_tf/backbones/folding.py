"""Fast inference: each convolution as one step with its padding and its batch normalisation."""

import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import keras
import tensorflow as tf
from keras import layers

from ..layers import BatchNorm, Conv2D
from ..linear_maps import DENSE, Convolution, Depthwise, LinearMap
from .graph import Graph, Step, behaves_as, flatten


@dataclass(frozen=True, eq=False)
class Affine:
    """A dense or convolutional layer without its activation. It reads the weights at each call."""

    layer: layers.Layer
    linear: LinearMap
    norm: layers.BatchNormalization | None = None

    @property
    def name(self) -> str:
        return self.layer.name

    def weights(self) -> tuple[tf.Tensor, tf.Tensor | None]:
        """The kernel and the bias."""
        kernel = _read(self.layer.kernel)
        bias = _read(self.layer.bias) if self.layer.use_bias else None
        if self.norm is None:
            return kernel, bias
        scale, shift = scale_and_shift(self.norm)
        return self.linear.scaled(kernel, scale), shift if bias is None else shift + scale * bias

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return self.apply(self.weights(), x)

    def apply(self, weights: tuple[tf.Tensor, tf.Tensor | None], x: tf.Tensor) -> tf.Tensor:
        dtype = (self.norm or self.layer).compute_dtype
        tensors = [None if part is None else tf.cast(part, dtype) for part in (x, *weights)]
        return self.linear.apply(*tensors)


def folded_forward(
    model: keras.Model, output: str | None = None
) -> Callable[[tf.Tensor], tf.Tensor]:
    """`model(images)[output]` in inference mode. It follows later changes to the weights."""
    graph = merge_affine(flatten(model, output))

    @tf.autograph.experimental.do_not_convert
    def forward(images: tf.Tensor) -> tf.Tensor:
        return graph.run(tf.convert_to_tensor(images))[graph.output]

    return forward


def is_batch_norm(operation: Any) -> bool:
    """Over the last axis, that is."""
    plain = behaves_as(operation, layers.BatchNormalization, BatchNorm)
    return plain and operation.axis in (-1, operation.input_spec.ndim - 1)


def scale_and_shift(norm: layers.BatchNormalization) -> tuple[tf.Tensor, tf.Tensor]:
    """The layer as `scale * x + shift`, from its running statistics."""
    scale = tf.math.rsqrt(_read(norm.moving_variance) + norm.epsilon)
    if norm.scale:
        scale *= _read(norm.gamma)
    shift = -scale * _read(norm.moving_mean)
    return scale, shift + _read(norm.beta) if norm.center else shift


def merge_affine(
    graph: Graph, *, fold: bool = True, keep: Callable[[Any], bool] = lambda layer: False
) -> Graph:
    """Turn dense and convolutional layers into `Affine` steps, and their activations into steps.

    `fold` takes in the batch normalisation that follows. Layers to `keep` are left alone.
    """
    uses = Counter([graph.output, *(value for step in graph.steps for value in step.inputs)])
    new_value = itertools.count(-1, -1).__next__
    made: dict[int, Step] = {}  # by each value's number
    steps = []

    def add(step: Step) -> None:
        steps.append(step)
        made.update(dict.fromkeys(step.outputs, step))

    for step in graph.steps:
        layer = step.operation
        before = made.get(step.inputs[0]) if step.inputs else None
        previous: Any = before and before.operation
        if keep(layer):
            add(step)
        elif (linear := _linear_map(layer)) is not None:
            inputs = step.inputs
            if before and _pads_for(previous, linear) and not keep(previous):
                linear, inputs = replace(linear, padding=previous.padding), before.inputs
            if layer.activation is keras.activations.linear:
                add(Step(Affine(layer, linear), inputs, step.outputs))
            else:
                between = (new_value(),)
                activation = layers.Activation(
                    layer.activation, name=layer.name, dtype=layer.dtype_policy
                )
                add(Step(Affine(layer, linear), inputs, between))
                add(Step(activation, between, step.outputs))
        elif (
            fold
            and before
            and is_batch_norm(layer)
            and isinstance(previous, Affine)
            and previous.norm is None
            and uses[step.inputs[0]] == 1
        ):
            add(Step(replace(previous, norm=layer), before.inputs, step.outputs))
        else:
            add(step)
    return replace(graph, steps=tuple(steps)).up_to(graph.output)  # drops what was taken in


def _read(weight: Any) -> tf.Tensor:
    return tf.cast(keras.ops.convert_to_tensor(weight), tf.float32)


def _linear_map(layer: Any) -> Any:
    if getattr(layer, "quantization_mode", None):
        return None
    if behaves_as(layer, layers.Dense):
        return DENSE
    convolution = behaves_as(layer, layers.Conv2D, Conv2D, layers.DepthwiseConv2D)
    if not convolution or layer.data_format != "channels_last":
        return None
    window = (tuple(layer.strides), layer.padding.upper(), tuple(layer.dilation_rate))
    if isinstance(layer, layers.DepthwiseConv2D):
        return Depthwise(*window)
    return Convolution(*window) if layer.groups == 1 else None


def _pads_for(operation: Any, linear: LinearMap) -> bool:
    return (
        behaves_as(operation, layers.ZeroPadding2D)
        and operation.data_format == "channels_last"
        and type(linear) is Convolution  # TensorFlow aborts on fusing a padded depthwise one
        and linear.padding == "VALID"
    )
