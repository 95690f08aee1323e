import csv
import shutil
from contextlib import chdir
from dataclasses import asdict, replace

import numpy as np
import pytest
from commands import fstf, refusal, succeeds
from PIL import Image
from scipy import stats
from shapes import stripes, write_classes

from fewshot_tf import evaluate, load_model, zoo
from fewshot_tf.comparison import benchmark
from fewshot_tf.comparison.activation_maps import own_activation
from fewshot_tf.comparison.entries import parse_entries
from fewshot_tf.comparison.landscape import directions, loss_landscape
from fewshot_tf.comparison.published import published_accuracy
from fewshot_tf.data.checking import check_images
from fewshot_tf.data.episodes import draw_episodes, query_ways, split_episodes
from fewshot_tf.data.images import ImageSet
from fewshot_tf.data.opening import open_data
from fewshot_tf.embedding import Embedder
from fewshot_tf.evaluation.episodic import EpisodicResult
from fewshot_tf.storage import write_manifest

LABEL = "-1 <b>|a_b&c%"
TASK = {"ways": 3, "queries": 2, "episodes": 30}
WORDS = [
    *("benchmark", "--model", "one", "--model", f"{LABEL}=one", "--model", f"{LABEL}=two"),
    *("--data", "noise", "--shots", "1,2", *(f"--{k}={v}" for k, v in TASK.items())),
]


@pytest.fixture(scope="module", autouse=True)
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("benchmark")
    write_classes(folder / "stripes", "abcde", 20)
    for index, name in enumerate("abcd" * 6):  # classes so alike that accuracy varies
        (folder / "noise" / name).mkdir(parents=True, exist_ok=True)
        stripes(0, index).save(folder / "noise" / name / f"{index}.png")
    with chdir(folder):
        for shots, name in enumerate(("one", "two"), 1):
            succeeds(
                *("train", "protonet", "--data", "stripes", "--epochs", 0, "--backbone", "conv4"),
                *("--image-size", 32, "--queries", 2, "--shots", shots, "--seed", shots),
                *("--out", name),
            )
        yield folder


