"""A learner's state in a file. Not Keras' own format, whose HDF5 crashes on a full disk."""

from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from ..errors import FewShotError
from ..storage import staged
from .learner import Learner


def save_checkpoint(learner: Learner, path: Path) -> None:
    arrays = {str(i): np.asarray(v.numpy()) for i, v in enumerate(learner.training_state())}
    with staged(path) as draft:
        draft.write_bytes(save(arrays))


def load_checkpoint(learner: Learner, path: Path) -> None:
    try:
        arrays = load_file(path)
        for index, variable in enumerate(learner.training_state()):
            variable.assign(arrays[str(index)])
    except (SafetensorError, OSError, ValueError, KeyError) as error:
        raise FewShotError(
            f"{path} is missing or damaged: restore it, or train with --overwrite"
        ) from error
