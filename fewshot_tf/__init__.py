"""Cross-domain few-shot image classification, with explanations."""

import importlib
import logging
import os
from typing import Any

from .errors import FewShotError

__version__ = "0.1.0"

# TensorFlow reads these as it loads. Some AMD processors get oneDNN only when asked.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
os.environ.setdefault("KERAS_BACKEND", "tensorflow")
logging.getLogger(__name__).addHandler(logging.NullHandler())

# Resolved on first use, so that importing the package does not load TensorFlow.
_HOMES = {
    "Classifier": ".classifier",
    "FewShotClassifier": ".estimator",
    "evaluate": ".evaluation.episodic",
    "load_model": ".models",
    "lrp": ".explain.any_model",
    "register_rule": ".explain.layer_rules",
}
__all__ = ["FewShotError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name], __name__), name)
