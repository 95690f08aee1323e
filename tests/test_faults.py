"""Whatever goes wrong, earlier results survive and the cause is named."""

import json
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from commands import fstf, refusal, succeeds
from PIL import Image
from serving_helpers import small_classifier
from shapes import write_classes

from fewshot_tf import Classifier
from fewshot_tf.embedding import Embedder
from fewshot_tf.training.episodic import Episodic

FSTF = Path(sys.executable).with_name("fstf")
EPISODE = ["--ways", "2", "--shots", "2", "--queries", "2", "--episodes", "3", "--epochs", "2"]
TRAIN = ["train", "protonet", *EPISODE, "--data", "photos", "--out", "run"]


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_classes(tmp_path / "photos", "abc", 5)


def test_kills_interrupts_a_full_disk_and_a_shared_folder_damage_nothing(tmp_path):
    line = [sys.executable, Path(__file__).with_name("mishaps.py"), tmp_path / "trials", "1"]
    done = subprocess.run(line, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-3000:]
    assert sum(json.loads(done.stdout).values()) >= 6


def test_what_a_kill_leaves_before_the_first_file_does_not_block_the_run(tmp_path):
    (tmp_path / "run/.fstf-x1y2").mkdir(parents=True)
    (tmp_path / "run/.fstf-lock").touch()
    succeeds(*TRAIN, "--image-size", 32, "--epochs", 0, "--resume")


def test_a_wild_learning_rate_never_stores_weights_that_give_no_answer(tmp_path):
    outcome = fstf(*TRAIN, "--image-size", 32, "--set", "optimizer.learning_rate=1e6")
    assert outcome.code == 1 and "diverged" in outcome.err, outcome.err
    assert not (tmp_path / "run/model").exists()


@pytest.mark.parametrize("head", ["auto", "logreg", "proto"])
def test_a_class_of_black_images_is_learnt_and_explained(head, photos):
    (photos / "night").mkdir()
    for side in (20, 21, 22):
        Image.new("RGB", (side, side)).save(photos / "night" / f"{side}.png")
    classifier = Classifier.fit(photos, model="lrp-can-conv4", head=head)
    explanation = classifier.explain(Image.new("RGB", (30, 30)))
    assert explanation.prediction.label == "night"
    assert np.isfinite(explanation.relevance).all() and classifier.review().accuracy == 100


def test_a_cache_that_cannot_be_written_changes_no_answer(photos, monkeypatch):
    model = small_classifier("proto").model
    expected = Classifier.fit(photos, model=model).features
    monkeypatch.setenv("FSTF_CACHE", str(photos / "a/0.png/cache"))  # not even root can make it
    np.testing.assert_array_equal(Classifier.fit(photos, model=model).features, expected)


def test_a_step_beyond_the_machines_memory_is_refused_at_once(tmp_path):
    words = ("--image-size", 4096, "--set", "episodes_per_step=1000")
    assert "--set episodes_per_step=N or --image-size" in refusal(*TRAIN[:-2], *words)
    assert not (tmp_path / "runs").exists()


def test_a_cap_on_memory_counts_as_the_machines():
    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30,) * 2)

    line = [FSTF, *TRAIN, "--image-size", "2048", "--precision", "float32"]
    done = subprocess.run(line, preexec_fn=limit, capture_output=True, text=True, timeout=300)
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    assert "lower --queries, --shots, --ways or --image-size" in done.stderr


def test_a_failed_allocation_names_what_shrinks_an_episode(monkeypatch):
    def greedy(self, batch):
        return {"loss": tf.reduce_sum(tf.random.stateless_normal((2**24, 2**24), batch["seed"]))}

    monkeypatch.setattr(Episodic, "train_step", greedy)
    assert "ran out of memory: lower --queries" in refusal(*TRAIN, "--image-size", 32)


def test_a_failed_allocation_in_evaluation_names_the_options_too(monkeypatch):
    monkeypatch.setattr(Embedder, "embed", lambda *_, **__: np.empty(2**60, np.uint8))
    message = refusal("eval", "--model", "ldpnet-resnet10", "--data", "digits")
    assert "out of memory" in message and "--image-size, --queries" in message


def test_a_distant_class_does_not_turn_the_others_images_into_copies():
    random = np.random.default_rng(0)
    classifier = small_classifier("auto")
    features = 1 + 0.05 * random.normal(size=(1, 9, *classifier.embedder.shape))
    features[0, 8] *= -1
    labels = tf.one_hot([[0] * 4 + [1] * 4 + [2]], 3)
    np.testing.assert_array_equal(
        classifier.head.adapt(np.float32(features), labels)["labels"], labels
    )
