"""What earlier releases stored. Add a folder to tests/stored for each format, and change none."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from commands import refusal, succeeds
from safetensors.numpy import load_file

from fewshot_tf import Classifier
from fewshot_tf.storage import FORMAT

STORED = Path(__file__).with_name("stored")


@pytest.fixture(params=range(1, FORMAT + 1))
def expected(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / str(request.param), tmp_path / "copy"))
    return json.loads(Path("expected.json").read_bytes())


@pytest.mark.parametrize("model", ["run", "classifier"])
def test_a_stored_model_gives_its_old_answer_with_its_support_images(expected, model):
    explanation = Classifier.load(model).explain("query.png")
    found, wanted = explanation.prediction.probabilities, expected["probabilities"][model]
    assert list(found) == list(wanted)
    np.testing.assert_allclose(*(np.log(list(p.values())) for p in (found, wanted)), 1e-2, 1e-4)
    assert len(explanation.classes[0].examples) == 3


def test_a_stored_checkpoint_resumes(expected):
    weights = load_file("run/model/weights.safetensors")
    shutil.rmtree("run/model")
    assert "after epoch 1" in succeeds(*expected["train"].split()).err
    np.testing.assert_equal(load_file("run/model/weights.safetensors"), weights)


def test_a_newer_run_is_neither_resumed_nor_overwritten(expected):
    manifest = Path("run/run.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": FORMAT + 1}))
    for option in ("--resume", "--overwrite"):
        assert "upgrade fewshot-tf" in refusal(*expected["train"].split()[:-1], option)


def test_a_strangers_manifest_names_no_code_and_no_other_file(expected):
    manifest = Path("classifier/model.json")
    original = json.loads(manifest.read_bytes())
    for change in ({"backbone": "os.system"}, {"trained_head": {"name": "os.system"}}):
        manifest.write_text(json.dumps(original | change))
        assert "unknown" in refusal("predict", "query.png", "--model", "classifier")
    original["support"]["images"][0]["name"] = "../../outside.png"
    manifest.write_text(json.dumps(original))
    before = set(Path("..").rglob("*"))
    Classifier.load("classifier").save("again")
    assert all("again" in path.parts for path in set(Path("..").rglob("*")) - before)
