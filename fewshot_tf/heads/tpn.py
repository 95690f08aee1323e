"""The transductive propagation network (Liu et al., ICLR 2019), as Wang and Deng's ATA has it."""

import tensorflow as tf

from ..layers import BatchNorm, Conv2D, plain_uniform, serializable
from .axes import as_batch
from .base import Head, State, without_absent_classes
from .trained import built, dense

NEIGHBOURS, ALPHA, TINY = 20, 0.99, 2.2e-16


@serializable
class TPN(Head):
    """Features [H, W, C]. Labels spread over a graph of the support and all the queries."""

    feature = "map"
    needs_training = True
    always_transductive = True
    protocol = "transductive"

    def build(self, input_shape: tuple[int, ...]) -> None:
        super().build(input_shape)
        side, _, width = input_shape
        self.convolutions, self.norms = [], []
        for block, outputs in enumerate((width, 1), 1):
            convolution = Conv2D(
                outputs,
                3,
                padding="same",
                kernel_initializer=plain_uniform(9 * width),
                bias_initializer=plain_uniform(9 * width),
                dtype="float32",
                name=f"scale{block}_conv",
            )
            self.convolutions.append(built(convolution, None, None, width))
            norm = BatchNorm(dtype="float32", name=f"scale{block}_bn")
            self.norms.append(built(norm, None, None, outputs))
            side = side // 2 + 1
        self.hidden, self.last = dense("scale_hidden", side * side, 18), dense("scale_last", 18, 1)

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, training: bool = False) -> State:
        return {"support": support, "labels": labels}

    def score(self, state: State, queries: tf.Tensor, training: bool = False) -> tf.Tensor:
        labels, maps = state["labels"], tf.concat([state["support"], queries], 1)
        unknown = tf.ones_like(queries[:, :, 0, 0, :1]) * tf.reduce_max(labels, 1, keepdims=True)
        start = tf.concat([labels, unknown / tf.reduce_sum(unknown, -1, keepdims=True)], 1)
        scales = tf.reshape(self._scales(as_batch(maps, 3), training), tf.shape(maps)[:2])
        points = tf.reduce_mean(maps, (2, 3)) / (scales[..., None] + TINY)
        graph = _graph(points, tf.reduce_sum(start, -1))
        spread = tf.linalg.solve(tf.eye(tf.shape(graph)[1]) - ALPHA * graph, start)
        return without_absent_classes(spread[:, tf.shape(labels)[1] :], labels)

    def _scales(self, maps: tf.Tensor, training: bool) -> tf.Tensor:
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            maps = tf.nn.relu(norm(convolution(maps), training=training))
            maps = tf.nn.max_pool2d(tf.pad(maps, [[0, 0], [1, 1], [1, 1], [0, 0]]), 2, 2, "VALID")
        flat = tf.reshape(maps, (-1, self.hidden.kernel.shape[0]))
        return self.last(tf.nn.relu(self.hidden(flat)))


def _graph(points: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
    """Normalised similarities, kept where either node is among the other's nearest."""
    gaps = tf.reduce_mean(tf.math.squared_difference(points[:, :, None], points[:, None]), -1)
    similar = tf.exp(-gaps / 2) * present[:, :, None] * present[:, None]
    count = tf.shape(points)[1]
    nearest = tf.math.top_k(similar, tf.minimum(NEIGHBOURS, count)).indices
    chosen = tf.reduce_sum(tf.one_hot(nearest, count), 2)
    edges = similar * tf.maximum(chosen, tf.linalg.matrix_transpose(chosen))
    root = tf.math.rsqrt(tf.reduce_sum(edges, -1) + TINY)
    return root[:, :, None] * edges * root[:, None]
