"""A backbone, a head and a support set: the only path from images to answers."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from .data.checking import check_images, digest_of, require_few
from .data.images import ImageFile, ImageSet
from .data.inputs import Images, OneImage, image_files, labelled_images
from .embedding import Embedder
from .errors import FewShotError, command, require_known
from .heads import HEADS, head_name
from .heads.base import State
from .heads.tuning import TuningHead
from .locations import DEFAULT_MODEL, MANIFEST, model_folder, require_writable
from .models import Model, load_model
from .storage import read_manifest, staged
from .support import read_support, write_support
from .tuning import tuned_model

if TYPE_CHECKING:
    from .evaluation.holdout import HoldoutResult
    from .evaluation.review import Review
    from .explain.explainer import Explainer
    from .explain.explanation import Explanation

UNFAMILIAR_ABOVE = 0.5
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prediction:
    path: str
    head: str
    label: str
    probability: float
    probabilities: dict[str, float]  # in the order of the classifier's classes
    unfamiliar: bool | None  # "none of these"; None where the head cannot tell
    unfamiliarity: float | None


@dataclass(frozen=True)
class Failure:
    path: str
    error: str


def _require_inductive(model: Model) -> None:
    if (head := model.head()).always_transductive:
        raise FewShotError(
            f"the {head_name(head)} head's answers depend on the other queries: it can be "
            "evaluated, but choose another --head to predict or export"
        )
    if head.uses_other_queries:
        raise FewShotError(
            f"{model.name} was trained with --protocol paper, whose answers depend on the other "
            "queries: it can be evaluated, but train without that option to predict or export"
        )


def _unpacked(files: dict[str, bytes]) -> "Classifier":
    with TemporaryDirectory() as folder:
        for name, data in files.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_bytes(data)
        return Classifier.load(folder)


class Classifier:
    """Make one with `Classifier.fit` or `Classifier.load`. It never changes afterwards."""

    def __init__(
        self,
        model: Model,
        support: ImageSet,
        features: np.ndarray | None = None,
        layer: State | None = None,
        cache: bool = True,
    ) -> None:
        """`support` is a checked set; its `features` are computed unless given.

        A head that changes the backbone does so now, unless its `layer` is given.
        """
        self.support, self.head = support, model.head()
        _require_inductive(model)
        if len(self.classes) < 2:
            raise FewShotError(f"{support.name} has one class: a classifier needs at least two")
        self.head.require_ways(len(self.classes))
        if isinstance(self.head, TuningHead) and not layer:
            (model, layer), cache = tuned_model(self.head, model, support), False
        self.model, self.layer = model, layer or {}
        self.embedder = Embedder(model, self.head.feature)
        self.features = self.embedder.embed(support, cache=cache) if features is None else features
        labels = tf.one_hot(support.labels[None], len(self.classes))
        self._explainers: dict[frozenset, Explainer] = {}
        known = {"support": tf.constant(self.features[None]), "labels": labels}
        self.state = known | self.layer if self.layer else self.head.adapt(**known)

    @classmethod
    def fit(
        cls,
        data: Images | ImageSet,
        labels: Sequence[Any] | None = None,
        *,
        model: str | Path | Model = DEFAULT_MODEL,
        head: str | None = None,
        skip_bad: bool = False,
        cache: bool = True,
    ) -> "Classifier":
        """From a folder or zip of classes, or from paths, PIL images or arrays and their labels."""
        if head is not None:  # before any download
            require_known("head", head, HEADS)
        support = check_images(require_few(labelled_images(data, labels)), skip_bad=skip_bad)
        loaded = load_model(model)
        return cls(replace(loaded, default_head=head or loaded.default_head), support, cache=cache)

    @classmethod
    def load(cls, folder: str | Path) -> "Classifier":
        """A fitted classifier, or a run with the support set that it kept."""
        found = model_folder(folder)
        if found is None or "support" not in (manifest := read_manifest(found / MANIFEST)):
            if found is not None:
                _require_inductive(load_model(folder))
            raise FewShotError(
                f"{folder} has no classes of its own: give it some with "
                f"`{command('fit', 'PHOTOS', '--model', folder, '--out', 'classifier')}`"
            )
        return cls(load_model(folder), *read_support(found, manifest["support"]))

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """A self-contained folder: weights, classes, and small copies of the support images."""
        require_writable(Path(folder), overwrite)
        with staged(Path(folder)) as draft:
            support = write_support(draft, self.support, self.features, self.layer, self.embedder)
            self.model.write(draft, support=support)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles and copies hold the saved folder's files, as compiled graphs cannot be stored."""
        with TemporaryDirectory() as scratch:
            self.save(folder := Path(scratch, "classifier"))
            paths = filter(Path.is_file, folder.rglob("*"))
            return _unpacked, ({p.relative_to(folder).as_posix(): p.read_bytes() for p in paths},)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.support.classes

    @property
    def takes_new_classes(self) -> bool:
        """Whether the head alone can adapt to any other support set."""
        return not (self.head.needs_training or self.layer)

    def picture(self, file: ImageFile) -> np.ndarray:
        """The upright uint8 picture that this classifier resizes to its input."""
        return self.embedder.picture(file, self.support.white_level)

    def answer(self, features: tf.Tensor) -> dict[str, tf.Tensor]:
        """ "probabilities" [B, N], and "unfamiliarity" [B] if the head has it. Pure TensorFlow."""
        scores = self.head.score(self.state, features[None])
        answers = {
            "probabilities": self.head.probabilities(scores),
            "unfamiliarity": self.head.unfamiliarity(self.state, features[None]),
        }
        return {name: value[0] for name, value in answers.items() if value is not None}

    def predict(self, images: Images) -> list[Prediction]:
        """One prediction for each image: paths, folders, bytes, PIL images or arrays."""
        predictions = []
        for row in self.predictions(image_files(images)):
            if isinstance(row, Failure):
                raise FewShotError(row.error)
            predictions.append(row)
        return predictions

    def predictions(self, files: Sequence[ImageFile]) -> Iterator[Prediction | Failure]:
        """A row for each file, in order and in bounded memory; a bad file stops nothing."""
        waiting, known = iter(files), {file.digest for file in self.support.files}
        repeated = []
        for features, errors in self.embedder.batches(files, self.support.white_level):
            answers = self.compiled_answer(features) if len(features) else {}
            columns = {name: iter(values.numpy()) for name, values in answers.items()}
            for error in errors:
                file = next(waiting)
                if error:
                    yield Failure(file.path, str(error))
                    continue
                if digest_of(file.read()) in known:
                    repeated.append(file.path)
                yield self.prediction(file, **{k: next(v) for k, v in columns.items()})
        if repeated:
            log.info("%d image(s), such as %s, are in the support set", len(repeated), repeated[0])

    def prediction(
        self, file: ImageFile, probabilities: np.ndarray, unfamiliarity: float | None = None
    ) -> Prediction:
        """One image's row of `answer`, with names."""
        best = int(probabilities.argmax())
        return Prediction(
            file.path,
            head_name(self.head),
            self.classes[best],
            float(probabilities[best]),
            dict(zip(self.classes, probabilities.tolist(), strict=True)),
            None if unfamiliarity is None else bool(unfamiliarity > UNFAMILIAR_ABOVE),
            None if unfamiliarity is None else float(unfamiliarity),
        )

    @cached_property
    def compiled_answer(self) -> Any:
        return tf.function(
            self.answer, [tf.TensorSpec((None, *self.embedder.shape))], autograph=False
        )

    # The packages below build on this class, so they are imported when first used.

    def evaluate(
        self, data: Images | ImageSet, labels: Sequence[Any] | None = None, **options: bool
    ) -> "HoldoutResult":
        """Accuracy on labelled images of its own classes; options are `skip_bad` and `cache`."""
        from .evaluation.holdout import evaluate_holdout

        return evaluate_holdout(self, labelled_images(data, labels), **options)

    def review(self) -> "Review":
        """Accuracy estimated from the support set alone, with its copies and doubtful labels."""
        from .evaluation.review import review

        return review(self)

    def explain(self, image: OneImage, target: object = None, **options: Any) -> "Explanation":
        """Why the image is of the class named `target`, or else of the predicted class.

        Options are `method` (lrp, cam, attention), and LRP's `composite` and `engine`.
        """
        from .explain.explainer import Explainer

        files = image_files(image)
        if len(files) != 1:
            raise FewShotError(f"got {len(files)} images: explain one at a time")
        if (key := frozenset(options.items())) not in self._explainers:
            self._explainers[key] = Explainer(self, **options)
        return self._explainers[key](files[0], None if target is None else str(target))

    def export(self, folder: str | Path, *, webp: bool = True) -> Path:
        """Write the next version of a SavedModel for TF Serving, and return its folder."""
        from .serving.export import export

        return export(self, Path(folder), webp=webp)
