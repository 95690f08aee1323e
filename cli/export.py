"""`fstf export`."""

from pathlib import Path

import click

from fewshot_tf.serving.versions import curl_command, docker_command, require_version_folder

from .common import load_classifier, model_option


@click.command("export")
@model_option
@click.option(
    "--out",
    required=True,
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="The folder of versions: the first export writes DIR/1, the next DIR/2.",
)
@click.option(
    "--no-webp", is_flag=True, help="Mark WebP images invalid, for TF Serving below 2.20."
)
def command(model: str | None, out: Path, no_webp: bool) -> None:
    """Write a SavedModel for TF Serving, explanations included.

    \b
    fstf export --model classifier --out served
    """
    require_version_folder(out)
    version = load_classifier(model).export(out, webp=not no_webp)
    click.echo(f"Wrote {version}")
    click.echo(f"\nServe it:\n  {docker_command(version)}")
    click.echo(f"\nThen ask it:\n  {curl_command(version)}")
