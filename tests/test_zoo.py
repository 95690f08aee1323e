"""The weights that ship with the package."""

import pytest
from commands import succeeds
from safetensors.numpy import load_file
from shapes import write_classes

from fewshot_tf import Classifier, evaluate, zoo

SHIPPED = sorted(path.parent.name for path in zoo.ZOO.glob("models/*/model.json"))


def test_the_weights_are_small_and_each_has_a_card():
    files = list(zoo.ZOO.glob("models/*/*"))
    assert len(SHIPPED) == 4 and sum(file.stat().st_size for file in files) <= 20e6
    for name in SHIPPED:
        arrays = load_file(zoo.ZOO / "models" / name / "weights.safetensors")
        assert {array.dtype.name for array in arrays.values()} == {"float16"}
        card = succeeds("zoo", name).out
        assert all(f"\n{key}:" in card for key in ("commands", "data", "terms", "accuracy"))


@pytest.mark.parametrize("name", SHIPPED)
def test_each_fits_and_explains_by_name(name, tmp_path):
    classifier = Classifier.fit(write_classes(tmp_path / "few", "abcde", 3), model=name)
    assert classifier.evaluate(write_classes(tmp_path / "test", "abcde", 4, 10)).accuracy > 40
    assert classifier.explain(tmp_path / "test/a/10.png").relevance.std() > 0


def test_ldpnet_is_as_accurate_as_its_card_says(shared):
    [result] = evaluate("ldpnet-resnet10", shared / "data/eurosat.zip", shots=5)
    stated = zoo.model_card("ldpnet-resnet10")["accuracy"]["EuroSAT"]
    assert result.accuracy == pytest.approx(float(stated.split()[0]), abs=0.15)
