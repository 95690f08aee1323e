"""A fitted classifier's accuracy on a labelled test set."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from ..classifier import Classifier
from ..data.checking import check_images
from ..data.images import ImageSet
from ..errors import FewShotError
from ..heads import head_name
from .intervals import wilson_interval

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class HoldoutResult:
    model: str
    data: str
    head: str
    ways: int
    images: int
    accuracy: float
    ci95: float  # half the width of `interval`
    interval: tuple[float, float]
    classes: tuple[str, ...]
    recall: dict[str, float | None]  # None for a class without test images
    confusion: list[list[int]]  # rows are true classes, columns predicted ones
    also_in_support: int
    transductive: bool = False
    shots: None = None  # as in an episodic result, which has them
    episodes: None = None


def evaluate_holdout(
    classifier: Classifier, images: ImageSet, *, skip_bad: bool = False, cache: bool = True
) -> HoldoutResult:
    classes = classifier.classes
    if unknown := [name for name in images.classes if name not in classes]:
        raise FewShotError(
            f"{images.name} has classes that the classifier lacks, such as {unknown[0]!r}: "
            "name the folders as in fitting, or pass --episodes 600 to test on random episodes"
        )
    images = check_images(images, skip_bad=skip_bad)
    images = replace(images, white_level=classifier.support.white_level)
    fitted_on = {file.digest for file in classifier.support.files}
    if repeated := [file.path for file in images.files if file.digest in fitted_on]:
        log.warning(
            "%d test images, such as %s, are in the support set too, so the accuracy is too high",
            len(repeated),
            repeated[0],
        )
    features = classifier.embedder.embed(images, cache=cache)
    step = classifier.embedder.batch_size
    predicted = [
        np.argmax(classifier.compiled_answer(features[start : start + step])["probabilities"], 1)
        for start in range(0, len(features), step)
    ]
    truth = np.array([classes.index(name) for name in images.classes])[images.labels]
    confusion = np.zeros((len(classes), len(classes)), int)
    np.add.at(confusion, (truth, np.concatenate(predicted)), 1)
    correct, counts = confusion.diagonal(), confusion.sum(1)
    low, high = wilson_interval(correct.sum(), len(images))
    return HoldoutResult(
        model=classifier.model.name,
        data=images.name,
        head=head_name(classifier.head),
        ways=len(classes),
        images=len(images),
        accuracy=float(100 * correct.sum() / len(images)),
        ci95=(high - low) / 2,
        interval=(low, high),
        classes=classes,
        recall={
            name: float(100 * hits / count) if count else None
            for name, hits, count in zip(classes, correct, counts, strict=True)
        },
        confusion=confusion.tolist(),
        also_in_support=len(repeated),
    )
