"""What a DATA argument means."""

import os
from pathlib import Path

from ..errors import FewShotError
from .embedded import EMBEDDED
from .images import ImageSet
from .layouts import open_layout
from .layouts.common import SPLITS
from .sources import open_image_set


def open_data(data: str | Path, split: str = "novel") -> ImageSet:
    """A folder or zip of classes, or a benchmark's layout; else the embedded `glyphs` or `digits`.

    A benchmark gives the classes of `split`, unless the path ends in `:base`, `:val` or `:novel`.
    """
    text = os.fspath(data)
    if not Path(text).exists():
        if text in EMBEDDED:
            return EMBEDDED[text]()
        folder, _, ending = text.rpartition(":")
        if ending in SPLITS and folder and Path(folder).exists():
            images = open_layout(Path(folder), ending)
            if images is None or (ending != "novel" and ending not in images.name.split()):
                raise FewShotError(f"{folder} is not a benchmark with splits: leave out :{ending}")
            return images
    return open_layout(Path(text), split) or open_image_set(text)
