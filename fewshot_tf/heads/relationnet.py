"""Relation networks (Sung et al., CVPR 2018): a small CNN scores each [prototype, query] pair."""

from typing import Any

import keras
import tensorflow as tf

from ..backbones.vit import has_patches
from ..convolution import convolve
from ..errors import FewShotError
from ..layers import BatchNorm, Conv2D, he_out, plain_uniform, serializable
from ..linear_maps import Convolution
from ..rules import divide, epsilon_rule, z_plus_rule
from .axes import as_batch, with_axes
from .base import Relevance, State, Trace, class_means, without_absent_classes
from .refinement import refine_most_confident
from .trained import (
    GUIDED_PASS,
    BatchModeHead,
    NormMode,
    built,
    dense,
    emphasis,
    of_target,
    picture_start,
    training_start,
    with_support,
)

HIDDEN = 8
PROTOTYPE, QUERY = range(2)  # a pair's halves
UNPADDED_FROM = 10  # a map's side


@serializable
class RelationNet(BatchModeHead):
    """Features [H, W, C], never negative. Pairs are batched as [E·Q·N, H, W, 2C].

    The first convolution is linear in a pair's halves, so each map is convolved once, not once
    for each pair. `cross_entropy` replaces the squared error of the scores' sigmoids.
    `accumulate` keeps the first round's pseudo-labels in transductive inference.
    """

    feature = "map"

    def __init__(
        self, cross_entropy: bool = False, accumulate: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.cross_entropy, self.accumulate = cross_entropy, accumulate

    @classmethod
    def for_backbone(cls, backbone: keras.Model, **options: Any) -> "RelationNet":
        if has_patches(backbone):
            raise FewShotError(
                f"RelationNet's relevance needs maps that end in a ReLU, which {backbone.name} "
                "lacks: choose a convolutional backbone, or the gnn or can head"
            )
        return cls(**options)

    def build(self, input_shape: tuple[int, ...]) -> None:
        super().build(input_shape)
        side, _, width = input_shape
        padding = "same" if side < UNPADDED_FROM else "valid"
        self.linear = Convolution(padding=padding.upper())
        self.convolutions, self.norms = [], []
        for block, inputs in enumerate((2 * width, width), 1):
            convolution = Conv2D(
                width,
                3,
                padding=padding,
                kernel_initializer=he_out(),
                bias_initializer=plain_uniform(9 * inputs),
                dtype="float32",
                name=f"relation{block}_conv",
            )
            self.convolutions.append(built(convolution, None, None, inputs))
            norm = BatchNorm(dtype="float32", name=f"relation{block}_bn")
            self.norms.append(built(norm, None, None, width))
            side = max(1, (side if padding == "same" else side - 2) // 2)
        self.hidden = dense("relation_hidden", side * side * width, HIDDEN)
        self.last = dense("relation_score", HIDDEN, 1)

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, training: bool = False) -> State:
        prototypes = class_means(support, labels)
        convolved = (
            self._convolve(prototypes, self._kernels()[PROTOTYPE]) + self.convolutions[0].bias
        )
        return {
            "prototypes": prototypes,
            "convolved": convolved,
            "support": support,
            "labels": labels,
        }

    def cost(self, state: State) -> tf.Tensor:
        return 2 * tf.size(state["prototypes"][0])

    def trace(self, state: State, queries: tf.Tensor, training: bool = False) -> Trace:
        pairs = _pair_sums(state["convolved"], self._convolve(queries, self._kernels()[QUERY]))
        trace = self._relate(pairs, self.norm_mode(training))
        by_class = tf.concat([tf.shape(queries)[:2], tf.shape(state["labels"])[2:]], 0)
        scores = without_absent_classes(tf.reshape(trace["raw"], by_class), state["labels"])
        maps = {"prototypes": state["prototypes"], "queries": queries}
        return {**trace, **maps, "scores": scores, "logits": scores}

    def loss(self, scores: tf.Tensor, truth: tf.Tensor) -> tf.Tensor:
        if self.cross_entropy:
            return super().loss(scores, truth)
        return tf.reduce_mean(tf.square(tf.sigmoid(scores) - truth))

    def pairs(self, trace: Trace) -> tf.Tensor:
        """The tensor that the relation module reads, which only guided training has to form."""
        prototypes, queries = trace["prototypes"], trace["queries"]
        halves = [
            tf.repeat(prototypes[:, None], tf.shape(queries)[1], 1),
            tf.repeat(queries[:, :, None], tf.shape(prototypes)[1], 2),
        ]
        return tf.concat([as_batch(half, 3) for half in halves], -1)

    def feature_relevance(self, trace: Trace) -> tf.Tensor:
        """Shaped as `pairs`. No gradient flows through it."""
        ratio = self._first_ratio(trace, training_start(trace["scores"]))
        pairs, kernel = self.pairs(trace), tf.nn.relu(self.convolutions[0].kernel)
        return tf.stop_gradient(pairs * self.linear.transpose(ratio, kernel, pairs))

    def guided_logits(self, trace: Trace, relevance: tf.Tensor) -> tf.Tensor:
        weighted = self.convolutions[0](self.pairs(trace) * emphasis(relevance))
        return tf.reshape(self._relate(weighted, GUIDED_PASS)["raw"], tf.shape(trace["scores"]))

    def odds_relevance(self, state: State, queries: tf.Tensor, target: tf.Tensor) -> Relevance:
        trace = self.trace(state, queries)
        start = picture_start(trace["scores"], state["labels"], target)
        ratio = of_target(self._ratio_by_class(trace, start), target)
        prototypes = tf.gather(state["prototypes"], target, batch_dims=1)
        halves = self._shares(queries, ratio, QUERY), self._shares(prototypes, ratio, PROTOTYPE)
        return with_support(*halves, state, target)

    def transductive_scores(
        self, support: tf.Tensor, labels: tf.Tensor, queries: tf.Tensor
    ) -> tf.Tensor:
        return refine_most_confident(self, support, labels, queries, self.accumulate)

    def _kernels(self) -> list[tf.Tensor]:
        return tf.split(self.convolutions[0].kernel, 2, axis=2)

    def _convolve(self, maps: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        convolved = convolve(as_batch(maps, 3), kernel, 1, self.convolutions[0].padding.upper())
        return with_axes(convolved, tf.shape(maps)[:2])

    def _relate(self, convolved: tf.Tensor, mode: NormMode) -> Trace:
        """The module after its first convolution, with each layer's input; "raw" is [pairs, 1]."""
        trace: Trace = {}
        for block, norm in enumerate(self.norms, 1):
            normalised = norm(convolved, **mode)
            # Pooling before the ReLU gives the same values and leaves it a quarter of the work.
            pooled = tf.nn.relu(_pool(normalised))
            trace |= {f"convolved{block}": convolved, f"normalised{block}": normalised}
            trace[f"pooled{block}"] = pooled
            if block == 1:
                convolved = self.convolutions[1](pooled)
        flat = tf.reshape(pooled, (-1, self.hidden.kernel.shape[0]))
        hidden = tf.nn.relu(self.hidden(flat))
        return {**trace, "flat": flat, "hidden": hidden, "raw": self.last(hidden)}

    def _first_ratio(self, trace: Trace, start: tf.Tensor) -> tf.Tensor:
        """The first convolution's relevance for each unit of its positive contributions.

        A unit that a ReLU silenced contributes nothing, so it needs no mask.
        """
        relevance = epsilon_rule(
            trace["hidden"], self.last.kernel.value, tf.reshape(start, (-1, 1))
        )
        relevance = epsilon_rule(trace["flat"], self.hidden.kernel.value, relevance)
        relevance = _unpool(trace["normalised2"], tf.reshape(relevance, tf.shape(trace["pooled2"])))
        kernel = self.convolutions[1].kernel.value
        relevance = z_plus_rule(trace["pooled1"], kernel, relevance, self.linear, non_negative=True)
        halves = zip((trace["prototypes"], trace["queries"]), self._kernels(), strict=True)
        # Not `_convolve`, whose rounding could make a denominator negative.
        parts = ((self.linear.apply(as_batch(x, 3), tf.nn.relu(k)), x) for x, k in halves)
        positive = _pair_sums(*(with_axes(part, tf.shape(x)[:2]) for part, x in parts))
        return divide(_unpool(trace["normalised1"], relevance), positive)

    def _ratio_by_class(self, trace: Trace, start: tf.Tensor) -> tf.Tensor:
        return with_axes(self._first_ratio(trace, start), tf.shape(start))

    def _shares(self, maps: tf.Tensor, ratio: tf.Tensor, half: int) -> tf.Tensor:
        """Back through one half of the first convolution."""
        kernel = tf.nn.relu(self._kernels()[half])
        back = self.linear.transpose(as_batch(ratio, 3), kernel, as_batch(maps, 3))
        return maps * tf.reshape(back, tf.shape(maps))


def _pair_sums(prototypes: tf.Tensor, queries: tf.Tensor) -> tf.Tensor:
    return as_batch(prototypes[:, None] + queries[:, :, None], 3)


def _pool(maps: tf.Tensor) -> tf.Tensor:
    return tf.nn.max_pool2d(maps, 2, 2, "VALID") if maps.shape[1] > 1 else maps


def _unpool(maps: tf.Tensor, relevance: tf.Tensor) -> tf.Tensor:
    """All to each window's winner."""
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(maps)
        pooled = _pool(maps)
    return tape.gradient(pooled, maps, relevance)
