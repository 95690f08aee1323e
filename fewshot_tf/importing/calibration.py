"""Running statistics for a head that was trained without any, so that it can predict."""

from dataclasses import replace

import tensorflow as tf

from .. import progress
from ..data.episodes import draw_episodes, one_hot_labels, split_episodes
from ..data.images import ImageSet
from ..embedding import Embedder
from ..errors import FewShotError
from ..evaluation.episodic import embed_used
from ..heads import build_head, head_name
from ..heads.tuning import TuningHead
from ..layers import BATCH_NORM_MOMENTUM
from ..models import Model
from ..options import options_of

QUERIES = 15


def calibrated(model: Model, images: ImageSet, shots: int = 5, episodes: int = 50) -> Model:
    """The model with an inductive head, whose statistics are their means over these episodes."""
    old = model.head()
    options = options_of(old)
    if options.get("protocol") != "paper":
        raise FewShotError(f"the {head_name(old)} head lacks no statistics: leave out --calibrate")
    options["protocol"] = "inductive"
    head = build_head(head_name(old), model.backbone, model.preprocessing.size, **options)
    head.set_weights(old.get_weights())
    if isinstance(head, TuningHead):  # it takes them from each support set
        return replace(model, trained_head=head)

    ways = options.get("ways", 5)
    drawn = draw_episodes(images, ways, shots, QUERIES, episodes, seed=0)
    features, [drawn] = embed_used(Embedder(model, head.feature, crop=True), images, [drawn], True)
    statistics, labels = head.non_trainable_weights, one_hot_labels(1, ways, shots)

    @tf.function(autograph=False)
    def record(support: tf.Tensor, queries: tf.Tensor) -> None:
        head.trace(head.adapt(support, tf.constant(labels), True), queries, training=True)

    totals = [tf.zeros_like(statistic) for statistic in statistics]
    with progress.task("Calibrating", episodes) as advance:
        for support, queries in zip(*split_episodes(drawn, shots), strict=True):
            for statistic in statistics:
                statistic.assign(tf.zeros_like(statistic))
            record(features[None, support], features[None, queries])
            totals = [total + value for total, value in zip(totals, statistics, strict=True)]
            advance(1)
    for statistic, total in zip(statistics, totals, strict=True):
        statistic.assign(total / episodes / (1 - BATCH_NORM_MOMENTUM))
    return replace(model, trained_head=head, about={**model.about, "calibrated_on": images.name})
