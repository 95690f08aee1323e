import csv
import json
import shutil
import subprocess
import sys
from contextlib import chdir

import numpy as np
import pytest
from commands import fstf, refusal, succeeds
from PIL import Image
from safetensors.numpy import load_file
from shapes import write_classes

from fewshot_tf import FewShotError, zoo
from fewshot_tf.training.run_folder import RunFolder

TINY = ["--image-size", 32, "--ways", 3, "--shots", 2, "--queries", 2, "--episodes", 2]
LDP = [
    *("ldpnet", *TINY, "--epochs", 3, "--set", "validation_episodes=5"),
    *("--set", "pretrain.epochs=1", "--set", "local_crops.count=2"),
]


def weights(run):
    return load_file(run / "model" / "weights.safetensors")


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("data"), "abcd", 8)


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with chdir(home):
        assert succeeds("train", *LDP, "--data", data).out == "runs/ldpnet\n"
    return home / "runs" / "ldpnet"


def test_a_run_holds_its_history_curves_checkpoints_and_pretraining(run):
    with (run / "history.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["epoch"] for row in rows] == ["1", "2", "3"]
    for row in rows:
        parts = [float(row[name]) for name in ("classification", "self_image", "cross_image")]
        assert float(row["loss"]) == pytest.approx(np.dot(parts, [1, 1, 0.15]), rel=1e-4)
    assert np.asarray(Image.open(run / "curves.png")).std() > 5
    assert sorted(path.name[:10] for path in (run / "checkpoints").iterdir()) == [
        "epoch-0002",
        "epoch-0003",
    ]
    assert list(run.glob("logs/events.*"))
    assert json.loads((run / "run.json").read_text())["settings"]["pretrain"]["image_size"] == 32
    first, last = weights(run / "pretrain"), weights(run)
    assert (
        0
        < np.abs(first["backbone/stem_conv/kernel"] - last["backbone/stem_conv/kernel"]).max()
        < 0.01
    )


def test_resuming_an_interrupted_run_gives_the_unbroken_runs_weights(
    run, data, tmp_path, monkeypatch
):
    write = RunFolder.write_history

    def interrupted(self, history):
        if len(history) == 2:  # between an epoch's checkpoint and its row
            raise KeyboardInterrupt
        write(self, history)

    words = [
        "train",
        *LDP,
        "--data",
        data,
        "--init",
        run / "pretrain",
        "--out",
        "broken",
        "--resume",
    ]
    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "write_history", interrupted)
        assert fstf(*words).code == 1
    assert "unfinished" in refusal("predict", data, "--model", "broken")
    assert "after epoch 1" in succeeds(*words).err
    expected, found = weights(run), weights(tmp_path / "broken")
    for name in expected:
        np.testing.assert_array_equal(found[name], expected[name])


def test_a_finished_run_is_kept_from_every_other_command(run, data, tmp_path):
    words = ["train", *LDP, "--out", run]
    before = (run / "model" / "weights.safetensors").read_bytes()
    assert "already finished" in succeeds(*words, "--data", data, "--resume").err
    assert "--overwrite" in refusal(*words, "--data", data)
    assert "seed was 0, and is now 1" in refusal(*words, "--data", data, "--resume", "--seed", 1)
    other = write_classes(tmp_path / "other", "abcd", 8, first=1)
    assert "cannot resume" in refusal(*words, "--data", other, "--resume")
    assert "did not write" in refusal("fit", data, "--model", run, "--out", run, "--overwrite")
    assert "did not write" in refusal("train", *LDP, "--data", data, "--out", other, "--overwrite")
    assert (run / "model" / "weights.safetensors").read_bytes() == before


def test_the_newest_run_predicts_at_once_and_moves_between_folders(run, data, tmp_path):
    with chdir(run.parents[1]):
        here = succeeds("predict", data / "a" / "7.png", "--json")
    assert "runs/ldpnet" in here.err and "a, b, c, d" in here.err and "fstf fit" in here.err
    shutil.copytree(run, tmp_path / "moved", ignore=shutil.ignore_patterns("epoch-*"))
    assert succeeds("predict", data / "a" / "7.png", "--json", "--model", "moved").out == here.out


def test_validation_selects_the_best_epoch(run, data, tmp_path, monkeypatch):
    scores, seen = iter([50.0, 90.0, 60.0, 70.0]), []

    def scripted(model, *_):
        seen.append(model.backbone.get_layer("stem_conv").kernel.numpy())
        return np.array([next(scores)])

    monkeypatch.setattr("fewshot_tf.training.train.validation_accuracies", scripted)
    succeeds(
        *("train", "protonet", *TINY, "--epochs", 4, "--data", data, "--val", data),
        *("--set", "select=best", "--out", "best"),
    )
    np.testing.assert_array_equal(weights(tmp_path / "best")["backbone/stem_conv/kernel"], seen[1])
    assert len(list(tmp_path.glob("best/checkpoints/*"))) == 3


