"""Writing explanations as a picture, a page or arrays."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from ..classifier import Failure
from ..errors import FewShotError
from ..storage import staged
from .explanation import Explanation
from .figure import write_picture
from .outputs import WRITER, require_output
from .report import write_report

Rows = Iterable[Explanation | Failure]


def save_explanations(rows: Rows, path: str | Path, *, overwrite: bool = False) -> None:
    """One file for them all, of the kind that its suffix names. `rows` is read once, in order."""
    path = Path(path)
    require_output(path, len(rows) if isinstance(rows, list) else 1, overwrite=overwrite)
    write = {".png": write_picture, ".html": write_report, ".npz": _write_arrays}
    with staged(path) as draft:
        write[path.suffix.lower()](_at_least_one(rows, path), draft)


def _at_least_one(rows: Rows, path: Path) -> Iterator[Explanation | Failure]:
    explained = False
    for row in rows:
        explained |= isinstance(row, Explanation)
        yield row
    if not explained:
        raise FewShotError(f"no image could be explained, so {path} was not written")


def _write_arrays(rows: Rows, path: Path) -> None:
    records, errors = [], []
    for row in rows:
        if isinstance(row, Failure):
            errors.append(row.error)
            continue
        classes, probabilities = zip(*row.prediction.probabilities.items(), strict=True)
        records.append((row.relevance, row.prediction.path, row.classes[0].label, probabilities))
    names = ("relevance", "paths", "explained", "probabilities")
    arrays = {
        WRITER: np.empty(0),
        **dict(zip(names, map(np.array, zip(*records, strict=True)), strict=True)),
        "classes": np.array(classes),
        "errors": np.array(errors, str),
    }
    with path.open("wb") as stream:  # given a name, NumPy would add to an upper-case suffix
        np.savez_compressed(stream, allow_pickle=False, **arrays)
