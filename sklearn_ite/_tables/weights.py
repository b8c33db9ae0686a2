"""Summaries of weighted rows."""

import numpy as np

from .._typing import Array


def compute_effective_sample_size(weights: Array) -> float:
    """Return Kish's effective sample size, sum(weights)**2 / sum(weights**2)."""
    return float(weights.sum() ** 2 / (weights @ weights or 1))


def compute_effective_arm_sizes(t: Array, weights: Array) -> Array:
    """Return each arm's effective sample size, the control's first."""
    return np.array(
        [compute_effective_sample_size(weights[t == arm]) for arm in range(t.max() + 1)]
    )


def compute_mean_and_std(y: Array, weights: Array) -> tuple[float, float]:
    """Return the weighted mean and standard deviation; the latter is 0 if constant."""
    mean = np.average(y, weights=weights)
    if np.ptp(y[weights > 0]) == 0:
        return float(mean), 0.0
    return float(mean), float(np.sqrt(np.average((y - mean) ** 2, weights=weights)))
