"""Several devices and workers, each in a process of its own, against one process that averages."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from commands import refusal, succeeds
from safetensors.numpy import load_file
from shapes import write_classes

from fewshot_tf import processor, zoo
from fewshot_tf.data.opening import open_data
from fewshot_tf.training import hardware
from fewshot_tf.training.batches import TrainingData
from fewshot_tf.training.checkpoints import load_checkpoint
from fewshot_tf.training.learners import build_learner
from fewshot_tf.training.start import starting_model

FSTF = Path(sys.executable).with_name("fstf")
EPOCHS, RATE, MOMENTUM = 4, 0.0002, 0.9
# SGD, because Adam would hide a sum in place of the mean.
CHANGES = {
    **{"image_size": 32, "ways": 3, "shots": 2, "queries": 2, "epochs": EPOCHS, "episodes": 2},
    **{"optimizer.name": "nesterov", "optimizer.learning_rate": RATE, "precision": "float32"},
    **{"learner.momentum": MOMENTUM, "local_crops.count": 2},
}


def words(data, changes=CHANGES, recipe="ldpnet"):
    settings = [word for key, value in changes.items() for word in ("--set", f"{key}={value}")]
    return ["train", recipe, "--data", str(data), "--init", "none", "--out", "run", *settings]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("data"), "abcd", 8)


def fresh_learner(data):
    settings = zoo.resolve_recipe("ldpnet", CHANGES)
    model = starting_model(settings, None, "")
    stream = TrainingData([open_data(data)], settings, model.preprocessing)
    return build_learner(settings, model, 4, EPOCHS), stream


@pytest.fixture(scope="module")
def averaged(data):
    """The weights at the start and after each epoch's one step, by Nesterov's rule in NumPy."""
    learner, stream = fresh_learner(data)
    student, gradients_of = learner.backbone, tf.function(learner.gradients)
    start, statistics = learner.get_weights(), student.non_trainable_variables
    velocities = [0.0] * len(learner.trainable_variables)
    for batches in zip(*(stream.for_replica(n).episodes(0).take(EPOCHS) for n in (0, 1))):  # noqa: B905
        assert not np.array_equal(*(batch["images"] for batch in batches))
        before, gradients, after = [s.numpy() for s in statistics], [], []
        for batch in batches:
            for statistic, value in zip(statistics, before, strict=True):
                statistic.assign(value)
            gradients.append(gradients_of(batch)[1])
            after.append([s.numpy() for s in statistics])
        for statistic, *values in zip(statistics, *after, strict=True):
            statistic.assign(np.mean(values, 0))
        for i, variable in enumerate(learner.trainable_variables):
            mean = np.mean([each[i] for each in gradients], 0)
            velocities[i] = 0.9 * velocities[i] + mean
            variable.assign(variable.numpy() - RATE * (mean + 0.9 * velocities[i]))
        for slow, quick in zip(learner.teacher.layers, student.layers, strict=True):
            for average, value in zip(slow.weights, quick.weights, strict=True):
                if value.trainable:
                    average.assign(MOMENTUM * average.numpy() + (1 - MOMENTUM) * value.numpy())
    return start, learner.get_weights(), learner


def assert_as_averaged(run, averaged):
    start, expected, learner = averaged
    load_checkpoint(learner, run / "checkpoints" / f"epoch-{EPOCHS:04}.safetensors")
    for first, wanted, found in zip(start, expected, learner.get_weights(), strict=True):
        assert np.linalg.norm(found - wanted) <= 0.02 * np.linalg.norm(wanted - first) + 1e-5
    stored = load_file(run / "model" / "weights.safetensors")["backbone/stem_conv/kernel"]
    np.testing.assert_array_equal(stored, learner.backbone.get_layer("stem_conv").kernel)


def test_two_devices_average_their_episodes(data, averaged, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    subprocess.run([FSTF, *words(data), "--devices", "2"], check=True, timeout=600)
    assert_as_averaged(tmp_path / "run", averaged)
    assert "replicas was 2" in refusal(*words(data), "--resume")


def start_workers(homes, line):
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (a, b)]}
    workers = []
    for index, home in enumerate(homes):
        home.mkdir(exist_ok=True)
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        environment = {**os.environ, "TF_CONFIG": config, "no_grpc_proxy": "127.0.0.1"}
        workers.append(
            subprocess.Popen(
                [FSTF, *line], cwd=home, env=environment, stderr=subprocess.PIPE, text=True
            )
        )
    return workers


def test_two_workers_resume_after_a_kill_and_only_the_chief_writes(data, averaged, tmp_path):
    homes, line = [tmp_path / "chief", tmp_path / "other"], [*words(data), "--resume"]
    workers = start_workers(homes, line)
    try:
        while not (homes[0] / "run/history.csv").exists() and workers[0].poll() is None:
            time.sleep(0.01)
        assert workers[0].poll() is None, workers[0].communicate()[1]
        workers[1].kill()
        message = workers[0].communicate(timeout=300)[1]
        assert workers[0].returncode == 1 and "another worker has stopped" in message, message
        assert "Traceback" not in message and not (homes[0] / "run/model").exists()
        workers = start_workers(homes, line)
        messages = [worker.communicate(timeout=600)[1] for worker in workers]
        assert [worker.returncode for worker in workers] == [0, 0], messages
    finally:
        for worker in workers:
            worker.kill()
    assert "Resuming" in messages[0] and not list(homes[1].iterdir())
    assert_as_averaged(homes[0] / "run", averaged)


def test_the_step_that_a_gpu_would_compile_gives_the_same_loss(data):
    learner, stream = fresh_learner(data)
    batch = next(iter(stream.episodes(0)))
    plain = tf.function(learner.objective)(batch)["loss"]
    with processor.portable():
        compiled = tf.function(learner.train_step, jit_compile=True)(batch)["loss"]
    assert float(compiled) == pytest.approx(float(plain), rel=1e-3)


def test_a_run_keeps_its_precision_on_another_processor(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    line = words(data, {**CHANGES, "precision": "auto", "epochs": 0})
    for features, option, expected in (
        ("avx2 avx512_bf16", "--resume", "bfloat16"),
        ("avx2", "--resume", "bfloat16"),
        ("avx2", "--overwrite", "float32"),
    ):
        monkeypatch.setattr(hardware, "cpu_flags", features.split)
        succeeds(*line, option)
        assert json.loads(Path("run/run.json").read_text())["settings"]["precision"] == expected


@pytest.mark.parametrize("config", ["{", '{"cluster": {"ps": ["127.0.0.1:1"]}}'])
def test_a_faulty_cluster_is_named(config, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TF_CONFIG", config)
    assert "TF_CONFIG" in refusal(*words(data))
