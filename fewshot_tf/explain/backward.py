"""The backward walk, with a method for each kind of step in a plan."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from .. import rules
from ..backbones.folding import scale_and_shift
from ..backbones.graph import INPUT, Step
from .composites import AlphaBeta, Epsilon, Flat, Gamma, WSquare
from .layer_rules import registered_rule
from .plan import Plan

Start: TypeAlias = tf.Tensor | Callable[[tf.Tensor], tf.Tensor]
Bounds = tuple[Any, Any]
Shares = list[tf.Tensor | None]


class Backward:
    """Runs the forward pass, and keeps what the way back needs."""

    def __init__(self, plan: Plan, images: tf.Tensor, bounds: Bounds | None) -> None:
        self.plan, self.bounds = plan, bounds
        linear = [step for step, kind in plan.kinds.items() if kind == "linear"]
        self.weights = {step: step.operation.weights() for step in linear}  # folded only once
        bound = {
            step: replace(step, operation=partial(step.operation.apply, weights))
            for step, weights in self.weights.items()
        }
        self.values = plan.graph.run(images, bound)

    def __call__(self, step: Step, relevance: list[tf.Tensor]) -> Shares:
        """The relevance of the step's inputs, from that of its outputs."""
        inputs = [self.value(value) for value in step.inputs]
        return getattr(self, f"_{self.plan.kinds[step]}")(step, inputs, _one_or_all(relevance))

    def spread(self, start: Start, steps: Sequence[Step]) -> dict[int, tf.Tensor]:
        """Back from the output through these steps: the relevance of the values they start from."""
        output = self.plan.graph.output
        result = self.value(output)
        first = tf.cast(start(result) if callable(start) else start, tf.float32)
        arrived = {output: [tf.ensure_shape(first, result.shape)]}
        for step in reversed(steps):
            if not any(value in arrived for value in step.outputs):
                continue  # a gate's branch
            relevance = [
                tf.add_n(arrived.pop(value, None) or [self.zeros(value)]) for value in step.outputs
            ]
            for value, share in zip(step.inputs, self(step, relevance), strict=True):
                if share is not None:
                    arrived.setdefault(value, []).append(share)
        return {value: tf.add_n(shares) for value, shares in arrived.items()}

    def value(self, number: int) -> tf.Tensor:
        """In float32 under any precision policy, unless it is an index or a mask."""
        value = self.values[number]
        return tf.cast(value, tf.float32) if value.dtype.is_floating else value

    def zeros(self, number: int) -> tf.Tensor:
        return tf.zeros_like(self.values[number], tf.float32)

    def box(self, number: int) -> tuple[tf.Tensor, tf.Tensor]:
        """The bounds of a first layer's input, which the model may have rescaled."""
        if self.bounds is None:
            x = self.value(number)
            axes = list(range(1, len(x.shape)))
            low, high = tf.reduce_min(x, axes, True), tf.reduce_max(x, axes, True)
            return tf.minimum(low, 0.0), tf.maximum(high, 0.0)
        before, blank = self.plan.graph.up_to(number), tf.zeros_like(self.values[INPUT][:1])
        one, other = (
            tf.cast(before.run(blank + tf.cast(bound, tf.float32))[number], tf.float32)
            for bound in self.bounds
        )
        return tf.minimum(one, other), tf.maximum(one, other)

    def _linear(self, step: Step, inputs: list[tf.Tensor], relevance: tf.Tensor) -> Shares:
        shares = self._by_rule(step, inputs[0], relevance)
        if not self.plan.smooths(step):
            return [shares]
        even = self.plan.rules[step] == Flat()
        return [rules.smoothed(shares, tf.ones_like(shares) if even else tf.abs(inputs[0]))]

    def _by_rule(self, step: Step, x: tf.Tensor, relevance: tf.Tensor) -> tf.Tensor:
        (kernel, bias), linear = self.weights[step], step.operation.linear
        site = (x, kernel, relevance, linear)
        non_negative = step.inputs[0] in self.plan.non_negative
        match self.plan.rules[step]:
            case Epsilon(epsilon, with_bias, conserving):
                z = self.value(step.outputs[0]) if with_bias or bias is None else None
                shares = rules.epsilon_rule(*site, epsilon=epsilon, z=z)
                if not (conserving and with_bias and bias is not None):
                    return shares
                kept = bias * rules.divide(relevance, z, epsilon)
                return shares + rules.z_plus_rule(
                    x, kernel, kept, linear, non_negative=non_negative
                )
            case AlphaBeta(alpha):
                options: dict[str, Any] = {"alpha": alpha, "beta": alpha - 1}
                return rules.alpha_beta_rule(*site, **options, non_negative=non_negative)
            case Gamma(gamma):
                return rules.gamma_rule(*site, gamma=gamma, bias=bias)
            case Flat():
                return rules.flat_rule(*site)
            case WSquare():
                return rules.w_square_rule(*site)
        low, high = self.box(step.inputs[0])
        return rules.box_rule(*site, low=low, high=high)

    def _norm(self, step: Step, inputs: list[tf.Tensor], relevance: tf.Tensor) -> Shares:
        rule = self.plan.rules.get(step)
        if self.plan.composite.batch_norm != "share" and rule is None:
            return [relevance]
        scale, shift = scale_and_shift(step.operation)
        scaled = inputs[0] * scale
        if isinstance(rule, Epsilon):
            z = scaled + shift if rule.bias else scaled
            return [scaled * rules.divide(relevance, z, rule.epsilon)]
        return [tf.abs(scaled) * rules.divide(relevance, tf.abs(scaled) + tf.abs(shift))]

    def _rectifier(self, step: Step, inputs: list[tf.Tensor], relevance: tf.Tensor) -> Shares:
        return [tf.raw_ops.ReluGrad(gradients=relevance, features=self.value(step.outputs[0]))]

    def _elementwise(self, step: Step, inputs: list[tf.Tensor], relevance: tf.Tensor) -> Shares:
        return [relevance]

    _identity = _elementwise

    def _move(self, step: Step, inputs: list[tf.Tensor], relevance: Any) -> Shares:
        # Aliases tell apart two uses of one tensor. TensorFlow merges the repeated forward step.
        inputs = [tf.identity(x) for x in inputs]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(inputs)
            outputs = [tf.cast(y, tf.float32) for y in step(inputs)]
        return tape.gradient(outputs, inputs, keras.tree.flatten(relevance))

    def _average(self, step: Step, inputs: list[tf.Tensor], relevance: tf.Tensor) -> Shares:
        ratio = rules.divide(relevance, self.value(step.outputs[0]))
        return [inputs[0] * self._move(step, inputs, ratio)[0]]

    def _sum(self, step: Step, inputs: list[tf.Tensor], relevance: tf.Tensor) -> Shares:
        if len(inputs) == 1:  # the other term is a constant
            return _fitted([relevance], inputs)
        match self.plan.rules[step]:
            case Epsilon(epsilon):
                shares = rules.sum_rule(inputs, relevance, epsilon)
            case AlphaBeta(alpha):
                shares = rules.alpha_beta_sum_rule(inputs, relevance, alpha, alpha - 1)
            case Gamma(gamma):
                shares = rules.gamma_sum_rule(inputs, relevance, gamma)
        return _fitted(shares, inputs)

    def _difference(self, step: Step, inputs: list[tf.Tensor], relevance: tf.Tensor) -> Shares:
        return self._sum(step, [inputs[0], *(-x for x in inputs[1:])], relevance)

    def _product(self, step: Step, inputs: list[tf.Tensor], relevance: tf.Tensor) -> Shares:
        """A gate only decides how much of a signal passes. Signals share equally."""
        signals = [value not in self.plan.gates for value in step.inputs]
        signals = signals if any(signals) else [True] * len(signals)
        share = relevance / sum(signals)
        return _fitted([share if signal else None for signal in signals], inputs)

    def _quotient(self, step: Step, inputs: list[tf.Tensor], relevance: tf.Tensor) -> Shares:
        return _fitted([relevance, None][: len(inputs)], inputs)

    def _registered(self, step: Step, inputs: list[tf.Tensor], relevance: Any) -> Shares:
        rule: Any = registered_rule(step.operation)
        outputs = _one_or_all([self.value(value) for value in step.outputs])
        return keras.tree.flatten(rule(step.operation, _one_or_all(inputs), outputs, relevance))


def _one_or_all(tensors: list[tf.Tensor]) -> Any:
    return tensors[0] if len(tensors) == 1 else tensors


def _fitted(shares: Shares, inputs: list[tf.Tensor]) -> Shares:
    """Each share summed over the axes along which its input was broadcast."""

    def fit(share: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
        if share.shape.as_list() == x.shape.as_list():
            return share
        axes = tf.raw_ops.BroadcastGradientArgs(s0=tf.shape(x), s1=tf.shape(share))[0]
        return tf.reshape(tf.reduce_sum(share, axes), tf.shape(x))

    return [None if s is None else fit(s, x) for s, x in zip(shares, inputs, strict=True)]
