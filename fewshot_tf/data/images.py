"""Encoded images, alone and in labelled sets."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from ..errors import FewShotError

MAX_FILE_BYTES = 2 * 10**9


class ImageError(FewShotError):
    """One image cannot be read. `reason` is the message without the path."""

    def __init__(self, reason: str, path: str = "") -> None:
        super().__init__(f"{path}: {reason}" if path else reason)
        self.reason = reason


@dataclass(frozen=True)
class ImageFile:
    """An encoded image in a folder, an archive or memory."""

    name: str  # relative to its data set, with forward slashes
    path: str  # as shown to the user
    read: Callable[[], bytes] = field(repr=False, compare=False)  # safe to call from any thread
    digest: str = ""  # of the bytes; known once the image has been checked

    @classmethod
    def on_disk(cls, path: Path, name: str) -> "ImageFile":
        return cls(name, path_text(path), partial(_read, path.absolute()))


@dataclass(frozen=True, eq=False)
class ImageSet:
    """Images sorted by class and then by name. `labels` index `classes`."""

    name: str
    classes: tuple[str, ...]
    files: tuple[ImageFile, ...]
    labels: np.ndarray
    white_level: int | None = None  # of its 16-bit images: 4095 or 65535; None if it has none

    def __len__(self) -> int:
        return len(self.files)

    def members(self) -> list[np.ndarray]:
        """The indices of each class's images."""
        counts = np.bincount(self.labels, minlength=len(self.classes))
        return np.split(np.argsort(self.labels, kind="stable"), np.cumsum(counts)[:-1])

    def subset(self, indices: Sequence[int] | np.ndarray) -> "ImageSet":
        """These images alone, without the classes that lose all theirs."""
        kept, labels = np.unique(self.labels[np.asarray(indices, int)], return_inverse=True)
        return replace(
            self,
            classes=tuple(self.classes[label] for label in kept),
            files=tuple(self.files[index] for index in indices),
            labels=labels,
        )


def path_text(path: str | Path) -> str:
    """A file name as text that JSON and terminals accept, even where its bytes are not UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


def require_file_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ImageError(f"larger than {MAX_FILE_BYTES // 10**9} GB: scale it down")


def _read(path: Path) -> bytes:
    try:
        require_file_size(path.stat().st_size)
        return path.read_bytes()
    except OSError as error:
        raise ImageError(str(error.strerror).lower()) from error
