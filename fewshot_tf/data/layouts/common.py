"""What the layouts' readers share."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from ...errors import FewShotError
from ..images import ImageFile, ImageSet

SPLITS = ("base", "val", "novel")
T = TypeVar("T")


def of_split(classes: Sequence[T], split: str) -> Sequence[T]:
    """Chen et al.'s split: even positions are base, and the others val and novel in turn."""
    return {"base": classes[::2], "val": classes[1::4], "novel": classes[3::4]}[split]


def gathered(name: str, labelled: Iterable[tuple[str, ImageFile]]) -> ImageSet:
    pairs = sorted(labelled, key=lambda pair: (pair[0], pair[1].name))
    if not pairs:
        raise FewShotError(f"{name} lists no images: check that it was unpacked whole")
    classes, labels = np.unique([label for label, _ in pairs], return_inverse=True)
    return ImageSet(name, tuple(classes.tolist()), tuple(file for _, file in pairs), labels)


def from_paths(name: str, labelled: Iterable[tuple[str, Path]]) -> ImageSet:
    """A missing file keeps its label, and is reported when the images are checked."""
    return gathered(
        name, ((label, ImageFile.on_disk(path, f"{label}/{path.name}")) for label, path in labelled)
    )


def read_table(path: Path, *columns: str) -> list[dict[str, str]]:
    """The rows of a CSV file that has these columns."""
    with path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
        lines = list(file)  # where the comma is the decimal mark, spreadsheets write semicolons
        reader = csv.DictReader(
            lines, restval="", delimiter=max(",;", key="".join(lines[:1]).count)
        )
        if missing := [name for name in columns if name not in (reader.fieldnames or ())]:
            raise FewShotError(
                f"{path} has no column {missing[0]!r} in its first line: use the file as published"
            )
        return [row for row in reader if row[columns[0]]]


def within(path: Path, inner: str) -> Path | None:
    """The folder `inner`, given its parent or itself."""
    folder = path if path.resolve().name == inner else path / inner
    return folder if folder.is_dir() else None
