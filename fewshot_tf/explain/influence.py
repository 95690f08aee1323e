"""Which support images drove a decision, found by leaving each one out.

A head's relevance cannot tell: the mean rule splits a prototype's almost evenly.
"""

import numpy as np
import tensorflow as tf

from ..classifier import Classifier
from ..errors import FewShotError

# The head is fitted again for each candidate, so only on the part of the support that matters.
CONTENDERS, NEAREST = 5, 10


def influential_examples(
    classifier: Classifier, features: np.ndarray, classes: list[int]
) -> list[tuple[int, float]]:
    """The support images of `classes[0]` as (index, share), the most influential first.

    `features` are one query's, and `classes` go on from the likeliest. An image's share is the
    fall in its class's lead without it, as a part of all such falls.
    """
    if classifier.layer:  # each candidate would mean tuning the backbone again
        return []
    try:
        classifier.head.require_ways(len(classes[:CONTENDERS]))
        classes = classes[:CONTENDERS]
    except FewShotError:
        pass  # this head is tied to all its classes
    members = classifier.support.members()
    groups = [_nearest(classifier.features, members[n], features) for n in classes]
    candidates = groups[0]
    if len(candidates) == 1:
        return [(int(candidates[0]), 1.0)]

    # Episode i lacks candidate i, and the last one is whole.
    episodes = len(candidates) + 1
    labels = np.eye(len(groups), dtype=np.float32).repeat(list(map(len, groups)), 0)
    labels = np.tile(labels, (episodes, 1, 1))
    labels[range(episodes - 1), range(episodes - 1)] = 0
    place = np.argsort(classes)  # a graph network's scores depend on the order of the classes
    support = tf.repeat(classifier.features[np.concatenate(groups)][None], episodes, 0)
    state = classifier.head.adapt(support, tf.constant(labels[..., place]))
    scores = classifier.head.score(state, tf.repeat(features[None, None], episodes, 0)).numpy()
    leads = scores[:, 0, place.argmin()] - scores[:, 0].mean(1)
    falls = leads[-1] - leads[:-1]
    shares = np.maximum(falls, 0) / (np.maximum(falls, 0).sum() or 1)
    return [(int(candidates[i]), float(shares[i])) for i in np.argsort(-falls, kind="stable")]


def _nearest(support: np.ndarray, members: np.ndarray, query: np.ndarray) -> np.ndarray:
    distances = np.square(support[members] - query).reshape(len(members), -1).sum(1)
    return np.sort(members[np.argsort(distances, kind="stable")[:NEAREST]])
