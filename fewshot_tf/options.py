"""The options of heads and learners: their constructors' parameters that have defaults."""

import inspect
from collections.abc import Mapping
from typing import Any

from .errors import FewShotError, require_known


def _defaults(kind: type) -> dict[str, Any]:
    return {
        parameter.name: parameter.default
        for base in reversed(kind.__mro__[:-1])
        if "__init__" in vars(base) and not base.__module__.startswith(("keras.", "tensorflow."))
        for parameter in inspect.signature(vars(base)["__init__"]).parameters.values()
        if parameter.default is not parameter.empty
    }


def option_names(kind: type) -> set[str]:
    return set(_defaults(kind))


def options_of(instance: object) -> dict[str, Any]:
    return {name: getattr(instance, name) for name in _defaults(type(instance))}


def require_options(description: str, options: Mapping[str, Any], kind: type) -> None:
    """Refuse an unknown option, and a value of another sort than the option's default."""
    defaults = _defaults(kind)
    sorts = {bool: (bool,), int: (int,), float: (int, float), str: (str,)}
    for name, value in options.items():
        require_known(description, name, defaults)
        if type(value) not in sorts.get(type(defaults[name]), (type(value),)):
            raise FewShotError(
                f"the {description} {name} takes a value like {defaults[name]!r}, not {value!r}"
            )
