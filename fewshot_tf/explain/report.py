"""Explanations as one self-contained page, the least certain first."""

import base64
import hashlib
import io
from collections import Counter
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import Any

import jinja2
import numpy as np

from ..classifier import Failure
from .explanation import Explanation
from .figure import fitted
from .outputs import METHODS, WRITER
from .overlay import legend
from .wording import UNFAMILIAR, percent

SIDE, EXAMPLE_SIDE = 320, 128  # pixels
MAPPED_CLASSES = 2


def write_report(rows: Iterable[Explanation | Failure], path: Path) -> None:
    cards, failures = [], []
    for row in rows:
        if isinstance(row, Failure):
            failures.append(row)
        else:
            cards.append(_card(row))  # only its small JPEGs stay in memory
            method = row.method
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(percent=percent, sha256=_sha256)
    page = environment.get_template("report.html").stream(
        cards=sorted(cards, key=lambda card: card["probability"]),
        failures=failures,
        counts=dict(sorted(Counter(card["label"] for card in cards).items())),
        method=method,
        method_name=METHODS[method],
        colours=legend(3, signed=method != "attention")[0].numpy().tolist(),
        unfamiliar=UNFAMILIAR,
        writer=WRITER,
    )
    with path.open("wb") as stream:
        page.dump(stream, "utf-8", "backslashreplace")


def _card(explanation: Explanation) -> dict[str, Any]:
    prediction, classes = explanation.prediction, explanation.classes
    return {
        "path": prediction.path,
        "label": prediction.label,
        "probability": prediction.probability,
        "unfamiliar": prediction.unfamiliar,
        "picture": _embedded(explanation.picture, SIDE),
        "classes": [(evidence.label, evidence.probability) for evidence in classes],
        "maps": [(c.label, _embedded(c.heatmap.overlay(), SIDE)) for c in classes[:MAPPED_CLASSES]],
        "examples": [
            (PurePath(example.name).name, example.share, _embedded(picture, EXAMPLE_SIDE))
            for example in classes[0].examples
            for picture in [example.heatmap.picture]
        ],
    }


def _embedded(pixels: np.ndarray, side: int) -> str:
    """A data address. It is made from bare pixels, so no metadata can follow."""
    encoded = io.BytesIO()
    fitted(pixels, min(side, max(pixels.shape))).save(encoded, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"


def _sha256(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
