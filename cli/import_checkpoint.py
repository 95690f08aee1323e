"""`fstf import`."""

from pathlib import Path

import click

from fewshot_tf.errors import command as fstf
from fewshot_tf.locations import require_writable
from fewshot_tf.storage import staged

from .common import checked_data, overwrite_option, skip_bad_option
from .completion import INPUT, OUTPUT
from .terminal import load_tensorflow, note, printable


@click.command("import")
@click.argument("checkpoint", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--out", type=OUTPUT, required=True, metavar="DIR")
@click.option(
    "--calibrate",
    type=INPUT,
    metavar="DATA",
    help="Source images, for a head's running statistics.",
)
@click.option(
    "--shots", type=click.IntRange(1), default=5, help="That it was trained for.  [default: 5]"
)
@click.option("--egt", is_flag=True, help="It is from Sun et al.'s code, which tests differently.")
@click.option(
    "--image-size", type=click.IntRange(16, 4096), metavar="PX", help="If not the paper's."
)
@skip_bad_option
@overwrite_option
def command(
    checkpoint: Path,
    out: Path,
    calibrate: str | None,
    shots: int,
    egt: bool,
    image_size: int | None,
    skip_bad: bool,
    overwrite: bool,
) -> None:
    """Turn a PyTorch checkpoint of the papers' own code into a model.

    \b
    fstf import 100.tar --out ldpnet
    fstf import best_model.tar --calibrate mini-imagenet --out gnn
    """
    require_writable(out, overwrite)
    images = checked_data(calibrate, skip_bad, "base") if calibrate else None
    load_tensorflow()
    from fewshot_tf.importing.calibration import calibrated
    from fewshot_tf.importing.checkpoints import import_checkpoint

    model = import_checkpoint(checkpoint, image_size, egt)
    model.about["shots"] = shots
    model = calibrated(model, images, shots) if images else model
    with staged(out) as draft:
        model.write(draft)
    click.echo(printable(f"{out}: {model.backbone_name} with the {model.default_head} head"))
    if getattr(model.trained_head, "protocol", None) == "paper":
        note("Its answers depend on the other queries. To predict with it, add --calibrate DATA.")
    note(f"Next: {fstf('eval', '--model', out, '--data', 'DATA')}")
