"""Rules for the layers that a composite has no say in, and for users' own."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from keras import layers
from keras.src.ops import core, nn, numpy  # the classes behind keras.ops are not exported

from ..backbones.graph import behaves_as

LayerRule = Callable[[Any, Any, Any, Any], Any]
REGISTERED: dict[type, LayerRule] = {}


def register_rule(kind: type, rule: LayerRule) -> None:
    """Explain layers of this class by `rule(layer, inputs, outputs, relevance)`.

    It returns the inputs' relevance. Each of these is one tensor, or a flat list where the layer
    has several; None in the result is no relevance. It overrides the built-in rule, and serves
    the subclasses that do not replace `call`.
    """
    REGISTERED[kind] = rule


def pass_through(layer: Any, inputs: Any, outputs: Any, relevance: tf.Tensor) -> tf.Tensor:
    """The rule for a layer that acts on each value by itself."""
    return relevance


def identity(layer: Any, inputs: Any, outputs: Any, relevance: tf.Tensor) -> tf.Tensor:
    """The rule for a layer that does nothing in inference, which every engine can follow."""
    return relevance


def registered_rule(operation: Any) -> LayerRule | None:
    kinds = (kind for kind in type(operation).__mro__ if kind in REGISTERED)
    return next((REGISTERED[kind] for kind in kinds if behaves_as(operation, kind)), None)


def _classes(module: Any, names: str) -> tuple[type, ...]:
    return tuple(getattr(module, name) for name in names.split())


IDENTITIES = (
    *_classes(layers, "Identity Dropout SpatialDropout2D GaussianNoise GaussianDropout"),
    *_classes(layers, "AlphaDropout ActivityRegularization RandomFlip RandomRotation RandomZoom"),
    *_classes(layers, "RandomTranslation RandomContrast RandomBrightness"),
)
ELEMENTWISE = (
    *_classes(layers, "Rescaling Normalization BatchNormalization LeakyReLU PReLU ELU"),
    *_classes(numpy, "Negative"),
    *_classes(core, "Cast StopGradient"),
)
MAX_POOLS = _classes(layers, "MaxPooling2D GlobalMaxPooling2D")
# These only move values or pick among them, so relevance travels as a gradient does.
MOVES = (
    *_classes(layers, "Flatten Reshape Permute Concatenate ZeroPadding2D Cropping2D Maximum"),
    *_classes(numpy, "Reshape Transpose Concatenate Stack Split Squeeze ExpandDims GetItem Max"),
    *_classes(numpy, "Pad Flip"),
    *_classes(nn, "MaxPool"),
    *MAX_POOLS,
)
AVERAGES = (
    *_classes(layers, "AveragePooling2D GlobalAveragePooling2D GlobalAveragePooling1D"),
    *_classes(layers, "Resizing UpSampling2D"),
    *_classes(numpy, "Mean Sum"),
    *_classes(nn, "AveragePool"),
)
SUMS = (layers.Add, layers.Average, numpy.Add)
DIFFERENCES = (layers.Subtract, numpy.Subtract)
PRODUCTS = (layers.Multiply, numpy.Multiply)
QUOTIENTS = (numpy.Divide, numpy.TrueDivide)

GATES = {"sigmoid", "hardsigmoid"}
RECTIFIERS = {"relu", "relu6"}
ACTIVATIONS = {
    *GATES,
    *RECTIFIERS,
    *("linear", "leakyrelu", "elu", "selu", "celu", "gelu", "silu", "hardsilu", "mish"),
    *("tanh", "hardtanh", "softplus", "softsign"),
}


def activation_name(operation: Any) -> str | None:
    """Keras' name for the function that this operation applies, in lower case and one word."""
    if behaves_as(operation, layers.ReLU):
        return "leakyrelu" if operation.negative_slope or operation.threshold < 0 else "relu"
    if behaves_as(operation, layers.Softmax):
        return "softmax"
    if behaves_as(operation, layers.Activation):
        function = operation.activation
        name = getattr(function, "__name__", "")
        return name.replace("_", "") if getattr(keras.activations, name, None) is function else None
    if type(operation).__module__ == nn.__name__ or isinstance(operation, numpy.Tanh):
        return type(operation).__name__.lower()
    return None
