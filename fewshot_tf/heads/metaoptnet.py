"""MetaOptNet (Lee et al., CVPR 2019): a multi-class SVM that training differentiates through."""

from typing import Any

import tensorflow as tf

from ..layers import serializable
from .base import State
from .linear import LinearHead

C, RIDGE, SMOOTHING = 0.1, 50.0, 0.1
ITERATIONS = 100


@serializable
class MetaOptNet(LinearHead):
    """Features [D]; score = a learnt scale × the SVM's. `ridge` regresses instead."""

    needs_training = True

    def __init__(self, ridge: bool = False, **kwargs: Any) -> None:
        super().__init__(**{"name": "metaoptnet", **kwargs})
        self.ridge = ridge

    def build(self, input_shape: tuple[int, ...]) -> None:
        super().build(input_shape)
        self.scale = self.add_weight((1,), "ones", name="scale")

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, training: bool = False) -> State:
        kept = support * tf.reduce_sum(labels, 2, keepdims=True)
        gram, eye = tf.matmul(kept, kept, transpose_b=True), tf.eye(tf.shape(labels)[1])
        dual = (
            tf.linalg.solve(gram + RIDGE * eye, labels)
            if self.ridge
            else _svm_dual(gram + eye, labels)
        )
        weights = self.scale * tf.matmul(dual, kept, transpose_a=True)
        bias = tf.zeros_like(weights[..., 0])
        return {"weights": weights, "bias": bias, "support": support, "labels": labels}

    def loss(self, scores: tf.Tensor, truth: tf.Tensor) -> tf.Tensor:
        wrong = (1 - truth) / tf.reduce_sum(1 - truth, -1, keepdims=True)
        return super().loss(scores, (1 - SMOOTHING) * truth + SMOOTHING * wrong)


def _svm_dual(gram: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Minimises ½·tr(αᵀGα) − ⟨α, Y⟩ over α ≤ C·Y with rows that sum to 0.

    ADMM stands in for the authors' interior-point solver: it needs only matrix products.
    """
    diagonal = tf.linalg.diag_part(tf.linalg.cholesky(gram))
    present = tf.reduce_sum(labels, 2)
    mean_log = tf.reduce_sum(tf.math.log(diagonal) * present, 1) / tf.reduce_sum(present, 1)
    rho = tf.stop_gradient(tf.exp(2 * mean_log))[:, None, None]  # the eigenvalues' middle
    inverse = tf.linalg.inv(gram + rho * tf.eye(tf.shape(gram)[1]))
    known = tf.reduce_max(labels, 1, keepdims=True)

    def iterate(dual: tf.Tensor, excess: tf.Tensor) -> list[tf.Tensor]:
        free = inverse @ (labels + rho * (dual - excess)) + excess
        slack = _on_simplex(C * labels - free - 1e6 * (1 - known), C * present[..., None])
        feasible = C * labels - slack
        return [tf.ensure_shape(each, labels.shape) for each in (feasible, free - feasible)]

    start = [tf.zeros_like(labels)] * 2
    return tf.while_loop(lambda *_: True, iterate, start, maximum_iterations=ITERATIONS)[0]


def _on_simplex(rows: tf.Tensor, total: tf.Tensor) -> tf.Tensor:
    """The nearest non-negative rows that sum to `total`."""
    ways = tf.shape(rows)[-1]
    sums = tf.cumsum(tf.math.top_k(rows, ways).values, -1) - total
    cut = tf.reduce_max(sums / tf.cast(tf.range(ways) + 1, tf.float32), -1, keepdims=True)
    return tf.nn.relu(rows - cut)
