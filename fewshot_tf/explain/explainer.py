"""Explanations of a few-shot classifier: the query's maps, and its support images'."""

from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from ..classifier import Classifier
from ..data.images import ImageFile
from ..errors import FewShotError, require_known
from ..heads import head_name
from .cam import class_activation
from .composites import DEFAULT_COMPOSITE, Composite, find_composite
from .engines import ENGINES
from .explanation import Evidence, Example, Explanation, Heatmap, shown_classes
from .heatmaps import pixel_relevance
from .outputs import METHODS

SHOWN_EXAMPLES = 3


class Explainer:
    """One method on one classifier, compiled once for any number of images."""

    def __init__(
        self,
        classifier: Classifier,
        method: str = "lrp",
        composite: str | Composite = DEFAULT_COMPOSITE,
        engine: str = "native",
    ) -> None:
        require_known("method", method, METHODS)
        require_known("engine", engine, ENGINES)
        self.classifier, self.method, self.classes = classifier, method, classifier.classes
        self.composite, self.engine = find_composite(composite), engine
        self.attends = hasattr(classifier.head, "attention")
        if method == "attention" and not self.attends:
            raise FewShotError(
                f"the {head_name(classifier.head)} head has no attention maps, which only the can "
                "head has: use --method lrp"
            )
        compiled = partial(tf.function, autograph=False)
        self._features = compiled(classifier.embedder.features)
        self._head_relevance = compiled(self._head_relevance_of)
        self._cam = compiled(partial(class_activation, classifier))
        # Outside a graph, the errors of another engine's worker arrive as they are.
        self._lrp = compiled(self._lrp_of) if engine == "native" else self._lrp_of

    def __call__(self, file: ImageFile, target: str | None = None) -> Explanation:
        """Explain the class named `target`, or the predicted one."""
        classifier = self.classifier
        picture = classifier.picture(file)
        features = self._features(self._pixels(picture))
        answer = classifier.compiled_answer(features)
        prediction = classifier.prediction(file, **{k: v[0].numpy() for k, v in answer.items()})
        classes = tuple(
            self._evidence(picture, features, n, prediction.probabilities[self.classes[n]])
            for n in shown_classes(prediction, target)
        )
        return Explanation(prediction, self.method, classes)

    def _evidence(
        self, picture: np.ndarray, features: tf.Tensor, index: int, probability: float
    ) -> Evidence:
        classifier, target = self.classifier, tf.constant([index])
        members = np.flatnonzero(classifier.support.labels == index)
        start, support_starts = self._head_relevance(features, target)
        support_starts = tf.gather(support_starts, members).numpy()
        shares = influence(support_starts)

        def attention(shown: np.ndarray, side: int) -> Heatmap:
            return Heatmap(shown, partial(self._attention, features, index, side))

        def heatmap(shown: np.ndarray, own: Any, relevance: Any, side: int) -> Heatmap:
            if self.method == "attention":
                return attention(shown, side)
            if self.method == "cam":
                return Heatmap(shown, lambda: self._cam(self._pixels(shown), target)[0])
            tensors = tf.convert_to_tensor(own), tf.convert_to_tensor(relevance)
            return Heatmap(shown, lambda: self._lrp(self._pixels(shown), *tensors)[0])

        examples = []
        for rank in np.argsort(-shares, kind="stable")[:SHOWN_EXAMPLES]:
            file, own = classifier.support.files[members[rank]], classifier.features[members[rank]]
            drawn = heatmap(classifier.picture(file), own[None], support_starts[rank][None], side=1)
            examples.append(Example(file.name, float(shares[rank]), drawn))
        beside = self.attends and self.method != "attention"
        return Evidence(
            self.classes[index],
            probability,
            heatmap(picture, features, start, side=0),
            tuple(examples),
            (attention(picture, 0), attention(examples[0].heatmap.picture, 1)) if beside else (),
        )

    def _pixels(self, picture: np.ndarray) -> tf.Tensor:
        return self.classifier.embedder.resize(picture)[None]

    def _head_relevance_of(self, features: tf.Tensor, target: tf.Tensor) -> tuple[Any, Any]:
        found = self.classifier.head.relevance(self.classifier.state, features[None], target[None])
        return found.query[0], found.support[0, 0]

    def _lrp_of(self, pixels: tf.Tensor, features: tf.Tensor, relevance: tf.Tensor) -> tf.Tensor:
        # A stored support image is a small copy, whose features differ a little from those that
        # the head read. Keeping relevance per unit of feature avoids dividing by a new near-zero.
        rate = tf.math.divide_no_nan(relevance, features)
        options: dict[str, Any] = {"composite": self.composite, "engine": self.engine}
        return pixel_relevance(self.classifier, pixels, lambda found: rate * found, **options)

    def _attention(self, features: tf.Tensor, index: int, side: int) -> tf.Tensor:
        """What attention adds to each position's weight of 1. Side 1 is the prototype."""
        classifier = self.classifier
        head: Any = classifier.head
        weights = head.attention(classifier.state, features[None])[side][0, 0, index]
        size = classifier.model.preprocessing.size
        return tf.image.resize(weights[..., None] - 1, (size, size))[..., 0]


def influence(relevance: np.ndarray) -> np.ndarray:
    """Each support image's share of the relevance [images, ...] that speaks for their class."""
    totals = np.maximum(relevance, 0).reshape(len(relevance), -1).sum(1)
    return totals / (totals.sum() or 1)
