"""The cost of explanation-guided training: each head's step with and without --lrp.

    python benchmarks/guided_step.py [--precision bfloat16] [--heads gnn can]

A step is one episode of the head's recipe on random pixels, without loading data. PyTorch runs
the tests' direct version of the guided step, in float32.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from harness import main, measure, median_seconds

from fewshot_tf.zoo import resolve_recipe

RECIPES = {"relationnet": "relationnet", "gnn": "gnn", "can": "can-egt"}
CLASSES = 64


def learner_and_batch(head: str, changes: dict) -> tuple:
    from fewshot_tf.backbones import build_backbone
    from fewshot_tf.data.episodes import one_hot_labels
    from fewshot_tf.data.preprocessing import Preprocessing
    from fewshot_tf.models import Model
    from fewshot_tf.training.learners import build_learner

    s = resolve_recipe(RECIPES[head], changes)
    start = Model("", s.backbone, build_backbone(s.backbone), Preprocessing(s.image_size), head)
    shape = (1, s.ways * (s.shots + s.queries), s.image_size, s.image_size, 3)
    batch = {
        "images": np.random.default_rng(0).standard_normal(shape, np.float32),
        "support_labels": np.array(one_hot_labels(1, s.ways, s.shots)),
        "query_labels": np.array(one_hot_labels(1, s.ways, s.queries)),
        "query_classes": np.arange(s.ways, dtype=np.int32).repeat(s.queries)[None],
    }
    return build_learner(s, start, CLASSES, 1000), batch


def ours(head: str, changes: dict, repeats: int) -> dict:
    learner, batch = learner_and_batch(head, changes)
    import tensorflow as tf

    step, batch = tf.function(learner.train_step), tf.nest.map_structure(tf.constant, batch)
    return {"seconds": median_seconds(lambda: float(step(batch)["loss"]), repeats, warm_up=2)}


def pytorch(head: str, changes: dict, repeats: int) -> dict:
    import torch

    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from oracles import guided_torch, ldp_torch

    learner, arrays = learner_and_batch(head, changes)
    weights = {
        "/".join(v.path.split("/")[-2:]): torch.tensor(v.numpy(), requires_grad=v.trainable)
        for v in learner.weights
    }
    net = guided_torch.HEADS[head](weights, batch=True, paper=changes["protocol"] == "paper")
    if head == "can":
        backbone = guided_torch.resnet12()
    else:
        backbone = torch.nn.Sequential(*list(ldp_torch.resnet10().children())[:-2])
    learnt = [weight for weight in weights.values() if weight.requires_grad]
    optimizer = torch.optim.Adam([*backbone.parameters(), *learnt])  # skips those left unused
    batch = {name: torch.tensor(array) for name, array in arrays.items()}
    images = batch["images"][0].permute(0, 3, 1, 2).contiguous()

    def step() -> None:
        optimizer.zero_grad()
        guided_torch.episode(net, backbone(images), batch, lrp=True)[2].backward()
        optimizer.step()

    return {"seconds": median_seconds(step, repeats)}


def benchmark() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--heads", nargs="+", choices=RECIPES, default=list(RECIPES))
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--protocol", choices=["inductive", "paper"], default="inductive")
    parser.add_argument("--image-size", type=int, help="in place of the recipe's")
    parser.add_argument("--queries", type=int, help="likewise")
    parser.add_argument("--repeats", type=int, default=5)
    options = vars(parser.parse_args())
    heads, repeats = options.pop("heads"), options.pop("repeats")
    print("| Head | Plain | Guided | Guided / plain | PyTorch, guided | PyTorch / ours |")
    print("| --- " * 6 + "|")
    for head in heads:
        changes = {key: value for key, value in options.items() if value is not None}
        if head == "can":  # it has no batch mode
            changes["protocol"] = "inductive"
        plain, guided, peer = (
            measure(side, head=head, changes={**changes, "lrp": lrp}, repeats=repeats)["seconds"]
            for side, lrp in ((ours, False), (ours, True), (pytorch, True))
        )
        cells = (f"{plain:.3g} s", f"{guided:.3g} s", f"{guided / plain:.2f}×", f"{peer:.3g} s")
        print(f"| {head} | {' | '.join(cells)} | {peer / guided:.2f}× |", flush=True)


if __name__ == "__main__":
    main(benchmark)
