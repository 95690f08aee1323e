"""A described graph, rebuilt in Keras 2 under iNNvestigate's LRP analyser. Runs in the worker."""

from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from innvestigate.analyzer import LRP
from innvestigate.analyzer.relevance_based import relevance_rule as rules
from innvestigate.backend.graph import copy_layer_wo_activation
from keras.src.engine import base_layer_utils

tf.compat.v1.disable_eager_execution()
# Keras would wrap each gradient operation in a layer, running a session for every constant:
# minutes for a ResNet. The analysis is run as a plain graph, which needs none of that.
base_layer_utils.needs_keras_history = lambda *args, **kwargs: False
layers, backend = tf.keras.layers, tf.keras.backend


class PaddedConv2D(layers.Conv2D):  # type: ignore[name-defined]
    """Padding of its own, so that the rules that ignore inputs give none of it relevance."""

    def __init__(self, margins: list[list[int]], **config: Any) -> None:
        super().__init__(**config)
        self.margins = tuple(map(tuple, margins))

    def convolution_op(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return super().convolution_op(tf.pad(inputs, [(0, 0), *self.margins, (0, 0)]), kernel)

    def compute_output_shape(self, shape: tf.TensorShape) -> tf.TensorShape:
        sides = [side + sum(pair) for side, pair in zip(shape[1:3], self.margins, strict=True)]
        return super().compute_output_shape([shape[0], *sides, shape[3]])

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "margins": self.margins}


class OneSidedGamma(rules.AlphaBetaRule):
    """iNNvestigate's z⁺ rule with other weights, so that contributions of one sign count more."""

    def __init__(self, layer: Any, gamma: float, sign: int) -> None:
        self._alpha, self._beta = 1, 0
        raised = [w + gamma * sign * tf.nn.relu(sign * w) for w in layer.weights]
        lowered = [w - gamma * sign * tf.nn.relu(-sign * w) for w in layer.weights[:1]]
        self._layer_wo_act_positive = copy_layer_wo_activation(layer, weights=raised)
        self._layer_wo_act_negative = copy_layer_wo_activation(layer, False, weights=lowered)


class GammaRule:
    """iNNvestigate has no γ-rule. Each output takes the side of its own sign."""

    def __init__(self, layer: Any, state: Any, gamma: float) -> None:
        self.sides = [OneSidedGamma(layer, gamma, sign) for sign in (1, -1)]

    def apply(self, inputs: list, outputs: list, relevance: list, state: Any) -> list:
        positive = relevance[0] * tf.cast(outputs[0] > 0, tf.float32)
        first, second = (
            side.apply(inputs, outputs, [part], state)[0]
            for side, part in zip(self.sides, (positive, relevance[0] - positive), strict=True)
        )
        return [first + second]


class ConservingRule:
    """iNNvestigate's ε-rule, and its z⁺ rule for the bias's share."""

    def __init__(self, layer: Any, state: Any, plain: Any, epsilon: float) -> None:
        self.layer, self.epsilon, self.plain = layer, epsilon, plain(layer, state)
        self.positive = rules.AlphaBetaIgnoreBiasRule(layer, state, alpha=1)

    def apply(self, inputs: list, outputs: list, relevance: list, state: Any) -> list:
        z = outputs[0] + tf.where(outputs[0] >= 0, self.epsilon, -self.epsilon)
        kept = self.layer.bias * tf.math.divide_no_nan(relevance[0], z)
        own = self.plain.apply(inputs, outputs, relevance, state)[0]
        return [own + self.positive.apply(inputs, outputs, [kept], state)[0]]


class SmoothedRule:
    """Another rule's result, shared over each position's neighbours."""

    def __init__(self, layer: Any, state: Any, rule: Any, even: bool) -> None:
        self.rule, self.even = rule(layer, state), even

    def apply(self, inputs: list, outputs: list, relevance: list, state: Any) -> list:
        window = np.einsum("i,j,cm->ijcm", *[[1, 2, 1]] * 2, np.ones((inputs[0].shape[-1], 1)))
        tent = partial(
            tf.nn.depthwise_conv2d, filter=np.float32(window), strides=[1] * 4, padding="SAME"
        )
        weights = tf.ones_like(inputs[0]) if self.even else tf.abs(inputs[0])
        shares = self.rule.apply(inputs, outputs, relevance, state)[0]
        return [weights * tent(tf.math.divide_no_nan(shares, tent(weights)))]


