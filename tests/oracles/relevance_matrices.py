"""The rules as textbooks write them: on the matrix of contributions z[i, j] = x[i] · W[i, j]."""

import itertools

import numpy as np


def convolution_matrices(shape, kernel, stride, margins, dilation=1):
    """W, which entries of W are connections, and the output's shape."""
    height, width, channels = shape
    (top, bottom), (left, right) = margins
    rows = (height + top + bottom - dilation * (kernel.shape[0] - 1) - 1) // stride + 1
    columns = (width + left + right - dilation * (kernel.shape[1] - 1) - 1) // stride + 1
    matrix = np.zeros((height, width, channels, rows, columns, kernel.shape[3]))
    connected = np.zeros_like(matrix)
    for row, column, i, j in itertools.product(*map(range, (rows, columns, *kernel.shape[:2]))):
        y, x = row * stride + i * dilation - top, column * stride + j * dilation - left
        if 0 <= y < height and 0 <= x < width:
            matrix[y, x, :, row, column] = kernel[i, j]
            connected[y, x, :, row, column] = 1
    size = height * width * channels
    return matrix.reshape(size, -1), connected.reshape(size, -1), matrix.shape[3:]


def share(z, relevance, extra=0.0):
    total = z.sum(0) + extra
    return z @ np.divide(relevance, total, out=np.zeros_like(total), where=total != 0)


def epsilon(x, w, relevance, epsilon, bias=0.0):
    z = x[:, None] * w
    return share(z, relevance, bias + np.where(z.sum(0) + bias < 0, -epsilon, epsilon))


def alpha_beta(x, w, relevance, alpha, beta):
    z = x[:, None] * w
    return alpha * share(z.clip(min=0), relevance) - beta * share(z.clip(max=0), relevance)


def gamma(x, w, relevance, gamma, bias):
    z = x[:, None] * w
    output = z.sum(0) + bias
    z, bias = (np.where(part * output > 0, (1 + gamma) * part, part) for part in (z, bias))
    return share(z, relevance, bias)


def box(x, w, relevance, low, high):
    return share(x[:, None] * w - low * w.clip(min=0) - high * w.clip(max=0), relevance)
