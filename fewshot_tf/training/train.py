"""From a recipe and data to a finished run, pre-training first where the method needs it."""

import json
import logging
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from ..backbones.vit import PATCH, has_patches
from ..data.episodes import draw_episodes
from ..data.images import ImageSet
from ..embedding import Embedder
from ..errors import FewShotError
from ..evaluation.episodic import accuracies
from ..evaluation.intervals import mean_interval
from ..models import Model, load_model
from ..settings import Settings
from .batches import TrainingData
from .checkpoints import load_checkpoint
from .hardware import quickest_precision, require_memory
from .learner import Learner, Steps
from .learners import build_learner, learner_class
from .loop import best_epoch, run_epochs
from .publishing import publish
from .run_folder import RunFolder, fingerprint
from .start import check_head, check_stage, starting_model
from .team import Team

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
    strategy: tf.distribute.Strategy | None = None,
) -> Path | None:
    """Train on checked image sets. `init` takes the place of `settings.pretrain`.

    The run keeps a few images of each class of `support_from`, else of `validation`, else of
    the first domain, so that it can predict at once. Under a `strategy` with several workers
    only the chief reads and writes `out`, and the others return None.
    """
    team, run = Team(strategy), RunFolder(out)
    if init is not None:
        settings = replace(settings, pretrain=None)
        if overwrite and Path(init.name).resolve().is_relative_to(out.resolve()):
            raise FewShotError(f"--overwrite would delete {init.name}: choose another --out")
    kept = support_from or validation or domains[0]
    for stage in _stages(settings):
        check_stage(stage, domains, validation, team.size)
        if overwrite or settings.pretrain:  # what building refuses must not cost a run
            build_learner(stage, starting_model(stage, init, out), classes=2, total_steps=1)
    model = starting_model(settings, init, out)
    check_head(model, settings, init, kept)
    settings = _with_whole_patches(settings, model)
    with team.plain_errors():
        settings = _with_precision(settings, team, run if resume else None)
        for stage in _stages(settings):
            episodic, images = learner_class(stage).episodic, sum(map(len, domains))
            require_memory(stage, model.backbone, episodic, images)
        job = Job(domains, validation, kept, team)
        if team.is_chief:
            _lead(job, settings, init, run, resume, overwrite)
            team.from_chief([0, 0])
            return out
        _follow(job, settings, init)
    return None


@dataclass(frozen=True)
class Job:
    """What both stages of a run share."""

    domains: Sequence[ImageSet]
    validation: ImageSet | None
    kept: ImageSet
    team: Team

    def identity(self, settings: Settings) -> dict[str, Any]:
        data = [fingerprint(domain) for domain in self.domains]
        return {"settings": asdict(settings), "data": data, "replicas": self.team.size}

    def key(self, settings: Settings) -> int:
        """By which workers know that they mean the same stage. Never 0."""
        return 1 + zlib.crc32(json.dumps(self.identity(settings), sort_keys=True).encode())

    def prepared(self, settings: Settings, model: Model, done: int) -> tuple[Learner, Steps, int]:
        """The learner, its steps after `done` epochs, and how many make an epoch."""
        data = TrainingData(self.domains, settings, model.preprocessing, self.team.size)
        steps = data.steps_per_epoch(learner_class(settings).episodic)
        with self.team.scope():
            learner = build_learner(settings, model, data.class_count, steps * settings.epochs)
        return learner, self.team.steps(learner, data, done * steps), steps


def _stages(settings: Settings) -> list[Settings]:
    return [stage for stage in (settings, settings.pretrain) if stage]


def _lead(
    job: Job, settings: Settings, init: Model | None, run: RunFolder, resume: bool, overwrite: bool
) -> None:
    identity = job.identity(settings) | {
        "validation": job.validation and fingerprint(job.validation),
        "init": init and init.backbone_digest(),
    }
    with run.opened(identity, resume=resume, overwrite=overwrite):
        if run.model.is_dir():
            log.info("%s has already finished", run.path)
            return
        if settings.pretrain:
            log.info("First pre-training; %d epochs of episodes follow it", settings.epochs)
            first = RunFolder(run.path / "pretrain")
            _lead(job, settings.pretrain, None, first, resume=True, overwrite=False)
            init = load_model(first.path)
        model = starting_model(settings, init, run.path)
        _optimise(job, model, settings, run)
        trained_on = [domain.name for domain in job.domains]
        publish(replace(model, about={**model.about, "trained_on": trained_on}), job.kept, run)


def _follow(job: Job, settings: Settings, init: Model | None) -> None:
    """Take the steps that the chief announces, from its weights."""
    stages = {job.key(stage): stage for stage in _stages(settings)}
    while True:
        key, done = map(int, job.team.from_chief([0, 0]))
        if not key:
            return
        if key not in stages:
            raise FewShotError("the chief has other settings or data: give all workers the same")
        log.info("Training with the chief, from epoch %d", done + 1)
        _, training, _ = job.prepared(stages[key], starting_model(stages[key], init, ""), done)
        for _ in training:
            pass


def _with_precision(settings: Settings, team: Team, resumed: RunFolder | None) -> Settings:
    """`auto` is decided once for a run, by the chief's hardware."""
    stored = resumed.precision() if resumed and team.is_chief else None
    [half] = team.from_chief([(stored or quickest_precision()) == "bfloat16"])

    def decided(stage: Settings) -> Settings:
        chosen = replace(stage, precision="bfloat16" if half else "float32")
        return chosen if stage.precision == "auto" else stage

    return replace(decided(settings), pretrain=settings.pretrain and decided(settings.pretrain))


def _with_whole_patches(settings: Settings, model: Model) -> Settings:
    """A transformer would not see what is left over of a local crop."""
    crops, size = settings.local_crops, settings.image_size
    if crops is None or not has_patches(model.backbone):
        return settings
    side = PATCH * max(1, round(size * crops.scale / PATCH))
    return replace(settings, local_crops=replace(crops, scale=side / size))


def _optimise(job: Job, model: Model, settings: Settings, run: RunFolder) -> None:
    """Leave the selected epoch's weights in `model`."""
    job.team.from_chief([job.key(settings), done := len(run.read_history())])
    learner, training, steps = job.prepared(settings, model, done)

    def validate() -> dict[str, float]:
        if job.validation is None:
            return {}
        learner.copy_into(model)
        accuracy, ci95 = mean_interval(validation_accuracies(model, settings, job.validation))
        return {"val_accuracy": accuracy, "val_ci95": ci95}

    history = run_epochs(learner, training, settings, steps, run, validate)
    if settings.select == "best" and (best := best_epoch(history)) != len(history):
        log.info("Keeping epoch %d, the best on the validation data", best)
        load_checkpoint(learner, run.checkpoint(best))
    learner.copy_into(model)


def validation_accuracies(model: Model, s: Settings, validation: ImageSet) -> np.ndarray:
    head = model.head()
    drawn = draw_episodes(validation, s.ways, s.shots, s.queries, s.validation_episodes, s.seed)
    embedder = Embedder(model, head.feature, crop=True)
    return accuracies(head, embedder, validation, {s.shots: drawn}, cache=False)[s.shots]
