"""`fstf setup`: install an optional engine."""

import click

from fewshot_tf.explain.innvestigate.environment import set_up


@click.command("setup")
@click.argument("engine", type=click.Choice(["innvestigate"]))
def command(engine: str) -> None:
    """Install iNNvestigate, for --engine innvestigate.

    It needs Python 3.11 and TensorFlow 2.14, so it gets an environment of its own: in the cache
    folder, or where FSTF_INNVESTIGATE_ENV says. Prints that folder.

    \b
    fstf setup innvestigate
    """
    click.echo(set_up())
