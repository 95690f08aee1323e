import io
import json
import os
import shutil
import subprocess
import sys
from base64 import b64decode
from html.parser import HTMLParser
from pathlib import Path

import keras
import numpy as np
import pytest
from commands import fstf, refusal, succeeds
from keras import layers
from markers import SIZE, marked, marker_backbone, marker_classifier, reddened, save_sideways
from networks import pictures, plain_cnn
from PIL import Image

import fewshot_tf
from fewshot_tf.backbones import BACKBONES
from fewshot_tf.explain import figure
from fewshot_tf.explain.scalings import SCALINGS

NAMES = ["<b>猫</b>", '"><script>document.title=1</script>', "$x$ & " + "long" * 60]
CORNER = [0, 0.75, 0.25, 1]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(BACKBONES, "markers", marker_backbone)
    save_sideways(marked("blue", (240, 120), (180, 0, 240, 30)), "photo.jpg")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifier")
    marker_classifier(NAMES).save(folder)
    return folder


def test_the_picture_lines_up_with_a_turned_photograph_and_drops_its_metadata(model):
    outcome = succeeds("explain", "--image", "photo.jpg", "--model", model)
    assert outcome.out.startswith("photo.jpg  <b>猫</b>") and "photo.explain.png" in outcome.out
    assert b"private remark" not in Path("photo.explain.png").read_bytes()
    with Image.open("photo.explain.png") as picture:
        assert not picture.getexif()
        left, top = figure._left(1), figure.HEADER + 44 + figure.TILE // 4
        tile = picture.crop((left, top, left + figure.TILE, top + figure.TILE // 2))
    np.testing.assert_allclose(reddened(tile), CORNER, atol=0.05)


def test_only_explanations_are_ever_replaced(model):
    words = ("explain", "--model", model, "--method", "cam", "--image")
    Path("b").mkdir()
    shutil.copy("photo.jpg", "b")
    marked("red").save("photo.explain.png")
    own = Path("photo.explain.png").read_bytes()
    for _ in range(2):
        succeeds(*words, "photo.jpg", "b", "--overwrite")
    assert {path.name for path in Path().glob("*.png")} == {
        f"photo.explain{number}.png" for number in ("", "-2", "-3")
    }
    for out, more, message in (
        ("photo.explain.png", ["--overwrite"], "is not an explanation"),
        ("photo.explain-2.png", [], "pass --overwrite"),
        ("photo.jpg", ["--overwrite"], "is one of the images"),
        ("x.pdf", [], "ending in .png"),
        ("photo.jpg/x.png", [], "cannot write in"),
    ):
        assert message in refusal(*words, "photo.jpg", "--out", out, *more)
    assert Path("photo.explain.png").read_bytes() == own
    for _ in range(2):
        succeeds(*words, ".", "--out", "all.NPZ", "--overwrite")
    assert np.load("all.NPZ")["paths"].tolist() == ["b/photo.jpg", "photo.jpg"]


def test_a_damaged_image_is_named_and_the_rest_are_finished(model):
    Path("bad.jpg").write_bytes(Path("photo.jpg").read_bytes()[:900])
    marked("red").save("red.png")
    words = ("explain", "--model", model, "--image", "red.png", "bad.jpg", "photo.jpg")
    outcome = fstf(*words, "--class", NAMES[0], "--out", "maps.npz")
    assert outcome.code == 1 and "Error: bad.jpg" in outcome.err
    arrays = np.load("maps.npz")
    assert arrays["relevance"].shape == (2, SIZE, SIZE)
    assert np.sign(arrays["relevance"].sum((1, 2))).tolist() == [-1, 1]
    assert arrays["paths"].tolist() == ["red.png", "photo.jpg"]
    assert arrays["explained"].tolist() == [NAMES[0]] * 2 and len(arrays["errors"]) == 1
    assert arrays["classes"][arrays["probabilities"].argmax(1)].tolist() == [NAMES[2], NAMES[0]]
    assert "skipped 1 of 3" in succeeds(*words, "--skip-bad", "--out", "all.png").err
    assert "was not written" in refusal(*words[:4], "bad.jpg", "--out", "none.html")
    assert not Path("none.html").exists()


def test_support_replaces_the_classes(model):
    for colour in ("red", "blue"):
        Path("support", colour).mkdir(parents=True)
        marked(colour).save(f"support/{colour}/1.png")
    words = ("explain", "--image=photo.jpg", "--model", model, "--support", "support")
    assert succeeds(*words, "--head", "logreg").out.startswith("photo.jpg  blue")
    assert "did you mean 'blue'" in refusal(*words, "--class", "blu")
    assert "unknown composite" in refusal(*words, "--composite", "none")


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ("--image photo.jpg --model resnet18", 1, "add --support"),
        ("--image photo.jpg --model resnet18 --out photo.jpg/a.png", 1, "cannot write"),
        ("--image missing.jpg", 1, "missing.jpg does not exist"),
        ("--image photo.jpg --model missing.keras", 1, "does not exist"),
        ("--image photo.jpg --method cam --engine native", 2, "--engine needs --method lrp"),
        ("--image photo.jpg --image-size 9", 2, "--image-size needs --model FILE.keras"),
    ],
)
def test_mistakes_are_refused_before_tensorflow_loads(words, code, message):
    script = "import sys; sys.modules['tensorflow'] = None; from fstf.main import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", script, "explain", *words.split()], capture_output=True, text=True
    )
    assert done.returncode == code and message in done.stderr.splitlines()[-1]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def all(self, name):
        return [attributes for tag, attributes in self.elements if tag == name]


