"""The GNN's edges: a small network turns |xᵢ − xⱼ| into how much node i listens to node j."""

from typing import Any, NamedTuple

import keras
import tensorflow as tf

from ..layers import BatchNorm
from .axes import as_batch
from .trained import NormMode, built, dense

EDGE_WIDTHS = (192, 192, 96, 96)
LEAK = 0.01
MASKED = 1e8
SPARE = 0.5  # the fused kernel insists on an epsilon


class CountedNorm(BatchNorm):
    """Batch normalisation of [rows, C], where each row stands for `counts` equal ones."""

    def call(  # type: ignore[override]
        self, inputs: tf.Tensor, counts: tf.Tensor, training: bool = False, record: bool = True
    ) -> tf.Tensor:
        if not training:
            return super().call(inputs)
        total = tf.reduce_sum(counts)
        mean, variance = _moments(inputs, tf.reshape(counts / total, (-1, 1)))
        if record:
            self.record(mean, variance * total / tf.maximum(total - 1, 1))
        scale = self.gamma * tf.math.rsqrt(variance + self.epsilon)
        return _affine(inputs, scale, self.beta - mean * scale)


def _affine(rows: tf.Tensor, scale: tf.Tensor, shift: tf.Tensor) -> tf.Tensor:
    """`rows * scale + shift` in one pass, forwards and backwards, which broadcasting is not."""
    maps = tf.reshape(rows, (-1, 1, 1, rows.shape[1]))
    statistics = tf.zeros_like(scale), tf.ones_like(scale) - SPARE
    result, *_ = tf.compat.v1.nn.fused_batch_norm(
        maps, scale, shift, *statistics, epsilon=SPARE, is_training=False
    )
    return as_batch(result, 1)


def _moments(rows: tf.Tensor, shares: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Each column's weighted mean and variance, with a gradient of two passes in place of six."""

    def average(values: tf.Tensor) -> tf.Tensor:
        return tf.matmul(shares, values, transpose_a=True)[0]

    @tf.custom_gradient
    def moments(rows: tf.Tensor) -> Any:
        def gradient(of_mean: tf.Tensor, of_variance: tf.Tensor) -> tf.Tensor:
            slope = 2 * of_variance
            return shares * _affine(rows, slope, of_mean - slope * average(rows))

        mean = average(rows)
        return (mean, average(tf.square(tf.nn.bias_add(rows, -mean)))), gradient

    return moments(rows)


def counted_norm(name: str, width: int) -> CountedNorm:
    return built(CountedNorm(dtype="float32", name=name), width)


class Edges(NamedTuple):
    """The P distinct pairs of nodes. Those among the first k nodes come before any other.

    The first, (0, 0), stands for every node's edge to itself, which counts in the statistics.
    """

    ends: tf.Tensor  # [P, 2]
    counts: tf.Tensor  # [P, E, G], how many directed edges each pair stands for
    lookup: tf.Tensor  # [V, V], each edge's pair
    mask: tf.Tensor  # [E, 1, V, V], large for an edge to the node itself or to padding


def edges_of(present: tf.Tensor, graphs: tf.Tensor) -> Edges:
    """`present` [E, V] is 0 for padding."""
    size = tf.shape(present)[1]
    rows, columns = tf.range(size)[:, None], tf.range(size)[None]
    ends = tf.where((rows > columns) | tf.equal(rows + columns, 0))
    both = tf.reduce_prod(tf.gather(tf.transpose(present), ends[1:]), 1)
    counts = tf.concat([tf.reduce_sum(present, 1)[None], 2 * both], 0)
    high, low = tf.maximum(rows, columns), tf.minimum(rows, columns)
    return Edges(
        ends,
        tf.tile(counts[:, :, None], (1, 1, graphs)),
        tf.where(high > low, 1 + high * (high - 1) // 2 + low, 0),
        MASKED * (1 - (1 - tf.eye(size)) * present[:, None, None]),
    )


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
        self, nodes: tf.Tensor, edges: Edges, mode: NormMode, shared: tf.Tensor | None = None
    ) -> tf.Tensor:
        """Nodes [E, G, V, D] to [E, G, V, V], each row summing to 1.

        The edges among the first `shared` nodes are computed in an episode's first graph only.
        """
        by_node, counts = tf.transpose(nodes, (2, 0, 1, 3)), edges.counts  # to gather long runs
        if shared is None:
            flat = self._logits(_gaps(by_node, edges.ends), counts, mode)
        else:
            end = 1 + shared * (shared - 1) // 2
            common = _gaps(by_node[:, :, :1], edges.ends[:end])
            gaps = tf.concat([common, _gaps(by_node, edges.ends[end:])], 0)
            weights = tf.concat([_flat(tf.reduce_sum(counts[:end], 2)), _flat(counts[end:])], 0)
            once, each = tf.split(self._logits(gaps, weights, mode), [tf.shape(common)[0], -1])
            flat = tf.concat([_flat(tf.tile(once[:, None], (1, tf.shape(nodes)[1]))), each], 0)
        logits = tf.gather(tf.reshape(flat, tf.shape(counts)), edges.lookup)
        return tf.nn.softmax(tf.transpose(logits, (2, 3, 0, 1)) - edges.mask)

    def _logits(self, gaps: tf.Tensor, counts: tf.Tensor, mode: NormMode) -> tf.Tensor:
        for product, norm in zip(self.products, self.norms, strict=True):
            gaps = tf.nn.leaky_relu(norm(product(gaps), counts, **mode), LEAK)
        return _flat(self.last(gaps))


def _flat(tensor: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tensor, [-1])


def _gaps(by_node: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
    later, earlier = tf.unstack(ends, 2, axis=1)
    return as_batch(tf.abs(tf.gather(by_node, later) - tf.gather(by_node, earlier)), 1)