def test_divergence_stops_training_without_a_model(data, tmp_path):
    message = refusal(
        *("train", "pretrain", *TINY, "--data", data, "--out", "wild"),
        *("--set", "optimizer={name: nesterov, learning_rate: 1e30}"),
    )
    assert "diverged" in message and not (tmp_path / "wild" / "model").exists()


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["ldpnte"], "did you mean 'ldpnet'"),
        (["mine.yaml"], "mine.yaml does not exist"),
        (["ldpnet", "--set", "pretrain.epoch=3"], "'pretrain.epoch'"),
        (["ldpnet", "--set", "optimizer.learning_rate=fast"], "must be a number"),
        (["ldpnet", "--set", "augmentation.flip=2"], "at most 1"),
        (["ldpnet", "--set", "learner.momentun=0"], "did you mean 'momentum'"),
        (["ldpnet", "--set", "learner.momentum=high"], "takes a value like 0.998"),
        (["ldpnet", "--ways", 3], "fstf fit"),
        (["ldpnet", "--data", "nowhere"], "nowhere"),
        (["ldpnet", *TINY, "--init", "nothing"], "nothing does not exist"),
        (["ldpnet", *TINY, "--backbone", "resnet11"], "unknown backbone"),
        (["gnn", *TINY, "--set", "head.ways=2"], "tied to 2 classes"),
        (["pretrain", *TINY, "--set", "head.name=can"], "untrained"),
        (["protonet", *TINY, "--set", "head.name=maml"], "the maml recipe"),
        (["protonet", "--set", "head.name=[1]"], "with a name"),
        (["ldpnet", *TINY, "--set", "pretrain.backbone=conv4"], "same backbone"),
        (["ldpnet", *TINY, "--lrp"], "--lrp"),
        (["ldpnet", *TINY, "--protocol", "paper"], "no batch mode"),
    ],
)
def test_bad_training_input_is_named_before_anything_is_written(words, expected, data, tmp_path):
    assert expected in refusal("train", *words, "--data", data)
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("demo", [False, True])
@pytest.mark.parametrize("recipe", zoo.recipe_names())
def test_both_stages_of_every_recipe_agree(recipe, demo):
    settings = zoo.resolve_recipe(recipe, {"seed": 7}, demo=demo)
    for stage in filter(None, (settings, settings.pretrain)):
        assert (stage.seed, stage.backbone, stage.image_size) == (
            7,
            settings.backbone,
            settings.image_size,
        )


def test_a_recipe_file_extends_another_but_not_itself(tmp_path):
    (tmp_path / "mine.yaml").write_bytes(
        "extends: ldpnet\r\noptimizer: {learning_rate: 3e-4}\r\n".encode("utf-8-sig")
    )
    settings = zoo.resolve_recipe("mine.yaml")
    assert (settings.optimizer.learning_rate, settings.local_crops.count) == (3e-4, 6)
    (tmp_path / "loop.yaml").write_text("extends: loop.yaml")
    with pytest.raises(FewShotError, match="extends itself"):
        zoo.resolve_recipe("loop.yaml")


@pytest.mark.parametrize("words", [["--help"], ["zoo"], ["train", "nonesuch"], ["predict"]])
def test_help_and_usage_errors_do_not_load_tensorflow(words):
    script = "import atexit, sys; from fstf.main import main; "
    script += "atexit.register(lambda: print('tensorflow' in sys.modules)); main()"
    done = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True)
    assert done.stdout.endswith("False\n") and "Traceback" not in done.stderr


def test_overwrite_spares_a_run_that_it_could_not_replace(run, data, tmp_path):
    shutil.copytree(run, "old")
    words = ["--data", data, "--out", "old", "--overwrite"]
    vit = ["--backbone", "dinov2-small", "--image-size", 28, "--set", "head.name=gnn"]
    assert "convolutional" in refusal("train", "ft", *TINY, *vit, "--init", "none", *words)
    assert "would delete" in refusal("train", *LDP, "--init", "old/pretrain", *words)
    (tmp_path / "old/pretrain/model/support/mine.jpg").touch()
    assert "support/mine.jpg" in refusal("train", *LDP, *words)
    assert weights(tmp_path / "old").keys() == weights(run).keys()


def test_a_head_is_inherited_whatever_its_weightless_options_and_never_left_random(data, tmp_path):
    words = ["train", "can", *TINY, "--backbone", "conv4", "--data", data, "--epochs"]
    assert "untrained" in refusal(*words, 0)
    succeeds(*words, 1, "--out", "first")
    succeeds(*words, 0, "--init", "first", "--set", "head.accumulate=true", "--out", "second")
    np.testing.assert_equal(weights(tmp_path / "first"), weights(tmp_path / "second"))
    task = ["eval", "--data", data, *TINY[2:], "--image-size", 48]
    assert "tied to images" in refusal(*task)
    assert "48 px" in succeeds(*task, "--head", "proto").out
