"""From a recipe and data to a finished run, pre-training first where the method needs it."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import keras
import numpy as np

from ..backbones import build_backbone
from ..backbones.vit import PATCH, has_patches
from ..classifier import Classifier
from ..data.decoding import decode_file, encode_png
from ..data.episodes import draw_episodes, episode_shortage
from ..data.images import ImageSet
from ..data.preprocessing import Preprocessing
from ..embedding import Embedder
from ..errors import FewShotError, command
from ..evaluation.episodic import accuracies
from ..evaluation.intervals import mean_interval
from ..heads import Head, build_head, head_name
from ..heads.tuning import TuningHead
from ..models import Model, load_model
from ..settings import Settings
from ..storage import staged
from .batches import TrainingData
from .learners import build_learner, check_learner, head_options, learner_class
from .loop import best_epoch, load_checkpoint, run_epochs
from .run_folder import RunFolder, fingerprint

KEPT_SHOTS = 5
log = logging.getLogger(__name__)


def train(
    settings: Settings,
    domains: Sequence[ImageSet],
    out: Path,
    *,
    validation: ImageSet | None = None,
    init: Model | None = None,
    support_from: ImageSet | None = None,
    resume: bool = False,
    overwrite: bool = False,
) -> Path:
    """Train on checked image sets. `init` takes the place of `settings.pretrain`.

    The run keeps a few images of each class of `support_from`, else of `validation`, else of
    the first domain, so that it can predict at once.
    """
    if init is not None:
        settings = replace(settings, pretrain=None)
        if overwrite and Path(init.name).resolve().is_relative_to(out.resolve()):
            raise FewShotError(f"--overwrite would delete {init.name}: choose another --out")
    kept = support_from or validation or domains[0]
    for stage in filter(None, (settings, settings.pretrain)):
        _check(stage, domains, validation)
        if overwrite or settings.pretrain:  # what building refuses must not cost a run
            build_learner(stage, starting_model(stage, init, out), classes=2, total_steps=1)
    model = starting_model(settings, init, out)
    _check_head(model, settings, init, kept)
    settings = _with_whole_patches(settings, model)
    identity = {
        "settings": asdict(settings),
        "data": [fingerprint(domain) for domain in domains],
        "validation": validation and fingerprint(validation),
        "init": init and init.backbone_digest(),
    }
    run = RunFolder(out)
    with run.opened(identity, resume=resume, overwrite=overwrite):
        if run.model.is_dir():
            log.info("%s has already finished", out)
            return out
        if settings.pretrain:
            log.info("First pre-training; %d epochs of episodes follow it", settings.epochs)
            first = train(
                settings.pretrain,
                domains,
                out / "pretrain",
                validation=validation,
                support_from=support_from,
                resume=True,
            )
            model = starting_model(settings, load_model(first), out)
        _optimise(model, settings, domains, validation, run)
        trained_on = [domain.name for domain in domains]
        model = replace(model, about={**model.about, "trained_on": trained_on})
        _publish(model, kept, run)
    return out


def _check(settings: Settings, domains: Sequence[ImageSet], validation: ImageSet | None) -> None:
    check_learner(settings, len(domains))
    if settings.pretrain and settings.pretrain.backbone != settings.backbone:
        raise FewShotError("both stages need the same backbone: set it with --backbone alone")
    episode = (settings.ways, settings.shots, settings.queries)
    for domain in domains:
        if len(domain.classes) < 2:
            raise FewShotError(f"{domain.name} has one class: training needs at least two")
        if learner_class(settings).episodic and (shortage := episode_shortage(domain, *episode)):
            raise FewShotError(
                f"{shortage}; a few images of each class need no training, only "
                f"`{command('fit', domain.name, '--out', 'classifier')}`"
            )
    if validation and (shortage := episode_shortage(validation, *episode)):
        raise FewShotError(f"{shortage}; choose another --val, or leave it out")


def _check_head(model: Model, settings: Settings, init: Model | None, kept: ImageSet) -> None:
    head = model.head()
    if len(kept.classes) < getattr(head, "ways", 0):
        raise FewShotError(f"{kept.name} has fewer than {head.ways} classes: lower --ways")
    if head.needs_training and not settings.epochs and not _inherits(head, init):
        raise FewShotError(f"the {head_name(head)} head would stay untrained: raise --epochs")
    if head.needs_training and init and init.trained_head and not _inherits(head, init):
        log.info("The %s head starts from random weights", head_name(head))


def _with_whole_patches(settings: Settings, model: Model) -> Settings:
    """A transformer would not see what is left over of a local crop."""
    crops, size = settings.local_crops, settings.image_size
    if crops is None or not has_patches(model.backbone):
        return settings
    side = PATCH * max(1, round(size * crops.scale / PATCH))
    return replace(settings, local_crops=replace(crops, scale=side / size))


def starting_model(settings: Settings, init: Model | None, out: str | Path) -> Model:
    """The run's model in float32, before training."""
    if init and init.backbone_name != settings.backbone:
        raise FewShotError(
            f"{init.name} is a {init.backbone_name}, not a {settings.backbone}: "
            "leave out --backbone, or choose another --init"
        )
    keras.utils.set_random_seed(settings.seed)
    backbone = build_backbone(settings.backbone)
    preprocessing = replace(
        init.preprocessing if init else Preprocessing(settings.image_size),
        size=settings.image_size,
        interpolation=settings.interpolation,
        margin=settings.margin,
    )
    name = settings.head["name"]
    head = build_head(name, backbone, settings.image_size, **head_options(settings))
    head.require_ways(settings.ways)
    if init:
        backbone.set_weights(init.backbone.get_weights())
        if init.trained_head and _inherits(head, init):
            head.set_weights(init.trained_head.get_weights())
    default = settings.test_head or name
    about = init.about if init else {}
    model = Model(str(out), settings.backbone, backbone, preprocessing, default, head, about)
    model.head()  # an unknown test head is refused now, not after training
    return model


