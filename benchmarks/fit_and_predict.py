"""Fitting from photographs, prediction throughput against PyTorch, and memory at scale.

Usage: fit_and_predict.py crop_disease.zip omniglot_evaluation.zip
"""

import os
import sys
import tempfile
import zipfile
from pathlib import Path

from harness import main, measure, median_seconds, report
from PIL import Image

QUERIES, BATCH = 96, 16


def command(words: list[str]) -> dict:
    from fstf.main import fstf

    fstf(words, standalone_mode=False)
    return {}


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


def classes_of(archive: str, folder: Path) -> list[list[Path]]:
    with zipfile.ZipFile(archive) as opened:
        opened.extractall(folder)
    return [sorted(each.iterdir()) for each in sorted(folder.iterdir())]


def support_from(classes: list[list[Path]], folder: Path, size: tuple[int, int] | None) -> str:
    for paths in classes:
        (target := folder / paths[0].parent.name).mkdir(parents=True)
        for path in paths[:5]:
            picture = Image.open(path).convert("RGB")
            picture.resize(size or picture.size).save(target / f"{path.stem}.jpg", quality=92)
    return str(folder)


def benchmark() -> None:
    archives = [str(Path(each).resolve()) for each in sys.argv[1:3]]
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        leaves, characters = map(classes_of, archives, (Path("leaves"), Path("characters")))
        small = support_from(leaves[:5], Path("small"), None)
        queries = [str(path) for paths in leaves for path in paths[5:]][:QUERIES]
        os.environ["FSTF_CACHE"] = "cache-1"
        for model in ("universal", "dinov2-small", "fast"):
            mine = measure(ours, model=model, support=small, queries=queries)["seconds"]
            theirs = measure(pytorch, model=model, queries=queries)["seconds"]
            report(f"`{model}`, an image", mine / QUERIES, "PyTorch", theirs / QUERIES)

        def fstf(label: str, *words: str) -> None:
            figures = measure(command, words=words)
            print(
                f"| {label} | {figures['wall']:.1f} s | {figures['peak_gb']:.2f} GB |", flush=True
            )

        os.environ["FSTF_CACHE"] = "cache-2"
        large = support_from(leaves[:5], Path("large"), (4000, 3000))
        fstf("`fit`, 25 images", "fit", small, "--out", "a")
        fstf("`fit`, 25 JPEGs of 12 megapixels", "fit", large, "--out", "b")
        fstf("`predict`, one image", "predict", queries[0], "--model", "a")
        many = support_from(characters[:100], Path("many"), None)
        fstf("`fit --model fast`, 100 classes", "fit", many, "--model", "fast", "--out", "c")
        for count in (1_000, 10_000):
            folders = [str(paths[0].parent) for paths in characters[: count // 20]]
            fstf(
                f"`predict` with it, {count:,} images",
                "predict",
                *folders,
                "--model",
                "c",
                "--json",
            )


if __name__ == "__main__":
    main(benchmark)
