"""What RelationNet, GNN and CAN share: weights of their own, and a pass that can be explained.

The start relevance and the weights are those of Sun et al., "Explanation-guided training for
cross-domain few-shot classification" (ICPR 2020).
"""

from collections.abc import Callable
from typing import Any, TypedDict

import keras
import tensorflow as tf

from ..errors import FewShotError, require_known
from ..layers import plain_uniform
from .base import Head, Relevance, State, Trace, gradient_relevance, share_among_support
from .chunks import in_chunks

TRAINING_OFFSET = 0.01
PICTURE_CLIP = 1e-6


class NormMode(TypedDict):
    training: bool  # use the batch's statistics
    record: bool


# Predictions are made on unweighted features, so only those may shape the running statistics.
GUIDED_PASS = NormMode(training=True, record=False)


class TrainedHead(Head):
    """A subclass writes `trace`; scoring and explaining then take a few queries at a time."""

    needs_training = True

    def cost(self, state: State) -> tf.Tensor:
        """The size of the largest tensor that one query needs."""
        raise NotImplementedError

    def trace(self, state: State, queries: tf.Tensor, training: bool = False) -> Trace:
        raise NotImplementedError

    def feature_relevance(self, trace: Trace) -> tf.Tensor:
        """What guided training weights the features by: all classes at once, with no label."""
        raise NotImplementedError

    def guided_logits(self, trace: Trace, relevance: tf.Tensor) -> tf.Tensor:
        """As the trace's "logits", from features weighted by `feature_relevance`."""
        raise NotImplementedError

    def loss_weights(self, one_shot: bool) -> tuple[float, float]:
        """The paper's, for the plain loss and for the guided one."""
        return 1.0, 0.5 if one_shot else 1.0

    def margin_relevance(self, state: State, queries: tf.Tensor, target: tf.Tensor) -> Relevance:
        """`relevance` for one chunk of queries.

        Gradient × input, because the training rules give every class nearly the same map: z⁺
        ignores what speaks against a pair, and a GNN's edges are held constant.
        """
        return gradient_relevance(lambda x: self.trace(state, x)["scores"], state, queries, target)

    def odds_relevance(self, state: State, queries: tf.Tensor, target: tf.Tensor) -> Relevance:
        """`paper_relevance` for one chunk of queries."""
        raise NotImplementedError

    def norm_mode(self, training: bool) -> NormMode:
        return NormMode(training=training or self.uses_other_queries, record=training)

    def score(self, state: State, queries: tf.Tensor, training: bool = False) -> tf.Tensor:
        def scores(chunk: tf.Tensor) -> tf.Tensor:
            return self.trace(state, chunk, training)["scores"]

        if self.norm_mode(training)["training"]:
            return scores(queries)
        return in_chunks(scores, self.cost(state), state["labels"].shape[2:], queries)

    def relevance(self, state: State, queries: tf.Tensor, target: tf.Tensor) -> Relevance:
        """Explains the target's lead over the average class, as the linear heads do."""
        return self._explained(self.margin_relevance, state, queries, target)

    def paper_relevance(self, state: State, queries: tf.Tensor, target: tf.Tensor) -> Relevance:
        """From the target's log-odds by the training rules, whose signs can mislead."""
        return self._explained(self.odds_relevance, state, queries, target)

    def _explained(
        self, rule: Callable[..., Relevance], state: State, queries: tf.Tensor, target: tf.Tensor
    ) -> Relevance:
        if self.uses_other_queries:
            raise FewShotError(
                "with --protocol paper a score depends on the other queries, so it has no "
                "explanation of its own: train without that option"
            )
        like = Relevance(queries.shape[2:], state["support"].shape[1:])
        return in_chunks(
            lambda *chunk: rule(state, *chunk), self.cost(state), like, queries, target
        )


class BatchModeHead(TrainedHead):
    """With `protocol="paper"` it normalises by the batch's statistics at test time too."""

    def __init__(self, protocol: str = "inductive", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_known("protocol", protocol, ("inductive", "paper"))
        self.protocol = protocol

    @property
    def uses_other_queries(self) -> bool:
        return self.protocol == "paper"


def dense(
    name: str, inputs: int, outputs: int, kernel: keras.Initializer | None = None
) -> keras.layers.Dense:
    layer = keras.layers.Dense(
        outputs,
        kernel_initializer=kernel or plain_uniform(inputs),
        bias_initializer=plain_uniform(inputs),
        dtype="float32",
        name=name,
    )
    layer.build((None, inputs))
    return layer


def built(layer: keras.Layer, *shape: int | None) -> keras.Layer:
    layer.build((None, *shape))
    return layer


def training_start(scores: tf.Tensor) -> tf.Tensor:
    """Each class's log-odds against chance, kept small."""
    probabilities, others = tf.nn.softmax(scores), tf.cast(tf.shape(scores)[-1] - 1, tf.float32)
    odds = (probabilities + TRAINING_OFFSET) / (1 + TRAINING_OFFSET - probabilities)
    return tf.math.log(others * odds)


def picture_start(scores: tf.Tensor, labels: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """[E, Q, N]: the target's log-odds against chance, and 0 for the other classes."""
    probabilities = tf.clip_by_value(tf.nn.softmax(scores), PICTURE_CLIP, 1 - PICTURE_CLIP)
    others = tf.maximum(1.0, tf.reduce_sum(tf.reduce_max(labels, 1), -1) - 1)[:, None, None]
    odds = others * probabilities / (1 - probabilities)
    return tf.one_hot(target, tf.shape(scores)[-1]) * tf.math.log(odds)


def emphasis(relevance: tf.Tensor) -> tf.Tensor:
    """The features' weights, from 0 to 2: scaled by the largest relevance among the channels."""
    largest = tf.reduce_max(tf.abs(relevance), -1, keepdims=True)
    return 1 + relevance / tf.where(largest > 0, largest, 1.0)


def of_target(per_class: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """[E, Q, N, ...] to each query's target class, [E, Q, ...]."""
    return tf.gather(per_class, target, batch_dims=2)


def with_support(
    query: tf.Tensor, prototype: tf.Tensor, state: State, target: tf.Tensor
) -> Relevance:
    """The query's relevance, and the target prototype's shared among its support."""
    return Relevance(
        query, share_among_support(prototype, state["support"], state["labels"], target)
    )
