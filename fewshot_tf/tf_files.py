"""TensorFlow reports a full or read-only disk with errors of its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tensorflow as tf


@contextmanager
def plain_write_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except tf.errors.OpError as error:
        cause = error.message.strip().splitlines()[0].rpartition("; ")[2].partition(" [")[0]
        raise OSError(f"cannot write in {folder}: {cause}") from error
