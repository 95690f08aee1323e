"""`fstf explain`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fewshot_tf import progress
from fewshot_tf.errors import FewShotError, require_known
from fewshot_tf.errors import command as fstf
from fewshot_tf.explain import outputs
from fewshot_tf.explain.engines import ENGINES
from fewshot_tf.explain.scalings import CHOICES, SCALINGS
from fewshot_tf.locations import model_folder
from fewshot_tf.zoo import model_names

from .common import (
    checked_data,
    chosen_model,
    load_classifier,
    overwrite_option,
    prediction_line,
    skip_bad_option,
)
from .completion import INPUT, MODEL, OUTPUT
from .terminal import load_tensorflow, note, printable

if TYPE_CHECKING:
    from fewshot_tf.classifier import Classifier
    from fewshot_tf.data.images import ImageFile


class _SeveralImages(click.Command):
    """Lets `--image a b c` stand for `--image a --image b --image c`, as a shell's glob needs."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spelled: list[str] = []
        for word in args:
            follows = spelled[-2:-1] == ["--image"] or "".join(spelled[-1:]).startswith("--image=")
            spelled += ["--image", word] if follows and not word.startswith("-") else [word]
        return super().parse_args(ctx, spelled)


@click.command("explain", cls=_SeveralImages)
@click.option(
    "--image", "images", type=INPUT, multiple=True, required=True, metavar="FILE_OR_FOLDER..."
)
@click.option(
    "--model",
    type=MODEL,
    metavar="MODEL",
    help="A classifier, a run, a zoo model or FILE.keras.  [default: the newest made here]",
)
@click.option(
    "--support", type=INPUT, metavar="DATA", help="Examples of each class, in place of the model's."
)
@click.option("--head", metavar="NAME", help="With --support.  [default: the model's own]")
@click.option("--class", "target", metavar="NAME", help="[default: the predicted class]")
@click.option("--method", type=click.Choice(outputs.METHODS), default="lrp", show_default=True)
@click.option("--engine", type=click.Choice(ENGINES), help="Of LRP.  [default: native]")
@click.option("--composite", metavar="NAME", help="LRP's rules, such as paper or epsilon-plus.")
@click.option(
    "--out",
    type=OUTPUT,
    metavar="FILE",
    help="One .png, .html or .npz for all images.  [default: <stem>.explain.png for each]",
)
@click.option(
    "--preprocess",
    type=click.Choice(SCALINGS),
    metavar="NAME",
    help=f"What FILE.keras expects: {CHOICES}.",
)
@click.option(
    "--image-size",
    "size",
    type=click.IntRange(1, 4096),
    metavar="PX",
    help="For a FILE.keras that takes any size.",
)
@click.option(
    "--labels",
    type=click.File(encoding="utf-8-sig", errors="backslashreplace"),
    help="The classes of FILE.keras, one on each line.  [default: 0, 1, …]",
)
@skip_bad_option
@overwrite_option
def command(
    images: tuple[str, ...],
    model: str | None,
    target: str | None,
    out: Path | None,
    skip_bad: bool,
    overwrite: bool,
    **options: Any,
) -> None:
    """Show which parts of an image, and which examples, led to its class.

    \b
    fstf explain --image leaf.jpg
    fstf explain --image new-photos/ --model classifier --out report.html
    fstf explain --image cat.jpg --model mine.keras --preprocess 0-1
    """
    options = {name: value for name, value in options.items() if value is not None}
    own_network = model is not None and model.endswith(".keras") and not Path(model).is_dir()
    _require_applicable(options, own_network)
    files = outputs.find_queries(images)
    if out is None:
        outputs.require_writable_folder(Path.cwd())
    elif out.resolve() in {Path(image).resolve() for image in images}:
        raise FewShotError(f"{out} is one of the images: choose another --out")
    else:
        outputs.require_output(out, len(files), overwrite=overwrite)
    if own_network:
        explain = _keras_explainer(str(model), **options)
    else:
        explain = _few_shot_explainer(model, skip_bad, **options)
    if target is not None:
        require_known("class", target, explain.classes)
    failures = _write(explain, files, target, out, overwrite)
    if failures and skip_bad:
        note(f"Warning: skipped {failures} of {len(files)} images")
    sys.exit(int(failures == len(files) if skip_bad else failures > 0))


def _require_applicable(options: dict[str, Any], own_network: bool) -> None:
    for names, applies, needs in (
        (("engine", "composite"), options["method"] == "lrp", "--method lrp"),
        (("preprocess", "size", "labels"), own_network, "--model FILE.keras"),
        (("support", "head"), not own_network, "a model of fstf, not FILE.keras"),
        (("head",), "support" in options, "--support"),
    ):
        if not applies and (given := [name for name in names if name in options]):
            raise click.UsageError(f"--{given[0].replace('size', 'image-size')} needs {needs}")


def _few_shot_explainer(
    model: str | None,
    skip_bad: bool,
    support: str | None = None,
    head: str | None = None,
    **options: Any,
) -> Any:
    classifier = _classifier(model, support, head, skip_bad)
    from fewshot_tf.explain.explainer import Explainer

    return Explainer(classifier, **options)


def _classifier(
    model: str | None, support: str | None, head: str | None, skip_bad: bool
) -> "Classifier":
    model = chosen_model(model)
    if support is None:
        folder = model_folder(model)
        if folder is None or (model in model_names() and not Path(model).exists()):
            raise FewShotError(
                f"{model} has no classes of its own: add --support PHOTOS, or keep a classifier "
                f"with `{fstf('fit', 'PHOTOS', '--model', model, '--out', 'classifier')}`"
            )
        return load_classifier(model)
    examples = checked_data(support, skip_bad)
    load_tensorflow()
    from fewshot_tf.classifier import Classifier

    return Classifier.fit(examples, model=model, head=head)


def _keras_explainer(model: str, labels: Any = None, **options: Any) -> Any:
    if not Path(model).is_file():
        raise FewShotError(f"the model {model} does not exist: check the path")
    load_tensorflow()
    from fewshot_tf.explain.keras_file import KerasExplainer

    names = labels and [line.strip() for line in labels if line.strip()]
    return KerasExplainer(model, labels=names, **options)


def _write(
    explain: Any, files: list["ImageFile"], target: str | None, out: Path | None, overwrite: bool
) -> int:
    """Print a line for each image and write the files. Returns how many images failed."""
    from fewshot_tf.classifier import Failure
    from fewshot_tf.data.images import ImageError
    from fewshot_tf.explain.saving import save_explanations

    failures = 0

    def rows(advance: progress.Advance) -> Iterator[Any]:
        nonlocal failures
        for file in files:
            try:
                row = explain(file, target)
                click.echo(prediction_line(vars(row.prediction)))
            except ImageError as error:
                row = Failure(file.path, str(error))
                failures += 1
                note(f"Error: {error}")
            yield row
            advance(1)

    def save(some: Any, path: Path) -> None:
        save_explanations(some, path, overwrite=overwrite)
        click.echo(printable(f"Wrote {path}"))

    with progress.task("Explaining", len(files)) as advance:
        if out is not None:
            save(rows(advance), out)
            return failures
        keep = {Path(file.path).resolve() for file in files}
        for row, file in zip(rows(advance), files, strict=True):
            if not isinstance(row, Failure):
                path = outputs.default_output(file, keep, overwrite=overwrite)
                keep.add(path.resolve())
                save([row], path)
    return failures
