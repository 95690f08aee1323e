"""The auto head's discriminant in feature space, in float64, refitted for every held-out image."""

import numpy as np


def unit_parts(features, widths):
    parts = np.split(features.astype(np.float64), np.cumsum(widths)[:-1], axis=-1)
    return [part / np.linalg.norm(part, axis=-1, keepdims=True) for part in parts]


def part_scales(parts, labels, priors):
    weights, variances = [], []
    for part, (weight, bonus, full) in zip(parts, priors, strict=True):
        variance = part.var(0, ddof=1).sum()
        within = sum(part[labels == c].var(0).sum() * (labels == c).sum() for c in set(labels))
        separation = 1 - within / (variance * (len(part) - 1))
        weights.append(weight * np.exp(bonus * min(variance / full, 1) ** 2) * separation**4)
        variances.append(variance)
    return np.sqrt(np.array(weights) / sum(weights) / variances)


def squared_distances(support, labels, queries, classes):
    """[queries, classes]; NaN for a class without support."""
    means = {c: support[labels == c].mean(0) for c in set(labels)}
    residuals = support - np.array([means[c] for c in labels])
    metric = np.linalg.inv(np.eye(support.shape[1]) + residuals.T @ residuals / 0.1)
    distances = np.full((len(queries), classes), np.nan)
    for c, mean in means.items():
        distances[:, c] = [(query - mean) @ metric @ (query - mean) for query in queries]
    return distances


def closeness(support, labels, queries, widths, priors):
    """Scores before the temperature: of the queries, and of each support image held out."""
    scales = part_scales(unit_parts(support, widths), labels, priors)
    support, queries = (
        np.hstack([scale * part for scale, part in zip(scales, unit_parts(x, widths), strict=True)])
        for x in (support, queries)
    )
    counts = np.bincount(labels)
    rows = np.arange(len(labels))
    held = np.vstack(
        [
            squared_distances(support[rows != i], labels[rows != i], support[[i]], len(counts))
            for i in rows
        ]
    )
    own = (held[rows, labels] * (1 - 1 / counts[labels]))[counts[labels] > 1]
    noise = 0.9 * own.mean() if len(own) else 0
    remaining = np.maximum(counts - np.eye(len(counts))[labels], 1)
    new = noise / counts - squared_distances(support, labels, queries, len(counts))
    return new, np.nan_to_num(noise / remaining - held, nan=-np.inf)
