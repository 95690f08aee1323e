"""The contract of every recipe: it learns, saves, reloads, evaluates, and exports where it can."""

import csv
import json
from pathlib import Path

import keras
import numpy as np
import pytest
from commands import refusal, succeeds
from PIL import Image

from fewshot_tf import Classifier, zoo
from fewshot_tf.backbones import BACKBONES
from fewshot_tf.backbones.blocks import conv_norm, relu, with_features
from fewshot_tf.heads import HEADS
from fewshot_tf.serving.verification import read_graph

WAYS = 3
SMALL = {
    **{"backbone": "tiny", "image_size": 16, "ways": WAYS, "shots": 2, "queries": 2},
    **{"epochs": 3, "episodes": 25, "episodes_per_step": 1, "batch_size": 8},
    "optimizer": "{name: adam, learning_rate: 0.005, schedule: constant}",
    "augmentation": "{crop_area: null, jitter: 0, erase: 0, shift: 0}",
    "margin": 1,
}
# An export depends on the head alone, so one recipe stands for each. Others are in test_serving.
EXPORTED = {"baseline++", "can", "finetune", "maml", "matchingnet", "metaoptnet", "relationnet"}


def tiny():
    images = keras.Input((None, None, 3))
    stage = relu(conv_norm(images, "stage", 16, 3, 2, bias=True), "stage")
    return with_features("tiny", images, [keras.layers.MaxPooling2D(name="pool")(stage)])


def pattern(kind, seed):
    """Upright, level or crossed stripes, on a colour that misleads an untrained network."""
    random = np.random.default_rng([kind, seed])
    y, x = np.sin(np.mgrid[:16, :16] * 1.3 + random.uniform(0, 6, (2, 1, 1)))
    wave = (x, y, 2 * x * y)[kind][..., None]
    return Image.fromarray(np.uint8(random.uniform(90, 165, 3) + 40 * wave))


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(BACKBONES, "tiny", tiny)
    for folder, count, first in (("train", 20, 30), ("test", 4, 10), ("few", 2, 20)):
        for kind, name in enumerate("abc"):
            (tmp_path / folder / name).mkdir(parents=True)
            for seed in range(first, first + count):
                pattern(kind, seed).save(tmp_path / folder / name / f"{seed}.png")


def changes(recipe):
    settings, changed = zoo.resolve_recipe(recipe), dict(SMALL)
    if "backbone_rate" in settings.learner:  # there is no pre-training to protect
        changed["learner.backbone_rate"] = 1
    changed |= {
        "gnn": {"head.head_start": 5},
        "maml": {"head.steps": 2, "head.rate": 0.3},
    }.get(settings.head["name"], {})
    if recipe == "ata":
        changed["learner.ascent_rate"] = 1  # 80 suits images of 200 times as many pixels
    words = [word for key, value in changed.items() for word in ("--set", f"{key}={value}")]
    return words + ["--data", "train"] * recipe.startswith("lft")


@pytest.mark.parametrize("recipe", zoo.recipe_names())
def test_contract(recipe, tmp_path):
    succeeds("train", recipe, "--data", "train", "--init", "none", "--out", "run", *changes(recipe))
    with (tmp_path / "run/history.csv").open() as file:
        first, second, last = (float(row["loss"]) for row in csv.DictReader(file))
    # ATA makes its own episodes harder, so its loss can rise again.
    assert (min(second, last) if recipe == "ata" else last) < first

    task = ("--ways", WAYS, "--shots", 2, "--queries", 2, "--episodes", 4)
    [row] = json.loads(succeeds("eval", "--model", "run", "--data", "test", *task, "--json").out)
    assert row["accuracy"] > 75
    assert row["fine_tuned"] == (recipe in ("finetune", "maml"))
    assert row["transductive"] == (recipe == "tpn")
    if recipe == "tpn":
        assert "other queries" in refusal("fit", "few", "--model", "run", "--out", "fitted")
    elif recipe in EXPORTED:
        fitted = Classifier.fit("few", model="run")
        fitted.save("fitted")
        loaded = Classifier.load("fitted")
        assert loaded.predict("test") == fitted.predict("test")
        assert loaded.evaluate("test").accuracy > 75
        loaded.explain("test/a/10.png").save("explained.png")
        assert np.asarray(Image.open("explained.png")).std() > 5
        signatures = read_graph(loaded.export("served")).signature_def  # compares its answers
        assert ("episode" in signatures) == (recipe == "baseline++")


def test_maml_trains_on_conv4_and_leaves_it_fit_for_other_heads():
    words = ("--set", "backbone=conv4", "--set", "epochs=1", "--set", "head.steps=1")
    succeeds("train", "maml", "--data", "train", "--out", "run", *changes("maml"), *words)
    assert Classifier.fit("few", model="run", head="logreg").evaluate("test").accuracy > 50


def test_another_head_does_not_inherit_the_recipes_options():
    settings = zoo.resolve_recipe("ata", {"head.detach": True, "head.name": "can"}, demo=True)
    assert settings.head == {"name": "can", "detach": True}


def test_the_documented_head_trains_predicts_and_explains(monkeypatch):
    page = (Path(__file__).parents[1] / "docs/architecture.md").read_text()
    defined = {}
    exec(page.split("```python")[1].split("```")[0], defined)
    monkeypatch.setitem(HEADS, "cosine", defined["Cosine"])
    words = ("--data", "train", "--out", "run", "--set", "head.name=cosine")
    succeeds("train", "protonet", *words, *changes("protonet"))
    classifier = Classifier.load("run")
    assert classifier.evaluate("test").accuracy > 75
    assert classifier.explain("test/a/10.png").relevance.sum() > 0
