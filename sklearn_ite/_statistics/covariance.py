"""Covariances of estimates, computed from their influence functions.

An influence has shape (n_units,), with one value for each cluster or independent row.
It sets the correlations. The variances are those of the estimates, which include
small-sample corrections.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy import sparse

from .._typing import Array
from .estimate import Estimate


def compute_covariance(
    first: Estimate, second: Estimate, first_influence: Array, second_influence: Array
) -> float:
    """Return the sampling covariance of two estimates."""
    norm_product = np.linalg.norm(first_influence) * np.linalg.norm(second_influence)
    correlation = first_influence @ second_influence / (norm_product or 1)
    return correlation * first.sampling_error * second.sampling_error


def compute_covariance_matrix(
    estimates: Sequence[Estimate], influences: Iterable[Array]
) -> Array:
    """Return the sampling covariance, of shape (n_estimates, n_estimates).

    The influences are stored sparsely, since a subgroup's is zero in other clusters.
    """
    scaled = sparse.vstack(
        [
            sparse.csr_array(
                [estimate.sampling_error * influence / (np.linalg.norm(influence) or 1)]
            )
            for estimate, influence in zip(estimates, influences, strict=True)
        ]
    )
    return (scaled @ scaled.T).toarray()


def compute_correlation_matrix(
    estimates: Sequence[Estimate], influences: Sequence[Array]
) -> Array:
    """Return the correlation of the total errors: (n_estimates, n_estimates).

    The part of a `std_error` that the influence does not explain is independent.
    """
    std_errors = np.array([estimate.std_error for estimate in estimates])
    scaled = np.array(influences)
    scaled /= np.maximum(std_errors, np.linalg.norm(scaled, axis=1) + 1e-300)[:, None]
    correlations = scaled @ scaled.T
    np.fill_diagonal(correlations, 1)
    return correlations
