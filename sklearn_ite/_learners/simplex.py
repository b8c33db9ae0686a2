"""Weights for averaging models, from their held-out errors."""

import numpy as np
from scipy.optimize import minimize

from .._typing import Array


def fit_simplex_weights(residuals: Array, weights: Array, shrinkage: float) -> Array:
    """Return the convex combination of columns that minimizes the squared residual.

    `residuals` has shape (n_samples, n_models). `shrinkage` is a ridge penalty towards
    equal weights, in units of the best column's residual variance, so its influence
    decreases with n_samples.
    """
    n_models = residuals.shape[1]
    scaled = residuals * np.sqrt(weights / weights.mean())[:, None]
    variance = np.mean(scaled**2, axis=0).min()
    if variance == 0:
        is_exact = ~scaled.any(axis=0)
        return is_exact / is_exact.sum()
    quadratic = scaled.T @ scaled / variance + shrinkage * np.eye(n_models)
    return minimize_on_simplex(quadratic, np.zeros(n_models))


def minimize_on_simplex(quadratic: Array, linear: Array) -> Array:
    """Return the w on the simplex that minimizes ``w @ quadratic @ w + linear @ w``."""
    start = np.eye(len(linear))[np.argmin(np.diag(quadratic) + linear)]
    # Relative to the best vertex, the noise common to all candidates cancels.
    directions = np.eye(len(linear)) - start
    curvature = directions @ quadratic @ directions.T
    slope = directions @ (2 * quadratic @ start + linear)
    # One candidate with a very large error must not set the solver's tolerance.
    scale = np.diag(curvature) + np.abs(slope)
    scale = scale[scale > 0].min(initial=np.inf)
    preconditioner = 1 / np.sqrt(np.maximum(np.diag(curvature) / scale, 1))
    curvature, slope = (
        curvature * np.outer(preconditioner, preconditioner) / scale,
        slope * preconditioner / scale,
    )
    result = minimize(
        lambda w: (w @ curvature @ w + slope @ w, 2 * curvature @ w + slope),
        start,
        jac=True,
        method="SLSQP",
        bounds=[(0, None)] * len(start),
        constraints={"type": "eq", "fun": lambda w: preconditioner @ w - 1},
        tol=1e-12,
    )
    return preconditioner * result.x
