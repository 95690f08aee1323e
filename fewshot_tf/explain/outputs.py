"""The files that explanations read and write. Nothing here loads TensorFlow."""

import itertools
import os
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath

from ..data.images import ImageFile
from ..data.listing import find_archive
from ..data.sources import find_images
from ..errors import FewShotError

METHODS = {
    "lrp": "layer-wise relevance propagation",
    "cam": "class activation map",
    "attention": "cross attention",
}
MAX_IN_ONE_PICTURE = 16
MAX_STEM_BYTES = 200  # file systems stop at 255

# Each output says near its start who wrote it.
WRITER = "fewshot-tf explain"
_MARKS = {
    ".png": f"tEXtSoftware\0{WRITER}",
    ".html": f'<meta name="generator" content="{WRITER}">',
    ".npz": f"{WRITER}.npy",
}
_MARK_WITHIN = 256


def is_explanation(path: Path) -> bool:
    mark = _MARKS.get(path.suffix.lower())
    if mark is None or not (os.access(path, os.R_OK) and path.is_file()):
        return False
    with path.open("rb") as stream:
        return mark.encode() in stream.read(_MARK_WITHIN)


def find_queries(paths: Sequence[str]) -> list[ImageFile]:
    """A missing file among others gets its error row later; none at all is refused now."""
    if not any(path.exists() or find_archive(path) for path in map(Path, paths)):
        raise FewShotError(f"{paths[0]} does not exist: check the path")
    return find_images(paths)


def require_output(path: Path, images: int, *, overwrite: bool) -> None:
    """Refuse a path that cannot take this many explanations, or whose file must be kept."""
    if path.suffix.lower() not in _MARKS or path.is_dir():
        raise FewShotError(f"cannot write to {path}: name a file ending in {', '.join(_MARKS)}")
    if path.suffix.lower() == ".png" and images > MAX_IN_ONE_PICTURE:
        raise FewShotError(
            f"{images} images are too many for one picture: use --out report.html, "
            "or leave out --out to get a picture for each"
        )
    if os.path.lexists(path) and not is_explanation(path):
        raise FewShotError(f"{path} exists and is not an explanation: choose another --out")
    if path.exists() and not overwrite:
        raise FewShotError(f"{path} exists: choose another --out, or pass --overwrite")
    require_writable_folder(path.resolve().parent)


def require_writable_folder(folder: Path) -> None:
    """`folder` may still have to be made."""
    nearest = next(place for place in (folder, *folder.parents) if place.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise FewShotError(f"cannot write in {nearest}: choose another place with --out")


def default_output(file: ImageFile, keep: Collection[Path], *, overwrite: bool) -> Path:
    """`<stem>.explain.png` in the working directory, numbered if that is taken.

    `overwrite` takes over the name of an earlier explanation, unless it is among `keep`.
    """
    stem = PurePosixPath(file.name.replace("\\", "_")).stem
    stem = stem.encode()[:MAX_STEM_BYTES].decode(errors="ignore")
    numbers = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    return next(
        path
        for path in (Path(f"{stem}.explain{number}.png") for number in numbers)
        if not os.path.lexists(path)
        or (overwrite and is_explanation(path) and path.resolve() not in keep)
    )
