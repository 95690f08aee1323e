"""What every head is: three pure functions over a batch of episodes.

Shapes: E episodes, S support images, Q queries, N classes, and `...` for one image's feature.
Labels are one-hot, [E, S, N], in any order and with any number of shots. A row of zeros is
padding and must not affect the result; a class without support gets probability 0.
"""

from typing import Any, ClassVar, NamedTuple

import keras
import tensorflow as tf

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
        return False

    def require_ways(self, ways: int) -> None:
        """A head whose weights are tied to a number of classes refuses any other here."""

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
        """How much each feature speaks for class `target` [E, Q]; negative is against it."""
        raise NotImplementedError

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


def without_absent_classes(scores: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    return tf.where(tf.reduce_sum(labels, 1, keepdims=True) > 0, scores, ABSENT_SCORE)
