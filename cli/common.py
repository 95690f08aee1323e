"""Options and steps that several commands share."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fewshot_tf.errors import command
from fewshot_tf.locations import RUN_MANIFEST, latest_model, model_folder

from .completion import INPUT
from .terminal import load_tensorflow, note, printable

if TYPE_CHECKING:
    from fewshot_tf.classifier import Classifier
    from fewshot_tf.data.images import ImageSet

NAMED_CLASSES = 12

model_option = click.option(
    "--model",
    type=INPUT,
    metavar="MODEL",
    help="A fitted classifier or a run.  [default: the newest made from this directory]",
)
skip_bad_option = click.option("--skip-bad", is_flag=True, help="Leave out damaged images.")
overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Replace what fstf wrote at --out before."
)


def _counts(context: click.Context, option: click.Parameter, text: str) -> list[int]:
    return list(dict.fromkeys(click.IntRange(1)(k, option, context) for k in text.split(",")))


def episode_options(function: Callable[..., None]) -> Callable[..., None]:
    option = partial(click.option, show_default=True)
    for decorate in (
        option("--seed", type=click.IntRange(0), default=0),
        option("--imbalanced", is_flag=True, help="Give classes unequal shares of the queries."),
        option("--episodes", type=click.IntRange(1), default=600),
        option("--queries", type=click.IntRange(1), default=15, help="Of each class."),
        option("--shots", default="1,5", metavar="K,...", callback=_counts),
        option("--ways", type=click.IntRange(2), default=5),
        option("--head", metavar="NAME", help="[default: the model's own]"),
        click.argument("more_data", type=INPUT, nargs=-1, metavar=""),
        option(
            "--data",
            type=INPUT,
            multiple=True,
            required=True,
            metavar="DATA...",
            help="Target domains.",
        ),
    ):
        function = decorate(function)
    return function


def prediction_line(row: dict[str, Any]) -> str:
    doubt = "  unfamiliar: perhaps none of these classes" if row["unfamiliar"] else ""
    return printable(f"{row['path']}  {row['label']}  {row['probability']:.1%}{doubt}")


def checked_data(data: str, skip_bad: bool, split: str = "novel") -> "ImageSet":
    from fewshot_tf.data.checking import check_images
    from fewshot_tf.data.opening import open_data

    return check_images(open_data(data, split), skip_bad=skip_bad)


def chosen_model(model: str | None) -> str:
    """The given model or the newest one, which must exist."""
    if model is None:
        model = str(latest_model())
        note(f"Using {model}, the newest model made from this directory")
    model_folder(model)
    return model


def load_classifier(model: str | None) -> "Classifier":
    model = chosen_model(model)
    load_tensorflow()
    from fewshot_tf.classifier import Classifier

    classifier = Classifier.load(model)
    if (Path(model) / RUN_MANIFEST).is_file():
        classes = classifier.classes
        more = f" and {len(classes) - NAMED_CLASSES} more" if len(classes) > NAMED_CLASSES else ""
        note(f"This run knows the classes {', '.join(classes[:NAMED_CLASSES])}{more}")
        note(f"For your own: {command('fit', 'PHOTOS', '--model', model, '--out', 'classifier')}")
    return classifier
