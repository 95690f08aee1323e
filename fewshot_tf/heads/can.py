"""The cross attention network (Hou et al., NeurIPS 2019).

Each prototype and each query attend to the positions that they have in common.
"""

from typing import Any

import tensorflow as tf

from ..layers import BatchNorm, he_out, serializable
from ..rules import stabilise
from .base import Relevance, State, Trace, class_means, margin_weights, without_absent_classes
from .refinement import refine_most_confident
from .trained import (
    NormMode,
    TrainedHead,
    built,
    dense,
    emphasis,
    of_target,
    picture_start,
    training_start,
    with_support,
)

SCALE = 7.0
TEMPERATURE = 0.025
FUSION_WIDTH = 6
LOCAL_WEIGHT = 0.5
SMALLEST_NORM = 1e-12


@serializable
class CAN(TrainedHead):
    """Features [H, W, C], with M = H·W positions; score = 7·cos of the two attended means.

    `detach` stops guided training's gradient at the relevance. `accumulate` keeps the first
    round's pseudo-labels in transductive inference.
    """

    feature = "map"
    classifies_positions = True

    def __init__(self, detach: bool = False, accumulate: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.detach, self.accumulate = detach, accumulate

    def build(self, input_shape: tuple[int, ...]) -> None:
        super().build(input_shape)
        self.positions = input_shape[0] * input_shape[1]
        self.squeeze = dense("fusion_squeeze", self.positions, FUSION_WIDTH, he_out())
        self.norm = built(BatchNorm(dtype="float32", name="fusion_bn"), FUSION_WIDTH)
        self.expand = dense("fusion_expand", FUSION_WIDTH, self.positions, he_out())

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, training: bool = False) -> State:
        prototypes = self._by_position(class_means(support, labels))
        return {
            "prototypes": prototypes,
            "directions": _unit(prototypes),
            "support": support,
            "labels": labels,
        }

    def cost(self, state: State) -> tf.Tensor:
        return tf.size(state["prototypes"][0, :, 0]) + tf.size(state["prototypes"][0, 0])

    def trace(self, state: State, queries: tf.Tensor, training: bool = False) -> Trace:
        """Its "logits" are the local ones, [E, Q, M, N]."""
        queries, mode = self._by_position(queries), self.norm_mode(training)
        directions = _unit(queries)
        on_prototype = tf.transpose(
            self._attend(state["directions"], directions, mode), (0, 2, 1, 3)
        )
        on_query = self._attend(directions, state["directions"], mode)
        # Sums stand in for the attended means: only their directions count.
        prototype = _unit(tf.einsum("eqnm,enmc->eqnc", on_prototype, state["prototypes"]))
        query = tf.matmul(on_query, queries)
        terms = _unit(query) * prototype
        return {
            "queries": queries,
            "directions": directions,
            "on_query": on_query,
            "on_prototype": on_prototype,
            "query": query,
            "prototype": prototype,
            "terms": terms,
            "scores": without_absent_classes(SCALE * tf.reduce_sum(terms, -1), state["labels"]),
            # Attention scales a position, which leaves its cosine as it was.
            "logits": SCALE * tf.matmul(directions, prototype, transpose_b=True),
        }

    def attention(self, state: State, queries: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """On the query and on the prototype, each [E, Q, N, H, W]: 1 plus a softmax."""
        trace = self.trace(state, queries)
        return self._as_map(trace["on_query"], 3), self._as_map(trace["on_prototype"], 3)

    def attended_positions(self, trace: Trace, truth: tf.Tensor) -> tf.Tensor:
        """Each query as its true class attends to it, [E, Q, M, C]."""
        return trace["queries"] * tf.einsum("eqn,eqnm->eqm", truth, trace["on_query"])[..., None]

    def loss(self, scores: tf.Tensor, truth: tf.Tensor) -> tf.Tensor:
        """The local loss, for logits with or without an axis of positions."""
        if len(scores.shape) > len(truth.shape):
            truth = tf.broadcast_to(truth[:, :, None], tf.shape(scores))
        return LOCAL_WEIGHT * super().loss(scores, truth)

    def loss_weights(self, one_shot: bool) -> tuple[float, float]:
        return 0.0, 1.0

    def feature_relevance(self, trace: Trace) -> tf.Tensor:
        """Of each channel of each pair's cosine, [E, Q, N, C]."""
        return _among_terms(trace["terms"], training_start(trace["scores"]))

    def guided_logits(self, trace: Trace, relevance: tf.Tensor) -> tf.Tensor:
        spread = self._spread(relevance, trace["on_query"], trace["queries"][:, :, None])
        by_channel, by_position = emphasis(relevance), emphasis(spread)
        if self.detach:
            by_channel, by_position = map(tf.stop_gradient, (by_channel, by_position))
        weighted = by_position * trace["directions"][:, :, None]
        cosines = tf.linalg.matvec(weighted, trace["prototype"] * by_channel)
        return SCALE * tf.transpose(cosines, (0, 1, 3, 2))

    def margin_relevance(self, state: State, queries: tf.Tensor, target: tf.Tensor) -> Relevance:
        # With attention and the norms held constant, each score is linear in the query's map.
        trace = self.trace(state, queries)
        lengths = tf.maximum(tf.norm(trace["query"], axis=-1), SMALLEST_NORM)
        factors = SCALE * margin_weights(state["labels"], target) / lengths
        slopes = tf.matmul(
            trace["on_query"] * factors[..., None], trace["prototype"], transpose_a=True
        )
        of_query = trace["queries"] * slopes
        attended = of_target(trace["on_prototype"], target)[..., None] * _chosen(state, target)
        shares = tf.math.divide_no_nan(attended, tf.reduce_sum(attended, 2, keepdims=True))
        of_prototype = tf.reduce_sum(of_query, 2, keepdims=True) * shares
        return self._as_relevance(of_query, of_prototype, state, target)

    def odds_relevance(self, state: State, queries: tf.Tensor, target: tf.Tensor) -> Relevance:
        trace = self.trace(state, queries)
        start = picture_start(trace["scores"], state["labels"], target)
        channels = of_target(_among_terms(trace["terms"], start), target)
        return self._as_relevance(
            self._spread(channels, of_target(trace["on_query"], target), trace["queries"]),
            self._spread(
                channels, of_target(trace["on_prototype"], target), _chosen(state, target)
            ),
            state,
            target,
        )

    def transductive_scores(
        self, support: tf.Tensor, labels: tf.Tensor, queries: tf.Tensor
    ) -> tf.Tensor:
        return refine_most_confident(self, support, labels, queries, self.accumulate)

    def _attend(self, own: tf.Tensor, other: tf.Tensor, mode: NormMode) -> tf.Tensor:
        """Attention on unit maps [E, A, M, C], given each of [E, B, M, C]: [E, A, B, M].

        Both uses of the M × M correlations are linear, so they are never formed.
        """
        means = tf.einsum("eac,ebmc->eabm", tf.reduce_mean(own, 2), other)
        squeezed = self.norm(self.squeeze(tf.reshape(means, (-1, self.positions))), **mode)
        kernel = tf.reshape(self.expand(tf.nn.relu(squeezed)), tf.shape(means))
        fused = tf.matmul(tf.einsum("eabm,ebmc->eabc", kernel, other), own, transpose_b=True)
        return 1 + tf.nn.softmax(fused / (self.positions * TEMPERATURE))

    def _spread(self, channels: tf.Tensor, attention: tf.Tensor, maps: tf.Tensor) -> tf.Tensor:
        """[..., C] over an attended map, [..., M, C]: among its rows, then within each row."""
        height, width, depth = self.feature_shape
        attended = attention[..., None] * maps
        rows = tf.reshape(attended, (-1, height, width, depth))
        sums = tf.reduce_sum(rows, 2)
        means = sums / width
        per_mean = tf.reshape(channels, (-1, depth)) / stabilise(tf.reduce_sum(means, 1))
        per_value = per_mean[:, None] * means / stabilise(sums)
        return tf.reshape(rows * per_value[:, :, None], tf.shape(attended))

    def _by_position(self, maps: tf.Tensor) -> tf.Tensor:
        return tf.reshape(maps, [*tf.unstack(tf.shape(maps)[:2]), self.positions, maps.shape[-1]])

    def _as_map(self, tensor: tf.Tensor, axis: int) -> tf.Tensor:
        """Turn the axis of positions back into rows and columns."""
        leading = tf.unstack(tf.shape(tensor)[:axis])
        channels = self.feature_shape[2:] if tensor.shape.rank > axis + 1 else ()
        return tf.reshape(tensor, [*leading, *self.feature_shape[:2], *channels])

    def _as_relevance(
        self, query: tf.Tensor, prototype: tf.Tensor, state: State, target: tf.Tensor
    ) -> Relevance:
        query, prototype = self._as_map(query, 2), self._as_map(prototype, 2)
        return with_support(query, prototype, state, target)


def _unit(vectors: tf.Tensor) -> tf.Tensor:
    return tf.math.l2_normalize(vectors, -1, SMALLEST_NORM**2)


def _among_terms(terms: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
    return terms * (start / stabilise(tf.reduce_sum(terms, -1)))[..., None]


def _chosen(state: State, target: tf.Tensor) -> tf.Tensor:
    return tf.gather(state["prototypes"], target, batch_dims=1)
