"""The cost of explanation-guided training: each head's step with and without --lrp.

    python benchmarks/guided_step.py [--precisions float32] [--heads gnn can]

A step is one episode of the head's recipe on random pixels, without loading data. PyTorch runs
the tests' direct version of the step, in float32.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from harness import main, measure, median_seconds, remark, report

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
    return {"seconds": median_seconds(lambda: float(step(batch)["loss"]), repeats)}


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
        guided_torch.episode(net, backbone(images), batch, lrp=changes["lrp"])[2].backward()
        optimizer.step()

    return {"seconds": median_seconds(step, repeats)}


def benchmark() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--heads", nargs="+", choices=RECIPES, default=list(RECIPES))
    parser.add_argument("--precisions", nargs="+", default=["float32"], help="of our side")
    parser.add_argument("--protocol", choices=["inductive", "paper"], default="inductive")
    parser.add_argument("--image-size", type=int, help="in place of the recipe's")
    parser.add_argument("--queries", type=int, help="likewise")
    parser.add_argument("--repeats", type=int, default=2)
    options = vars(parser.parse_args())
    heads, repeats, precisions = (options.pop(key) for key in ("heads", "repeats", "precisions"))
    for head in heads:
        changes = {key: value for key, value in options.items() if value is not None}
        if head == "can":  # it has no batch mode
            changes["protocol"] = "inductive"
        times = {}
        for lrp in (False, True):
            task = {"head": head, "repeats": repeats}
            theirs = measure(pytorch, changes={**changes, "lrp": lrp}, **task)["seconds"]
            for precision in precisions:
                mine = measure(
                    ours, changes={**changes, "lrp": lrp, "precision": precision}, **task
                )
                times[lrp, precision] = mine["seconds"]
                work = f"`{head}{' --lrp' * lrp}` step, {precision}"
                report(work, mine["seconds"], "plain PyTorch, float32", theirs)
        cost = times[True, precisions[0]] / times[False, precisions[0]]
        remark(f"{head}: the guided step takes {cost:.2f} times the plain one")


if __name__ == "__main__":
    main(benchmark)
