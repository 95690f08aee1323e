"""Parameter types that a shell can complete. Without them it offers nothing, not even files."""

from collections.abc import Callable
from pathlib import Path

import click
from click.shell_completion import CompletionItem

from fewshot_tf import zoo


class PathOrName(click.ParamType):
    name = "text"

    def __init__(self, names: Callable[[], list[str]] = list) -> None:
        self.names = names

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        names = [name for name in self.names() if name.startswith(incomplete)]
        if not names:
            return [CompletionItem(incomplete, type="file")]
        # Shells offer either files or words, so the files here become words.
        names += [p.name for p in Path().glob("[!.]*") if p.name.startswith(incomplete)]
        return [CompletionItem(name) for name in names]


INPUT = PathOrName()
MODEL = PathOrName(zoo.model_names)
RECIPE = PathOrName(zoo.recipe_names)
ZOO_ENTRY = PathOrName(lambda: zoo.recipe_names() + zoo.model_names())
OUTPUT = click.Path(path_type=Path)
