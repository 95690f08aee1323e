"""What people do with folders and arrays without meaning to."""

import copy
import pickle
import shutil

import numpy as np
import pytest
import tensorflow as tf
from commands import refusal, succeeds
from serving_helpers import small_classifier
from shapes import stripes, write_classes

from fewshot_tf import Classifier, FewShotClassifier, FewShotError


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    small_classifier("auto").save(folder := tmp_path_factory.mktemp("model"))
    return folder


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(write_classes(tmp_path, "abc", 4))
    return tmp_path


def test_a_classifier_inside_the_data_is_no_class_and_keeps_added_files(model, photos):
    words = ("fit", ".", "--model", model, "--out", "mine", "--overwrite")
    assert succeeds(*words).out == succeeds(*words).out
    assert len({path.stat().st_mode for path in photos.glob("mine/**/*.*")}) == 1
    assert "in the support set" in succeeds("predict", "a/0.png").err
    shutil.copy("a/0.png", "mine/support/new.png")
    assert "support/new.png" in refusal(*words)
    (photos / "mine/support/00001.png").unlink()
    assert "copy the whole folder" in refusal("predict", "a/0.png")


@pytest.mark.parametrize("copied", ["a/0.png", "*/*.png"])
def test_copies_in_the_support_set_change_no_answer(model, photos, copied):
    queries = [stripes(kind, 9) for kind in range(5)]

    def answers():
        rows = Classifier.fit(photos, model=model).predict(queries)
        return [[row.unfamiliarity, *row.probabilities.values()] for row in rows]

    before = answers()
    for path in list(photos.glob(copied)):
        shutil.copy(path, path.with_stem(f"{path.stem} (1)"))
    np.testing.assert_allclose(answers(), before, atol=1e-3)


def test_a_fitted_estimator_survives_pickling_and_copying(model, photos):
    paths = sorted(photos.glob("*/*"))
    estimator = FewShotClassifier(model).fit(paths, [path.parent.name for path in paths])
    for other in (pickle.loads(pickle.dumps(estimator)), copy.deepcopy(estimator)):
        np.testing.assert_array_equal(other.predict_proba(paths), estimator.predict_proba(paths))
    assert other.classifier_.explain(paths[0]).classes[0].examples


def test_tensors_are_arrays_and_doubtful_input_is_refused(model):
    classifier, image = Classifier.load(model), np.asarray(stripes(0, 0))
    assert classifier.predict(tf.constant(image)) == classifier.predict(image)
    with pytest.raises(FewShotError, match="channels-first"):
        classifier.predict(image.transpose(2, 0, 1))
    for missing in (None, np.nan):
        with pytest.raises(FewShotError, match="image 1 has no label"):
            Classifier.fit([image] * 3, ["None", missing, "b"], model=model)
