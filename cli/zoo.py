"""`fstf zoo`."""

from collections.abc import Callable

import click
import yaml

from fewshot_tf import zoo
from fewshot_tf.errors import require_known

from .completion import ZOO_ENTRY
from .terminal import print_table


@click.command("zoo")
@click.argument("name", type=ZOO_ENTRY, required=False)
def command(name: str | None) -> None:
    """List the recipes and models, or show one.

    \b
    fstf zoo
    fstf zoo ldpnet > my-recipe.yaml
    """
    kinds: dict[str, tuple[list[str], Callable[[str], dict]]] = {
        "Recipe (fstf train)": (zoo.recipe_names(), zoo.read_recipe),
        "Model (--model, --init)": (zoo.model_names(), zoo.model_card),
    }
    if name is None:
        for title, (names, read) in kinds.items():
            print_table((title, ""), [(f"  {each}", read(each)["description"]) for each in names])
        return
    readers = {each: read for names, read in kinds.values() for each in names}
    require_known("zoo entry", name, readers)
    click.echo(yaml.safe_dump(readers[name](name), sort_keys=False, allow_unicode=True), nl=False)
