"""Classes that arrive with the request: each row is an episode, solved by itself."""

import tensorflow as tf

from ..heads import Head
from .outputs import Tensors, labelled


def solve_episodes(
    head: Head,
    features: tf.Tensor,
    readable: tf.Tensor,
    support_bytes: tf.Tensor,
    support_labels: tf.Tensor,
) -> Tensors:
    """`features` [B, S + Q, ...] and `readable` [B, S + Q] hold the support, then the queries.

    Classes fill S places in order of appearance, so no shape depends on another row's content.
    """
    places = tf.shape(support_labels)[1]
    support, queries = features[:, :places], features[:, places:]
    used = readable[:, :places] & (support_labels != "")
    padding = (support_bytes == "") & (support_labels == "")

    def solve(row: tuple[tf.Tensor, ...]) -> Tensors:
        support, labels, used, queries = row
        classes, indices = tf.unique(tf.boolean_mask(labels, used))
        spare = places - tf.size(classes)

        def answered() -> Tensors:
            truth = tf.one_hot(indices, tf.size(classes))
            state = head.adapt(tf.boolean_mask(support, used)[None], truth[None])
            probabilities = head.probabilities(head.score(state, queries[None]))[0]
            answer = {"probabilities": tf.pad(probabilities, [[0, 0], [0, spare]])}
            if (unfamiliarity := head.unfamiliarity(state, queries[None])) is not None:
                answer["unfamiliarity"] = unfamiliarity[0]
            return answer

        def unanswered() -> Tensors:
            count = tf.shape(queries)[0]
            blanks = {
                "probabilities": tf.zeros((count, places)),
                "unfamiliarity": tf.zeros([count]),
            }
            return {name: blanks[name] for name in floats}

        answer = tf.cond(tf.size(classes) > 1, answered, unanswered)
        return answer | {"classes": tf.concat([classes, tf.fill([spare], "")], 0)}

    floats = {"probabilities": tf.TensorSpec((None, None))}
    if type(head).unfamiliarity is not Head.unfamiliarity:
        floats["unfamiliarity"] = tf.TensorSpec((None,))
    rows = tf.map_fn(
        solve,
        (support, support_labels, used, queries),
        fn_output_signature=floats | {"classes": tf.TensorSpec((None,), tf.string)},
    )
    classes, support_valid = rows["classes"], used | padding
    # A support image is never dropped in silence: without it, the episode has no answers.
    whole = tf.reduce_all(support_valid, 1) & (tf.math.count_nonzero(classes, 1) > 1)
    valid = readable[:, places:] & whole[:, None]
    label = tf.gather(classes, tf.argmax(rows["probabilities"], 2), batch_dims=1)
    return labelled(label, rows, valid) | {"classes": classes, "support_valid": support_valid}
