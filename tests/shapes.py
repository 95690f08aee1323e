"""A small data set that any backbone can tell apart: stripes of a different kind for each class."""

import numpy as np
from PIL import Image


def stripes(kind, seed, size=(40, 32)):
    rng = np.random.default_rng([kind, seed])
    y, x = np.mgrid[: size[1], : size[0]]
    wave = np.sin((x * np.cos(kind) + y * np.sin(kind)) * 0.6 + rng.uniform(0, 6.28))
    tint = 128 + 70 * np.cos(1.3 * kind + np.array([0, 2.1, 4.2]))
    pixels = tint + 40 * wave[..., None] + rng.normal(0, 14, (*wave.shape, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def write_classes(folder, names, count, first=0):
    for kind, name in enumerate(names):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for seed in range(first, first + count):
            stripes(kind, seed).save(folder / name / f"{seed}.png")
    return folder
