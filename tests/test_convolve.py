"""Each shortcut in `convolve`, against PyTorch's convolution in float64."""

import numpy as np
import pytest
import tensorflow as tf
import torch
from small_learners import assert_close

from fewshot_tf import processor
from fewshot_tf.convolution import convolve, parts


@pytest.mark.parametrize(
    ("shape", "stride", "padding", "tiled"),
    [
        ((12, 7, 7, 128), 1, "SAME", True),
        ((60, 3, 3, 128), 1, "SAME", True),
        ((14, 21, 18, 64), 1, "SAME", True),  # in two parts, with tiles that overhang
        ((3, 48, 48, 64), 1, "SAME", True),  # image by image
        ((300, 1, 2, 64), 1, "SAME", True),
        ((4, 9, 18, 128), 1, "VALID", False),
        ((6, 70, 66, 64), 2, "VALID", False),  # in three parts
        ((1, 9, 9, 8), 1, "SAME", False),
        ((1, 19, 17, 8), 2, "VALID", False),
        ((3, 1, 1, 8), 1, "SAME", False),
        ((3, 9, 7, 8), 2, "VALID", False),
    ],
)
def test_values_and_two_orders_of_gradients(shape, stride, padding, tiled, monkeypatch):
    monkeypatch.setattr(processor, "cpu_flags", lambda: {"avx2"})
    monkeypatch.setattr(parts, "WHOLE_VALUES", 0)
    random = np.random.default_rng(0)
    arrays = [random.normal(size=each) for each in (shape, (3, 3, shape[3], 5))]

    @tf.function
    def ours(x, kernel):
        y = convolve(x, kernel, stride, padding)
        first = tf.gradients(tf.reduce_sum(tf.sin(y / 10)), [x, kernel])
        return y, *first, *tf.gradients([tf.reduce_sum(each**2) for each in first], [x, kernel])

    inputs = [tf.constant(array, tf.float32) for array in arrays]
    kinds = {op.type for op in ours.get_concrete_function(*inputs).graph.get_operations()}
    assert (not kinds & {"Conv2D", "Conv3D"}) == tiled
    x, kernel = (torch.tensor(array, requires_grad=True) for array in arrays)
    y = torch.conv2d(
        x.permute(0, 3, 1, 2), kernel.permute(3, 2, 0, 1), None, stride, int(padding == "SAME")
    ).permute(0, 2, 3, 1)
    first = torch.autograd.grad((y / 10).sin().sum(), [x, kernel], create_graph=True)
    expected = y, *first, *torch.autograd.grad([(each**2).sum() for each in first], [x, kernel])
    for found, wanted in zip(ours(*inputs), expected, strict=True):
        assert_close(found, wanted, 1e-4)


def test_bfloat16_rounds_once_after_summing_in_float32(monkeypatch):
    monkeypatch.setattr(processor, "cpu_flags", lambda: {"avx2"})
    torch.manual_seed(0)
    x, kernel = (torch.randn(shape).bfloat16().float() for shape in ((9, 8, 8, 64), (3, 3, 64, 5)))
    found = convolve(*(tf.cast(each.numpy(), tf.bfloat16) for each in (x, kernel)), 1, "SAME")
    exact = torch.conv2d(x.permute(0, 3, 1, 2), kernel.permute(3, 2, 0, 1), padding=1)
    expected = exact.permute(0, 2, 3, 1).bfloat16().float().numpy()
    assert found.dtype == tf.bfloat16
    assert (tf.cast(found, tf.float32).numpy() == expected).mean() > 0.98


@pytest.mark.parametrize("count", [0, 7])
@pytest.mark.parametrize("flags", [{"avx2"}, {"avx2", "avx512f"}])
def test_a_dense_layer_is_the_same_on_each_processor(flags, count, monkeypatch):
    monkeypatch.setattr(processor, "cpu_flags", lambda: flags)
    random = np.random.default_rng(0)
    rows, kernel, bias = (random.standard_normal(s, np.float32) for s in ((count, 6), (6, 5), 5))
    found = processor.dense_on_rows(*map(tf.constant, (rows, kernel, bias)), training=False)
    np.testing.assert_allclose(found.numpy(), rows @ kernel + bias, atol=1e-5, strict=True)


def test_one_image_avoids_the_reference_kernel_except_in_exports(monkeypatch):
    def kinds():
        convolved = tf.function(lambda x: convolve(x, tf.ones((3, 3, 2, 2)), 1, "SAME"))
        graph = convolved.get_concrete_function(tf.TensorSpec((None, 9, 9, 2))).graph
        return {op.type for op in graph.get_operations() if op.type.startswith("Conv")}

    monkeypatch.setattr(processor, "cpu_flags", lambda: {"avx2"})
    assert kinds() == {"Conv3D"}
    with processor.portable():
        assert kinds() == {"Conv2D"}
