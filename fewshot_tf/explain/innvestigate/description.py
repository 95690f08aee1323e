"""A plan in the terms of Keras 2, for the worker to rebuild."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import keras
import tensorflow as tf
from keras import layers

from ...backbones.folding import Affine
from ...backbones.graph import Step, behaves_as
from ...errors import FewShotError
from ...linear_maps import Convolution, Depthwise
from ..layer_rules import activation_name
from ..plan import Plan, describe

Statistics = Mapping[str, tuple[tf.Tensor, tf.Tensor]]  # a mean and a variance, by layer name

_POOL = ("pool_size", "strides", "padding", "data_format")
_COPIED = {  # the layers that both versions have, with the settings that matter
    layers.ZeroPadding2D: ("padding", "data_format"),
    layers.MaxPooling2D: _POOL,
    layers.AveragePooling2D: _POOL,
    layers.GlobalAveragePooling2D: ("keepdims", "data_format"),
    layers.GlobalMaxPooling2D: ("keepdims", "data_format"),
    layers.Flatten: ("data_format",),
    layers.Reshape: ("target_shape",),
    layers.Concatenate: ("axis",),
    layers.Add: (),
}


def split_off_summaries(plan: Plan) -> tuple[list[Step], list[Step]]:
    """The network proper, and the final weightless steps that follow a registered rule.

    Those, such as a backbone's texture summaries, stay native as a head does.
    """
    body, summaries, summarised = [], [], set[int]()
    for step, kind in plan.kinds.items():
        if kind == "registered" or summarised.intersection(step.inputs):
            summaries.append(step)
            summarised.update(step.outputs)
        else:
            body.append(step)
    weighted = any(getattr(step.operation, "weights", None) for step in summaries)
    return (body, summaries) if body and not weighted else (list(plan.graph.steps), [])


def describe_nodes(plan: Plan, steps: list[Step]) -> list[dict[str, Any]]:
    """Refuses, by name, what iNNvestigate cannot express."""
    if plan.composite.batch_norm == "share":
        raise FewShotError(
            "iNNvestigate has no rule for batch_norm='share', as in the composite 'paper-can': "
            "use --engine native"
        )
    nodes = []
    for step in steps:
        node = _node(step, plan)
        if node is None or len(set(step.inputs)) < len(step.inputs):
            raise FewShotError(
                f"iNNvestigate cannot explain {describe(step.operation)}: use --engine native"
            )
        if rule := plan.rules.get(step):
            node["rule"] = {"name": type(rule).__name__, **asdict(rule)}
            node["smooth"] = plan.smooths(step)
        nodes.append({"config": {}, **node, "inputs": step.inputs, "output": step.outputs[0]})
    return nodes


def current_weights(plan: Plan, statistics: Statistics) -> list[tf.Tensor]:
    """In the order of the nodes. `statistics` replace the running ones."""

    def of_norm(norm: layers.BatchNormalization) -> list[Any]:
        shape = norm.moving_mean.shape
        gamma = norm.gamma if norm.scale else tf.ones(shape)
        beta = norm.beta if norm.center else tf.zeros(shape)
        return [gamma, beta, *statistics.get(norm.name, (norm.moving_mean, norm.moving_variance))]

    weights = []
    for step, kind in plan.kinds.items():
        if kind == "linear":
            layer, norm = step.operation.layer, step.operation.norm
            bias = layer.bias if layer.use_bias else tf.zeros(layer.kernel.shape[-1])
            weights += [layer.kernel, bias, *(of_norm(norm) if norm else ())]
        elif kind == "norm":
            weights += of_norm(step.operation)
    return [keras.ops.convert_to_tensor(weight, "float32") for weight in weights]


def _node(step: Step, plan: Plan) -> dict[str, Any] | None:
    operation, kind = step.operation, plan.kinds[step]
    if kind == "linear":
        return _linear_node(operation)
    if kind == "norm" and step not in plan.rules:
        return {"layer": "BatchNormalization", "config": {"epsilon": operation.epsilon}}
    if kind == "identity":
        return {"layer": "Activation", "config": {"activation": "linear"}}
    if kind == "registered":
        return None
    if activation_name(operation) == "relu":
        limits = {name: getattr(operation, name, None) for name in ("max_value", "threshold")}
        # iNNvestigate takes the gradient of a ReLU layer, which is our rule for it.
        return None if any(limits.values()) else {"layer": "ReLU"}
    for copied, settings in _COPIED.items():
        if behaves_as(operation, copied):
            config = {name: operation.get_config()[name] for name in settings}
            return {"layer": copied.__name__, "config": config}
    return None


def _linear_node(affine: Affine) -> dict[str, Any] | None:
    linear, shape = affine.linear, tuple(affine.layer.kernel.shape)
    if isinstance(linear, Depthwise):
        return None
    node: dict[str, Any] = {"layer": "Dense", "config": {"units": shape[-1]}}
    if isinstance(linear, Convolution):
        padding = linear.padding
        config = {
            "filters": shape[-1],
            "kernel_size": shape[:2],
            "strides": linear.strides,
            "dilation_rate": linear.dilations,
            "padding" if isinstance(padding, str) else "margins": padding,
        }
        node = {"layer": "Conv2D", "config": config}
    return {**node, "folded_epsilon": affine.norm.epsilon if affine.norm else None}
