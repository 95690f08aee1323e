"""From a classifier's score back to the pixels, in pure TensorFlow, for any batch size."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import tensorflow as tf

from ..heads.base import Head, Relevance
from ..heads.trained import TrainedHead
from .composites import DEFAULT_COMPOSITE, Composite
from .engines import find_engine
from .lrp import Start

if TYPE_CHECKING:
    from ..classifier import Classifier


@tf.autograph.experimental.do_not_convert
def heatmaps(
    classifier: "Classifier",
    pixels: tf.Tensor,
    target: tf.Tensor | None = None,
    *,
    composite: str | Composite = DEFAULT_COMPOSITE,
    engine: str = "native",
) -> dict[str, tf.Tensor]:
    """`classifier.answer` for resized uint8 pixels [B, s, s, 3], with "target" and "relevance".

    `target` [B] is the class to explain; where it is negative or None, the predicted one.
    The relevance is [B, s, s]. The backbone runs forwards once.
    """
    result: dict[str, tf.Tensor] = {}

    def start(features: tf.Tensor) -> tf.Tensor:
        result.update(classifier.answer(features))
        chosen = tf.argmax(result["probabilities"], -1, tf.int32)
        if target is not None:
            given = tf.cast(target, tf.int32)
            chosen = tf.where(given < 0, chosen, given)
        result["target"] = chosen
        rule = head_rule(classifier.head, composite)
        return rule(classifier.state, features[None], chosen[None]).query[0]

    relevance = pixel_relevance(classifier, pixels, start, composite=composite, engine=engine)
    return {**result, "relevance": relevance}


def head_rule(head: Head, composite: str | Composite) -> Callable[..., Relevance]:
    """The paper's composites also start as the paper does, in the heads that it covers."""
    as_published = isinstance(head, TrainedHead) and composite in ("paper", "paper-can")
    return head.paper_relevance if as_published else head.relevance


@tf.autograph.experimental.do_not_convert
def pixel_relevance(
    classifier: "Classifier",
    pixels: tf.Tensor,
    start: Start,
    *,
    composite: str | Composite = DEFAULT_COMPOSITE,
    engine: str = "native",
) -> tf.Tensor:
    """The relevance `start` of the head's features, taken back to the pixels: [B, s, s]."""
    preprocessing = classifier.model.preprocessing
    relevance = find_engine(engine)(
        classifier.model.backbone,
        preprocessing.normalise(pixels),
        start,
        output=classifier.head.feature,
        composite=composite,
        bounds=preprocessing.bounds,
    )
    return tf.reduce_sum(relevance, -1)
