"""`fstf fit`."""

from pathlib import Path

import click

from fewshot_tf.errors import command as fstf
from fewshot_tf.locations import DEFAULT_MODEL, model_folder, remember_latest, require_writable

from .common import checked_data, overwrite_option, skip_bad_option
from .terminal import load_tensorflow, note, printable


@click.command("fit")
@click.argument("data")
@click.option("--model", default=DEFAULT_MODEL, show_default=True, help="A zoo model or a run.")
@click.option("--head", metavar="NAME", help="[default: the model's own]")
@click.option("--out", type=Path, required=True, metavar="DIR")
@skip_bad_option
@overwrite_option
def command(
    data: str, model: str, head: str | None, out: Path, skip_bad: bool, overwrite: bool
) -> None:
    """Make a classifier from DATA, a folder or zip with a subfolder of images for each class.

    \b
    fstf fit photos/ --out classifier
    """
    require_writable(out, overwrite)
    model_folder(model)
    support = checked_data(data, skip_bad)
    load_tensorflow()
    from fewshot_tf.classifier import Classifier

    classifier = Classifier.fit(support, model=model, head=head)
    classifier.save(out, overwrite=overwrite)
    remember_latest(out)
    click.echo(printable(f"{out}: {len(support.classes)} classes from {len(support)} images"))
    note(f"Next: {fstf('predict', 'IMAGE', '--model', out)}")
