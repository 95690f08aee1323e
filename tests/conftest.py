import os
from pathlib import Path

import pytest

if "PYTEST_XDIST_WORKER" in os.environ:  # each has a core, and more threads would only spin
    os.environ.update(TF_NUM_INTRAOP_THREADS="1", OMP_NUM_THREADS="1")

import fewshot_tf  # sets TensorFlow's environment before any test loads it
from fewshot_tf.explain.innvestigate.environment import find_python

SHARED = Path(__file__).parents[2] / "shared"
INNVESTIGATE = Path(__file__).parents[1] / ".venv" / "innvestigate"


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FSTF_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def same_precision_everywhere():
    """`--precision auto` is float32 in this process, whatever the processor."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fewshot_tf.training.hardware.cpu_flags", frozenset)
        yield


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "data").is_dir():
        pytest.skip("needs the real images in ../shared/data")
    return SHARED


@pytest.fixture(scope="session")
def innvestigate_python():
    """The interpreter with TensorFlow 2.14 and iNNvestigate. The engine then finds it too."""
    folder = os.environ.get("FSTF_INNVESTIGATE_ENV") or str(INNVESTIGATE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FSTF_INNVESTIGATE_ENV", str(Path(folder).resolve()))
        try:
            python = find_python()
        except fewshot_tf.FewShotError:
            pytest.skip(f"needs `FSTF_INNVESTIGATE_ENV={folder} fstf setup innvestigate`")
        yield python
