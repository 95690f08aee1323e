"""What every head is: three pure functions over a batch of episodes.

Shapes: E episodes, S support images, Q queries, N classes, and `...` for one image's feature.
Labels are one-hot, [E, S, N], in any order and with any number of shots. A row of zeros is
padding and must not affect the result; a class without support gets probability 0.
"""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import keras
import tensorflow as tf

from ..errors import FewShotError

State = dict[str, tf.Tensor]  # every value has the episode as its first axis
Trace = dict[str, tf.Tensor]  # what one pass of a head computed
ABSENT_SCORE = -1e30


class Relevance(NamedTuple):
    query: tf.Tensor  # [E, Q, ...]
    support: tf.Tensor  # [E, Q, S, ...]


class Head(keras.layers.Layer):
    """Scores queries against a support set. Heads compute in float32 under any global policy.

    A head with weights makes them in `build`, after `super().build`, in uniquely named layers.
    """

    feature: ClassVar[str] = "pooled"  # the backbone output that it reads
    needs_training: ClassVar[bool] = False
    always_transductive: ClassVar[bool] = False
    classifies_positions: ClassVar[bool] = False  # training adds a loss on `attended_positions`

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})

    def build(self, input_shape: tuple[int, ...]) -> None:
        """`input_shape` is that of one image's feature."""
        self.feature_shape = tuple(input_shape)

    @classmethod
    def for_backbone(cls, backbone: keras.Model, **options: Any) -> "Head":
        """A head for this backbone; one that depends on the architecture overrides this."""
        return cls(**options)

    @property
    def uses_other_queries(self) -> bool:
        """True in the papers' batch modes, which can be evaluated but cannot predict."""
        return self.always_transductive

    def require_ways(self, ways: int) -> None:
        """A head with a `ways` option has weights for that number of classes, and no other."""
        if (own := getattr(self, "ways", ways)) != ways:
            raise FewShotError(
                f"this {type(self).__name__}'s weights are tied to {own} classes, not {ways}: "
                f"train one with --ways {ways}, or choose another --head"
            )

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, training: bool = False) -> State:
        raise NotImplementedError

    def score(self, state: State, queries: tf.Tensor, training: bool = False) -> tf.Tensor:
        """[E, Q, N], higher for a better match."""
        raise NotImplementedError

    def trace(self, state: State, queries: tf.Tensor, training: bool = False) -> Trace:
        """One pass: its "scores", the "logits" that `loss` takes, and whatever else it keeps."""
        scores = self.score(state, queries, training)
        return {"scores": scores, "logits": scores}

    def relevance(self, state: State, queries: tf.Tensor, target: tf.Tensor) -> Relevance:
        """How much each feature speaks for class `target` [E, Q]; negative is against it.

        By default, gradient × input of the target's lead over the average class. That needs
        "support" and "labels" in the state.
        """
        return gradient_relevance(lambda x: self.score(state, x), state, queries, target)

    def probabilities(self, scores: tf.Tensor) -> tf.Tensor:
        return tf.nn.softmax(scores)

    def unfamiliarity(self, state: State, queries: tf.Tensor) -> tf.Tensor | None:
        """[E, Q] in [0, 1], above 0.5 for "none of these"; None if the head cannot tell."""
        return None

    def loss(self, scores: tf.Tensor, truth: tf.Tensor) -> tf.Tensor:
        """The training loss against one-hot `truth`."""
        return tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(truth, scores))

    def transductive_scores(
        self, support: tf.Tensor, labels: tf.Tensor, queries: tf.Tensor
    ) -> tf.Tensor:
        """Scores after refinement with the queries' pseudo-labels."""
        raise NotImplementedError


def class_means(support: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Prototypes, [E, N, ...]."""
    shares = tf.math.divide_no_nan(labels, tf.reduce_sum(labels, 1, keepdims=True))
    return tf.einsum("esn,es...->en...", shares, support)


def share_among_support(
    relevance: tf.Tensor, support: tf.Tensor, labels: tf.Tensor, target: tf.Tensor
) -> tf.Tensor:
    """Split the target prototype's relevance [E, Q, ...] by the mean rule: [E, Q, S, ...]."""
    members = tf.gather(tf.transpose(labels, (0, 2, 1)), target, batch_dims=1)
    parts = tf.einsum("eqs,es...->eqs...", members, tf.abs(support))
    return relevance[:, :, None] * tf.math.divide_no_nan(
        parts, tf.reduce_sum(parts, 2, keepdims=True)
    )


def margin_weights(labels: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """[E, Q, N]: the combination of scores that is the target's less the average class's."""
    present = tf.reduce_max(labels, 1, keepdims=True)
    average = present / tf.reduce_sum(present, -1, keepdims=True)
    return tf.one_hot(target, tf.shape(labels)[-1]) - average


def gradient_relevance(
    score: Callable[[tf.Tensor], tf.Tensor], state: State, queries: tf.Tensor, target: tf.Tensor
) -> Relevance:
    """Gradient × input. What that leaves of the lead goes to the features by their size."""
    weights, axes = margin_weights(state["labels"], target), list(range(2, queries.shape.rank))
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(queries)
        scores = score(queries)
    query = queries * tape.gradient(scores, queries, weights)
    rest = tf.reduce_sum(scores * weights, -1) - tf.reduce_sum(query, axes)
    rate = tf.math.divide_no_nan(rest, tf.reduce_sum(tf.abs(queries), axes))
    query += tf.einsum("eq,eq...->eq...", rate, tf.abs(queries))
    return Relevance(query, share_among_support(query, state["support"], state["labels"], target))


def support_first(support: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Both with their padding moved to the end, and each episode's number of images."""
    present = tf.cast(tf.reduce_sum(labels, 2), tf.int32)
    order = tf.argsort(1 - present, stable=True)
    support, labels = (
        tf.ensure_shape(tf.gather(x, order, batch_dims=1), x.shape) for x in (support, labels)
    )
    return support, labels, tf.reduce_sum(present, 1)


def without_absent_classes(scores: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    return tf.where(tf.reduce_sum(labels, 1, keepdims=True) > 0, scores, ABSENT_SCORE)
