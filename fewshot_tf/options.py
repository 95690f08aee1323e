"""Checking named options against the constructor that will receive them."""

import inspect
from collections.abc import Iterable

from .errors import require_known


def option_names(kind: type) -> set[str]:
    """The parameters with defaults, of this class and of its bases in the same package."""
    package = kind.__module__.partition(".")[0]
    return {
        parameter.name
        for base in kind.__mro__
        if base.__module__.partition(".")[0] in (package, "fewshot_tf") and "__init__" in vars(base)
        for parameter in inspect.signature(vars(base)["__init__"]).parameters.values()
        if parameter.default is not parameter.empty
    }


def require_options(description: str, options: Iterable[str], kind: type) -> None:
    for option in options:
        require_known(description, option, option_names(kind))
