"""Prediction throughput, from files, against PyTorch on the same backbone.

Usage: prediction.py crop_disease.zip
"""

import os
import sys
import tempfile
from pathlib import Path

from folders import copied, unpacked
from harness import main, measure, median_seconds, report
from PIL import Image

QUERIES, BATCH = 48, 16


def ours(model: str, support: str, queries: list[str]) -> dict:
    from fewshot_tf import Classifier

    classifier = Classifier.fit(support, model=model)
    return {"seconds": median_seconds(lambda: classifier.predict(queries), 2)}


def pytorch(model: str, queries: list[str]) -> dict:
    """The backbone alone, which is less work than a prediction."""
    import pytorch_peer
    import timm
    import torch
    import transformers

    networks = []
    if model != "fast":
        networks.append(transformers.AutoModel.from_pretrained("facebook/dinov2-small"))
    if model != "dinov2-small":
        resnet = timm.create_model("resnet18.tv_in1k", pretrained=True).eval()
        two_stages = torch.nn.Sequential(*list(resnet.children())[:6])
        networks.append(two_stages if model == "universal" else resnet)

    @torch.inference_mode()
    def embed() -> None:
        for start in range(0, len(queries), BATCH):
            pictures = [Image.open(path).convert("RGB") for path in queries[start : start + BATCH]]
            images = torch.stack([pytorch_peer.EVALUATION(picture) for picture in pictures])
            for network in networks:
                network(images)

    return {"seconds": median_seconds(embed, 2)}


def benchmark() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FSTF_CACHE"] = scratch
        classes = unpacked(sys.argv[1], Path(scratch, "all"))
        support = copied(classes[:5], 5, Path(scratch, "support"))
        queries = [str(path) for paths in classes for path in paths[5:]][:QUERIES]
        for model in ("universal", "dinov2-small", "fast"):
            mine = measure(ours, model=model, support=support, queries=queries)["seconds"]
            theirs = measure(pytorch, model=model, queries=queries)["seconds"]
            report(f"Predicting an image, `{model}`", mine / QUERIES, "PyTorch", theirs / QUERIES)


if __name__ == "__main__":
    main(benchmark)
