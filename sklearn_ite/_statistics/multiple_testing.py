"""Intervals and p-values that control the family-wise error rate."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import ndtr

from .._typing import Array
from .covariance import compute_correlation_matrix
from .estimate import Estimate

_DRAW_COUNT = 100_000


def compute_simultaneous_intervals(
    estimates: Sequence[Estimate], influences: Sequence[Array]
) -> Array:
    """Return max-t intervals with joint coverage, of shape (n_estimates, 2).

    The level is the estimates' `confidence`. Each influence has shape (n_units,).
    """
    correlations = compute_correlation_matrix(estimates, influences)
    draws = np.random.default_rng(0).multivariate_normal(
        np.zeros(len(estimates)), correlations, _DRAW_COUNT, method="eigh"
    )
    critical_value = np.quantile(np.abs(draws).max(axis=1), estimates[0].confidence)
    level = max(2 * ndtr(critical_value) - 1, estimates[0].confidence)
    return np.array(
        [replace(estimate, confidence=level).interval for estimate in estimates]
    )


def compute_holm_p_values(p_values: Array) -> Array:
    """Return Holm's step-down adjustment of `p_values`, of shape (n_tests,)."""
    order = np.argsort(p_values)
    scaled = p_values[order] * np.arange(len(order), 0, -1)
    return np.maximum.accumulate(scaled).clip(max=1)[np.argsort(order)]
