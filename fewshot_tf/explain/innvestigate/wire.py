"""Messages between the two processes: a line of JSON, then the bytes of float32 arrays."""

import json
from collections.abc import Sequence
from typing import IO, Any

import numpy as np


def send(pipe: IO[bytes], header: dict[str, Any], arrays: Sequence[np.ndarray] = ()) -> None:
    shapes = [np.shape(array) for array in arrays]
    pipe.write(json.dumps([header, shapes]).encode() + b"\n")
    for array in arrays:
        pipe.write(np.ascontiguousarray(array, np.float32).data)
    pipe.flush()


def receive(pipe: IO[bytes]) -> tuple[dict[str, Any], list[np.ndarray]]:
    """Raises EOFError if the other side has gone."""
    line = pipe.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    header, shapes = json.loads(line)
    arrays = []
    for shape in shapes:
        size = 4 * int(np.prod(shape))
        content = pipe.read(size)
        if len(content) < size:
            raise EOFError
        arrays.append(np.frombuffer(content, np.float32).reshape(shape))
    return header, arrays
