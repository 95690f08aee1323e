"""Explanations of a few-shot classifier: the query's maps, and its support images'."""

from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from ..classifier import Classifier, Prediction
from ..data.images import ImageFile
from ..errors import FewShotError, require_known
from ..heads import head_name
from .cam import class_activation
from .composites import DEFAULT_COMPOSITE, Composite, find_composite
from .engines import ENGINES
from .explanation import SHOWN_CLASSES, Evidence, Example, Explanation, Heatmap, ranked_classes
from .heatmaps import head_rule, pixel_relevance
from .influence import influential_examples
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
        self._head_relevance = compiled(head_rule(classifier.head, composite))
        self._cam = compiled(partial(class_activation, classifier))
        # Outside a graph, the errors of another engine's worker arrive as they are.
        self._lrp = compiled(self._lrp_of) if engine == "native" else self._lrp_of

    def __call__(self, file: ImageFile, target: str | None = None) -> Explanation:
        """Explain the class named `target`, or the predicted one."""
        classifier = self.classifier
        picture = classifier.picture(file)
        features = classifier.embedder.compiled_features(self._pixels(picture))
        answer = classifier.compiled_answer(features)
        prediction = classifier.prediction(file, **{k: v[0].numpy() for k, v in answer.items()})
        ranked = ranked_classes(prediction, target)
        classes = tuple(
            self._evidence(prediction, picture, features, [n, *(m for m in ranked if m != n)])
            for n in ranked[:SHOWN_CLASSES]
        )
        return Explanation(prediction, self.method, classes)

    def _evidence(
        self, prediction: Prediction, picture: np.ndarray, features: tf.Tensor, classes: list[int]
    ) -> Evidence:
        """For the first of `classes`."""
        classifier, index = self.classifier, classes[0]
        target = tf.constant([index])

        def heatmap(method: str, shown: np.ndarray, example: int | None = None) -> Heatmap:
            compute = {"lrp": self._lrp_map, "cam": self._cam_map, "attention": self._attention_map}
            return Heatmap(shown, partial(compute[method], shown, example, features, target))

        chosen = influential_examples(classifier, features[0].numpy(), classes)[:SHOWN_EXAMPLES]
        examples = tuple(
            Example(file.name, share, heatmap(self.method, classifier.picture(file), member))
            for member, share in chosen
            for file in [classifier.support.files[member]]
        )
        attention: tuple[Heatmap, ...] = ()
        if self.attends and self.method != "attention":
            first = (examples[0].heatmap.picture, chosen[0][0])
            attention = (heatmap("attention", picture), heatmap("attention", *first))
        label = self.classes[index]
        probability = prediction.probabilities[label]
        return Evidence(label, probability, heatmap(self.method, picture), examples, attention)

    # Each map is of `picture`: the query, which has `features`, or else support image `example`.

    def _lrp_map(
        self, picture: np.ndarray, example: int | None, features: tf.Tensor, target: tf.Tensor
    ) -> tf.Tensor:
        query, support = self._head_relevance(self.classifier.state, features[None], target[None])
        if example is None:
            return self._lrp(self._pixels(picture), features, query[0])[0]
        own = tf.constant(self.classifier.features[example][None])
        return self._lrp(self._pixels(picture), own, support[0, :, example])[0]

    def _cam_map(
        self, picture: np.ndarray, example: int | None, features: tf.Tensor, target: tf.Tensor
    ) -> tf.Tensor:
        return self._cam(self._pixels(picture), target)[0]

    def _attention_map(
        self, picture: np.ndarray, example: int | None, features: tf.Tensor, target: tf.Tensor
    ) -> tf.Tensor:
        """What attention adds to each position's weight of 1. Examples get their prototype's."""
        head: Any = self.classifier.head
        on_query, on_prototype = head.attention(self.classifier.state, features[None])
        weights = (on_query if example is None else on_prototype)[0, 0, target[0]]
        size = self.classifier.model.preprocessing.size
        return tf.image.resize(weights[..., None] - 1, (size, size))[..., 0]

    def _pixels(self, picture: np.ndarray) -> tf.Tensor:
        return self.classifier.embedder.resize(picture)[None]

    def _lrp_of(self, pixels: tf.Tensor, features: tf.Tensor, relevance: tf.Tensor) -> tf.Tensor:
        # A stored support image is a small copy, whose features differ a little from those that
        # the head read. Keeping relevance per unit of feature avoids dividing by a new near-zero.
        rate = tf.math.divide_no_nan(relevance, features)
        options: dict[str, Any] = {"composite": self.composite, "engine": self.engine}
        return pixel_relevance(self.classifier, pixels, lambda found: rate * found, **options)
