"""Methods × data sets × shots on identical episodes. Each finished cell is kept."""

import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from .. import __version__
from ..data.episodes import draw_episodes
from ..data.images import ImageSet
from ..errors import FewShotError
from ..evaluation.episodic import EpisodicResult, evaluate
from ..evaluation.intervals import mean_interval
from ..models import Model, load_model
from ..storage import read_manifest, require_replaceable, write_manifest
from ..training.run_folder import fingerprint
from .entries import Entry
from .published import published_accuracy

MANIFEST, CELLS = "benchmark.json", "cells"
OUTPUTS = tuple(f"results.{suffix}" for suffix in ("md", "csv", "tex", "png"))
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Protocol:
    ways: int = 5
    queries: int = 15
    episodes: int = 600
    imbalanced: bool = False
    seed: int = 0


@dataclass(frozen=True)
class Cell:
    label: str
    result: EpisodicResult
    published: float | None = field(default=None, compare=False)

    def lead_over(self, other: "Cell") -> tuple[float, float]:
        """The difference in points and its 95% interval, paired episode by episode."""
        return mean_interval(self.result.per_episode - other.result.per_episode)


Table = list[list[Cell]]  # a row for each entry; data sets within shots


def run_benchmark(
    entries: Sequence[Entry],
    sets: Sequence[ImageSet],
    shots: Sequence[int],
    protocol: Protocol,
    out: Path,
    *,
    overwrite: bool = False,
) -> Table:
    """On checked sets. The same call continues where an earlier one stopped."""
    names = [images.name for images in sets]
    if twice := [name for name in names if names.count(name) > 1]:
        raise FewShotError(f"two data sets are called {twice[0]!r}: rename or link one")
    chosen = [{k: entry.model_for(k) for k in shots} for entry in entries]
    for images in sets:  # too few images are refused before any work
        draw_episodes(images, protocol.ways, max(shots), protocol.queries, 1, 0)
    request = {"entries": list(map(asdict, entries)), "data": names, "shots": shots}
    _open(out, json.loads(json.dumps(request | asdict(protocol))), overwrite)
    loaded = lru_cache(1)(load_model)

    def row(entry: Entry, models: dict[int, str]) -> list[Cell]:
        found = {}
        for name in dict.fromkeys(models.values()):
            own = [k for k in shots if models[k] == name]
            for result in _results(loaded(name), entry, sets, own, protocol, out / CELLS):
                images = sets[names.index(result.data)]
                sources = loaded(name).about.get("trained_on", ())
                published = published_accuracy(name, sources, images, result)
                found[result.shots, result.data] = Cell(entry.label, result, published)
        log.info("Finished %s", entry.label)
        return [found[k, name] for k in shots for name in names]

    return [row(*pair) for pair in zip(entries, chosen, strict=True)]


def _open(out: Path, request: dict[str, Any], overwrite: bool) -> None:
    same = (out / MANIFEST).is_file() and read_manifest(out / MANIFEST).get("request") == request
    require_replaceable(out, MANIFEST, {MANIFEST, CELLS, *OUTPUTS}, overwrite=overwrite or same)
    write_manifest(out / MANIFEST, {"request": request})


def _results(
    model: Model,
    entry: Entry,
    sets: Sequence[ImageSet],
    shots: Sequence[int],
    protocol: Protocol,
    folder: Path,
) -> list[EpisodicResult]:
    options = {"head": entry.head, "transductive": entry.transductive, **asdict(protocol)}
    identity = (__version__, model.digest(entry.head), options)
    results = []
    for images in sets:
        keys = {k: repr((identity, fingerprint(images), k)).encode() for k in shots}
        paths = {
            k: folder / f"{hashlib.sha256(key).hexdigest()[:24]}.json" for k, key in keys.items()
        }
        if missing := [k for k, path in paths.items() if not path.is_file()]:
            for result in evaluate(model, [images], shots=missing, **options):
                stored = asdict(result) | {"per_episode": result.per_episode.tolist()}
                write_manifest(paths[result.shots], {"result": stored})
        for path in paths.values():
            stored = read_manifest(path)["result"] | {"model": model.name, "data": images.name}
            stored["per_episode"] = np.array(stored["per_episode"])
            results.append(EpisodicResult(**stored))
    return results
