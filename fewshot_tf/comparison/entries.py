"""The rows of a benchmark. Nothing here loads TensorFlow."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import FewShotError
from ..locations import MANIFEST, RUN_MANIFEST, model_folder
from ..storage import read_manifest


@dataclass(frozen=True)
class Entry:
    """One method. Several `models` are runs of it that were trained for different shots."""

    label: str
    models: tuple[str, ...]
    head: str | None = None
    transductive: bool = False

    def model_for(self, shots: int) -> str:
        if len(self.models) == 1:
            return self.models[0]
        trained = [m for m in self.models if _trained_shots(m) == shots]
        if len(trained) != 1:
            raise FewShotError(
                f"{len(trained)} of the models of {self.label!r} were trained with --shots "
                f"{shots}: give it one for each number of shots, or a single model"
            )
        return trained[0]


def run_of(model: str) -> dict[str, Any]:
    """A run's manifest; nothing for another kind of model."""
    path = Path(model) / RUN_MANIFEST
    return read_manifest(path) if path.is_file() else {}


def _trained_shots(model: str) -> int | None:
    if run := run_of(model):
        return run["settings"]["shots"]
    folder = model_folder(model)
    return read_manifest(folder / MANIFEST)["about"].get("shots") if folder else None


def parse_entries(words: Sequence[str], head: str | None = None) -> list[Entry]:
    """From MODEL or LABEL=MODEL. The first run's own pre-training leads, as the baseline."""
    groups: dict[str, list[str]] = {}
    for word in words:
        label, _, model = word.partition("=")
        if not model or Path(word).exists():
            label = model = word
        model_folder(model)
        groups.setdefault(label, []).append(model)
    models = [Path(model) for group in groups.values() for model in group]
    entries = [Entry(label, tuple(group), head) for label, group in groups.items()]
    first = models[0] / "pretrain"
    trained = run_of(str(models[0])).get("settings", {}).get("head", {}).get("name")
    trained = None if trained == "proto" else trained  # which any backbone has
    if run_of(str(first)) and first not in models:
        entries.insert(
            0, Entry("Pre-training alone", (str(first),), None if head == trained else head)
        )
    return entries
