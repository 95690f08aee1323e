"""`fstf predict`."""

import csv
import json
import sys
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import click

from fewshot_tf.text import in_csv

from .common import load_classifier, model_option, prediction_line
from .completion import INPUT
from .terminal import note

Rows = Iterator[dict[str, Any]]


def _print_text(rows: Rows) -> None:
    for row in rows:
        if "error" not in row:
            click.echo(prediction_line(row))


def _print_json(rows: Rows) -> None:
    click.echo("[", nl=False)
    for index, row in enumerate(rows):
        click.echo(("," if index else "") + "\n  " + json.dumps(row), nl=False)
    click.echo("\n]")


def _print_csv(rows: Rows, classes: tuple[str, ...]) -> None:
    columns = ("path", "head", "label", "probability", "unfamiliar", "unfamiliarity", "error")
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([*columns, *(f"p({name})" for name in classes)])
    for row in rows:
        shares = [row.get("probabilities", {}).get(name) for name in classes]
        writer.writerow([*(in_csv(row.get(column)) for column in columns), *shares])


@click.command("predict")
@click.argument("images", type=INPUT, nargs=-1, required=True, metavar="IMAGE_OR_FOLDER...")
@model_option
@click.option("--json", "as_json", is_flag=True)
@click.option("--csv", "as_csv", is_flag=True)
def command(images: tuple[str, ...], model: str | None, as_json: bool, as_csv: bool) -> None:
    """Classify images. An unreadable one is reported, and the rest are finished.

    \b
    fstf predict new-photos/ --model classifier --csv > results.csv
    """
    if as_json and as_csv:
        raise click.UsageError("choose one of --json and --csv")
    from fewshot_tf.data.sources import find_images

    files = find_images(images)
    classifier = load_classifier(model)
    failed = False

    def rows() -> Rows:
        nonlocal failed
        for row in map(asdict, classifier.predictions(files)):
            if "error" in row:
                failed = True
                note(f"Error: {row['error']}")
            yield row

    if as_csv:
        _print_csv(rows(), classifier.classes)
    else:
        (_print_json if as_json else _print_text)(rows())
    sys.exit(int(failed))
