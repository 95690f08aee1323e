"""From a recipe's settings to a compiled learner."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras

from ..backbones import build_backbone
from ..errors import FewShotError, require_known
from ..heads import HEADS, build_head
from ..heads.tuning import TuningHead
from ..models import Model
from ..options import option_names, require_options
from ..processor import has_gpu
from ..settings import Settings
from .afa import AFA
from .ata import ATA
from .episodic import Episodic
from .feature_wise import FeatureWise
from .guided import Guided, require_guidable
from .ldp import LDP
from .learner import Learner
from .lft import LFT
from .maml import MetaLearner
from .optimizers import build_optimizer
from .supervised import Supervised

LEARNERS: dict[str, type[Learner]] = {
    "afa": AFA,
    "ata": ATA,
    "episodic": Episodic,
    "ft": FeatureWise,
    "ldp": LDP,
    "lft": LFT,
    "maml": MetaLearner,
    "supervised": Supervised,
}
AMOUNTS = ("backbone_rate", "plain_weight", "guided_weight", "noisy_momentum", "theta_rate")


def _options(section: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in section.items() if key != "name"}


def learner_class(settings: Settings) -> type[Learner]:
    require_known("learner", settings.learner["name"], LEARNERS)
    kind = LEARNERS[settings.learner["name"]]
    return Guided if settings.lrp and kind is Episodic else kind


def learner_options(settings: Settings) -> dict[str, Any]:
    """The recipe's options, and those of the run's settings that this learner takes."""
    from_run = {
        "weight_decay": settings.optimizer.weight_decay,
        "lrp": settings.lrp,
        "engine": settings.engine,
    }
    accepted = option_names(learner_class(settings)) & from_run.keys()
    return {key: from_run[key] for key in accepted} | _options(settings.learner)


def head_options(settings: Settings) -> dict[str, Any]:
    """The recipe's options, and those of the run's settings that this head takes."""
    require_known("head", settings.head["name"], HEADS)
    accepted = option_names(HEADS[settings.head["name"]])
    if settings.protocol == "paper" and "protocol" not in accepted:
        raise FewShotError(
            f"the {settings.head['name']} head has no batch mode to switch on: "
            "leave out --protocol paper"
        )
    from_run = {"ways": settings.ways, "protocol": settings.protocol}
    return {key: from_run[key] for key in accepted & from_run.keys()} | _options(settings.head)


def check_learner(settings: Settings, domains: int) -> None:
    kind = learner_class(settings)
    require_options("learner option", _options(settings.learner), kind)
    for name in AMOUNTS:
        value = settings.learner.get(name)
        if value is not None and not (type(value) in (int, float) and value >= 0):
            raise FewShotError(f"learner.{name} must be a number of at least 0, not {value!r}")
    require_known("head", head := settings.head["name"], HEADS)
    if issubclass(HEADS[head], TuningHead) and issubclass(kind, Episodic):
        raise FewShotError(f"the {head} head changes the backbone: train the {head} recipe")
    if settings.lrp:
        require_guidable(head, HEADS[head])
        if not issubclass(kind, Guided):
            raise FewShotError(
                f"the {settings.learner['name']} learner has no guided form: leave out --lrp"
            )
    elif settings.engine != "native":
        raise FewShotError(f"--engine {settings.engine} only computes relevance: add --lrp")
    kind.check(settings, domains)


@contextmanager
def _precision(name: str) -> Iterator[None]:
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy("mixed_bfloat16" if name == "bfloat16" else "float32")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def build_learner(settings: Settings, start: Model, classes: int, total_steps: int) -> Learner:
    """A learner with copies of the weights of `start`. Only its backbone is ever in bfloat16."""
    with _precision(settings.precision):
        backbone = build_backbone(start.backbone_name)
    backbone.set_weights(start.backbone.get_weights())
    head = build_head(
        settings.head["name"], backbone, settings.image_size, **head_options(settings)
    )
    if start.trained_head:
        head.set_weights(start.trained_head.get_weights())
    learner = learner_class(settings)(backbone, head, classes, **learner_options(settings))
    compiled = learner.suits_xla and has_gpu()
    learner.compile(build_optimizer(settings.optimizer, total_steps), jit_compile=compiled)
    learner.optimizer.build(learner.trainable_variables)
    return learner
