"""What this machine can do for a run, and what it cannot hold."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tensorflow as tf

from ..errors import FewShotError
from ..settings import Settings

CPU_FLAGS = Path("/proc/cpuinfo")


def has_gpu() -> bool:
    return bool(tf.config.list_physical_devices("GPU"))


def quickest_precision() -> str:
    """bfloat16 where the hardware computes in it. Elsewhere it is emulated, and slow."""
    if gpus := tf.config.list_physical_devices("GPU"):
        details = map(tf.config.experimental.get_device_details, gpus)
        native = all(each.get("compute_capability", (0, 0)) >= (8, 0) for each in details)
    else:
        native = CPU_FLAGS.is_file() and "avx512_bf16" in CPU_FLAGS.read_text()
    return "bfloat16" if native else "float32"


@contextmanager
def plain_memory_errors(settings: Settings, episodic: bool) -> Iterator[None]:
    try:
        yield
    except (tf.errors.ResourceExhaustedError, MemoryError) as error:
        options = ["--queries", "--shots", "--ways"] if episodic else ["--set batch_size=N"]
        options += ["--set episodes_per_step=N"] * (episodic and settings.episodes_per_step > 1)
        options += ["--set local_crops.count=N"] * (episodic and bool(settings.local_crops))
        raise FewShotError(
            f"a training step ran out of memory: lower {', '.join(options)} or --image-size"
        ) from error
