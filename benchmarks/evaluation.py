"""600 test episodes at 224 px, start-up included, against the authors' way and easyfsl.

Usage: evaluation.py eurosat.zip
"""

import os
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from harness import FSTF, main, measure, median_seconds, report, seconds_of

EPISODES, TIMED = 600, 5


def pytorch(folder: str) -> dict:
    import pytorch_peer
    import torch
    from sklearn.linear_model import LogisticRegression

    network, batches = pytorch_peer.resnet10().eval(), pytorch_peer.loader(folder, False)
    labels = torch.arange(5).repeat_interleave(5)

    @torch.no_grad()
    def episode() -> None:
        features = network(next(batches)).sqrt().view(5, 20, -1)
        head = LogisticRegression(max_iter=1000).fit(features[:, :5].flatten(0, 1), labels)
        head.predict(features[:, 5:].flatten(0, 1))

    episode()
    started = time.perf_counter()
    for _ in range(TIMED):
        episode()
    return {"seconds": (time.perf_counter() - started) / TIMED}


def easyfsl(folder: str) -> dict:
    import pytorch_peer
    import torch
    from easyfsl.datasets import FeaturesDataset
    from easyfsl.methods import PrototypicalNetworks
    from easyfsl.samplers import TaskSampler
    from easyfsl.utils import evaluate, predict_embeddings
    from torchvision.datasets import ImageFolder

    images = ImageFolder(folder, pytorch_peer.EVALUATION)
    loader = torch.utils.data.DataLoader(images, 16, num_workers=1)
    table = predict_embeddings(loader, pytorch_peer.resnet10().eval())
    features = FeaturesDataset.from_dataframe(table)
    torch.utils.data.Sampler.__init__ = lambda self, data_source=None: None  # gone from PyTorch
    sampler = TaskSampler(features, n_way=5, n_shot=5, n_query=15, n_tasks=EPISODES)
    tasks = torch.utils.data.DataLoader(
        features, batch_sampler=sampler, collate_fn=sampler.episodic_collate_fn
    )
    return {"accuracy": evaluate(PrototypicalNetworks(), tasks, "cpu", use_tqdm=False)}


def logistic_regression(folder: str) -> dict:
    """Both sides on the same real features and episodes; ours includes its tracing."""
    from fewshot_tf import load_model  # isort: skip
    import numpy as np
    from sklearn.linear_model import LogisticRegression
    from sklearn.multiclass import OneVsRestClassifier

    from fewshot_tf.data.checking import check_images
    from fewshot_tf.data.episodes import draw_episodes, split_episodes
    from fewshot_tf.data.opening import open_data
    from fewshot_tf.embedding import Embedder
    from fewshot_tf.evaluation.episodic import episode_probabilities

    model, images = load_model("ldpnet-resnet10"), check_images(open_data(folder))
    features = Embedder(model, "pooled").embed(images, cache=False)
    episodes, head = draw_episodes(images, 5, 5, 15, EPISODES, 0), model.head("logreg")

    def loop() -> None:
        roots, labels = np.sqrt(features), np.arange(5).repeat(5)
        for support, queries in zip(*split_episodes(episodes, 5), strict=True):
            solver = OneVsRestClassifier(LogisticRegression(solver="liblinear"))
            solver.fit(roots[support], labels).predict(roots[queries])

    return {
        "ours": median_seconds(lambda: episode_probabilities(head, features, episodes, 5), 1, 0),
        "theirs": median_seconds(loop, 1, 0),
    }


def benchmark() -> None:
    with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(sys.argv[1]) as archive:
        archive.extractall(folder := Path(scratch, "data"))

        def fstf(*words: object) -> float:
            environment = {**os.environ, "FSTF_CACHE": scratch}
            return seconds_of(FSTF, *words, "--data", folder, cwd=scratch, env=environment)

        fstf("train", "pretrain", "--epochs", 0, "--out", "model")  # weights do not change the time
        evaluation = ("eval", "--model", "model", "--shots", 5, "--episodes", EPISODES)
        first, again = fstf(*evaluation), fstf(*evaluation)
        theirs = EPISODES * measure(pytorch, folder=str(folder))["seconds"]
        prototypes = fstf(*evaluation, "--head", "proto", "--no-cache")
        library = measure(easyfsl, folder=str(folder))["wall"]
        solvers = measure(logistic_regression, folder=str(folder))
    peer = f"PyTorch, extrapolated from {TIMED} episodes"
    report("`fstf eval`, empty cache", first, peer, theirs)
    report("`fstf eval`, again", again, peer, theirs)
    report("`fstf eval --head proto`, no cache", prototypes, "easyfsl", library)
    report("Logistic regression, 600 episodes", solvers["ours"], "scikit-learn", solvers["theirs"])


if __name__ == "__main__":
    main(benchmark)