class Analyser(LRP):
    """Starts from given relevance, and takes each layer's rule from a table."""

    def __init__(self, model: Any, mappings: dict[str, Any], start: tf.Tensor) -> None:
        super().__init__(model, rule="Z", allow_lambda_layers=True, disable_model_checks=True)
        self.mappings, self.start = mappings, start

    def _head_mapping(self, output: tf.Tensor) -> tf.Tensor:
        return self.start

    def _reverse_mapping(self, layer: Any) -> Any:
        if isinstance(layer, layers.BatchNormalization):
            return lambda inputs, outputs, relevance, state: relevance
        if layer.name in self.mappings:
            return self.mappings[layer.name](layer, {}).apply
        return super()._reverse_mapping(layer)


class Analysis:
    def __init__(self, graph: dict[str, Any]) -> None:
        rank = len(graph["shape"]) + 1
        self.low, self.high = backend.placeholder(ndim=rank), backend.placeholder(ndim=rank)
        self.mappings: dict[str, Any] = {}
        self.weighted: list[tuple[Any, float | None]] = []  # each layer, and a folded norm's ε
        values = {0: layers.Input(graph["shape"])}
        for node in graph["nodes"]:
            inputs = [values[value] for value in node["inputs"]]
            build = self._sum if node["layer"] == "Add" else self._layer
            values[node["output"]] = build(node, inputs)
        ends = [layers.Flatten()(values[value]) for value in graph["outputs"]]
        model = tf.keras.Model(values[0], layers.Concatenate()(ends) if ends[1:] else ends[0])
        start = layers.Input(model.output.shape[1:])
        (relevance,) = Analyser(model, self.mappings, start)._create_analysis(model)
        self.run = backend.function([model.input, start, self.low, self.high], relevance)

    def __call__(self, *arrays: np.ndarray) -> np.ndarray:
        weights = iter(arrays[4:])
        pairs: list[tuple[tf.Variable, np.ndarray]] = []
        for layer, epsilon in self.weighted:
            own = [next(weights) for _ in layer.weights]
            if epsilon is not None:
                gamma, beta, mean, variance = (next(weights) for _ in range(4))
                scale = gamma / np.sqrt(variance + epsilon)
                own = [own[0] * scale, (own[1] - mean) * scale + beta]
            pairs += zip(layer.weights, own, strict=True)
        backend.batch_set_value(pairs)
        return self.run(list(arrays[:4]))

    def _layer(self, node: dict[str, Any], inputs: list[tf.Tensor]) -> tf.Tensor:
        kind = PaddedConv2D if "margins" in node["config"] else getattr(layers, node["layer"])
        layer = kind(**node["config"])
        output = layer(inputs if len(inputs) > 1 else inputs[0])
        if layer.weights:
            self.weighted.append((layer, node.get("folded_epsilon")))
        if "rule" in node:
            rule = self._rule(**node["rule"])
            if node["rule"].get("conserving") and node["rule"]["bias"]:
                rule = partial(ConservingRule, plain=rule, epsilon=node["rule"]["epsilon"])
            if node.get("smooth"):
                rule = partial(SmoothedRule, rule=rule, even=node["rule"]["name"] == "Flat")
            self.mappings[layer.name] = rule
        return output

    def _sum(self, node: dict[str, Any], inputs: list[tf.Tensor]) -> tf.Tensor:
        """As a dense layer of ones, since iNNvestigate's Add takes no rule."""
        adder = layers.Dense(1, use_bias=False, kernel_initializer="ones")
        self.mappings[adder.name] = self._rule(**node["rule"])
        stacked = layers.Lambda(lambda terms: tf.stack(terms, -1))(inputs)
        return layers.Reshape(inputs[0].shape[1:])(adder(stacked))

    def _rule(self, name: str, conserving: bool = False, **options: Any) -> Any:
        if name in ("AlphaBeta", "ZPlus"):
            return partial(rules.AlphaBetaIgnoreBiasRule, **options)
        if name == "Epsilon" and not options["epsilon"]:
            return partial(rules.ZRule, bias=options["bias"])
        kind = {
            "Epsilon": rules.EpsilonRule,
            "Gamma": GammaRule,
            "Flat": rules.FlatRule,
            "WSquare": rules.WSquareRule,
            "ZBox": partial(rules.BoundedRule, low=self.low, high=self.high),
        }[name]
        return partial(kind, **options)
