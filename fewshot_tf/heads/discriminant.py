"""Linear discriminant analysis with shrinkage, solved in the span of the support.

With R the support's residuals from their class means, squared distances are measured by
M = λ(λI + RᵀR)⁻¹ = I − Rᵀ(λI + RRᵀ)⁻¹R, which discounts what varies within classes.
With one shot R is zero, and they are Euclidean.
"""

from typing import NamedTuple

import tensorflow as tf

from .base import class_means

SHRINKAGE = 0.1  # λ, for features whose variances sum to 1


class Discriminant(NamedTuple):
    directions: tf.Tensor  # [E, N, D]: M times each class mean
    lengths: tf.Tensor  # [E, 1, N]: each class mean's squared length under M
    coefficients: tf.Tensor  # [E, S, N]: the directions as sums of support images
    discount: tf.Tensor  # [E, S, S]: xᵀMx = ‖x‖² − ‖discount · support · x‖²
    held_out: tf.Tensor  # [E, S, N]: squared distances to the means, as fitted without that image


def fit_discriminant(support: tf.Tensor, labels: tf.Tensor) -> Discriminant:
    """Padding rows of `support` must be zero."""
    counts = tf.reduce_sum(labels, 1, keepdims=True)
    means = class_means(support, labels)
    residuals = support - labels @ means
    identity = tf.eye(tf.shape(labels)[1], batch_shape=tf.shape(labels)[:1])
    gram = tf.matmul(residuals, residuals, transpose_b=True) + SHRINKAGE * identity
    root = tf.linalg.triangular_solve(tf.linalg.cholesky(gram), identity)  # rootᵀ·root = gram⁻¹

    overlap = root @ tf.matmul(residuals, means, transpose_b=True)
    removed = tf.matmul(root, overlap, transpose_a=True)  # R·M·meansᵀ / λ
    directions = means - tf.matmul(removed, residuals, transpose_a=True)
    products = tf.matmul(directions, means, transpose_b=True)
    lengths = tf.linalg.diag_part(products)[:, None]
    shares = tf.math.divide_no_nan(labels, counts)

    # Leaving an image out moves its class's mean and takes a rank-one term from RᵀR, so
    # the Sherman–Morrison formula gives every held-out distance from this one fit.
    own_count = tf.reduce_sum(labels * counts, 2, keepdims=True)
    growth = tf.math.divide_no_nan(own_count, own_count - 1)
    leverage = 1 - SHRINKAGE * tf.reduce_sum(tf.square(root), 1)[..., None]  # rᵀMr / λ
    along = leverage + tf.reduce_sum(removed * labels, 2, keepdims=True) - removed
    gaps = tf.matmul(labels, lengths, transpose_b=True) - 2 * labels @ products + lengths
    boost = growth / tf.maximum(1 - growth * leverage, 1e-6)
    to_others = gaps + SHRINKAGE * (2 * along - leverage + boost * tf.square(along))
    held_out = tf.where(labels > 0, SHRINKAGE * growth * boost * leverage, to_others)

    discount = root - tf.matmul(root @ shares, labels, transpose_b=True)
    return Discriminant(directions, lengths, shares - removed, discount, tf.nn.relu(held_out))
