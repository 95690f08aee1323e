"""The `fstf` command. Commands load TensorFlow only once their arguments have been checked."""

import os
import sys

import click

from fewshot_tf import FewShotError, __version__

from . import (
    benchmark,
    evaluate,
    explain,
    export,
    fit,
    import_checkpoint,
    landscape,
    predict,
    setup_engine,
    train,
    zoo,
)
from .terminal import note, report_to_terminal


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__)
def fstf() -> None:
    """Few-shot image classification across domains, with explanations.

    \b
    fstf fit photos/ --out model
    fstf explain --image new.jpg
    """
    report_to_terminal()


for module in (
    benchmark,
    evaluate,
    explain,
    export,
    fit,
    import_checkpoint,
    landscape,
    predict,
    setup_engine,
    train,
    zoo,
):
    fstf.add_command(module.command)
fstf.add_command(landscape.cam)


def main() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    try:
        fstf(prog_name="fstf")
    except (FewShotError, OSError) as error:
        note(f"Error: {error}")
        sys.exit(1)
    except Exception as error:
        if type(error).__name__ not in ("MemoryError", "ResourceExhaustedError"):  # TensorFlow's
            raise
        note(
            "Error: out of memory: use fewer or smaller images; "
            "--image-size, --queries, --shots and --ways shrink an episode"
        )
        sys.exit(1)
