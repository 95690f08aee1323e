"""A classifier as a SavedModel for TF Serving."""

from pathlib import Path

import keras
import tensorflow as tf

from .. import progress
from ..classifier import Classifier
from ..heads import head_name
from ..processor import portable
from ..tf_files import plain_write_errors
from . import verification, versions
from .requests import example_images, example_requests, write_warm_up
from .signatures import Signatures


def export(classifier: Classifier, folder: str | Path, *, webp: bool = True) -> Path:
    """Write the next version in `folder`, and return it once it has passed its checks.

    Without `webp`, WebP images are invalid rows, not errors, on servers that cannot decode them.
    """
    versions.require_version_folder(Path(folder))
    return versions.publish(Path(folder), lambda draft: _write(classifier, draft, webp))


@tf.autograph.experimental.do_not_convert  # tf.map_fn would rewrite the source of all it calls
def _write(classifier: Classifier, draft: Path, webp: bool) -> None:
    signatures = Signatures(classifier, webp=webp).by_name
    requests = {k: v for k, v in example_requests(classifier.classes).items() if k in signatures}
    expected = verification.expected_answers(classifier)
    with progress.task("Exporting", len(signatures) + len(expected)) as advance:
        # As constants, the weights let a server fold batch normalisation once, when it loads.
        weights = [*classifier.model.backbone.variables, *classifier.head.variables]
        with portable(), keras.StatelessScope([(w, tf.identity(w.value)) for w in weights]):
            for name, function in signatures.items():
                signatures[name] = function.get_concrete_function()
                advance(1)
        with plain_write_errors(draft.parents[1]):
            tf.saved_model.save(tf.Module(), draft, signatures)
            (draft / versions.WARM_UP).parent.mkdir()
            write_warm_up(draft / versions.WARM_UP, requests)
        (draft / versions.EXAMPLE).write_bytes(example_images()[0])

        saved = verification.read_graph(draft)
        subject = f"the {head_name(classifier.head)} head on {classifier.model.backbone_name}"
        verification.require_portable(saved, subject)
        with verification.session(saved) as call:
            for name, answer in expected.items():
                verification.require_same(name, call(name, requests[name]), answer)
                advance(1)
