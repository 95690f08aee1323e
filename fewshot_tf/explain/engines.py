"""The engines that can propagate relevance, by name."""

import importlib
from collections.abc import Callable
from typing import Any

from ..errors import require_known

ENGINES = {"native": ".lrp", "innvestigate": ".innvestigate.engine"}


def find_engine(name: str) -> Callable[..., Any]:
    """That engine's `propagate`."""
    require_known("engine", name, ENGINES)
    return importlib.import_module(ENGINES[name], __package__).propagate
