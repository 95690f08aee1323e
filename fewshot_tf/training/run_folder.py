"""A run's files: its settings, history, checkpoints and, once it has finished, its model."""

import csv
import hashlib
import json
import platform
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock
import tensorflow as tf

from .. import __version__
from ..data.images import ImageSet
from ..errors import FewShotError
from ..locations import MODEL_FILES, RUN_MANIFEST, RUN_MODEL
from ..storage import read_manifest, require_replaceable, staged, write_manifest

History = list[dict[str, float]]
LOCK = ".fstf-lock"
_STAGE_FILES = (
    *(RUN_MANIFEST, "history.csv", "curves.png", "checkpoints/epoch-*", "logs/events.*"),
    *(f"{RUN_MODEL}/{name}" for name in MODEL_FILES),
)
FILES = (*_STAGE_FILES, *(f"pretrain/{name}" for name in _STAGE_FILES), "examples/[0-9].png")


def fingerprint(images: ImageSet) -> dict[str, Any]:
    """Identifies a data set by its contents, wherever it lies."""
    contents = [(file.name, file.digest) for file in images.files]
    return {
        "classes": len(images.classes),
        "images": len(images),
        "digest": hashlib.sha256(json.dumps(contents).encode()).hexdigest()[:16],
    }


def _differences(stored: Any, asked: Any, key: str = "") -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(asked, dict):
        for name in sorted(stored.keys() | asked.keys()):
            yield from _differences(stored.get(name), asked.get(name), f"{key}.{name}".lstrip("."))
    elif stored != asked:
        yield f"{key.removeprefix('settings.')} was {stored}, and is now {asked}"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = path / RUN_MODEL

    @contextmanager
    def opened(self, identity: dict[str, Any], *, resume: bool, overwrite: bool) -> Iterator[None]:
        """Start this run or continue it, alone. `identity` is all that decides its result."""
        self._continues(identity, resume, overwrite)  # before anything is written there
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / LOCK).acquire(blocking=False)
        except filelock.Timeout as error:
            raise FewShotError(f"another command is training in {self.path}") from error
        with lock:
            if not self._continues(identity, resume, overwrite):
                self._clear()
                versions = {name: version(name) for name in ("keras", "numpy", "pillow")}
                versions |= {"fewshot-tf": __version__, "python": platform.python_version()}
                versions["tensorflow"] = tf.__version__
                write_manifest(self.path / RUN_MANIFEST, {**identity, "versions": versions})
            yield

    def _continues(self, identity: dict[str, Any], resume: bool, overwrite: bool) -> bool:
        """Whether the run is here already. Anything else that is in its way is refused."""
        manifest = self.path / RUN_MANIFEST
        if resume and manifest.is_file():
            for link in filter(Path.is_symlink, self.path.rglob("*")):
                raise FewShotError(f"{link} is a link, and a run writes only inside: remove it")
            stored, asked = read_manifest(manifest), json.loads(json.dumps(identity))
            for difference in _differences({key: stored.get(key) for key in asked}, asked):
                raise FewShotError(
                    f"cannot resume {self.path}: {difference}; repeat the original command, "
                    "or choose another --out"
                )
            return True
        if manifest.is_file() and not overwrite:
            raise FewShotError(
                f"{self.path} holds a run: pass --resume, --overwrite or another --out"
            )
        require_replaceable(self.path, RUN_MANIFEST, FILES, overwrite=overwrite)
        return False

    def _clear(self) -> None:
        """The model leaves first, and each entry at once, so a kill leaves nothing in halves."""
        names = (RUN_MODEL, "history.csv", *(pattern.partition("/")[0] for pattern in FILES))
        with tempfile.TemporaryDirectory(dir=self.path, prefix=".fstf-") as waste:
            for name in names:
                if name != RUN_MANIFEST and (self.path / name).exists():
                    (self.path / name).rename(Path(waste, name))

    def precision(self) -> str | None:
        """That of the run which is here, if any."""
        manifest = self.path / RUN_MANIFEST
        stored = read_manifest(manifest) if manifest.is_file() else {}
        return stored.get("settings", {}).get("precision")

    def checkpoint(self, epoch: int) -> Path:
        return self.path / "checkpoints" / f"epoch-{epoch:04}.safetensors"

    def read_history(self) -> History:
        """One row for each finished epoch. An epoch has finished once its row is here."""
        if not (path := self.path / "history.csv").is_file():
            return []
        try:
            with path.open(newline="", encoding="utf-8-sig") as file:
                return [{key: float(row[key]) for key in row} for row in csv.DictReader(file)]
        except (ValueError, TypeError) as error:
            raise FewShotError(f"{path} was altered: restore it, with commas") from error

    def write_history(self, history: Sequence[dict[str, float]]) -> None:
        with staged(self.path / "history.csv") as draft, draft.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(history[0]))
            writer.writeheader()
            writer.writerows({**row, "epoch": int(row["epoch"])} for row in history)

    def keep_checkpoints(self, epochs: set[int]) -> None:
        for path in set(self.path.glob("checkpoints/epoch-*")) - set(map(self.checkpoint, epochs)):
            path.unlink()
