"""The graph neural network of Garcia and Bruna (ICLR 2018): labels spread along learnt edges."""

from typing import Any

import numpy as np
import tensorflow as tf

from ..layers import serializable
from ..rules import epsilon_rule, stabilise
from .adjacency import EDGE_WIDTHS, LEAK, Adjacency, counted_norm, edges_of
from .axes import as_batch, with_axes
from .base import Relevance, State, Trace, without_absent_classes
from .trained import (
    GUIDED_PASS,
    BatchModeHead,
    NormMode,
    dense,
    emphasis,
    picture_start,
    training_start,
)

EMBEDDING = 128
GROWTH = 48
LAYERS = 3


@serializable
class GNN(BatchModeHead):
    """Features [D]. Nodes are [E, G, V, ·]: G graphs, each of the supports and then its queries.

    A graph has one query. With `protocol="paper"` it has one of each class, which gives their
    labels away, and the queries must come class by class.

    From the paper's random weights, it stays at chance for hundreds of episodes. With a
    `head_start`, the last layer begins by adding that many times its neighbours' labels.
    """

    def __init__(self, ways: int = 5, head_start: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.ways, self.head_start = ways, head_start

    def build(self, input_shape: tuple[int, ...]) -> None:
        super().build(input_shape)
        self.embedding = dense("embedding", input_shape[-1], EMBEDDING)
        self.embedding_norm = counted_norm("embedding_bn", EMBEDDING)
        self.adjacencies, self.convolutions = [], []
        for layer in range(LAYERS):
            width = EMBEDDING + self.ways + layer * GROWTH
            outputs = GROWTH if layer < LAYERS - 1 else self.ways
            self.adjacencies.append(Adjacency(width, name=f"edges{layer}"))
            self.convolutions.append(dense(f"graph{layer}_dense", 2 * width, outputs))
        heard_labels = np.eye(2 * width, self.ways, -(width + EMBEDDING), np.float32)
        self.convolutions[-1].kernel.assign_add(self.head_start * heard_labels)
        self.norms = [counted_norm(f"graph{layer}_bn", GROWTH) for layer in range(LAYERS - 1)]

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, training: bool = False) -> State:
        self.require_ways(labels.shape[-1] or self.ways)
        return {"support": support, "labels": labels}

    def cost(self, state: State) -> tf.Tensor:
        return tf.shape(state["labels"])[1] ** 2 * EDGE_WIDTHS[0]

    def trace(self, state: State, queries: tf.Tensor, training: bool = False) -> Trace:
        labels, mode = state["labels"], self.norm_mode(training)
        supports, present = tf.shape(labels)[1], tf.reduce_sum(labels, 2)
        images = tf.concat([state["support"], queries], 1)
        counts = tf.concat([present, tf.ones(tf.shape(queries)[:2])], 1)
        embedded = self.embedding_norm(self.embedding(as_batch(images, 1)), counts, **mode)
        embedded = with_axes(embedded, tf.shape(images)[:-1])
        grouped = self._grouped(embedded[:, supports:])
        graphs, extra = tf.shape(grouped)[1], [0, self._queries_in_a_graph]
        trace = {
            "features": tf.concat([tf.repeat(embedded[:, None, :supports], graphs, 1), grouped], 2),
            "labels": tf.repeat(tf.pad(labels, [[0, 0], extra, [0, 0]])[:, None], graphs, 1),
            "present": tf.pad(present, [[0, 0], extra], constant_values=1),
        }
        # The supports are alike in every graph until they have heard from its query. The last
        # layer's edges among them are never read, except for the batch's statistics.
        shared = [supports, None, None if mode["training"] else supports]
        trace |= self._propagate(trace, trace["features"], mode, shared)
        scores = without_absent_classes(self._of_queries(trace["outputs"]), labels)
        return {**trace, "scores": scores, "logits": scores}

    def feature_relevance(self, trace: Trace) -> tf.Tensor:
        """Of every node's embedding, [E, G, V, 128]. No gradient flows through it."""
        start = training_start(trace["outputs"]) * trace["present"][:, None, :, None]
        return tf.stop_gradient(self._to_embeddings(trace, start, conserve=False))

    def guided_logits(self, trace: Trace, relevance: tf.Tensor) -> tf.Tensor:
        weighted = trace["features"] * emphasis(relevance)
        second = self._propagate(trace, weighted, GUIDED_PASS, [None] * LAYERS)
        return self._of_queries(second["outputs"])

    def odds_relevance(self, state: State, queries: tf.Tensor, target: tf.Tensor) -> Relevance:
        trace, supports = self.trace(state, queries), tf.shape(state["labels"])[1]
        start = picture_start(trace["scores"], state["labels"], target)[:, :, None]
        start = tf.pad(start, [[0, 0], [0, 0], [supports, 0], [0, 0]])
        relevance = self._to_embeddings(trace, start, conserve=True)
        support = tf.repeat(state["support"][:, None], tf.shape(queries)[1], 1)
        images = tf.concat([support, queries[:, :, None]], 2)
        relevance = epsilon_rule(images, self.embedding.kernel.value, relevance)
        return Relevance(relevance[:, :, -1], relevance[:, :, :-1])

    @property
    def _queries_in_a_graph(self) -> int:
        return self.ways if self.uses_other_queries else 1

    def _grouped(self, queries: tf.Tensor) -> tf.Tensor:
        by_class = (tf.shape(queries)[0], self._queries_in_a_graph, -1, EMBEDDING)
        return tf.transpose(tf.reshape(queries, by_class), (0, 2, 1, 3))

    def _of_queries(self, outputs: tf.Tensor) -> tf.Tensor:
        by_class = tf.transpose(outputs[:, :, -self._queries_in_a_graph :], (0, 2, 1, 3))
        return tf.reshape(by_class, (tf.shape(outputs)[0], -1, self.ways))

    def _propagate(
        self, graphs: Trace, features: tf.Tensor, mode: NormMode, shared: list[tf.Tensor | None]
    ) -> Trace:
        """Every node's "outputs", with each layer's adjacency and input."""
        nodes, present = tf.concat([features, graphs["labels"]], -1), graphs["present"]
        trace: Trace = {}
        counts = tf.repeat(present[:, None], tf.shape(nodes)[1], 1)
        edges = edges_of(present, tf.shape(nodes)[1])
        for layer in range(LAYERS):
            adjacency = self.adjacencies[layer].matrix(nodes, edges, mode, shared[layer])
            inputs = tf.concat([nodes, tf.matmul(adjacency, nodes)], -1)
            trace |= {f"adjacency{layer}": adjacency, f"inputs{layer}": inputs}
            outputs = self.convolutions[layer](as_batch(inputs, 1))
            if layer < LAYERS - 1:
                grown = tf.nn.leaky_relu(self.norms[layer](outputs, counts, **mode), LEAK)
                nodes = tf.concat([nodes, with_axes(grown, tf.shape(nodes)[:-1])], -1)
        return {**trace, "outputs": with_axes(outputs, tf.shape(nodes)[:-1])}

    def _to_embeddings(self, trace: Trace, relevance: tf.Tensor, conserve: bool) -> tf.Tensor:
        """The ε-rule, with the edges held constant.

        The authors' training drops what reaches the first layer's output straight from the last.
        """
        reached: list[tf.Tensor] = []
        for layer in reversed(range(LAYERS)):
            inputs, adjacency = trace[f"inputs{layer}"], trace[f"adjacency{layer}"]
            relevance = epsilon_rule(inputs, self.convolutions[layer].kernel.value, relevance)
            own, heard = tf.split(relevance / stabilise(inputs), 2, -1)
            width = inputs.shape[-1] // 2
            reached.append(inputs[..., :width] * (own + tf.matmul(adjacency, heard, True)))
            sources = reached if conserve else reached[-1:]
            relevance = tf.add_n([each[..., width - GROWTH : width] for each in sources])
        return tf.add_n([each[..., :EMBEDDING] for each in reached])
