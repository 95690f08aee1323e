"""3 × 3 convolutions with about a third of the multiplications (Lavin and Gray, CVPR 2016).

A 4 × 4 tile of the output comes from 6 × 6 products in a transformed space, not from 144.
Maps are gathered into [position in a tile, tile, channel], where each step is a matrix product.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from .parts import in_parts, part_size

POINTS = (0, 1, -1, 2, -0.5)  # these round better than the usual ±1 and ±2
TILES = (3, 4)  # 5 would lose another digit


def winograd(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """`x` [B, H, W, C], of known shape, with one zero around it."""
    shape = (*x.shape[:3], kernel.shape[3])
    part = part_size(x) or shape[0]
    grid = min((Grid(part, shape[1], shape[2], tile) for tile in TILES), key=Grid.products)

    @tf.custom_gradient
    def convolved(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            turning = grid.evaluation(3)[:, ::-1]
            turned = _spread(turning, kernel)

            def backward(x: tf.Tensor, upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                # Both are convolutions of `upstream`, so they share its transform.
                windows = grid.windows(upstream)
                return (
                    grid.maps(tf.matmul(windows, turned, transpose_b=True)),
                    _mix(turning.T, tf.matmul(grid.tiles(x), windows, transpose_a=True)),
                )

            upstream = tf.ensure_shape(upstream, shape)
            of_x, of_kernel = in_parts(backward, part, x, upstream, outputs=(x.dtype, x.dtype))
            return tf.reshape(of_x, x.shape), tf.reshape(tf.reduce_sum(of_kernel, 0), kernel.shape)

        spread = _spread(grid.evaluation(3), kernel)
        y = in_parts(lambda x: grid.maps(grid.windows(x) @ spread), part, x, outputs=x.dtype)
        return tf.reshape(y, shape), gradients

    return convolved(x, kernel)


@dataclass(frozen=True)
class Grid:
    """A batch of maps, cut into square tiles."""

    batch: int
    height: int
    width: int
    tile: int

    def products(self) -> int:
        """The cost, which includes what the tiles overhang."""
        return (self.tile + 2) ** 2 * -(-self.height // self.tile) * -(-self.width // self.tile)

    def evaluation(self, terms: int) -> np.ndarray:
        """From a polynomial to its values at the points, and at infinity."""
        values = np.vander(POINTS[: self.tile + 1], terms, increasing=True)
        return np.vstack([values, np.eye(terms)[-1]])

    def windows(self, maps: tf.Tensor) -> tf.Tensor:
        """Each tile with the pixels around it, transformed."""
        return _mix(np.linalg.inv(self.evaluation(self.tile + 2)).T, self._gather(maps, 1))

    def tiles(self, maps: tf.Tensor) -> tf.Tensor:
        """The transpose of `maps`."""
        return _mix(self.evaluation(self.tile), self._gather(maps, 0))

    def maps(self, products: tf.Tensor) -> tf.Tensor:
        tiles = _mix(self.evaluation(self.tile).T, products)
        places = np.argsort(self._pixels(0), None)[: self.batch * self.height * self.width]
        order = places.astype(np.int32).reshape(self.batch, self.height, self.width)
        return tf.gather(tf.reshape(tiles, (-1, tiles.shape[-1])), order)

    def _gather(self, maps: tf.Tensor, margin: int) -> tf.Tensor:
        rows, pixels = tf.reshape(maps, (-1, maps.shape[-1])), self._pixels(margin)
        if margin or self.height % self.tile or self.width % self.tile:
            rows = tf.concat([rows, tf.zeros((1, maps.shape[-1]))], 0)
        return tf.gather(rows, pixels)

    def _pixels(self, margin: int) -> np.ndarray:
        """[position, tile]: pixel numbers, and one past the last for what lies outside."""
        count, side = self.batch * self.height * self.width, self.tile + 2 * margin
        numbers = np.arange(count, dtype=np.int32).reshape(self.batch, self.height, self.width)
        edges = [(margin, margin + -length % self.tile) for length in (self.height, self.width)]
        padded = np.pad(numbers, [(0, 0), *edges], constant_values=count)
        windows = np.lib.stride_tricks.sliding_window_view(padded, (side, side), (1, 2))
        return windows[:, :: self.tile, :: self.tile].reshape(-1, side * side).T


def _spread(matrix: np.ndarray, kernel: tf.Tensor) -> tf.Tensor:
    return _mix(matrix, tf.reshape(kernel, (9, *kernel.shape[2:])))


def _mix(matrix: np.ndarray, x: tf.Tensor) -> tf.Tensor:
    """The product along both the rows and the columns of a square, which is `x`'s first axis."""
    factors, (after, before) = matrix.astype(np.float32), matrix.shape
    rows = tf.matmul(factors, tf.reshape(x, (before, -1)))
    both = tf.matmul(factors, tf.reshape(rows, (after, before, -1)))
    return tf.reshape(both, (after**2, *x.shape[1:]))
