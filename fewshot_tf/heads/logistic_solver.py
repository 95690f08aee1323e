"""L2-penalised logistic regression for a batch of episodes, by Newton's method.

The weights lie in the span of the support, so the unknowns are one coefficient for each
support image and class. Newton steps come from conjugate gradients, whose only heavy operation
is a product with the Gram matrix; memory stays at S × (S + N) for any number of classes.
"""

from collections.abc import Callable

import tensorflow as tf

TOLERANCE = 1e-3  # bounds the error of a logit
MAX_NEWTON_STEPS = 100
MAX_CONJUGATE_STEPS = 200
STEP_SIZES = (1.0, 0.5, 0.25, 0.1, 0.03, 0.01, 1e-3, 0.0)
FREE_INTERCEPT = 1e4  # a constant this much larger than the features is all but unpenalised

Linear = Callable[[tf.Tensor], tf.Tensor]


def _gram_product(features: tf.Tensor, constant: tf.Tensor | float) -> Linear:
    """Multiplies by features · featuresᵀ + constant, in the order that costs less."""
    images, width = features.shape[1:]
    if images and width and images > 2 * width:
        return lambda v: (
            tf.matmul(v @ features, features, transpose_b=True)
            + constant * tf.reduce_sum(v, -1, keepdims=True)
        )
    gram = tf.matmul(features, features, transpose_b=True) + constant
    return lambda v: v @ gram


def _newton_direction(
    with_gram: Linear, curvature: Linear, dot: Callable[..., tf.Tensor], gradient: tf.Tensor
) -> tf.Tensor:
    """Solve d + curvature(d·gram) = −gradient roughly, in the Gram matrix's inner product."""
    image = with_gram(-gradient)
    size = dot(-gradient, image)
    enough = 1e-3 * size

    def step(*values: tf.Tensor) -> tuple[tf.Tensor, ...]:
        solution, residual, search, search_image, size = values
        product = search + curvature(search_image)
        # An episode that has converged stands still, so its batch cannot change its answer.
        length = tf.where(size > enough, size / dot(search_image, product), 0)
        residual -= length * product
        residual_image = with_gram(residual)
        new_size = dot(residual, residual_image)
        carry = tf.where(size > enough, new_size / size, 0)
        return (
            solution + length * search,
            residual,
            residual + carry * search,
            residual_image + carry * search_image,
            new_size,
        )

    start = (tf.zeros_like(gradient), -gradient, -gradient, image, size)
    return _iterate(step, start, lambda *v: v[-1] > enough, MAX_CONJUGATE_STEPS)[0]


def _iterate(
    step: Callable[..., tuple[tf.Tensor, ...]],
    start: tuple[tf.Tensor, ...],
    unfinished: Callable[..., tf.Tensor],
    limit: int,
) -> tuple[tf.Tensor, ...]:
    return tf.while_loop(
        lambda *values: tf.reduce_any(unfinished(*values)),
        step,
        start,
        shape_invariants=tuple(tf.TensorShape([None] * 3) for _ in start),
        maximum_iterations=limit,
    )


@tf.autograph.experimental.do_not_convert  # rewriting this would take longer than running it
def solve_logistic(
    support: tf.Tensor, labels: tf.Tensor, c: float, multinomial: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    """Weights [E, N, D] and intercepts [E, N] for support [E, S, D] and labels [E, S, N]."""
    features = tf.cast(support, tf.float64)
    truth = tf.transpose(tf.cast(labels, tf.float64), (0, 2, 1))  # from here on, [E, N, S]
    present = tf.reduce_max(truth, 2, keepdims=True)
    real = tf.reduce_sum(truth, 1, keepdims=True)
    cost = c * real * present
    squared_norms = tf.reduce_sum(tf.square(features), -1)[:, None] * real
    largest = 1 + tf.reduce_max(squared_norms, 2, keepdims=True)
    constant = FREE_INTERCEPT * largest if multinomial else 1.0
    with_gram = _gram_product(features, constant)

    def dot(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
        """One-vs-rest classes are separate problems, quicker with steps of their own."""
        return tf.reduce_sum(a * b, (-2, -1) if multinomial else -1, keepdims=True)

    def log_partition(logits: tf.Tensor) -> tf.Tensor:
        """Shaped so that the loss is the sum of cost × (this − truth × logits)."""
        if multinomial:
            return truth * tf.reduce_logsumexp(logits + 1e30 * (present - 1), -2, keepdims=True)
        return tf.nn.softplus(logits)

    def gradient_at(coefficients: tf.Tensor) -> tuple[tf.Tensor, ...]:
        logits = with_gram(coefficients)
        p = tf.nn.softmax(logits + 1e30 * (present - 1), 1) if multinomial else tf.sigmoid(logits)
        gradient = coefficients + cost * (p - truth)
        return coefficients, logits, p, gradient, dot(gradient, with_gram(gradient))

    start = gradient_at(tf.zeros_like(truth))
    # The penalty has curvature 1, so the weights are within the gradient's norm of the optimum.
    enough = TOLERANCE**2 / largest
    sizes = tf.constant(STEP_SIZES, tf.float64)

    def step(*values: tf.Tensor) -> tuple[tf.Tensor, ...]:
        coefficients, logits, p, gradient, size = values

        def curvature(v: tf.Tensor) -> tf.Tensor:
            shared = tf.reduce_sum(p * v, 1, keepdims=True) if multinomial else p * v
            return cost * p * (v - shared)

        direction = _newton_direction(
            with_gram, curvature, dot, tf.where(size > enough, gradient, 0)
        )
        shift = with_gram(direction)

        def objective(length: tf.Tensor) -> tf.Tensor:
            moved = logits + length * shift
            penalty = dot(coefficients + length * direction, moved) / 2
            return penalty + dot(cost, log_partition(moved) - truth * moved)

        # Near the optimum the full step always helps, and the search is skipped.
        now, full = objective(sizes[-1]), objective(sizes[0])
        length = tf.cond(
            tf.reduce_all(full <= now),
            lambda: tf.ones_like(now),
            lambda: tf.where(
                full <= now,
                sizes[0],
                tf.gather(sizes, tf.argmin(objective(sizes[:, None, None, None]), 0)),
            ),
        )
        *moved, new_size = gradient_at(coefficients + length * direction)
        return *moved, tf.where(length > 0, new_size, 0)

    coefficients = _iterate(step, start, lambda *v: v[-1] > enough, MAX_NEWTON_STEPS)[0]
    weights, bias = coefficients @ features, tf.reduce_sum(constant * coefficients, -1)
    return tf.cast(weights, tf.float32), tf.cast(bias, tf.float32)
