"""An export against the classifier that it came from, from encoded bytes to answers.

    python benchmarks/serving.py DATA [--model MODEL] [--image-size PX]

The export runs in a session, as in TF Serving, without HTTP. Both sides use the same
TensorFlow build. Explaining gives each image's relevance and its heatmap as a PNG.
"""

import argparse
import os
import tempfile
from pathlib import Path

from harness import main, measure, median_seconds, remark, report

BATCHES = (1, 32)
WAYS = SHOTS = 5


def _figures(predict, explain, data, repeats):
    from fewshot_tf.data.sources import find_images

    images = [file.read() for file in find_images([data])[: max(BATCHES)]]
    return {
        f"{work.__name__}, batch {batch}": median_seconds(
            lambda work=work, batch=batch: work(images[:batch]),
            repeats * (5 if batch == 1 else 1),
            2,
        )
        for work in (predict, explain)
        for batch in BATCHES
    }


def prepare(data, model, image_size, folder):
    import numpy as np

    from fewshot_tf import Classifier, load_model
    from fewshot_tf.data.sources import open_image_set
    from fewshot_tf.processor import on_avx2

    images = open_image_set(data)
    support = images.subset(np.concatenate([some[-SHOTS:] for some in images.members()[:WAYS]]))
    classifier = Classifier.fit(support, model=load_model(model).at_size(image_size), cache=False)
    classifier.save(Path(folder, "classifier"))
    seconds = median_seconds(lambda: classifier.export(Path(folder, "served")), 1, 0)
    return {"export": seconds, "on_avx2": on_avx2()}


def in_process(data, folder, repeats):
    import tensorflow as tf

    from fewshot_tf import Classifier
    from fewshot_tf.data.decoding import decode, encode_png
    from fewshot_tf.explain.heatmaps import heatmaps
    from fewshot_tf.explain.overlay import overlay

    classifier = Classifier.load(Path(folder, "classifier"))
    size = classifier.model.preprocessing.size
    # Batched and compiled, which `Classifier.explain`, one image at a time, is not.
    relevance = tf.function(lambda pixels: heatmaps(classifier, pixels)["relevance"])
    draw = tf.function(overlay, reduce_retracing=True)

    def explain(images):
        pictures = [decode(data, size=size) for data in images]
        maps = relevance(tf.stack([classifier.embedder.resize(picture) for picture in pictures]))
        return [encode_png(draw(*pair).numpy()) for pair in zip(pictures, maps, strict=True)]

    return _figures(classifier.predict, explain, data, repeats)


def exported(data, folder, repeats):
    from fewshot_tf.serving.verification import read_graph, session

    with session(read_graph(Path(folder, "served", "1"))) as call:

        def predict(images):
            return call("serving_default", {"image_bytes": images})

        def explain(images):
            return call("explain", {"image_bytes": images})

        return _figures(predict, explain, data, repeats)


def benchmark():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="a folder or zip of <class>/<image>")
    parser.add_argument("--model", default="ldpnet-resnet10")
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        common = {"data": options.data, "folder": folder}
        written = measure(prepare, **common, model=options.model, image_size=options.image_size)
        theirs = measure(in_process, **common, repeats=options.repeats)
        if written["on_avx2"]:  # as docs/hardware.md advises
            os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
            remark("The export runs without oneDNN, as this processor has no AVX-512.")
        ours = measure(exported, **common, repeats=options.repeats)
    for work in (name for name in ours if "batch" in name):
        report(f"Export: {work}", ours[work], "in process", theirs[work])
    remark(f"Writing and checking the export took {written['export']:.1f} s.")


if __name__ == "__main__":
    main(benchmark)
