"""The default head for pre-trained backbones: it finds the depths that suit the user's domain.

Summaries from several depths are weighted by the support set (`depth_weights`), a shrunk linear
discriminant separates the classes (`discriminant`), and its leave-one-out distances set the
probabilities' temperature and the limit of the familiar (`confidence`).
"""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from ..backbones.summaries import depth_widths
from ..layers import serializable
from . import confidence
from .base import Relevance, State
from .depth_weights import Summaries
from .discriminant import fit_discriminant
from .linear import LinearHead

# Copies lie within both these shares: of the mean squared distance between support images, which
# one distant class can inflate, and of that to the nearest image of another class.
COPY_OF_MEAN, COPY_OF_NEAREST = 0.02, 0.05


def _without_copies(support: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """The labels, with later copies within a class turned into padding.

    Held out, a copy would find its twin, and misjudge both the temperature and the familiar.
    """
    real = tf.reduce_sum(labels, 2, keepdims=True)
    products = tf.matmul(support * real, support * real, transpose_b=True)
    squares, pairs = tf.linalg.diag_part(products), real * tf.transpose(real, (0, 2, 1))
    gaps = (squares[:, :, None] + squares[:, None] - 2 * products) * pairs
    total, count = (tf.reduce_sum(x, (1, 2), keepdims=True) for x in (gaps, pairs))
    classmates, mean = tf.matmul(labels, labels, transpose_b=True), total / count
    nearest = tf.reduce_min(tf.where(pairs > classmates, gaps, mean), 2, keepdims=True)
    within = tf.minimum(COPY_OF_MEAN * mean, COPY_OF_NEAREST * nearest) + confidence.COPY_DISTANCE
    place = tf.range(tf.shape(labels)[1])
    earlier_copies = (gaps <= within) & (classmates > 0) & (place < place[:, None])
    return tf.where(tf.reduce_any(earlier_copies, 2, keepdims=True), 0.0, labels)


@serializable
class Auto(LinearHead):
    """Features [D]: the `summaries`, given as (kind, length), end to end."""

    feature = "depths"

    def __init__(self, summaries: Sequence[tuple[str, int]], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.summaries = Summaries(dict(summaries))

    @classmethod
    def for_backbone(cls, backbone: keras.Model, **options: Any) -> "Auto":
        return cls(list(depth_widths(backbone).items()), **options)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "summaries": list(self.summaries.widths.items())}

    def transform(self, features: tf.Tensor) -> tf.Tensor:
        return self.summaries.unit(features)

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, training: bool = False) -> State:
        support = self.transform(support)
        return self._fitted(support, _without_copies(support, labels))

    def _fitted(self, support: tf.Tensor, labels: tf.Tensor) -> State:
        real = tf.reduce_sum(labels, 2, keepdims=True)
        support *= real
        centre = tf.math.divide_no_nan(
            *(tf.reduce_sum(x, 1, keepdims=True) for x in (support, real))
        )
        centred = (support - centre) * real
        scale = self.summaries.scales(centred, labels)
        fit = fit_discriminant(centred * scale, labels)

        # score = sharpness × (noise / shots − squared distance), less what all classes share
        sharpness = tf.stop_gradient(confidence.sharpness(fit.held_out, labels))
        noise = confidence.mean_noise(fit.held_out, labels)
        allowance = tf.math.divide_no_nan(noise, tf.reduce_sum(labels, 1, keepdims=True))
        weights = 2 * sharpness * scale * fit.directions
        bias = sharpness * (allowance - fit.lengths) - tf.matmul(centre, weights, transpose_b=True)
        limit, deviation = confidence.familiar_range(fit.held_out, labels)
        return {
            "weights": weights,
            "bias": bias[:, 0],
            "support": centred,
            "labels": labels,
            "centre": centre,
            "scale": scale,
            "sharpness": sharpness,
            "limit": limit,
            "deviation": deviation,
            **fit._asdict(),
        }

    def leave_one_out(self, support: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        """[E, S, N]: each support image's probabilities from the discriminant of the others.

        The few numbers that weigh the depths and set the temperature stay those of the whole set.
        Copies are the caller's to remove: a class of very similar images would be left with one.
        """
        state = self._fitted(self.transform(support), labels)
        closeness = confidence.held_out_closeness(state["held_out"], state["labels"])
        return tf.nn.softmax(state["sharpness"] * closeness)

    def unfamiliarity(self, state: State, queries: tf.Tensor) -> tf.Tensor:
        x = (self.transform(queries) - state["centre"]) * state["scale"]
        products = tf.matmul(x * state["scale"], state["support"], transpose_b=True)
        discounted = tf.matmul(products, state["discount"], transpose_b=True)
        length, discount = (tf.reduce_sum(tf.square(y), 2, keepdims=True) for y in (x, discounted))
        along = tf.matmul(x, state["directions"], transpose_b=True)
        distances = length - discount - 2 * along + state["lengths"]
        present = tf.reduce_sum(state["labels"], 1, keepdims=True) > 0
        nearest = confidence.log_nearest(distances, state["labels"], present)
        return tf.sigmoid((nearest - state["limit"]) / state["deviation"])[..., 0]

    def relevance(self, state: State, queries: tf.Tensor, target: tf.Tensor) -> Relevance:
        """Each part sums to the query's lead for `target`, less the average support image's."""
        queries = self.transform(queries)
        centre = state["centre"]
        dual = 2 * state["sharpness"] * tf.transpose(state["coefficients"], (0, 2, 1))
        influence = self.class_weights({**state, "weights": dual}, target)
        # Each support image acts on the query through the product of their centred features.
        pull = (queries - centre) * tf.square(state["scale"])
        support = self._shares(
            pull[:, :, None], (state["support"] + centre)[:, None], centre[:, None]
        )
        query = self._shares(self.class_weights(state, target), queries, centre)
        return Relevance(query, influence[..., None] * support)

    def _shares(self, weights: tf.Tensor, unit: tf.Tensor, centre: tf.Tensor) -> tf.Tensor:
        """Split weights · (unit − centre) so that a feature that is zero gets nothing.

        The backbone's rules divide by the features. Each summary's squares sum to 1, so they
        can carry its constant term.
        """
        offset = self.summaries.repeated(self.summaries.totals(weights * centre))
        return (weights - offset * unit) * unit
