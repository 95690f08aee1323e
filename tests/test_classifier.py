import csv
import io
import json
import shutil
import subprocess
import sys
from contextlib import chdir
from dataclasses import replace

import keras
import numpy as np
import pytest
from commands import fstf, refusal, succeeds
from PIL import Image
from scipy import stats
from shapes import stripes, write_classes
from sklearn.base import clone
from sklearn.model_selection import LeaveOneOut, cross_val_predict, cross_val_score
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from fewshot_tf import (
    Classifier,
    FewShotClassifier,
    FewShotError,
    evaluate,
    feature_cache,
    load_model,
)
from fewshot_tf.backbones import build_backbone
from fewshot_tf.data.checking import check_images
from fewshot_tf.data.episodes import draw_episodes
from fewshot_tf.data.preprocessing import Preprocessing
from fewshot_tf.data.sources import open_image_set
from fewshot_tf.embedding import Embedder
from fewshot_tf.evaluation.intervals import wilson_interval
from fewshot_tf.models import Model

pytestmark = pytest.mark.filterwarnings("ignore:self.within_class_std_dev_")  # dead ReLUs
NAMES = ["10", "=1+1", "猫, [b]"]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FSTF_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    keras.utils.set_random_seed(0)
    folder = tmp_path_factory.mktemp("model")
    Model("m", "resnet10", build_backbone("resnet10"), Preprocessing(32), "logreg").write(folder)
    return folder


@pytest.fixture(scope="module")
def loaded(model):
    return load_model(model)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("photos"), NAMES, 6)


