import numpy as np
import pytest
import tensorflow as tf
from networks import assert_close
from oracles import relevance_matrices as oracle

from fewshot_tf import rules
from fewshot_tf.linear_maps import DENSE, Convolution

# input shape, kernel size, stride, padding as given, padding as it turns out, dilation
WINDOWS = {
    "same": ((5, 6, 3), 3, 1, "SAME", ((1, 1), (1, 1)), 1),
    "same-strided": ((6, 6, 3), 3, 2, "SAME", ((0, 1), (0, 1)), 1),
    "dilated": ((7, 7, 2), 3, 1, "VALID", ((0, 0), (0, 0)), 2),
    "stem": ((10, 9, 3), 7, 2, None, ((3, 3), (3, 3)), 1),
    "stem-stride-3": ((11, 9, 1), 4, 3, None, ((1, 0), (0, 0)), 1),
    "padded-wide": ((6, 7, 5), 3, 2, None, ((1, 1), (0, 1)), 1),
    "padded-even": ((7, 7, 3), 2, 2, None, ((1, 1), (1, 1)), 1),
}


def make_layer(name, rng):
    if name == "dense":
        kernel = rng.normal(size=(9, 4))
        return DENSE, (9,), kernel, kernel, np.ones_like(kernel), (4,)
    shape, size, stride, padding, margins, dilation = WINDOWS[name]
    kernel = rng.normal(size=(size, size, shape[2], 4))
    linear = Convolution((stride, stride), padding or margins, (dilation, dilation))
    matrices = oracle.convolution_matrices(shape, kernel, stride, margins, dilation)
    return linear, shape, kernel, *matrices


@pytest.mark.parametrize("non_negative", [False, True])
@pytest.mark.parametrize("name", ["dense", *WINDOWS])
def test_rules_match_their_matrix_formulas(name, non_negative):
    rng = np.random.default_rng(1)
    linear, shape, kernel, w, connected, out = make_layer(name, rng)
    x, relevance, bias = rng.uniform(-2, 2, shape), rng.normal(size=out), rng.normal(size=4)
    x = x.clip(min=0) if non_negative else x
    site = [*(tf.constant(a, tf.float32) for a in (x[None], kernel, relevance[None])), linear]
    flat, b = (x.ravel(), w, relevance.ravel()), np.broadcast_to(bias, out).ravel()
    bias, sign = tf.constant(bias, tf.float32), {"non_negative": non_negative}
    for found, expected in [
        (rules.epsilon_rule(*site), oracle.epsilon(*flat, 0.01)),
        (rules.epsilon_rule(*site, epsilon=0.3, bias=bias), oracle.epsilon(*flat, 0.3, b)),
        (rules.z_plus_rule(*site, **sign), oracle.alpha_beta(*flat, 1, 0)),
        (rules.alpha_beta_rule(*site, alpha=2, beta=1, **sign), oracle.alpha_beta(*flat, 2, 1)),
        (rules.gamma_rule(*site, gamma=0.5, bias=bias), oracle.gamma(*flat, 0.5, b)),
        (rules.box_rule(*site, low=-2.0, high=3.0), oracle.box(*flat, -2, 3)),
        (rules.w_square_rule(*site), oracle.share(w**2, flat[2])),
        (rules.flat_rule(*site), oracle.share(connected, flat[2])),
    ]:
        assert found.shape == (1, *shape)
        assert_close(np.ravel(found), expected, 1e-3)


def test_stabilise_counts_zero_as_positive():
    assert_close(rules.stabilise(tf.constant([-1.0, 0.0, 1.0])), [-1.01, 0.01, 1.01], 1e-6)


def test_sums_share_by_contribution_and_evenly_where_terms_cancel():
    terms, relevance = [tf.constant([3.0, 2.0]), tf.constant([-1.0, -2.0])], tf.ones(2)
    assert_close(rules.sum_rule(terms, relevance), [[3 / 2.01, 0.5], [-1 / 2.01, 0.5]])
    assert_close(rules.alpha_beta_sum_rule(terms, relevance, 2, 1), [[2, 2], [-1, -1]])


def test_gamma_does_not_blow_up_the_shares_of_a_negative_output():
    # With the positive term favoured, the total would be 1.25 × 4 − 5.001, nearly zero.
    x, kernel, one = tf.constant([[4.0, 5.001]]), tf.constant([[1.0], [-1.0]]), tf.ones((1, 1))
    expected = np.array([4, -1.25 * 5.001]) / (4 - 1.25 * 5.001)
    assert_close(np.ravel(rules.gamma_rule(x, kernel, one)), expected)
    assert_close(np.ravel(rules.gamma_sum_rule([4.0 * one, -5.001 * one], one)), expected)


@pytest.mark.parametrize("rule", [rules.epsilon_rule, rules.z_plus_rule])
def test_rules_have_finite_gradients_at_zero_input(rule):
    x, kernel = tf.Variable([[0.0, 0.0], [1.0, 2.0]]), tf.Variable([[1.0, -1.0], [2.0, -3.0]])
    with tf.GradientTape() as tape:
        total = tf.reduce_sum(rule(x, kernel, tf.ones((2, 2))) ** 2)
    for gradient in tape.gradient(total, [x, kernel]):
        assert np.isfinite(gradient).all() and np.any(gradient)
