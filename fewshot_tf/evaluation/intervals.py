"""95% intervals, in percent."""

import numpy as np

Z = 1.96


def mean_interval(values: np.ndarray) -> tuple[float, float]:
    """The mean over episodes and its half-width, with the papers' population deviation."""
    return float(values.mean()), float(Z * values.std() / np.sqrt(len(values)))


def wilson_interval(correct: int, total: int) -> tuple[float, float]:
    """Bounds for a share of images. Unlike ±1.96σ, it does not collapse at 0% and 100%."""
    centre = (correct + Z**2 / 2) / (total + Z**2)
    half = Z * np.sqrt(correct * (total - correct) / total + Z**2 / 4) / (total + Z**2)
    return max(0.0, float(100 * (centre - half))), min(100.0, float(100 * (centre + half)))
