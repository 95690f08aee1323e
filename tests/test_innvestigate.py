import keras
import numpy as np
import pytest
import tensorflow as tf
from click.testing import CliRunner
from keras import layers
from networks import assert_close, pictures, plain_cnn, unsettle
from small_learners import small_batch, small_learner

from fewshot_tf import FewShotError
from fewshot_tf.backbones import build_backbone
from fewshot_tf.backbones.blocks import conv_norm, relu, with_features
from fewshot_tf.explain import lrp
from fewshot_tf.explain.composites import COMPOSITES, DEFAULT_COMPOSITE, Composite, WSquare, ZPlus
from fewshot_tf.explain.innvestigate import engine, environment, wire
from fewshot_tf.explain.innvestigate.process import WORKER
from fewshot_tf.training.guided import Guided
from fstf.setup_engine import command

SHARED_COMPOSITES = [name for name in COMPOSITES if name != "paper-can"]


def itself(output):
    return output


def assert_engines_agree(model, images, start, **options):
    expected = engine.propagate(model, images, start, **options)
    assert_close(lrp.propagate(model, images, start, **options), expected, 1e-4)


@pytest.mark.parametrize(
    "composite", [*SHARED_COMPOSITES, Composite(ZPlus(), ZPlus(), first=WSquare())]
)
def test_engines_agree_on_a_plain_cnn(innvestigate_python, composite):
    assert_engines_agree(plain_cnn(), pictures(3, 12), itself, composite=composite)


@pytest.mark.parametrize("composite", sorted({"paper", "epsilon", DEFAULT_COMPOSITE}))
def test_engines_agree_on_resnet10(innvestigate_python, composite):
    keras.utils.set_random_seed(0)
    model, signs = unsettle(build_backbone("resnet10")), np.random.default_rng(0).normal(size=512)
    options = {"output": "pooled", "composite": composite, "bounds": (-5, [5, 6, 7])}
    assert_engines_agree(model, pictures(2, 48), lambda y: y * signs, **options)


def test_engines_agree_from_several_depths(innvestigate_python):
    keras.utils.set_random_seed(0)
    images = keras.Input((None, None, 3))
    first = relu(conv_norm(images, "first", 4, 3, 2), "first")
    second = relu(conv_norm(first, "second", 6, 3), "second")
    model = unsettle(with_features("two", images, [first, second]))
    assert_engines_agree(model, pictures(2, 20), itself, output="depths")


def test_one_worker_gets_the_graph_once_and_weights_each_time(innvestigate_python, monkeypatch):
    model, images = plain_cnn(), pictures(2, 12)
    compiled = tf.function(lambda x: engine.propagate(model, x, itself), autograph=False)
    compiled(images)
    process, headers, send = WORKER.process, [], wire.send
    monkeypatch.setattr(wire, "send", lambda *args: (headers.append(args[1]), send(*args)))
    unsettle(model, 1)
    assert_close(compiled(images), lrp.propagate(model, images, itself))
    assert WORKER.process is process and [list(header) for header in headers] == [["number"]]


def test_what_it_cannot_express_is_refused_by_name():
    with pytest.raises(FewShotError, match="paper-can"):
        engine.propagate(plain_cnn(), pictures(1, 12), itself, composite="paper-can")
    model = keras.Sequential([keras.Input((4, 4, 3)), layers.DepthwiseConv2D(3, name="each")])
    with pytest.raises(FewShotError, match=r"DepthwiseConv2D 'each'.*--engine native"):
        engine.propagate(model, pictures(1, 4), itself)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FSTF_INNVESTIGATE_ENV", str(tmp_path / "environment"))
    return tmp_path / "environment"


def test_a_missing_environment_names_the_command(folder):
    with pytest.raises(FewShotError, match="fstf setup innvestigate"):
        engine.propagate(plain_cnn(), pictures(1, 12), itself)


def test_a_failed_setup_leaves_nothing_that_looks_ready(folder, monkeypatch):
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setattr(
        environment, "REQUIREMENTS", [str(folder.parent / "absent-1-py3-none-any.whl")]
    )
    with pytest.raises(FewShotError, match="could not"):
        environment.set_up()
    assert not folder.exists()


def test_setup_spares_a_folder_that_is_not_its_own(folder):
    folder.mkdir()
    (folder / "thesis.tex").write_text("mine")
    with pytest.raises(FewShotError, match="did not write"):
        environment.set_up()
    assert (folder / "thesis.tex").read_text() == "mine"


def test_setup_does_nothing_twice(innvestigate_python, monkeypatch):
    monkeypatch.setattr(environment, "_build", pytest.fail)
    result = CliRunner().invoke(command, ["innvestigate"])
    assert (result.exit_code, result.stdout.strip()) == (0, str(innvestigate_python.parents[1]))


@pytest.mark.parametrize("side", [7, 2])
def test_a_guided_step_matches_across_engines(innvestigate_python, side):
    native = small_learner(Guided, "relationnet", side)
    other = Guided(native.backbone, native.head, native.classes, engine="innvestigate")
    batch = small_batch(side)
    trace = native.head.trace(*native.adapted(batch), training=True)
    assert_close(other.feature_relevance(trace), native.feature_relevance(trace))
    logs, gradients = native.gradients(batch)
    step = tf.function(other.gradients, autograph=False)
    other_logs, other_gradients = step(batch)
    assert_close(other_logs["loss"], logs["loss"], 1e-5)
    assert_close(
        *(np.concatenate([np.ravel(g) for g in each]) for each in (other_gradients, gradients))
    )


@pytest.mark.parametrize("name", ["gnn", "can"])
def test_other_heads_are_refused_by_name(name):
    with pytest.raises(FewShotError, match=f"the {name} head.*--engine native"):
        small_learner(Guided, name, engine="innvestigate")


def test_a_dead_worker_is_an_error_and_is_replaced(innvestigate_python):
    model, images = plain_cnn(), pictures(1, 12)
    before = engine.propagate(model, images, itself)
    WORKER.process.kill()
    with pytest.raises(FewShotError, match=r"worker stopped \(exit status -9\)"):
        engine.propagate(model, images, itself)
    compiled = tf.function(lambda x: engine.propagate(model, x, itself), autograph=False)
    assert_close(compiled(images), before)
    WORKER.process.kill()
    with pytest.raises(FewShotError, match=r"^the iNNvestigate worker"), WORKER.plain_errors():
        compiled(images)
