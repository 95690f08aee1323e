"""Folders of classes, as users have them, from the benchmarks' archives."""

import zipfile
from pathlib import Path

from PIL import Image


def unpacked(archive: str | Path, folder: Path) -> list[list[Path]]:
    """Each class's files."""
    with zipfile.ZipFile(archive) as opened:
        opened.extractall(folder)
    return [sorted(each.iterdir()) for each in sorted(folder.iterdir())]


def copied(
    classes: list[list[Path]], count: int, folder: Path, size: tuple[int, int] | None = None
) -> str:
    """The first images of each class, as JPEGs."""
    for paths in classes:
        (target := folder / paths[0].parent.name).mkdir(parents=True)
        for path in paths[:count]:
            picture = Image.open(path).convert("RGB")
            picture.resize(size or picture.size).save(target / f"{path.stem}.jpg", quality=92)
    return str(folder)
