"""Files and folders that change, mislead or are too large."""

import base64
import json
import resource
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import image_cases
import numpy as np
import pytest
from commands import refusal, succeeds
from PIL import Image
from shapes import stripes, write_classes
from test_decoding import HEIC_TURNED_BY_6

from fewshot_tf import Classifier, FewShotError
from fewshot_tf.data import checking
from fewshot_tf.data.decoding import decode
from fewshot_tf.data.layouts.common import read_table
from fewshot_tf.data.opening import open_data
from fewshot_tf.training import batches
from fewshot_tf.training.run_folder import RunFolder

STORED = Path(__file__).with_name("stored") / "1"
EPISODE = ["--ways", 2, "--shots", 1, "--queries", 1, "--episodes", 2]
TRAIN = ["train", "protonet", *EPISODE, "--backbone", "conv4", "--image-size", 16, "--data"]


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_classes(tmp_path / "photos", "ab", 3)


def test_unusual_formats_act_like_their_pixels_in_every_command():
    grey = np.asarray(stripes(0, 0).convert("L"))
    for folder in ("odd/a", "odd/b", "clean/a", "clean/b"):
        Path(folder).mkdir(parents=True)
    Path("odd/a/0.HEIC").write_bytes(heic := base64.b64decode(HEIC_TURNED_BY_6))
    Path("odd/a/1.png").write_bytes(image_cases.turned(np.asarray(stripes(1, 0)), 6, "TIFF"))
    Image.fromarray(np.uint16(np.round(grey / 255 * 4095))).save("odd/b/0.png")
    Image.fromarray(np.float32(grey[::-1] / 255)).save("odd/b/1.tif")
    pictures = (decode(heic), np.asarray(stripes(1, 0)), grey, grey[::-1])
    for name, pixels in zip(("a/0", "a/1", "b/0", "b/1"), pictures, strict=True):
        Image.fromarray(pixels).save(f"clean/{name}.png")

    def results(data):
        succeeds(*TRAIN, data, "--epochs", 1, "--out", run := f"{data}-run")
        [row] = json.loads(succeeds("eval", "--data", data, *EPISODE, "--json").out)
        succeeds("fit", data, "--model", run, "--out", f"{data}-fitted")
        rows = json.loads(succeeds("predict", data, "--json").out)
        succeeds("explain", "--image", data, "--out", f"{data}.npz")
        maps = np.load(f"{data}.npz")["relevance"]
        return row["accuracy"], [each["probabilities"] for each in rows], maps

    np.testing.assert_equal(results("odd"), results("clean"))


def test_limits_refuse_within_a_cap_on_memory_and_time(photos):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**29,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))

    (photos / "a/huge.png").write_bytes(image_cases.claiming(16_000, 16_000)["png"])
    with zipfile.ZipFile("bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("a/1.png", "b/1.png", "b/2.png"):
            archive.writestr(name, b"")
            archive.getinfo(name).file_size = 10**9
    for data, message in (("photos", "250 million pixels"), ("bomb.zip", "100 times its size")):
        line = [Path(sys.executable).with_name("fstf"), "fit", data, "--out", "fitted"]
        done = subprocess.run(line, preexec_fn=cap, capture_output=True, text=True)
        assert done.returncode == 1 and message in done.stderr.splitlines()[-1], done.stderr


def test_too_many_images_for_fit_are_refused_unread(photos, monkeypatch):
    monkeypatch.setattr(checking, "MAX_SUPPORT", 5)
    (photos / "a/0.png").write_bytes(b"damaged")
    assert "at most 5" in refusal("fit", photos, "--out", "fitted")


def test_an_image_that_changes_after_its_check_gets_no_features(photos):
    checked = checking.check_images(open_data(photos))
    shutil.copy(photos / "b/0.png", photos / "a/0.png")
    with pytest.raises(FewShotError, match=r"a/0\.png: changed"):
        Classifier.fit(checked, model=STORED / "run", cache=False)


def test_images_that_vanish_during_training_are_named(photos, monkeypatch):
    write = RunFolder.write_history

    def write_and_unmount(self, history):
        write(self, history)
        shutil.rmtree(photos, ignore_errors=True)

    monkeypatch.setattr(batches, "DECODED_BYTES", 0)
    monkeypatch.setattr(RunFolder, "write_history", write_and_unmount)
    assert ".png: no such file" in refusal(*TRAIN, photos, "--epochs", 9)


def test_links_in_a_strangers_run_are_not_written_through(tmp_path, monkeypatch):
    (mine := tmp_path / "mine.txt").write_text("mine")
    monkeypatch.chdir(shutil.copytree(STORED, "theirs"))
    for name in ("run/curves.png", ".fstf-latest"):
        Path(name).symlink_to(mine)
    words = json.loads(Path("expected.json").read_bytes())["train"].split()
    assert "curves.png is a link" in refusal(*words)
    succeeds("fit", "photos", "--model", "run", "--out", "fitted")
    assert mine.read_text() == "mine"


def test_default_folders_with_gaps_inside_the_data_or_unmounted(photos, monkeypatch):
    monkeypatch.chdir(photos)
    words = (*TRAIN, ".", "--epochs", 0)
    assert [succeeds(*words).out for _ in "12"] == ["runs/protonet\n", "runs/protonet-2\n"]
    shutil.rmtree("runs/protonet")
    assert succeeds(*words, "--resume").out == "runs/protonet-2\n"
    shutil.rmtree("runs")
    Path("runs").symlink_to("unmounted")
    assert "runs" in refusal(*TRAIN, write_classes(photos.parent / "more", "ab", 3))


def test_pretraining_validates_on_the_episodes_that_were_asked_for(photos):
    words = ("--val", photos, "--epochs", 0, "--set", "pretrain.epochs=0")
    succeeds("train", "protonet++", *TRAIN[2:], photos, *words)
    assert Classifier.load("runs/protonet++").classes == ("a", "b")


@pytest.mark.parametrize("root", ["photos", r"..\new\photos", r"\\server\users\photos"])
def test_windows_paths_without_a_drive_or_escapes(root):
    names = ", ".join(f'"{root}\\{name}\\0.png"' for name in "ab")
    text = f'{{"label_names": ["a", "b"], "image_names": [{names}], "image_labels": [0, 1]}}'
    Path("novel.json").write_text(text)
    assert len(checking.check_images(open_data("novel.json"))) == 2


def test_a_table_from_a_spreadsheet_with_semicolons():
    Path("t.csv").write_bytes("image;label\r\n1.png;a, b\r\n;\r\n".encode("utf-8-sig"))
    assert read_table(Path("t.csv"), "image") == [{"image": "1.png", "label": "a, b"}]


def test_new_batch_and_image_sizes_are_not_traced_again():
    classifier = Classifier.load(STORED / "classifier")
    for count in (1, 2, 5):
        classifier.predict([stripes(0, 0, (20 + count, 30))] * count)
    embedder = classifier.embedder
    functions = (embedder.resize, embedder.compiled_features, classifier.compiled_answer)
    assert [each.experimental_get_tracing_count() for each in functions] == [1, 1, 1]
