"""Writing without ever leaving half a result, and reading versioned manifests."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs

from .errors import FewShotError

FORMAT = 1


def cache_folder() -> Path:
    return Path(os.environ.get("FSTF_CACHE") or platformdirs.user_cache_dir("fewshot-tf"))


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder at, and rename it to `target` once it is whole."""
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".fstf-") as scratch:
        draft = Path(scratch) / target.name
        yield draft
        if draft.is_dir() and target.is_dir():
            # A folder cannot be renamed over another, so the old one waits in sight: a kill
            # between the two renames leaves it there.
            aside = Path(tempfile.mkdtemp(dir=target.parent, prefix=f"{target.name}.previous-"))
            target.replace(aside)
            draft.replace(target)
            shutil.rmtree(aside)
        else:
            draft.replace(target)


def require_replaceable(folder: Path, manifest: str, entries: set[str], *, overwrite: bool) -> None:
    """Refuse to write at `folder` unless it is free, or is ours alone and may be overwritten."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise FewShotError(f"{folder} is a file: choose a folder for --out")
    found = {entry.name for entry in folder.iterdir()}
    if not found:
        return
    foreign = sorted(
        name for name in found - entries if name != ".DS_Store" and not name.startswith(".fstf-")
    )
    if manifest not in found or foreign:
        example = (foreign or sorted(found))[0]
        raise FewShotError(
            f"{folder} holds {example!r}, which this command did not write: choose another --out"
        )
    if not overwrite:
        raise FewShotError(f"{folder} exists: choose another --out, or pass --overwrite")
    read_manifest(folder / manifest)


def write_manifest(path: Path, content: dict[str, Any]) -> None:
    with staged(path) as draft:
        draft.write_text(json.dumps({"format": FORMAT, **content}, indent=2) + "\n")


def read_manifest(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        newer = content["format"] > FORMAT
    except (ValueError, KeyError, TypeError) as error:
        raise FewShotError(f"{path} is damaged or was not written by fstf ({error})") from error
    if newer:
        raise FewShotError(
            f"{path} has format {content['format']}, and this version reads up to {FORMAT}: "
            "upgrade fewshot-tf"
        )
    return content
