"""What is published, and what is refused."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from serving_helpers import small_classifier

from fewshot_tf import FewShotError
from fewshot_tf.backbones import BACKBONES
from fewshot_tf.serving import verification
from fewshot_tf.serving.versions import GRAPH, publish, require_version_folder

HEAD_FOR = {
    "conv4": "gnn",
    "conv4-relation": "relationnet",
    "resnet12": "can",
    "resnet18": "logreg",
    "resnet50": "proto",
    "dinov2-small": "proto",
}
EVERY_KIND = {(HEAD_FOR.get(name, "auto"), name) for name in BACKBONES}
ALWAYS = ("gnn", "conv4")


@pytest.mark.parametrize(("head", "backbone"), sorted(EVERY_KIND))
def test_every_backbone_exports(head, backbone, tmp_path):
    if (head, backbone) != ALWAYS and not os.environ.get("FSTF_TEST_EVERY_EXPORT"):
        pytest.skip("takes minutes: set FSTF_TEST_EVERY_EXPORT=1")
    version = small_classifier(head, backbone, size=84).export(tmp_path)  # compares its answers
    signatures = verification.read_graph(version).signature_def
    assert ("episode" in signatures) == (head in ("auto", "logreg", "proto"))
    assert ("unfamiliar" in signatures["serving_default"].outputs) == (head == "auto")


def write(draft):
    draft.mkdir()
    (draft / GRAPH).touch()


def test_simultaneous_exports_take_different_numbers(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        published = list(pool.map(lambda _: publish(tmp_path, write), range(24)))
    assert sorted(int(path.name) for path in published) == list(range(1, 25))
    assert set(tmp_path.iterdir()) == set(published)


def test_a_failed_check_publishes_nothing(tmp_path):
    def write_wrong(draft):
        write(draft)
        verification.require_same("a", {"probabilities": np.array([0.5])}, {"probabilities": 0.502})

    with pytest.raises(FewShotError, match="nothing was published"):
        publish(tmp_path, write_wrong)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["probabilities", "relevance"])
def test_answers_that_are_not_numbers_fail_the_check(name):
    with pytest.raises(FewShotError):
        verification.require_same("a", {name: np.array([np.nan])}, {name: np.ones(1)})


@pytest.mark.parametrize("entry", ["model.json", GRAPH, "2/photo.jpg"])
def test_other_folders_are_not_written_to(tmp_path, entry):
    (tmp_path / entry).parent.mkdir(exist_ok=True)
    (tmp_path / entry).touch()
    for out in (tmp_path, tmp_path / entry):
        with pytest.raises(FewShotError):
            require_version_folder(out)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda x: tf.numpy_function(np.sqrt, [x], tf.float32), "needs PyFunc"),
        (tf.function(tf.sqrt, jit_compile=True), "needs XLA"),
        (lambda x: tf.cast(x, tf.bfloat16), "half precision"),
    ],
)
def test_what_a_server_cannot_run_is_refused_by_name(tmp_path, step, message):
    signature = tf.function(lambda x: step(x), [tf.TensorSpec([None])], autograph=False)
    tf.saved_model.save(tf.Module(), tmp_path, signature)
    with pytest.raises(FewShotError, match=f"^the odd head .*{message}"):
        verification.require_portable(verification.read_graph(tmp_path), "the odd head")
