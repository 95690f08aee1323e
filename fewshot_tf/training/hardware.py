"""What this machine can do for a run, and what it cannot hold."""

import logging
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import keras
import numpy as np
import psutil
import tensorflow as tf

from ..errors import FewShotError
from ..processor import cpu_flags, has_gpu
from ..settings import Settings

CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
PEAK_OVER_BOUND = 4  # an LDP episode peaks at a little over three times the bound
log = logging.getLogger(__name__)


def quickest_precision() -> str:
    """bfloat16 where the hardware computes in it. Elsewhere it only costs time."""
    if gpus := tf.config.list_physical_devices("GPU"):
        details = map(tf.config.experimental.get_device_details, gpus)
        native = all(each.get("compute_capability", (0, 0)) >= (8, 0) for each in details)
    else:
        native = "avx512_bf16" in cpu_flags()
    return "bfloat16" if native else "float32"


def require_memory(settings: Settings, backbone: keras.Model, episodic: bool, total: int) -> None:
    """Refuse a step that cannot fit, as the system would kill the process without a word.

    The estimate is a lower bound: each convolution's output and that of its activation.
    """
    s, maps = settings, [x.output for x in backbone.layers if isinstance(x, keras.layers.Conv2D)]
    episodes = 1 if s.learner["name"] == "maml" else s.episodes_per_step  # it takes them in turn
    images = episodes * s.ways * (s.shots + s.queries) if episodic else min(s.batch_size, total)
    shapes = keras.Model(backbone.input, maps).compute_output_shape(
        (1, s.image_size, s.image_size, 3)
    )
    values = 2 * images * np.prod(np.reshape(shapes, (-1, 4)), 1).sum()
    needed = values * (2 if s.precision == "bfloat16" else 4)
    memory, remedy = math.inf if has_gpu() else _memory(), _remedy(s, episodic)
    if needed > memory:
        raise FewShotError(
            f"a training step needs over {needed / 1e9:.0f} GB of memory, and "
            f"{memory / 1e9:.0f} GB are allowed here: {remedy}"
        )
    if PEAK_OVER_BOUND * needed > memory:
        log.warning("Memory is tight for this step. If the system ends the command, %s", remedy)


def _memory() -> float:
    """The machine's, or less where a container or `ulimit` says so."""
    limits = [psutil.virtual_memory().total + psutil.swap_memory().total]
    if CONTAINER_LIMIT.is_file() and (text := CONTAINER_LIMIT.read_text().strip()).isdecimal():
        limits.append(int(text))
    if sys.platform == "linux":
        limits += [psutil.Process().rlimit(n)[0] for n in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA)]
    return min(limit for limit in limits if limit > 0)


@contextmanager
def plain_memory_errors(settings: Settings, episodic: bool) -> Iterator[None]:
    try:
        yield
    except (tf.errors.ResourceExhaustedError, MemoryError) as error:
        remedy = _remedy(settings, episodic)
        raise FewShotError(f"a training step ran out of memory: {remedy}") from error


def _remedy(settings: Settings, episodic: bool) -> str:
    options = ["--queries", "--shots", "--ways"] if episodic else ["--set batch_size=N"]
    options += ["--set episodes_per_step=N"] * (episodic and settings.episodes_per_step > 1)
    options += ["--set local_crops.count=N"] * (episodic and bool(settings.local_crops))
    return f"lower {', '.join(options)} or --image-size"
