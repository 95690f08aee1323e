"""Matching networks (Vinyals et al., NeurIPS 2016), with full context embeddings."""

from typing import Any

import keras
import tensorflow as tf

from ..layers import plain_uniform, serializable
from .axes import as_batch
from .base import Head, State, support_first, without_absent_classes
from .trained import built

SCALE, NORM_EPSILON, FLOOR = 100.0, 1e-5, 1e-6


@serializable
class MatchingNet(Head):
    """Features [D]; score = log of the attention that a class's support images get.

    `shared_lstm` is the faulty encoder that Tseng et al.'s checkpoints need: one cell for both
    directions, with a backward pass that starts at the first image and is not turned round.
    """

    needs_training = True

    def __init__(self, shared_lstm: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.shared_lstm = shared_lstm

    def build(self, input_shape: tuple[int, ...]) -> None:
        super().build(input_shape)
        width = input_shape[-1]
        names = ("forward",) if self.shared_lstm else ("forward", "backward")
        self.encoders = [_cell(f"{name}_lstm", width, width) for name in names]
        self.reader = _cell("query_lstm", 2 * width, width)

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, training: bool = False) -> State:
        images, key_labels, count = support_first(support, labels)
        place = tf.range(tf.shape(labels)[1])
        turned = (count[:, None] - (0 if self.shared_lstm else 1) - place) % count[:, None]
        backward = _run(self.encoders[-1], tf.gather(images, turned, batch_dims=1))
        if not self.shared_lstm:
            backward = tf.gather(backward, turned, batch_dims=1)
        keys = images + _run(self.encoders[0], images) + backward
        return {"keys": keys, "key_labels": key_labels, "support": support, "labels": labels}

    def score(self, state: State, queries: tf.Tensor, training: bool = False) -> tf.Tensor:
        keys, labels = state["keys"], state["key_labels"]
        present = tf.reduce_sum(labels, 2)[:, None]

        def attention(similarities: tf.Tensor) -> tf.Tensor:
            return tf.nn.softmax(similarities - 1e30 * (1 - present))

        def read(carried: tuple[tf.Tensor, ...], active: tf.Tensor) -> tuple[tf.Tensor, ...]:
            heard = attention(tf.matmul(carried[0], keys, transpose_b=True)) @ keys
            inputs = as_batch(tf.concat([queries, heard], -1), 1)
            _, states = self.reader(inputs, [as_batch(each, 1) for each in carried])
            hidden, memory = (tf.reshape(each, tf.shape(queries)) for each in states)
            return tuple(
                tf.ensure_shape(tf.where(active[:, :, None] > 0, new, old), old.shape)
                for new, old in zip((hidden + queries, memory), carried, strict=True)
            )

        # One step for each support image.
        steps = tf.transpose(present, (2, 0, 1))
        embedded, _ = tf.foldl(read, steps, (queries, tf.zeros_like(queries)))
        cosines = tf.matmul(_unit(embedded), _unit(keys), transpose_b=True)
        shares = attention(SCALE * tf.nn.relu(cosines)) @ labels
        return without_absent_classes(tf.math.log(shares + FLOOR), labels)


def _cell(name: str, inputs: int, width: int) -> keras.Layer:
    parts = ("kernel", "recurrent", "bias")
    starts = {f"{part}_initializer": plain_uniform(width) for part in parts}
    cell = keras.layers.LSTMCell(
        width, unit_forget_bias=False, dtype="float32", name=name, **starts
    )
    return built(cell, inputs)


def _run(cell: keras.Layer, sequence: tf.Tensor) -> tf.Tensor:
    """[E, S, D] to the cell's output after each place."""
    zeros = tf.zeros_like(sequence[:, 0])
    outputs, _ = tf.scan(
        lambda states, x: tuple(cell(x, list(states))[1]),
        tf.transpose(sequence, (1, 0, 2)),
        (zeros, zeros),
    )
    return tf.transpose(outputs, (1, 0, 2))


def _unit(vectors: tf.Tensor) -> tf.Tensor:
    squares = tf.reduce_sum(tf.square(vectors), -1, keepdims=True)
    return vectors / (tf.sqrt(tf.maximum(squares, 1e-24)) + NORM_EPSILON)
