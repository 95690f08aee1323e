"""DINOv2's small vision transformer (Oquab et al., TMLR 2024)."""

import keras
from keras import KerasTensor, layers

from .summaries import join_depths
from .transformer import Block, PatchMap, PatchStatistics, TokenNorm, Tokens

PATCH, WIDTH, HEADS, BLOCKS, GRID = 14, 384, 6, 12, 37
MIDDLE_BLOCK = 8  # its patches transferred best to distant domains
PATCH_LAYER = "patches"


def with_transformer(
    name: str, images: KerasTensor, other_summaries: dict[str, KerasTensor]
) -> keras.Model:
    """The transformer as a backbone; `other_summaries` of the same images join its "depths"."""
    patches = layers.Conv2D(WIDTH, PATCH, PATCH, name=PATCH_LAYER)(images)
    tokens = [Tokens(GRID, name="tokens")(patches)]
    for index in range(1, BLOCKS + 1):
        tokens.append(Block(HEADS, name=f"block{index}")(tokens[-1]))
    last = TokenNorm(name="final_norm")(tokens[-1])
    mean, deviation = PatchStatistics(name="patch_statistics", dtype="float32")(
        tokens[MIDDLE_BLOCK]
    )
    pooled = last[:, 0]
    summaries = {"class_token": pooled, "patch_mean": mean, "patch_deviation": deviation}
    features = {
        "map": PatchMap(name="patch_map")([last, patches]),
        "pooled": pooled,
        "depths": join_depths(summaries | other_summaries),
    }
    return keras.Model(images, features, name=name)


def dinov2_small() -> keras.Model:
    return with_transformer("dinov2-small", keras.Input((None, None, 3), name="images"), {})


def has_patches(backbone: keras.Model) -> bool:
    return any(layer.name == PATCH_LAYER for layer in backbone.layers)