def test_rows_take_the_model_for_their_shots_and_differences_are_paired(home):
    succeeds(*WORDS, "--out", "results", "--transductive")
    with (home / "results/results.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["model"] for row in rows] == ["one", "one", "one", "two"] * 2
    assert [row["transductive"] for row in rows] == ["False"] * 4 + ["True"] * 4
    one, two = (evaluate(m, "noise", shots=2, **TASK)[0].per_episode for m in ("one", "two"))
    assert rows[3]["method"] == f"'{LABEL}" and np.any(one != two)
    assert float(rows[3]["difference"]) == pytest.approx(np.mean(two - one), abs=1e-3)
    half = 1.96 * stats.sem(two - one, ddof=0)
    assert float(rows[3]["difference_ci95"]) == pytest.approx(half, abs=1e-3)
    assert r"| -1 \<b\>\|a\_b\&c% † |" in (home / "results/results.md").read_text()
    assert r"{-1 <b>|a\_b\&c\% $\dagger$} &" in (home / "results/results.tex").read_text()
    assert np.asarray(Image.open("results/results.png")).std() > 5
    assert "0 of the models" in refusal(*WORDS, "--shots", 3, "--out", "other")


def test_an_interrupted_benchmark_computes_only_what_is_missing(monkeypatch):
    calls = []

    def once_interrupted(model, *arguments, **options):
        calls.append(model.name)
        if calls == ["one", "two"]:
            raise KeyboardInterrupt
        return evaluate(model, *arguments, **options)

    monkeypatch.setattr(benchmark, "evaluate", once_interrupted)
    assert fstf(*WORDS, "--out", "resumed").code == 1
    succeeds(*WORDS, "--out", "resumed")
    assert calls == ["one", "two", "two"]
    assert "--overwrite" in refusal(*WORDS, "--seed", 1, "--out", "resumed")
    assert "did not write" in refusal(*WORDS, "--out", "noise", "--overwrite")


def test_a_runs_own_pretraining_leads_with_the_same_head(home):
    shutil.copytree("one", "two/pretrain")
    baseline, _ = parse_entries(["two"], "proto")
    assert (baseline.models, baseline.head) == (("two/pretrain",), "proto")
    assert len(parse_entries(["two", "two/pretrain"])) == 2


def test_imbalanced_queries_follow_a_dirichlet_and_repeat_no_image():
    def drawn(size):
        images = ImageSet("x", tuple("abcdefg"), (), np.arange(7).repeat(size))
        episodes = draw_episodes(images, 5, 1, 15, 400, 0, imbalanced=True)
        assert all(len(np.unique(episode)) == 80 for episode in episodes)
        ways = query_ways(images, episodes, 1)
        support, queries = (images.labels[part] for part in split_episodes(episodes, 1))
        np.testing.assert_array_equal(np.take_along_axis(support, ways, 1), queries)
        return (ways[..., None] == np.arange(5)).sum(1)

    expected = stats.dirichlet_multinomial([2] * 5, 75).var()[0]
    assert drawn(100).var() == pytest.approx(expected, rel=0.15)
    assert drawn(20).max() == 19
    [row] = evaluate("one", "stripes", shots=1, episodes=5, imbalanced=True)
    assert row.imbalanced and row.accuracy > 90


def test_published_figures_need_the_same_recipe_data_and_test(tmp_path):
    def figure(changes=None, count=27_000, source=38_400, recipe="ldpnet", val=True, on="", **test):
        settings = asdict(zoo.resolve_recipe(recipe, changes))
        data = [{"classes": 64, "images": source}]
        write_manifest(
            tmp_path / "run.json",
            {"settings": settings, "data": data, "init": None, "validation": val},
        )
        images = ImageSet("eurosat novel", tuple("0123456789"), (None,) * count, np.zeros(count))
        task = ("m", "EuroSAT", "logreg", 5, 5, 15, 600, 0, 0, False, False, False)
        result = EpisodicResult(*task, "inductive", 224, 0, np.zeros(1))
        return published_accuracy(str(tmp_path), [on], images, replace(result, **test))

    assert figure({"seed": 3}) == 82.01 and figure(shots=1, transductive=True) == 73.25
    assert figure({"protocol": "paper"}, recipe="ata", head="gnn") == 83.75
    for other in (
        *({"changes": {"epochs": 4}}, {"changes": {"pretrain.epochs": 30}}, {"count": 1000}),
        *({"source": 15_360}, {"head": "proto"}, {"imbalanced": True}, {"ways": 10}),
        *({"recipe": "ata", "head": "gnn"}, {"episodes": 1}, {"on": "mini-ImageNet base at 84 px"}),
        {"changes": {"protocol": "paper"}, "recipe": "ata", "head": "gnn", "val": None},
    ):
        assert figure(**other) is None


def test_the_landscape_is_the_loss_of_weights_moved_filter_by_filter():
    model, images = load_model("one"), check_images(open_data("stripes"))
    losses = loss_landscape(model, images, np.array([-0.5, 0.25]))
    kernels = [w for w in model.backbone.weights if w.name == "kernel"]
    for kernel, pair in zip(kernels, directions(model.backbone, 0), strict=True):
        lengths = np.sqrt((np.stack([kernel.numpy(), *pair]) ** 2).sum((1, 2, 3)))
        np.testing.assert_allclose(lengths[1:], lengths[[0, 0]], 1e-4)
        kernel.assign(kernel.numpy() - 0.5 * pair[0] + 0.25 * pair[1])
    x = Embedder(model, "pooled", crop=True).embed(images)[draw_episodes(images, 5, 5, 15, 1, 0)[0]]
    logits = -((x[:, 5:, None] - x[:, :5].mean(1)) ** 2).sum(-1).astype(float)
    shares = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)
    assert losses[0, 1] == pytest.approx(-np.log(np.einsum("nqn->nq", shares)).mean(), 1e-3, 1e-6)


def test_own_activation_marks_the_only_patch_that_differs_from_the_mean_colour():
    picture = np.full((64, 96, 3), (124, 116, 104), np.uint8)
    picture[:24, -32:] = stripes(1, 0, (32, 24))
    found = own_activation(load_model("one"), picture)
    assert found[0, -1] == 1 and found[-1, 0] < 0.2


@pytest.mark.parametrize(
    "words", [("landscape", "--data", "stripes", "--grid", 3), ("cam", "stripes/a/0.png")]
)
def test_the_pictures_replace_only_their_own_kind(words):
    words = (*words, "--model", "one", "--model", "two")
    path = succeeds(*words).out.splitlines()[-1]
    assert np.asarray(Image.open(path)).std() > 5
    assert "--overwrite" in refusal(*words)
    assert "not an explanation" in refusal(*words, "--out", "stripes/a/1.png", "--overwrite")
