"""Whether probabilities mean what they say."""

import numpy as np

BINS = 15


def expected_calibration_error(probabilities: np.ndarray, truth: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, over equal-width bins (Guo et al., 2017).

    `probabilities` is [..., classes], and `truth` holds class indices that broadcast to [...].
    """
    confidence = probabilities.max(-1).ravel().astype(np.float64)
    correct = (probabilities.argmax(-1) == truth).ravel()
    bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
    return float(np.abs(np.bincount(bins, correct - confidence)).sum() / len(bins))
