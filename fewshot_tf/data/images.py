"""Encoded images, alone and in labelled sets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np


@dataclass(frozen=True)
class ImageFile:
    """An encoded image in a folder, an archive or memory."""

    name: str  # relative to its data set, with forward slashes
    path: str  # as shown to the user
    read: Callable[[], bytes] = field(repr=False, compare=False)  # safe to call from any thread
    digest: str = ""  # of the bytes; known once the image has been checked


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
