"""The classifier as a scikit-learn estimator."""

from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from .classifier import Classifier
from .data.decoding import as_image_file
from .data.images import ImageFile
from .errors import FewShotError
from .locations import DEFAULT_MODEL


def _rows(samples: Any) -> list[ImageFile]:
    """One image for each row; a table of one column stands for that column."""
    if isinstance(samples, str | Path):
        raise FewShotError("X must list images; for a folder of classes, use Classifier.fit")
    if getattr(samples, "ndim", None) == 2:
        if samples.shape[1] != 1:
            raise FewShotError("X holds flat rows: reshape it to (images, height, width[, 3])")
        samples = np.asarray(samples)[:, 0]
    return [as_image_file(sample, f"image {index}") for index, sample in enumerate(samples)]


class FewShotClassifier(ClassifierMixin, BaseEstimator):
    """X is a sequence of paths, PIL images or arrays. Once fitted, `classifier_` can explain."""

    def __init__(self, model: str | Path = DEFAULT_MODEL, head: str | None = None) -> None:
        self.model = model
        self.head = head

    def fit(self, X: Any, y: Any) -> "FewShotClassifier":
        y = column_or_1d(y)
        check_classification_targets(y)
        self.classifier_ = Classifier.fit(_rows(X), y, model=self.model, head=self.head)
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        rows = self.classifier_.predict(_rows(X))
        shares = [[row.probabilities[str(name)] for name in self.classes_] for row in rows]
        return np.reshape(shares, (len(rows), len(self.classes_)))

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = tags.input_tags.string = True
        return tags
