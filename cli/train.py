"""`fstf train`."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import click

from fewshot_tf import zoo
from fewshot_tf.errors import command as fstf
from fewshot_tf.locations import RUN_MODEL, SUPPORT, model_folder, remember_latest

from .common import checked_data, overwrite_option, skip_bad_option
from .completion import INPUT, MODEL, OUTPUT, RECIPE
from .terminal import load_tensorflow, note

RUNS = Path("runs")


def _assignments(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict:
    for value in values:
        if "=" not in value:
            raise click.BadParameter(f"{value!r} is not KEY=VALUE")
    pairs = (value.split("=", 1) for value in values)
    return {key.strip(): zoo.parse_yaml(text, f"--set {key}") for key, text in pairs}


@contextmanager
def _default_folder(recipe: str, resume: bool) -> Iterator[Path]:
    """The next of runs/RECIPE, runs/RECIPE-2, …; to resume, the last that exists."""
    name = Path(recipe).stem
    RUNS.mkdir(exist_ok=True)
    found = (re.fullmatch(rf"{re.escape(name)}(?:-(\d+))?", path.name) for path in RUNS.iterdir())
    last = max((int(match[1] or 1) for match in found if match), default=0)
    for number in count(max(1, last) if resume else last + 1):
        folder = RUNS / (name if number == 1 else f"{name}-{number}")
        with suppress(FileExistsError):
            folder.mkdir(exist_ok=resume)  # at once, so that another command takes the next
            break
    try:
        yield folder
    finally:
        with suppress(OSError):
            os.removedirs(folder)  # only if the command was refused, and left it empty


@click.command("train")
@click.argument("recipe", type=RECIPE)
@click.option(
    "--data", type=INPUT, multiple=True, help="A folder or zip of classes; repeat for more domains."
)
@click.option(
    "--val", type=INPUT, metavar="DATA", help="Other classes, for validation after each epoch."
)
@click.option(
    "--init", type=MODEL, metavar="MODEL|none", help="Start from this in place of pre-training."
)
@click.option("--backbone", metavar="NAME")
@click.option("--out", type=OUTPUT, metavar="DIR", help="[default: runs/RECIPE]")
@click.option("--resume", is_flag=True, help="Continue from the last finished epoch.")
@click.option("--epochs", type=click.IntRange(0))
@click.option("--episodes", type=click.IntRange(1), help="In each epoch.")
@click.option("--image-size", type=int, metavar="PX")
@click.option("--ways", type=click.IntRange(2))
@click.option("--shots", type=click.IntRange(1))
@click.option("--queries", type=click.IntRange(1))
@click.option("--seed", type=click.IntRange(0))
@click.option("--lrp", is_flag=True, default=None, help="Explanation-guided training.")
@click.option("--engine", type=click.Choice(["native", "innvestigate"]), help="For --lrp.")
@click.option("--protocol", type=click.Choice(["inductive", "paper"]))
@click.option("--precision", type=click.Choice(["auto", "float32", "bfloat16"]))
@click.option("--devices", type=click.IntRange(1), default=1, help="GPUs to share the episodes.")
@click.option(
    "--set", "changes", multiple=True, metavar="KEY=VALUE", callback=_assignments,
    help="Any other setting, such as pretrain.epochs=30.",
)  # fmt: skip
@skip_bad_option
@overwrite_option
def command(
    recipe: str,
    data: tuple[str, ...],
    val: str | None,
    init: str | None,
    out: Path | None,
    resume: bool,
    devices: int,
    changes: dict[str, Any],
    skip_bad: bool,
    overwrite: bool,
    **options: Any,
) -> None:
    """Train a zoo recipe or a recipe file. Without --data, a short offline demo.

    \b
    fstf train ldpnet
    fstf train ldpnet-small --data train.zip --val val.zip
    """
    if resume and overwrite:
        raise click.UsageError("--resume keeps a run and --overwrite replaces it: choose one")
    overrides = {key: value for key, value in options.items() if value is not None} | changes
    settings = zoo.resolve_recipe(recipe, overrides, demo=not data)
    if init not in (None, "none"):
        model_folder(init)
    if not data:
        note(
            "No --data, so this is a short demo: printed letters are the source and handwritten "
            "digits the target. For real images, pass --data FOLDER_OR_ZIP."
        )
    domains = [checked_data(each, skip_bad, "base") for each in data or ["glyphs"]]
    validation = checked_data(val, skip_bad, "val") if val else None
    target = None if data or val else checked_data("digits", skip_bad)

    load_tensorflow()
    from fewshot_tf.models import load_model
    from fewshot_tf.training.publishing import write_examples
    from fewshot_tf.training.team import choose_strategy
    from fewshot_tf.training.train import train

    strategy = choose_strategy(devices)
    start = None if init in (None, "none") else load_model(init)
    if init == "none":
        settings = replace(settings, pretrain=None)
    elif start and "backbone" not in overrides:
        settings = replace(settings, backbone=start.backbone_name)
    with nullcontext(out) if out else _default_folder(recipe, resume) as folder:
        out = train(
            settings, domains, folder, validation=validation, init=start, support_from=target,
            resume=resume, overwrite=overwrite, strategy=strategy,
        )  # fmt: skip
    if out is None:  # a worker other than the chief
        return
    remember_latest(out)
    click.echo(out)
    note(f"Next: {fstf('eval', '--model', out, '--data', 'digits' if target else 'DATA')}")
    if target and (out / RUN_MODEL / SUPPORT).is_dir():
        # At 32 px the default composite's flat rule blurs the strokes.
        sharper = ("--composite", "upper-epsilon-gamma-box")
        note(f"      {fstf('explain', '--image', write_examples(target, out)[3], *sharper)}")