@pytest.fixture(scope="module")
def fitted(model, photos, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with chdir(home):
        assert "Accuracy 100%" in succeeds("fit", photos, "--model", model, "--out", "fitted").out
    return home / "fitted"


@pytest.fixture
def embedded(monkeypatch):
    """The paths of the images that go through a backbone."""
    paths, batches = [], Embedder.batches

    def counted(self, files, white_level):
        paths.extend(file.path for file in files)
        return batches(self, files, white_level)

    monkeypatch.setattr(Embedder, "batches", counted)
    return paths


def test_predict_keeps_order_and_finishes_around_bad_files(fitted, tmp_path):
    for kind in range(3):
        stripes(kind, 50).save(f"{kind}.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "0.png").read_bytes()[:500])
    paths = ["2.png", "cut.png", "0.png", "gone.png", "1.png"]
    outcome = fstf("predict", *paths, "--model", fitted, "--json")
    rows = json.loads(outcome.out)
    assert outcome.code == 1 and [row["path"] for row in rows] == paths
    assert [row.get("label") for row in rows] == [NAMES[2], None, NAMES[0], None, NAMES[1]]
    assert set(rows[1]) == {"path", "error"} and list(rows[0]["probabilities"]) == NAMES
    [row] = csv.DictReader(
        io.StringIO(succeeds("predict", "1.png", "--model", fitted, "--csv").out)
    )
    assert row["label"] == "'=1+1"
    assert float(row["p(=1+1)"]) == pytest.approx(rows[4]["probability"], abs=1e-5)


def test_every_form_of_an_image_and_a_saved_copy_give_one_answer(fitted, loaded, photos, tmp_path):
    picture = stripes(1, 60)
    picture.save("x.png")
    pixels = np.asarray(picture)
    fresh = Classifier.fit(photos, model=loaded)
    [expected] = fresh.predict("x.png")
    forms = [tmp_path / "x.png", picture, pixels, pixels / 255, (tmp_path / "x.png").read_bytes()]
    stored = Classifier.load(fitted)
    for row in [*stored.predict(forms), *stored.predict(pixels), *stored.predict(pixels[None])]:
        assert row.probabilities == pytest.approx(expected.probabilities, abs=1e-5)
    with pytest.raises(FewShotError, match=r"gone\.png"):
        stored.predict("gone.png")


def test_messy_folders_and_formats_are_classified_like_clean_ones(shared, loaded, tmp_path):
    subprocess.run([sys.executable, shared / "make_inputs.py", tmp_path / "in"], check=True)
    classifier = Classifier.fit(tmp_path / "in" / "support", model=loaded)
    assert classifier.classes == ("10", "2", "café leaves", "猫")
    for folder in (tmp_path / "in" / "same").iterdir():
        [clean] = classifier.predict(folder / "clean.png")
        for row in classifier.predict(folder):
            assert row.probabilities == pytest.approx(clean.probabilities, abs=0.01), row.path


def test_a_test_folder_is_scored_against_the_stored_classes(fitted, tmp_path):
    test = write_classes(tmp_path / "test", NAMES, 4, first=5)
    shutil.rmtree(test / NAMES[0])
    stripes(0, 99).save(test / NAMES[1] / "stray.png")
    outcome = succeeds("eval", "--model", fitted, "--data", test, "--json")
    [row] = json.loads(outcome.out)
    assert row["confusion"] == [[0, 0, 0], [1, 4, 0], [0, 0, 4]]
    assert row["recall"] == dict(zip(NAMES, [None, 80.0, 100.0], strict=True))
    assert row["accuracy"] == pytest.approx(800 / 9) and row["also_in_support"] == 2
    assert "in the support set too" in outcome.err
    assert NAMES[2] in succeeds("eval", "--model", fitted, "--data", test).out
    write_classes(test, ["new"], 1)
    assert "'new'" in refusal("eval", "--model", fitted, "--data", test)


@pytest.mark.parametrize(("correct", "total"), [(0, 7), (8, 9), (25, 25), (400, 1000)])
def test_the_interval_for_images_is_wilsons(correct, total):
    expected = stats.binomtest(correct, total).proportion_ci(method="wilson")
    assert wilson_interval(correct, total) == pytest.approx(100 * np.array(expected), abs=0.01)


def test_episodes_equal_a_scikit_learn_loop_and_embed_each_image_once(loaded, tmp_path, embedded):
    rng = np.random.default_rng(0)
    folder = write_classes(tmp_path / "hard", "abcd", 8)
    for path in folder.glob("*/[0-2].png"):
        stripes(rng.integers(4), rng.integers(100, 10**6)).save(path)
    options = {"head": "proto", "ways": 3, "shots": [2, 3], "queries": 4, "episodes": 30, "seed": 5}
    results = evaluate(loaded, folder, **options)
    assert len(embedded) == len(set(embedded)) == 32
    assert evaluate(loaded, folder, **options) == results and len(embedded) == 32
    images = check_images(open_image_set(folder))
    features = Embedder(loaded, "pooled", crop=True).embed(images)
    scores = []
    for episode in draw_episodes(images, 3, 3, 4, 30, seed=5):
        assert len(set(episode.flat)) == 21 and len(set(images.labels[episode].flat)) == 3
        support, queries = episode[:, :3].ravel(), episode[:, 3:].ravel()
        nearest = NearestCentroid().fit(features[support], images.labels[support])
        scores.append(100 * nearest.score(features[queries], images.labels[queries]))
    assert 40 < np.mean(scores) < 95
    assert results[1].accuracy == pytest.approx(np.mean(scores))
    assert results[1].ci95 == pytest.approx(1.96 * np.std(scores) / 30**0.5)


def test_eval_prints_json_rows_and_refuses_small_classes(model, photos):
    words = ["eval", "--model", model, "--data", photos, photos, "--ways", 3, "--episodes", 3]
    rows = json.loads(succeeds(*words, "--queries", 1, "--transductive", "--json").out)
    assert [(row["shots"], row["head"], row["transductive"]) for row in rows] == [
        (1, "logreg", True),
        (5, "logreg", True),
    ] * 2
    assert "too few images" in refusal(*words)
    assert "fstf train gnn" in refusal(*words, "--queries", 1, "--head", "gnn")


def test_fitting_again_embeds_only_what_changed(loaded, tmp_path, embedded):
    folder = write_classes(tmp_path / "grow", "ab", 3)
    Classifier.fit(folder, model=loaded)
    write_classes(folder, "abc", 3)
    stripes(0, 77).save(folder / "a" / "0.png")
    embedded.clear()
    features = Classifier.fit(folder, model=loaded).features
    assert len(embedded) == 4
    fresh = Classifier.fit(folder, model=loaded, cache=False).features
    np.testing.assert_allclose(features, fresh, atol=1e-5)
    for changed in (loaded.at_size(48), replace(loaded, backbone=build_backbone("resnet10"))):
        embedded.clear()
        Classifier.fit(folder, model=changed)
        assert len(embedded) == 9


def test_the_cache_stays_under_its_cap_and_survives_damage(monkeypatch):
    monkeypatch.setattr(feature_cache, "MAX_BYTES", 200_000)
    cache = feature_cache.FeatureCache("m")
    for index in range(40):
        cache.put({str(index): np.full(5000, index, np.float32)})
    kept = cache.get(map(str, range(40)))
    assert 5 < len(kept) < 11 and kept["39"][0] == 39 and cache.path.stat().st_size < 260_000
    stored = cache.path.read_bytes()
    cache.path.write_bytes(stored.replace(np.float32(39).tobytes() * 100, bytes(400), 1))
    assert set(cache.get(["38", "39"])) == {"38"}
    cache.path.write_bytes(b"rubbish" * 999)
    assert cache.get(["38"]) == {}
    renewed = feature_cache.FeatureCache("m")
    renewed.put({"x": np.ones(2, np.float32)})
    assert list(renewed.get(["x"])) == ["x"]


def test_fit_reports_copies_and_a_mislabelled_image(model, tmp_path):
    folder = write_classes(tmp_path / "messy", "abc", 8)
    stripes(2, 40).save(folder / "a" / "wrong.png")
    Image.open(folder / "b" / "0.png").resize((80, 64), Image.LANCZOS).save(
        folder / "b" / "copy.jpg", quality=98, subsampling=0
    )
    write_classes(folder, ["d"], 0)
    stripes(3, 0).save(folder / "d" / "only.png")
    classifier = Classifier.fit(folder, model=model, head="proto")
    review = classifier.review()
    assert review.duplicates == [[str(folder / "b" / name) for name in ("0.png", "copy.jpg")]]
    assert [(d.path, d.looks_like) for d in review.doubts] == [
        (str(folder / "a" / "wrong.png"), "c")
    ]
    assert review.untested_classes == ["d"] and review.confusions == [("a", "c", 1)]
    kept = [not file.name.endswith("copy.jpg") for file in classifier.support.files]
    x, y = classifier.features[kept], classifier.support.labels[kept]
    expected = (cross_val_predict(NearestCentroid(), x, y, cv=LeaveOneOut()) == y)[y != 3]
    assert (review.tested, review.accuracy) == (25, pytest.approx(100 * expected.mean()))


def test_one_image_per_class_gives_no_estimate_even_when_copied(model, tmp_path):
    folder = write_classes(tmp_path / "one", "ab", 1)
    shutil.copy(folder / "a" / "0.png", folder / "a" / "again.png")
    report = succeeds("fit", folder, "--model", model, "--out", "out").out
    assert "Cannot estimate accuracy" in report and "again.png" in report and "%" not in report


def test_only_overwrite_replaces_a_classifier_and_never_a_users_file(
    model, photos, fitted, tmp_path
):
    shutil.copytree(fitted, "out")
    words = ["fit", photos, "--model", model, "--head", "proto", "--out", "out"]
    assert "--overwrite" in refusal(*words)
    (tmp_path / "out" / "notes.txt").touch()
    assert "notes.txt" in refusal(*words, "--overwrite")
    (tmp_path / "out" / "notes.txt").unlink()
    succeeds(*words, "--overwrite")
    assert (
        json.loads(succeeds("predict", photos / "10" / "0.png", "--json").out)[0]["head"] == "proto"
    )


def test_a_damaged_or_newer_classifier_is_refused_by_name(fitted, model, photos, tmp_path):
    assert "fstf fit" in refusal("predict", photos, "--model", model)
    assert "--model" in refusal("predict", photos)
    shutil.copytree(fitted, "copy")
    (tmp_path / "copy" / "weights.safetensors").write_bytes(b"cut")
    assert "weights.safetensors" in refusal("predict", photos, "--model", "copy")
    (tmp_path / "copy" / "model.json").write_text('{"format": 99}')
    assert "upgrade" in refusal("predict", photos, "--model", "copy")


def test_the_estimator_works_in_scikit_learns_tools(model):
    y = np.repeat([10, 2, 33], 4)
    images = np.stack([stripes(kind, seed) for kind in range(3) for seed in range(4)])
    estimator = clone(FewShotClassifier(model, head="proto"))
    unflatten = FunctionTransformer(lambda rows: rows.reshape(-1, 32, 40, 3))
    scores = cross_val_score(make_pipeline(unflatten, estimator), images.reshape(12, -1), y, cv=2)
    assert scores.tolist() == [1, 1]
    estimator.fit([Image.fromarray(each) for each in images], y)
    assert estimator.classes_.tolist() == [2, 10, 33]
    assert estimator.predict_proba(images[::4]).argmax(1).tolist() == [1, 0, 2]
    with pytest.raises(ValueError, match="reshape"):
        estimator.predict(images.reshape(12, -1))
