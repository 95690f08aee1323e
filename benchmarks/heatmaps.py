"""Heatmaps of ResNet-10, against zennit and iNNvestigate: warm, and from process start.

    python benchmarks/heatmaps.py [--size 224] [--repeats 20]

Needs zennit, and `fstf setup innvestigate`. All sides have the same weights and rules: z⁺ on
convolutions, shares of the contributions in sums and the dense layer, and batch normalisation
passed unchanged. How far their heatmaps differ is printed too.
"""

import argparse
import os
import time

import numpy as np
from harness import main, measure, median_seconds, remark, report

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # for iNNvestigate as for us
BATCHES, CLASSES = (1, 8), 5


def kernel(shape):
    """Keras' layout. It depends on the shape alone, so that each side can make it."""
    values = np.random.RandomState(int(np.prod(shape))).standard_normal(tuple(shape))
    return np.float32(values * np.sqrt(2 / np.prod(shape[:-1])))


def figures(explain, started, size, repeats):
    images = np.float32(np.random.RandomState(0).standard_normal((max(BATCHES), size, size, 3)))
    heatmap = explain(images[:1])[0]
    result = {"first": time.time() - started, "heatmap": heatmap.sum(-1).tolist()}
    for batch in BATCHES:
        result[str(batch)] = median_seconds(lambda n=batch: explain(images[:n]), repeats, 2)
    return result


def ours(**run):
    import fewshot_tf  # isort: skip
    import keras

    from fewshot_tf.backbones import build_backbone
    from fewshot_tf.explain.composites import Composite, Epsilon, ZPlus

    backbone = build_backbone("resnet10")
    model = keras.Model(backbone.input, keras.layers.Dense(CLASSES)(backbone.output["pooled"]))
    for weight in model.weights:
        if weight.name == "kernel":
            weight.assign(kernel(weight.shape))
    composite = Composite(ZPlus(), Epsilon(), batch_norm="pass")
    return figures(lambda images: fewshot_tf.lrp(model, images, 0, composite), **run)


def zennit(**run):
    import torch
    from torchvision.models.resnet import BasicBlock, ResNet
    from zennit.attribution import Gradient
    from zennit.composites import EpsilonPlus
    from zennit.torchvision import ResNetBasicBlockCanonizer

    model = ResNet(BasicBlock, [1, 1, 1, 1], CLASSES).eval().requires_grad_(False)
    model.fc.bias.zero_()
    for weight in model.parameters():
        if weight.ndim > 1:
            view = weight.T if weight.ndim == 2 else weight.permute(2, 3, 1, 0)
            view.copy_(torch.from_numpy(kernel(view.shape)))

    def explain(images):
        planes = torch.from_numpy(images).permute(0, 3, 1, 2).contiguous()
        _, relevance = attributor(planes, lambda logits: logits * torch.eye(CLASSES)[0])
        return relevance.detach().permute(0, 2, 3, 1).numpy()

    with Gradient(model, EpsilonPlus(canonizers=[ResNetBasicBlockCanonizer()])) as attributor:
        return figures(explain, **run)


def innvestigate(**run):
    import tensorflow as tf
    from innvestigate.analyzer import LRP

    tf.compat.v1.disable_eager_execution()
    layers = tf.keras.layers

    def unit(x, width, size, stride=1):
        if stride > 1 and size > 1:
            x = layers.ZeroPadding2D(size // 2)(x)
        x = layers.Conv2D(width, size, stride, "valid" if stride > 1 else "same", use_bias=False)(x)
        return layers.BatchNormalization(epsilon=1e-5)(x)

    def relu(x):
        return layers.Activation("relu")(x)

    images = layers.Input((run["size"], run["size"], 3))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(relu(unit(images, 64, 7, 2))))
    for width, stride in ((64, 1), (128, 2), (256, 2), (512, 2)):
        branch = unit(relu(unit(x, width, 3, stride)), width, 3)
        x = relu(layers.Add()([branch, unit(x, width, 1, stride) if stride > 1 else x]))
    model = tf.keras.Model(images, layers.Dense(CLASSES)(layers.GlobalAveragePooling2D()(x)))
    model.set_weights([kernel(w.shape) if w.ndim > 1 else w for w in model.get_weights()])

    rules = [(lambda layer: isinstance(layer, layers.Dense), "Z"), (lambda layer: True, "ZPlus")]
    analyser = LRP(model, rule=rules, neuron_selection_mode="index")
    analyser._add_conditional_reverse_mapping(
        lambda layer: isinstance(layer, layers.BatchNormalization),
        lambda inputs, outputs, relevance, state: relevance,
        priority=0,
    )
    return figures(lambda images: analyser.analyze(images, 0), **run)


def benchmark():
    from fewshot_tf.explain.innvestigate.environment import find_python

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--repeats", type=int, default=20)
    run = vars(parser.parse_args())
    sides = {"zennit": [zennit], "iNNvestigate": [innvestigate, str(find_python())]}
    mine = measure(ours, started=time.time(), **run)
    for peer, side in sides.items():
        theirs = measure(*side, started=time.time(), **run)
        for batch in map(str, BATCHES):
            report(f"Warm heatmaps, batch of {batch}", mine[batch], peer, theirs[batch])
        report("Process start to first heatmap", mine["first"], peer, theirs["first"])
        gap = np.abs(np.subtract(mine["heatmap"], theirs["heatmap"])).max()
        remark(f"{peer} differs by {gap / np.abs(mine['heatmap']).max():.1e} of the largest value")


if __name__ == "__main__":
    main(benchmark)
