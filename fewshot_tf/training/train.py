"""From a recipe and data to a finished run, pre-training first where the method needs it."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import keras
import numpy as np

from ..backbones import build_backbone
from ..classifier import Classifier
from ..data.decoding import decode_file, encode_png
from ..data.episodes import draw_episodes, episode_shortage
from ..data.images import ImageSet
from ..data.preprocessing import Preprocessing
from ..embedding import Embedder
from ..errors import FewShotError, command
from ..evaluation.episodic import accuracies
from ..evaluation.intervals import mean_interval
from ..heads import build_head, head_name
from ..heads.tuning import TuningHead
from ..models import Model, load_model
from ..options import options_of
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
    for stage in filter(None, (settings, settings.pretrain)):
        _check(stage, domains, validation)
    model = starting_model(settings, init, out)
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
        _publish(model, support_from or validation or domains[0], run)
    return out


def _check(settings: Settings, domains: Sequence[ImageSet], validation: ImageSet | None) -> None:
    check_learner(settings, len(domains))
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
    if init:
        backbone.set_weights(init.backbone.get_weights())
        earlier = init.trained_head
        if earlier and _same_kind(earlier, head):
            head.set_weights(earlier.get_weights())
    default = settings.test_head or name
    about = init.about if init else {}
    model = Model(str(out), settings.backbone, backbone, preprocessing, default, head, about)
    model.head()  # an unknown test head is refused now, not after training
    return model


def _same_kind(*heads: keras.Layer) -> bool:
    first, second = ((head_name(h), options_of(h), h.feature_shape) for h in heads)
    return first == second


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
