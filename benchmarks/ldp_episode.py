"""One LDP-net episode at the paper's size, data loading included.

Usage: ldp_episode.py CLASSES.zip
"""

import sys
import tempfile
import time
import zipfile
from collections.abc import Callable

from harness import main, measure, remark, report

WARM_UP, EPISODES = 2, 4


def mean_seconds(episode: Callable[[], object]) -> dict:
    """The mean of a stretch, so that data prepared in the background is paid for."""
    for _ in range(WARM_UP):
        episode()
    started = time.perf_counter()
    for _ in range(EPISODES):
        episode()
    return {"seconds": (time.perf_counter() - started) / EPISODES}


def ours(folder: str, precision: str) -> dict:
    from fewshot_tf import zoo
    from fewshot_tf.data.sources import open_image_set
    from fewshot_tf.training.batches import TrainingData
    from fewshot_tf.training.learners import build_learner
    from fewshot_tf.training.start import starting_model

    import tensorflow as tf  # isort: skip (after the package, which turns oneDNN on)

    settings = zoo.resolve_recipe("ldpnet", {"precision": precision})
    model = starting_model(settings, None, "benchmark")
    data = TrainingData([open_image_set(folder)], settings, model.preprocessing)
    learner = build_learner(settings, model, data.class_count, WARM_UP + EPISODES)
    batches, step = iter(learner.batches(data)), tf.function(learner.train_step)
    return mean_seconds(lambda: float(step(next(batches))["loss"]))


def pytorch(folder: str, precision: str, tuned: bool) -> dict:
    """Tuned means channels-last."""
    import copy
    import random

    import pytorch_peer
    import torch

    layout = torch.channels_last if tuned else torch.contiguous_format
    student = pytorch_peer.resnet10().to(memory_format=layout)
    teacher, optimizer = copy.deepcopy(student), torch.optim.Adam(student.parameters())
    batches, truth = pytorch_peer.loader(folder, True), torch.arange(5).repeat_interleave(15)

    def episode() -> float:
        views, crops = (part.contiguous(memory_format=layout) for part in next(batches))
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16"):
            features = student(views).float().view(5, 20, -1)
            with torch.no_grad():
                local = teacher(crops).float()
        prototypes = features[:, :5].mean(1)
        whole, local = (
            (-((points[:, None] - prototypes) ** 2).sum(-1)).log_softmax(-1)
            for points in (features[:, 5:].flatten(0, 1), local)
        )
        p, q = whole.exp().view(5, 15, 1, 5), local.view(5, 15, 6, 5)
        cross = p[:, random.randrange(15)] * q[:, random.randrange(15)]
        loss = torch.nn.functional.nll_loss(whole, truth)
        loss = loss - (p * q).sum(-1).mean() - 0.15 * cross.sum(-1).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        with torch.no_grad():
            for average, value in zip(teacher.parameters(), student.parameters(), strict=True):
                average.lerp_(value, 0.002)
        return loss.item()

    return mean_seconds(episode)


def hardware() -> dict:
    from fewshot_tf.training.hardware import quickest_precision

    return {"precision": quickest_precision()}


def benchmark() -> None:
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(sys.argv[1]) as archive:
        archive.extractall(folder)
        plain = measure(pytorch, folder=folder, precision="float32", tuned=False)
        for precision in dict.fromkeys(("float32", measure(hardware)["precision"])):
            mine = measure(ours, folder=folder, precision=precision)
            tuned = measure(pytorch, folder=folder, precision=precision, tuned=True)
            work = f"LDP episode, {precision}"
            report(work, mine["seconds"], "plain PyTorch, float32", plain["seconds"])
            report(work, mine["seconds"], f"channels-last PyTorch, {precision}", tuned["seconds"])
            remark(f"{work}: peak memory {mine['peak_gb']:.2f} GB")


if __name__ == "__main__":
    main(benchmark)
