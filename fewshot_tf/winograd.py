"""3 × 3 convolutions with about a third of the multiplications (Lavin and Gray, CVPR 2016).

Each 4 × 4 tile of the output comes from 6 × 6 products in a transformed space, not from 144.
Every step is a matrix product, so gradients of any order follow, and are as cheap.
"""

import numpy as np
import tensorflow as tf

from .processor import has_gpu

TILE, POINTS = 4, (0, 1, -1, 2, -0.5)  # these points round better than the usual ±1 and ±2
SPAN = TILE + 2


def _evaluation(terms: int) -> np.ndarray:
    """[SPAN, terms]: a polynomial's values at the points, and at infinity."""
    return np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])


def _transforms(side: int, margin: int) -> tuple[np.ndarray, np.ndarray]:
    """For a whole axis, padding included: [SPAN · tiles, side] in, and [outputs, SPAN · tiles]."""
    outputs = side + 2 * margin - 2
    tiles = -(-outputs // TILE)
    into, back = np.zeros((SPAN, tiles, tiles * TILE + 2)), np.zeros((tiles * TILE, SPAN, tiles))
    for tile, start in enumerate(range(0, outputs, TILE)):
        into[:, tile, start : start + SPAN] = np.linalg.inv(_evaluation(SPAN)).T
        back[start : start + TILE, :, tile] = _evaluation(TILE).T
    into, back = into[..., margin : margin + side], back[:outputs]
    return into.reshape(-1, side).astype("f4"), back.reshape(outputs, -1).astype("f4")


def _on_both_axes(rows: np.ndarray, columns: np.ndarray, x: tf.Tensor) -> tf.Tensor:
    """[H, W, rest] to [rows, columns, rest]."""
    x = tf.matmul(rows, tf.reshape(x, (rows.shape[1], -1)))
    return tf.matmul(columns, tf.reshape(x, (len(rows), columns.shape[1], -1)))


def pays_off(x: tf.Tensor) -> bool:
    """For a training batch of many channels on a CPU, where the transforms cost little beside it.

    A GPU's library makes this choice itself, and bfloat16 is too coarse for the transforms.
    """
    if not x.shape.is_fully_defined() or x.dtype != tf.float32:
        return False
    batch, height, width, channels = x.shape
    large = channels >= 128 and batch * height * width >= 512
    return large and max(height, width) <= 64 and not has_gpu()


def winograd(x: tf.Tensor, kernel: tf.Tensor, margin: int) -> tf.Tensor:
    """`x` [B, H, W, C], of known H and W, with `margin` zeros around it."""
    inputs, outputs = kernel.shape[2:]
    (rows, rows_back), (columns, columns_back) = (_transforms(n, margin) for n in x.shape[1:3])
    spread = _evaluation(3).astype("f4")
    kernels = tf.reshape(_on_both_axes(spread, spread, kernel), (SPAN, 1, SPAN, inputs, outputs))
    x = _on_both_axes(rows, columns, tf.transpose(x, (1, 2, 0, 3)))
    y = tf.matmul(tf.reshape(x, (SPAN, len(rows) // SPAN, SPAN, -1, inputs)), kernels)
    y = _on_both_axes(rows_back, columns_back, y)
    y = tf.reshape(y, (len(rows_back), len(columns_back), -1, outputs))
    return tf.transpose(y, (2, 0, 1, 3))
