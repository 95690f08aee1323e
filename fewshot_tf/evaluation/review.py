"""What a support set says about itself: accuracy, confusions, copies and doubtful labels."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from .. import progress
from ..classifier import Classifier
from ..heads import Head
from .duplicates import first_copies
from .intervals import wilson_interval

MAX_FOLDS, MIN_FOLDS = 50, 5
MAX_REFITTED_IMAGES = 25_000  # over all folds
# Held out, a doubtful image gets at least this for another class, and at most this for its own.
DOUBT_OTHER, DOUBT_OWN = 0.7, 0.1


@dataclass(frozen=True)
class Doubt:
    path: str
    label: str
    looks_like: str
    probability: float


@dataclass(frozen=True)
class Review:
    accuracy: float | None  # in percent; None where no image can be held out
    interval: tuple[float, float] | None
    tested: int
    method: str
    untested_classes: list[str]  # with one image, nothing is left when it is held out
    confusions: list[tuple[str, str, int]]  # true class, predicted class, images
    duplicates: list[list[str]]
    conflicts: list[list[str]]  # duplicates that lie in different classes
    doubts: list[Doubt]


def held_out_probabilities(
    head: Head, features: np.ndarray, labels: np.ndarray, classes: int
) -> tuple[np.ndarray, str]:
    """Each image's probabilities from a head that has not seen it, and the method's name."""
    support, one_hot = tf.constant(features[None]), tf.one_hot(labels[None], classes)
    if hasattr(head, "leave_one_out"):
        return head.leave_one_out(support, one_hot)[0].numpy(), "leave-one-out"

    @tf.function(input_signature=[tf.TensorSpec((len(labels),), tf.bool)])
    def without(held: tf.Tensor) -> tf.Tensor:
        state = head.adapt(support, tf.where(held[:, None], 0.0, one_hot))
        return head.probabilities(head.score(state, tf.boolean_mask(support, held, axis=1)))[0]

    # The images lie class by class, so dealing them out spreads each class over the folds.
    count = min(MAX_FOLDS, max(MIN_FOLDS, MAX_REFITTED_IMAGES // len(labels)))
    folds = np.arange(len(labels)) % count
    probabilities = np.empty((len(labels), classes), np.float32)
    with progress.task("Estimating accuracy", folds.max() + 1) as advance:
        for fold in np.unique(folds):
            probabilities[folds == fold] = without(folds == fold)
            advance(1)
    exact = len(labels) <= count
    return probabilities, "leave-one-out" if exact else f"{count}-fold cross-validation"


def review(classifier: Classifier) -> Review:
    support, classes = classifier.support, classifier.classes
    first = first_copies(support)
    groups = [np.flatnonzero(first == index) for index in np.flatnonzero(np.bincount(first) > 1)]
    copies: dict[bool, list[list[str]]] = {False: [], True: []}
    for group in groups:
        copies[len(set(support.labels[group])) > 1].append([support.files[i].path for i in group])

    # A copy would recognise its twin, so each class counts each picture once.
    kept = np.sort(np.unique(np.stack([first, support.labels]), axis=1, return_index=True)[1])
    labels = support.labels[kept]
    counts = np.bincount(labels)
    untested = [name for name, count in zip(classes, counts, strict=True) if count < 2]
    tested = np.flatnonzero(counts[labels] >= 2)
    if classifier.layer or not len(tested):  # a tuned backbone has seen every image
        return Review(None, None, 0, "none", untested, [], copies[False], copies[True], [])

    probabilities, method = held_out_probabilities(
        classifier.head, classifier.features[kept], labels, len(classes)
    )
    predicted = probabilities.argmax(1)
    wrong = tested[predicted[tested] != labels[tested]]
    pairs = Counter((classes[labels[i]], classes[predicted[i]]) for i in wrong)
    doubts = [
        Doubt(support.files[kept[i]].path, classes[labels[i]], classes[predicted[i]], float(best))
        for i in wrong
        if (best := probabilities[i].max()) >= DOUBT_OTHER
        and probabilities[i, labels[i]] <= DOUBT_OWN
    ]
    correct = len(tested) - len(wrong)
    return Review(
        accuracy=100 * correct / len(tested),
        interval=wilson_interval(correct, len(tested)),
        tested=len(tested),
        method=method,
        untested_classes=untested,
        confusions=[(*pair, count) for pair, count in pairs.most_common()],
        duplicates=copies[False],
        conflicts=copies[True],
        doubts=sorted(doubts, key=lambda doubt: -doubt.probability),
    )