@pytest.fixture
def report(model):
    marked("red", box=(0, 0, 2, 2)).save("faint.png")
    marked("green", box=(0, 0, 30, 30)).save("<i>clear.png")
    images = ("<i>clear.png", "faint.png", "gone.png", "photo.jpg")
    assert fstf("explain", "--model", model, "--image", *images, "--out", "r.html").code == 1
    return Path("r.html")


def test_the_report_is_self_contained_and_starts_with_the_least_certain(report):
    page = Page(report.read_text("utf-8"))
    paths = [text for text in page.texts if text.endswith((".png", ".jpg"))]
    assert paths == ["faint.png", "photo.jpg", "<i>clear.png"]
    assert any(text.startswith("gone.png: ") for text in page.texts)
    addresses = [a[key] for _, a in page.elements for key in ("src", "href") if key in a]
    assert all(address.startswith("data:") for address in addresses)
    encoded = [b64decode(image["src"].partition(",")[2]) for image in page.all("img")]
    assert len(encoded) == 3 * 6 and not any(b"private remark" in data for data in encoded)
    np.testing.assert_allclose(reddened(Image.open(io.BytesIO(encoded[7]))), CORNER, atol=0.05)


# Runs in a page around the report, whose own policy admits no other script.
INSPECTOR = """<iframe src="r.html" width="360" height="700"></iframe><script>
onload = () => {
  const page = frames[0].document, filter = page.getElementById("filter");
  const facts = {
    title: page.title,
    labels: [...page.querySelectorAll(".label")].map(label => label.textContent),
    injected: page.querySelectorAll("article b, article i, article script").length,
    broken: [...page.images].filter(image => !image.naturalWidth).length,
    overflow: page.documentElement.scrollWidth > page.documentElement.clientWidth,
  };
  filter.value = "2";
  filter.dispatchEvent(new Event("change"));
  facts.shown = [...page.querySelectorAll("article:not([hidden]) .path")].map(p => p.textContent);
  document.body.textContent = JSON.stringify(facts);
};</script>"""


def test_the_report_works_in_a_browser_at_a_phones_width(report, tmp_path):
    browser = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    if browser is None:
        pytest.skip("needs chromium or google-chrome on PATH")
    (tmp_path / "inspect.html").write_text(INSPECTOR)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom"
    flags += " --disable-background-networking --disable-component-update"
    flags += " --allow-file-access-from-files"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    places = [f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "inspect.html").as_uri()]
    dom = subprocess.check_output([browser, *flags.split(), *places], text=True, timeout=180)
    assert json.loads("".join(Page(dom).texts)) == {
        "title": "Explained predictions",
        "labels": [NAMES[2], NAMES[0], NAMES[1]],
        "injected": 0,
        "broken": 0,
        "overflow": False,
        "shown": ["photo.jpg"],
    }


