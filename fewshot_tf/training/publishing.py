"""What a finished run leaves for other commands: its model, and pictures to try it on."""

from pathlib import Path

import numpy as np

from ..data.decoding import decode_file, encode_png
from ..data.images import ImageSet
from ..embedding import Embedder
from ..heads.tuning import TuningHead
from ..models import Model
from ..storage import staged
from ..support import write_support
from .run_folder import RunFolder

KEPT_SHOTS = 5


def publish(model: Model, images: ImageSet, run: RunFolder) -> None:
    head = model.head()
    if head.uses_other_queries or isinstance(head, TuningHead):  # classes would change it
        with staged(run.model) as draft:
            model.write(draft)
        return
    groups = images.members()[: getattr(head, "ways", None)]
    kept = images.subset(np.concatenate([members[:KEPT_SHOTS] for members in groups]))
    # Not through a Classifier: adapting its head to hundreds of classes would be wasted here.
    embedder = Embedder(model, head.feature)
    features = embedder.embed(kept, cache=False)
    with staged(run.model) as draft:
        model.write(draft, support=write_support(draft, kept, features, {}, embedder))


def write_examples(images: ImageSet, run: Path) -> list[Path]:
    """Write each class's last image, which the run did not keep, as something to explain."""
    paths = [run / "examples" / f"{name}.png" for name in images.classes]
    for path, members in zip(paths, images.members(), strict=True):
        with staged(path) as draft:
            draft.write_bytes(encode_png(decode_file(images.files[members[-1]])))
    return paths
