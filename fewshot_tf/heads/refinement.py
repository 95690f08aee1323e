"""Transductive refinement: refit on confident queries, as LDP-net does it and as CAN does."""

from collections.abc import Callable

import tensorflow as tf

from .base import Head, class_means

ROUNDS = 7
PER_CLASS = 10
CAN_SHARES = ((35, 75), (70, 75))  # of the queries, in each round


def confident_labels(probabilities: tf.Tensor, per_class: int) -> tf.Tensor:
    """One-hot labels for the most confident queries of each predicted class; zeros elsewhere."""
    predicted = tf.one_hot(tf.argmax(probabilities, -1), tf.shape(probabilities)[-1])
    order = tf.argsort(probabilities * predicted, 1, direction="DESCENDING", stable=True)
    return predicted * tf.cast(tf.argsort(order, 1) < per_class, tf.float32)


def refine_per_class(
    head: Head,
    support: tf.Tensor,
    labels: tf.Tensor,
    queries: tf.Tensor,
    average: Callable[[tf.Tensor, tf.Tensor], tf.Tensor] = class_means,
) -> tf.Tensor:
    """The last round's scores. With one shot, each round fits on the classes' `average`."""
    everything = tf.concat([support, queries], 1)
    one_shot = tf.reduce_max(tf.reduce_sum(labels, 1)) == 1
    one_each = tf.linalg.diag(tf.reduce_max(labels, 1))

    def refit(scores: tf.Tensor) -> list[tf.Tensor]:
        chosen = tf.concat([labels, confident_labels(head.probabilities(scores), PER_CLASS)], 1)
        refined = tf.cond(
            one_shot,
            lambda: head.score(head.adapt(average(everything, chosen), one_each), queries),
            lambda: head.score(head.adapt(everything, chosen), queries),
        )
        return [tf.ensure_shape(refined, scores.shape)]

    first = head.score(head.adapt(support, labels), queries)
    return tf.while_loop(lambda _: True, refit, [first], maximum_iterations=ROUNDS)[0]


def refine_most_confident(
    head: Head, support: tf.Tensor, labels: tf.Tensor, queries: tf.Tensor, accumulate: bool
) -> tf.Tensor:
    """Two rounds over the whole episode's top scores. If they `accumulate`, some count twice."""
    everything = tf.concat([support, queries], 1)
    scores = head.score(head.adapt(support, labels), queries)
    guesses = tf.zeros_like(scores)
    for some, out_of in CAN_SHARES:
        order = tf.argsort(tf.reduce_max(scores, -1), 1, direction="DESCENDING", stable=True)
        chosen = tf.cast(tf.argsort(order, 1) < tf.shape(queries)[1] * some // out_of, tf.float32)
        fresh = tf.one_hot(tf.argmax(scores, -1), tf.shape(scores)[-1]) * chosen[:, :, None]
        guesses = guesses + fresh if accumulate else fresh
        scores = head.score(head.adapt(everything, tf.concat([labels, guesses], 1)), queries)
    return scores
