"""Conv-4 (Vinyals et al., NeurIPS 2016). Its "pooled" feature is the last map, flattened."""

import keras
from keras import layers

from .blocks import conv_norm, relu, with_features


def _conv4(name: str, unpadded: tuple[int, ...], pooling: tuple[int, ...]) -> keras.Model:
    x = images = keras.Input((None, None, 3), name="images")
    stages = []
    for stage in range(1, 5):
        x = conv_norm(x, f"stage{stage}", 64, 3, bias=True, padded=stage not in unpadded)
        if stage in pooling:  # before the ReLU, which gives the same values
            x = layers.MaxPooling2D(name=f"stage{stage}_pool")(x)
        stages.append(x := relu(x, f"stage{stage}"))
    return with_features(name, images, stages, pooled=layers.Flatten(name="flatten")(x))


def conv4() -> keras.Model:
    """84 px give a map of 5 × 5 × 64."""
    return _conv4("conv4", unpadded=(), pooling=(1, 2, 3, 4))


def conv4_relation() -> keras.Model:
    """RelationNet's variant, which leaves it a larger map to compare: 19 × 19 × 64 at 84 px."""
    return _conv4("conv4-relation", unpadded=(1, 2), pooling=(1, 2))
