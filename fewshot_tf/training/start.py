"""The model that a run starts from, and what is refused before it does."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import keras

from ..backbones import build_backbone
from ..data.episodes import episode_shortage
from ..data.images import ImageSet
from ..data.preprocessing import Preprocessing
from ..errors import FewShotError, command
from ..heads import Head, build_head, head_name
from ..models import Model
from ..settings import Settings
from .learners import check_learner, head_options, learner_class

log = logging.getLogger(__name__)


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


def check_stage(
    settings: Settings, domains: Sequence[ImageSet], validation: ImageSet | None, replicas: int
) -> None:
    if replicas > 1 and settings.engine != "native":
        raise FewShotError(f"--engine {settings.engine} works on one device: use --engine native")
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


def check_head(model: Model, settings: Settings, init: Model | None, kept: ImageSet) -> None:
    head = model.head()
    if len(kept.classes) < getattr(head, "ways", 0):
        raise FewShotError(f"{kept.name} has fewer than {head.ways} classes: lower --ways")
    if head.needs_training and not settings.epochs and not _inherits(head, init):
        raise FewShotError(f"the {head_name(head)} head would stay untrained: raise --epochs")
    if head.needs_training and init and init.trained_head and not _inherits(head, init):
        log.info("The %s head starts from random weights", head_name(head))
