"""The epochs of one run: steps, validation, checkpoints and resuming."""

import logging
import time
from collections.abc import Callable
from datetime import timedelta

import numpy as np
import tensorflow as tf

from .. import progress
from ..errors import FewShotError
from ..explain.innvestigate.process import WORKER
from ..locations import RUN_MANIFEST
from ..settings import Settings
from ..tf_files import plain_write_errors
from .checkpoints import load_checkpoint, save_checkpoint
from .curves import draw_curves
from .learner import Learner, Steps
from .run_folder import History, RunFolder

STEPS_BEFORE_ESTIMATE = 5
WILD_LOSS = 1e8  # batch normalisation can keep a ruined network finite
log = logging.getLogger(__name__)


def best_epoch(history: History) -> int:
    """The earliest with the highest validation accuracy; without validation, the last."""
    if history and "val_accuracy" in history[0]:
        return int(max(history, key=lambda row: row["val_accuracy"])["epoch"])
    return len(history)


def run_epochs(
    learner: Learner,
    training: Steps,
    settings: Settings,
    steps: int,
    run: RunFolder,
    validate: Callable[[], dict[str, float]],
) -> History:
    """Train from the last finished epoch to the end, `steps` to an epoch."""
    history = run.read_history()
    if done := len(history):
        load_checkpoint(learner, run.checkpoint(done))
        log.info("Resuming %s after epoch %d", run.path, done)
    if done >= settings.epochs:
        return history
    with plain_write_errors(run.path):
        board = tf.summary.create_file_writer(str(run.path / "logs"))
    remaining = (settings.epochs - done) * steps
    clock: list[float] = []
    with progress.task(f"Training {run.path}", remaining) as advance, WORKER.plain_errors():
        for epoch in range(done + 1, settings.epochs + 1):
            started = time.perf_counter()
            for _ in range(steps):
                logs = next(training)
                if not abs(logs["loss"]) < WILD_LOSS:
                    raise _diverged(run, epoch)
                advance(1)
                _announce_total(clock, remaining)
            if not all(np.isfinite(variable.numpy()).all() for variable in learner.weights):
                raise _diverged(run, epoch)
            row = {name: logs[name] for name in learner.logged} | validate()
            history.append(
                {"epoch": epoch, **row, "seconds": round(time.perf_counter() - started, 2)}
            )
            save_checkpoint(learner, run.checkpoint(epoch))
            run.write_history(history)
            run.keep_checkpoints({epoch - 1, epoch, best_epoch(history)})
            draw_curves(history, run.path / "curves.png")
            with plain_write_errors(run.path), board.as_default(step=epoch):
                for name, value in row.items():
                    tf.summary.scalar(name, value)
                board.flush()
            figures = ", ".join(f"{name} {value:.4g}" for name, value in row.items())
            log.info("Epoch %d/%d: %s", epoch, settings.epochs, figures)
    board.close()
    return history


def _announce_total(clock: list[float], steps: int) -> None:
    """Once, after the first few steps. The very first is left out: it compiles."""
    if len(clock) < STEPS_BEFORE_ESTIMATE:
        clock.append(time.perf_counter())
        if len(clock) == STEPS_BEFORE_ESTIMATE:
            seconds = (clock[-1] - clock[0]) / (len(clock) - 1) * steps
            log.info("These %d steps will take about %s", steps, timedelta(seconds=round(seconds)))


def _diverged(run: RunFolder, epoch: int) -> FewShotError:
    stage = "pretrain." if (run.path.parent / RUN_MANIFEST).is_file() else ""
    kept = (
        f"{run.checkpoint(epoch - 1)} is the last good checkpoint"
        if epoch > 1
        else "nothing was saved"
    )
    return FewShotError(
        f"training diverged in epoch {epoch} (the loss or the weights exploded), and {kept}: "
        f"start again with --overwrite and a lower --set {stage}optimizer.learning_rate=RATE"
    )
