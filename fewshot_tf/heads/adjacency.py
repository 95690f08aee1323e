"""The GNN's edges: a small network turns |xᵢ − xⱼ| into how much node i listens to node j."""

from typing import Any

import keras
import tensorflow as tf

from ..layers import BatchNorm
from .trained import NormMode, built, dense

EDGE_WIDTHS = (192, 192, 96, 96)
LEAK = 0.01
MASKED = 1e8


class CountedNorm(BatchNorm):
    """Batch normalisation of [rows, C], where each row stands for `counts` equal ones."""

    def call(  # type: ignore[override]
        self, inputs: tf.Tensor, counts: tf.Tensor, training: bool = False, record: bool = True
    ) -> tf.Tensor:
        if not training:
            return super().call(inputs)
        total = tf.reduce_sum(counts)
        shares = tf.reshape(counts / total, (1, -1))
        mean = tf.matmul(shares, inputs)[0]
        centred = tf.nn.bias_add(inputs, -mean)
        variance = tf.matmul(shares, tf.square(centred))[0]
        if record:
            self.record(mean, variance * total / tf.maximum(total - 1, 1))
        scale = self.gamma * tf.math.rsqrt(variance + self.epsilon)
        return tf.nn.bias_add(centred * scale, self.beta)


def counted_norm(name: str, width: int) -> CountedNorm:
    return built(CountedNorm(dtype="float32", name=name), width)


class Adjacency(keras.layers.Layer):
    """Each pair of nodes is computed once, since |xᵢ − xⱼ| is symmetric."""

    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.products, self.norms = [], []
        for depth, outputs in enumerate(EDGE_WIDTHS, 1):
            self.products.append(dense(f"{self.name}_dense{depth}", width, outputs))
            self.norms.append(counted_norm(f"{self.name}_bn{depth}", outputs))
            width = outputs
        self.last = dense(f"{self.name}_logit", width, 1)
        self.built = True

    def matrix(
        self, nodes: tf.Tensor, present: tf.Tensor, mode: NormMode, shared: tf.Tensor | None = None
    ) -> tf.Tensor:
        """Nodes [E, G, V, D] to [E, G, V, V], each row summing to 1.

        `present` [E, V] is 0 for padding. The edges among the first `shared` nodes are computed
        in an episode's first graph only, and used in all.
        """
        graphs, size = tf.shape(nodes)[1], tf.shape(nodes)[2]
        later, earlier, lookup = _pairs(size)
        both = tf.gather(tf.transpose(present), later) * tf.gather(tf.transpose(present), earlier)
        counts = tf.concat([tf.reduce_sum(present, 1)[None], 2 * both[1:]], 0)[:, :, None]
        by_node = tf.transpose(nodes, (2, 0, 1, 3))  # gathering then copies long runs

        def gaps(source: tf.Tensor, pairs: slice) -> tf.Tensor:
            gap = tf.gather(source, later[pairs]) - tf.gather(source, earlier[pairs])
            return tf.reshape(tf.abs(gap), (-1, nodes.shape[-1]))

        in_each = tf.repeat(counts, graphs, 2)
        if shared is None:
            flat = self._logits(gaps(by_node, slice(None)), _flat(in_each), mode)
        else:
            end = 1 + shared * (shared - 1) // 2
            common, own = gaps(by_node[:, :, :1], slice(end)), gaps(by_node, slice(end, None))
            weights = tf.concat([_flat(tf.reduce_sum(in_each[:end], 2)), _flat(in_each[end:])], 0)
            flat = self._logits(tf.concat([common, own], 0), weights, mode)
            boundary = tf.shape(common)[0]
            flat = tf.concat([tf.repeat(flat[:boundary], graphs), flat[boundary:]], 0)
        logits = tf.transpose(tf.gather(tf.reshape(flat, tf.shape(in_each)), lookup), (2, 3, 0, 1))
        allowed = (1 - tf.eye(size)) * present[:, None, None]
        return tf.nn.softmax(logits - MASKED * (1 - allowed))

    def _logits(self, edges: tf.Tensor, counts: tf.Tensor, mode: NormMode) -> tf.Tensor:
        for product, norm in zip(self.products, self.norms, strict=True):
            edges = tf.nn.leaky_relu(norm(product(edges), counts, **mode), LEAK)
        return _flat(self.last(edges))


def _flat(tensor: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tensor, [-1])


def _pairs(size: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Both ends of each pair, and each (i, j)'s place in that list.

    It starts with (0, 0), which stands for every node's edge to itself: these are masked, but
    count in the statistics. The pairs among the first k nodes come before any other.
    """
    rows, columns = tf.meshgrid(tf.range(size), tf.range(size), indexing="ij")
    ends = tf.cast(tf.where((rows > columns) | tf.equal(rows + columns, 0)), tf.int32)
    high, low = tf.maximum(rows, columns), tf.minimum(rows, columns)
    return ends[:, 0], ends[:, 1], tf.where(high > low, 1 + high * (high - 1) // 2 + low, 0)