@pytest.mark.parametrize("mode", ["tf", "torch", "caffe"])
def test_scalings_are_those_of_keras_applications(mode):
    pixels = np.random.default_rng(0).uniform(0, 255, (4, 4, 3)).astype("float32")
    expected = keras.applications.imagenet_utils.preprocess_input(pixels.copy(), mode=mode)
    np.testing.assert_allclose(SCALINGS[mode].apply(pixels), expected, atol=1e-4)


def explained_keras(network, *words):
    network.save("own.keras")
    words = ("--model", "own.keras", "--out", "own.npz", "--overwrite", *words)
    succeeds("explain", "--image", "noise.png", *words)
    return np.load("own.npz")


@pytest.fixture
def noise():
    pixels = (pictures(1, 12)[0] * 50 + 128).clip(0, 255).astype(np.uint8)
    Image.fromarray(pixels).save("noise.png")
    return pixels.astype("float32")


@pytest.mark.parametrize("ending", ["in the layer", "own layer", "none"])
def test_a_keras_file_gets_its_own_probabilities_and_relevance(noise, ending):
    reference = plain_cnn("softmax")
    network = plain_cnn("softmax" if ending == "in the layer" else None)
    if ending == "own layer":
        network = keras.Sequential([keras.Input((12, 12, 3)), network, layers.Softmax()])
    Path("labels.txt").write_text("a\nb\n\nb\n猫\n", "utf-8")
    arrays = explained_keras(network, "--preprocess", "0-1", "--labels", "labels.txt")
    assert arrays["classes"].tolist() == ["a", "b (1)", "b (2)", "猫"]
    np.testing.assert_allclose(arrays["probabilities"], reference(noise[None] / 255), atol=1e-5)
    expected = fewshot_tf.lrp(reference, noise / 255, bounds=(0, 1)).sum(-1)
    np.testing.assert_allclose(arrays["relevance"][0], expected, atol=1e-5)


def test_innvestigate_gives_the_same_maps(model, noise, innvestigate_python):
    def maps(engine):
        words = ("--engine", engine, "--out", f"{engine}.npz")
        succeeds("explain", "--image", "photo.jpg", "--model", model, *words)
        own = explained_keras(plain_cnn("softmax"), "--preprocess", "tf", "--engine", engine)
        return np.load(f"{engine}.npz")["relevance"], own["relevance"]

    for native, other in zip(maps("native"), maps("innvestigate"), strict=True):
        np.testing.assert_allclose(other, native, atol=1e-4 * np.abs(native).max())


def test_a_grey_binary_model_that_rescales_needs_only_its_size(noise):
    stack = [layers.Rescaling(1 / 255), layers.Conv2D(4, 3), layers.GlobalAveragePooling2D()]
    network = keras.Sequential([keras.Input((None, None, 1)), *stack, layers.Dense(1, "sigmoid")])
    maps = [
        explained_keras(network, "--image-size", 12, "--method", "cam", "--class", n)["relevance"]
        for n in (0, 1)
    ]
    np.testing.assert_allclose(maps[0], -maps[1])
    grey = np.asarray(Image.open("noise.png").convert("L"))[None, ..., None]
    expected = float(network(grey)[0, 0])
    np.testing.assert_allclose(
        np.load("own.npz")["probabilities"], [[1 - expected, expected]], 0.01
    )
    assert "--image-size" in refusal("explain", "--image", "noise.png", "--model", "own.keras")


def test_a_keras_file_is_never_guessed_at_or_run_as_code():
    words = ("explain", "--image", "photo.jpg", "--model", "own.keras")
    plain_cnn().save("own.keras")
    assert "pass --preprocess" in refusal(*words)
    assert "12×12 px only" in refusal(*words, "--preprocess", "tf", "--image-size", 20)
    keras.Sequential([keras.Input((4, 4, 3)), layers.Lambda(lambda x: x)]).save("own.keras")
    assert "in safe mode" in refusal(*words)
    Path("own.keras").write_text("not a model")
    assert "cannot load" in refusal(*words)
