"""Finding the folder that a MODEL argument means. Nothing here loads TensorFlow."""

import os
from contextlib import suppress
from pathlib import Path

from . import zoo
from .errors import FewShotError
from .storage import require_replaceable, staged

DEFAULT_MODEL = "universal"
MANIFEST = "model.json"
WEIGHTS = "weights.safetensors"
SUPPORT = "support"
FEATURES = "features.safetensors"
MODEL_FILES = (MANIFEST, WEIGHTS, f"{SUPPORT}/{FEATURES}", f"{SUPPORT}/{'[0-9]' * 5}.png")
RUN_MANIFEST = "run.json"
RUN_MODEL = "model"
LATEST = Path(".fstf-latest")


def model_folder(model: str | Path) -> Path | None:
    """Where this model's files are; None for a zoo entry whose weights come from the hub."""
    path = Path(model)
    for folder in (path, path / RUN_MODEL if (path / RUN_MANIFEST).is_file() else path):
        if (folder / MANIFEST).is_file():
            return folder
    if (path / RUN_MANIFEST).is_file():
        raise FewShotError(f"the run {path} is unfinished: repeat its train command with --resume")
    if model in zoo.model_names():
        shipped = zoo.ZOO / "models" / model
        return shipped if shipped.is_dir() else None
    problem = "is not a run or a classifier" if path.exists() else "does not exist"
    raise FewShotError(
        f"the model {model} {problem}: give a folder that fstf wrote, or one of "
        + ", ".join(zoo.model_names())
    )


def require_writable(folder: Path, overwrite: bool) -> None:
    require_replaceable(folder, MANIFEST, MODEL_FILES, overwrite=overwrite)


def remember_latest(folder: Path) -> None:
    """Make this the default model in the working directory, if that can be written to."""
    with suppress(OSError), staged(LATEST) as draft:
        draft.write_bytes(os.fsencode(folder))


def latest_model() -> Path:
    if not LATEST.is_file():
        raise FewShotError(
            "no model was made from this directory: pass --model, or run `fstf fit` first"
        )
    return Path(os.fsdecode(LATEST.read_bytes()))
