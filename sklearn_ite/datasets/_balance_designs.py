"""The two simulations of the paper that introduced forest kernel balancing."""

from numbers import Integral, Real

import numpy as np
from scipy.special import expit
from sklearn.utils import Bunch, check_random_state, check_scalar

from .._typing import Array, Seed
from ._simulations import draw_correlated_normal

_MIN_FEATURE_COUNTS = {1: 5, 2: 8}


def make_balance_design(
    design: int = 1,
    *,
    n_samples: int = 500,
    n_features: int = 10,
    ate: float = 0.0,
    noise: float = 1.0,
    random_state: Seed = None,
) -> Bunch:
    """Simulate a constant effect under non-linear confounding (De and Huling 2025).

    Covariates x1, x2, ... are standard normal, with correlation ``0.25 ** |j - k|``.

    Parameters
    ----------
    design : {1, 2}, default=1
        With B the Beta(2, 4) density, design 1 has propensity ``(1 + B(x1)) / 4`` and
        baseline ``2 (x1 - 1) + 2 B(x1) + x2 + 2 B(x5)``. Design 2 has propensity
        ``expit(0.6 x1 - 0.4 x2 + 0.2 x1 x2)`` and baseline ``2 x1 + x2 ** 2 - 1.5 x3 +
        sin(2 x4) + x1 x5 + 0.8 x6 - cos(x7) + 0.5 x8``.
    n_samples : int, default=500
        The number of rows.
    n_features : int, default=10
        The number of columns, at least 5 for design 1 and 8 for design 2.
    ate : float, default=0.0
        The effect, the same for every row.
    noise : float, default=1.0
        The standard deviation of the outcome's normal noise.
    random_state : int, RandomState or None, default=None
        The seed.

    Returns
    -------
    data : Bunch
        The observed `X`, `t` and `y`, and the ground truth: `ite`, the expected
        outcomes `mu0` and `mu1`, and `propensity`.

    Examples
    --------
    >>> from sklearn_ite.datasets import make_balance_design
    >>> make_balance_design(2, n_samples=100, random_state=0).X.shape
    (100, 10)
    """
    if design not in _MIN_FEATURE_COUNTS:
        raise ValueError(f"design must be 1 or 2, got {design!r}.")
    check_scalar(n_samples, "n_samples", Integral, min_val=1)
    check_scalar(
        n_features, "n_features", Integral, min_val=_MIN_FEATURE_COUNTS[design]
    )
    check_scalar(ate, "ate", Real)
    check_scalar(noise, "noise", Real, min_val=0)
    rng = check_random_state(random_state)

    X = draw_correlated_normal(n_samples, n_features, 0.25, rng)
    propensity, mu0 = (_evaluate_design_1 if design == 1 else _evaluate_design_2)(X.T)
    t = rng.binomial(1, propensity)
    y = mu0 + ate * t + noise * rng.standard_normal(n_samples)
    ite = np.full(n_samples, float(ate))
    return Bunch(X=X, t=t, y=y, ite=ite, mu0=mu0, mu1=mu0 + ite, propensity=propensity)


def _evaluate_design_1(x: Array) -> tuple[Array, Array]:
    baseline = (
        2 * (x[0] - 1)
        + 2 * _compute_beta_density(x[0])
        + x[1]
        + 2 * _compute_beta_density(x[4])
    )
    return (1 + _compute_beta_density(x[0])) / 4, baseline


def _evaluate_design_2(x: Array) -> tuple[Array, Array]:
    linear_terms = 2 * x[0] - 1.5 * x[2] + 0.8 * x[5] + 0.5 * x[7]
    nonlinear_terms = x[1] ** 2 + np.sin(2 * x[3]) + x[0] * x[4] - np.cos(x[6])
    return expit(
        0.6 * x[0] - 0.4 * x[1] + 0.2 * x[0] * x[1]
    ), linear_terms + nonlinear_terms


def _compute_beta_density(x: Array) -> Array:
    clipped_x = np.clip(x, 0, 1)
    return 20 * clipped_x * (1 - clipped_x) ** 3
