"""The EMA and the blur, against tensorflow-addons."""

import subprocess
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from networks import assert_close

from fewshot_tf.data.colour import gaussian_blur
from fewshot_tf.training.ldp import update_ema

MOMENTUM, MAX_SIGMA = 0.9, 2.0


@pytest.fixture(scope="module")
def addons(innvestigate_python, tmp_path_factory):
    rng, file = np.random.default_rng(0), tmp_path_factory.mktemp("addons") / "cases.npz"
    np.savez(
        file,
        path=np.float32(rng.normal(size=(12, 5))),
        momentum=MOMENTUM,
        images=np.float32(rng.uniform(0, 255, (3, 16, 16, 3))),
        sigmas=np.float32([0.3, 1.0, MAX_SIGMA]),
        taps=6 * MAX_SIGMA + 1,
    )
    script = Path(__file__).parent / "oracles" / "addons.py"
    subprocess.run([innvestigate_python, "-I", script, file], check=True)
    return dict(np.load(file))


def test_ema_is_moving_average(addons):
    average = keras.Variable(addons["path"][0])
    for value in addons["path"][1:]:
        update_ema([average], [keras.Variable(value)], MOMENTUM)
    assert_close(average.numpy(), addons["average"], 1e-5)


def test_blur_is_gaussian_filter2d(addons):
    planes = tf.transpose(addons["images"], (0, 3, 1, 2))
    blurred = gaussian_blur(planes, tf.constant(addons["sigmas"]), MAX_SIGMA)
    assert_close(tf.transpose(blurred, (0, 2, 3, 1)), addons["blurred"], 1e-5)
