"""`fstf landscape` and `fstf cam`: the LDP-net paper's two pictures."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from fewshot_tf import FewShotError
from fewshot_tf.locations import model_folder
from fewshot_tf.storage import staged

from .common import checked_data, overwrite_option, skip_bad_option
from .completion import INPUT, MODEL, OUTPUT
from .terminal import load_tensorflow, print_table, printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

models_option = click.option(
    "--model",
    "models",
    type=MODEL,
    multiple=True,
    required=True,
    metavar="MODEL",
    help="Repeat to compare.",
)


def _require(models: tuple[str, ...], out: Path, overwrite: bool) -> None:
    from fewshot_tf.explain.outputs import require_output

    for model in models:
        model_folder(model)
    if out.suffix.lower() != ".png":
        raise FewShotError(f"cannot write to {out}: name a file ending in .png")
    require_output(out, 1, overwrite=overwrite)


def _save(figure: "Figure", out: Path) -> None:
    from fewshot_tf.explain.outputs import WRITER

    with staged(out) as draft:
        figure.savefig(draft, format="png", dpi=110, metadata={"Software": WRITER})
    click.echo(printable(str(out)))


@click.command("landscape")
@models_option
@click.option(
    "--data", type=INPUT, required=True, help="The target domain, whose episodes give the loss."
)
@click.option("--out", type=OUTPUT, default="landscape.png", show_default=True, metavar="FILE.png")
@click.option(
    "--grid", type=click.IntRange(3), default=45, show_default=True, help="Points a side."
)
@click.option("--radius", type=click.FloatRange(0, min_open=True), default=1.0, show_default=True)
@click.option("--episodes", type=click.IntRange(1), default=1, show_default=True)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@skip_bad_option
@overwrite_option
def command(
    models: tuple[str, ...],
    data: str,
    out: Path,
    grid: int,
    radius: float,
    episodes: int,
    seed: int,
    skip_bad: bool,
    overwrite: bool,
) -> None:
    """Draw the loss around each model's weights, along two random directions.

    \b
    fstf landscape --model runs/protonet++ --model runs/ldpnet --data cub.zip --grid 21
    """
    _require(models, out, overwrite)
    images = checked_data(data, skip_bad)
    load_tensorflow()
    import numpy as np

    from fewshot_tf.comparison.landscape import draw_landscapes, loss_landscape
    from fewshot_tf.models import load_model

    steps = np.linspace(-radius, radius, grid)
    losses = np.array(
        [loss_landscape(load_model(m), images, steps, episodes, seed) for m in models]
    )
    print_table(
        ("Model", "Lowest loss", "Median loss"),
        [
            (model, f"{np.nanmin(own):.3g}", f"{np.nanmedian(own):.3g}")
            for model, own in zip(models, losses, strict=True)
        ],
    )
    _save(draw_landscapes(models, losses, steps), out)


@click.command("cam")
@models_option
@click.argument("images", type=INPUT, nargs=-1, required=True, metavar="IMAGE_OR_FOLDER...")
@click.option("--out", type=OUTPUT, default="cam.png", show_default=True, metavar="FILE.png")
@overwrite_option
def cam(models: tuple[str, ...], images: tuple[str, ...], out: Path, overwrite: bool) -> None:
    """Draw several models' activation maps of the same images, side by side.

    \b
    fstf cam bird.jpg leaf.jpg --model runs/protonet++ --model runs/ldpnet
    """
    from fewshot_tf.explain.outputs import MAX_IN_ONE_PICTURE, find_queries

    _require(models, out, overwrite)
    if len(files := find_queries(images)) > MAX_IN_ONE_PICTURE:
        raise FewShotError(f"{len(files)} images are too many: pass {MAX_IN_ONE_PICTURE} at most")
    load_tensorflow()
    from fewshot_tf.comparison.activation_maps import draw_activations
    from fewshot_tf.models import load_model

    _save(draw_activations([load_model(model) for model in models], files), out)
