"""`fstf fit`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fewshot_tf.errors import command as fstf
from fewshot_tf.locations import DEFAULT_MODEL, model_folder, remember_latest, require_writable

from .common import overwrite_option, skip_bad_option
from .completion import INPUT, MODEL, OUTPUT
from .terminal import load_tensorflow, note, printable

if TYPE_CHECKING:
    from fewshot_tf.evaluation.review import Review

LISTED = 10


def _section(title: str, lines: list[str]) -> Iterator[str]:
    if lines:
        yield f"{title}:"
        yield from (f"  {line}" for line in lines[:LISTED])
    if len(lines) > LISTED:
        yield f"  and {len(lines) - LISTED} more"


def _findings(review: "Review", tuned: bool) -> Iterator[str]:
    if tuned:
        yield "Cannot estimate accuracy, as the backbone has learnt every image: use fstf eval."
    elif review.interval is None:
        yield "Cannot estimate accuracy with one image per class: add a second to each."
    else:
        low, high = review.interval
        yield (
            f"Accuracy {review.accuracy:.0f}% (95% interval {low:.0f}–{high:.0f}%), "
            f"{review.method} on {review.tested} images"
        )
        yield from _section("Not in that estimate, having one image", review.untested_classes)
    yield from _section(
        "Confused classes",
        [f"{true} taken for {other}: {n}" for true, other, n in review.confusions],
    )
    yield from _section("Duplicates", [" = ".join(paths) for paths in review.duplicates])
    yield from _section(
        "Duplicates in different classes", [" = ".join(paths) for paths in review.conflicts]
    )
    yield from _section(
        "Possibly mislabelled",
        [f"{d.path} looks like {d.looks_like} ({d.probability:.0%})" for d in review.doubts],
    )


@click.command("fit")
@click.argument("data", type=INPUT)
@click.option(
    "--model", type=MODEL, default=DEFAULT_MODEL, show_default=True, help="A zoo model or a run."
)
@click.option("--head", metavar="NAME", help="[default: the model's own]")
@click.option("--out", type=OUTPUT, required=True, metavar="DIR")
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
    from fewshot_tf.data.checking import check_images, require_few
    from fewshot_tf.data.opening import open_data

    support = check_images(require_few(open_data(data)), skip_bad=skip_bad)
    load_tensorflow()
    from fewshot_tf.classifier import Classifier

    classifier = Classifier.fit(support, model=model, head=head)
    classifier.save(out, overwrite=overwrite)
    remember_latest(out)
    click.echo(printable(f"{out}: {len(support.classes)} classes from {len(support)} images"))
    for line in _findings(classifier.review(), bool(classifier.layer)):
        click.echo(printable(line))
    note(f"Next: {fstf('predict', 'IMAGE', '--model', out)}")