def _inherits(head: Head, init: Model | None) -> bool:
    """Whether the weights of the initial model's head fit this one."""
    earlier = init.trained_head if init else None
    if earlier is None or type(earlier) is not type(head):
        return False
    return [w.shape for w in earlier.weights] == [w.shape for w in head.weights]


def _optimise(
    model: Model,
    settings: Settings,
    domains: Sequence[ImageSet],
    validation: ImageSet | None,
    run: RunFolder,
) -> None:
    """Leave the selected epoch's weights in `model`."""
    data = TrainingData(domains, settings, model.preprocessing)
    steps = data.steps_per_epoch(learner_class(settings).episodic)
    learner = build_learner(settings, model, data.class_count, steps * settings.epochs)

    def validate() -> dict[str, float]:
        if validation is None:
            return {}
        learner.copy_into(model)
        accuracy, ci95 = mean_interval(validation_accuracies(model, settings, validation))
        return {"val_accuracy": accuracy, "val_ci95": ci95}

    history = run_epochs(learner, data, settings, steps, run, validate)
    if settings.select == "best" and (best := best_epoch(history)) != len(history):
        log.info("Keeping epoch %d, the best on the validation data", best)
        load_checkpoint(learner, run, best)
    learner.copy_into(model)


def validation_accuracies(model: Model, s: Settings, validation: ImageSet) -> np.ndarray:
    head = model.head()
    drawn = draw_episodes(validation, s.ways, s.shots, s.queries, s.validation_episodes, s.seed)
    embedder = Embedder(model, head.feature, crop=True)
    return accuracies(head, embedder, validation, {s.shots: drawn}, cache=False)[s.shots]


def _publish(model: Model, images: ImageSet, run: RunFolder) -> None:
    head = model.head()
    if head.uses_other_queries or isinstance(head, TuningHead):  # classes would change it
        with staged(run.model) as draft:
            model.write(draft)
        return
    groups = images.members()[: getattr(head, "ways", None)]
    kept = images.subset(np.concatenate([members[:KEPT_SHOTS] for members in groups]))
    Classifier(model, kept, cache=False).save(run.model)


def write_examples(images: ImageSet, run: Path) -> list[Path]:
    """Write each class's last image, which the run did not keep, as something to explain."""
    paths = [run / "examples" / f"{name}.png" for name in images.classes]
    for path, members in zip(paths, images.members(), strict=True):
        with staged(path) as draft:
            draft.write_bytes(encode_png(decode_file(images.files[members[-1]])))
    return paths
