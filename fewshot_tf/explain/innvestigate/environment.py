"""The Python environment that iNNvestigate runs in."""

import os
import subprocess
from pathlib import Path

from filelock import FileLock
from uv import find_uv_bin

from ... import storage
from ...errors import FewShotError
from ...progress import task

PYTHON = "3.11"  # the newest that TensorFlow 2.14 supports
REQUIREMENTS = ["tensorflow==2.14.1", "innvestigate==2.1.2", "tensorflow-addons==0.23.0", "numpy<2"]
MANIFEST = "fstf-environment.json"


def environment_folder() -> Path:
    chosen = os.environ.get("FSTF_INNVESTIGATE_ENV")
    return Path(chosen or storage.cache_folder() / "innvestigate").expanduser().resolve()


def is_ready(folder: Path) -> bool:
    return (
        (folder / MANIFEST).is_file()
        and storage.read_manifest(folder / MANIFEST).get("requirements") == REQUIREMENTS
        and _python_in(folder).exists()
    )


def find_python() -> Path:
    """The environment's interpreter."""
    folder = environment_folder()
    if not is_ready(folder):
        raise FewShotError(f"iNNvestigate is not set up in {folder}: run `fstf setup innvestigate`")
    return _python_in(folder)


def set_up() -> Path:
    """Build the environment unless it is ready, and return its folder."""
    folder = environment_folder()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if is_ready(folder):
            return folder
        if folder.exists() and not (folder / MANIFEST).is_file() and any(folder.iterdir()):
            raise FewShotError(
                f"{folder} holds files that fstf did not write: "
                "point FSTF_INNVESTIGATE_ENV at a new folder"
            )
        with storage.staged(folder) as draft:
            _build(draft)
            storage.write_manifest(draft / MANIFEST, {"requirements": REQUIREMENTS})
    return folder


def _build(folder: Path) -> None:
    uv, python = find_uv_bin(), _python_in(folder)
    commands: dict[str, list[str | Path]] = {
        f"get Python {PYTHON}": [uv, "venv", "--no-project", "--relocatable", "-p", PYTHON, folder],
        "install iNNvestigate": [uv, "pip", "install", "-p", python, *REQUIREMENTS],
        "import iNNvestigate": [python, "-I", "-c", "import innvestigate, tensorflow_addons"],
    }
    with task("Setting up iNNvestigate", len(commands)) as advance:
        for purpose, command in commands.items():
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
            if done.returncode:
                cause = " ".join(done.stderr.split())[-300:]
                raise FewShotError(
                    f"could not {purpose} ({cause}): fix that, and run `fstf setup innvestigate`"
                )
            advance(1)


def _python_in(folder: Path) -> Path:
    return folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
