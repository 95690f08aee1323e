"""Writing without ever leaving half a result, and reading versioned manifests."""

import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Any

import platformdirs

from .errors import FewShotError

FORMAT = 1


def cache_folder() -> Path:
    return Path(os.environ.get("FSTF_CACHE") or platformdirs.user_cache_dir("fewshot-tf"))


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder at, and rename it to `target` once it is whole."""
    target = target.resolve() if target.is_dir() else target  # a link to a file is not followed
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


def _is_incidental(path: Path) -> bool:
    """Left by a file manager or a killed command, and no result of anyone's."""
    return path.name == ".DS_Store" or path.name.startswith(".fstf-")


def _foreign(folder: Path, entries: Collection[str], prefix: str = "") -> Iterator[str]:
    for path in sorted(folder.iterdir()):
        name = prefix + path.name
        if _is_incidental(path):
            continue
        if path.is_dir() and any(entry.startswith(f"{name}/") for entry in entries):
            yield from _foreign(path, entries, f"{name}/")
        elif not any(PurePath(f"/{name}").match(f"/{entry}") for entry in entries):
            yield name


def require_replaceable(
    folder: Path, manifest: str, entries: Collection[str], *, overwrite: bool
) -> None:
    """Refuse to write at `folder` unless it is free, or is ours alone and may be overwritten.

    `entries` are glob patterns for what we write there.
    """
    if not folder.exists():
        return
    if not folder.is_dir():
        raise FewShotError(f"{folder} is a file: choose a folder for --out")
    found = sorted(entry.name for entry in folder.iterdir() if not _is_incidental(entry))
    if not found:
        return
    if (foreign := list(_foreign(folder, entries))) or manifest not in found:
        raise FewShotError(
            f"{folder} holds {(foreign or found)[0]!r}, which this command did not write: "
            "choose another --out"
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
