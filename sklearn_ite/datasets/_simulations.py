"""Confounded simulations whose effects are known."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from scipy.special import expit
from sklearn.utils import Bunch, check_random_state, check_scalar

from .._typing import Array, Seed

ResponseSurface = Callable[[Array], Array]


def _compute_smooth_baseline(x: Array) -> Array:
    return x[0] + np.sin(1.5 * x[1]) + 0.5 * x[2] * x[3] + 0.3 * x[4] ** 2


def _compute_smooth_effect(x: Array) -> Array:
    return 1 + 1.2 * np.tanh(x[0] + x[2]) + 0.5 * x[5]


def _compute_stepwise_baseline(x: Array) -> Array:
    return 2.0 * (x[0] > 0) - 1.5 * (x[1] > 0.5) + 1.0 * (x[2] > 0) * (x[3] < 0.3)


def _compute_stepwise_effect(x: Array) -> Array:
    return 2.0 * (x[2] > 0.2) - 1.5 * (x[0] > -0.5) * (x[5] > 0)


def _compute_linear_baseline(x: Array) -> Array:
    return x[0] + 0.8 * x[1] - 0.6 * x[3] + 0.4 * x[4]


def _compute_linear_effect(x: Array) -> Array:
    return 1 + 0.8 * x[0] - 0.5 * x[5]


def _compute_zero_effect(x: Array) -> Array:
    return np.zeros_like(x[0])


@dataclass(frozen=True)
class _SimulationConfig:
    baseline: ResponseSurface = _compute_smooth_baseline
    effect: ResponseSurface = _compute_smooth_effect
    n_features: int = 10
    confounding_strength: float = 1.0
    treatment_log_odds: float = 0.0
    noise_scale: float = 1.0
    has_heavy_tails: bool = False
    has_binary_outcome: bool = False


_SIMULATION_CONFIGS = {
    "smooth": _SimulationConfig(),
    "stepwise": _SimulationConfig(_compute_stepwise_baseline, _compute_stepwise_effect),
    "zero": _SimulationConfig(
        effect=_compute_zero_effect, confounding_strength=2.0, noise_scale=2.0
    ),
    "wide": _SimulationConfig(
        _compute_linear_baseline, _compute_linear_effect, n_features=200
    ),
    "rare": _SimulationConfig(effect=_compute_linear_effect, treatment_log_odds=-3.3),
    "heavy_tailed": _SimulationConfig(has_heavy_tails=True),
    "binary": _SimulationConfig(has_binary_outcome=True),
}

SIMULATIONS = tuple(_SIMULATION_CONFIGS)


def make_simulation(
    design: str = "smooth",
    *,
    n_samples: int = 1000,
    n_features: int | None = None,
    random_state: Seed = None,
) -> Bunch:
    """Simulate an observational study whose effects are known.

    Covariates are standard normal, with correlation ``0.3 ** |j - k|``. The first
    two confound, the first six affect the outcome, and the rest are noise.

    Parameters
    ----------
    design : str, default="smooth"
        - "smooth": a smooth, non-linear baseline and effect.
        - "stepwise": a piecewise constant baseline and effect.
        - "zero": no effect, strong confounding and high noise variance.
        - "wide": a sparse linear effect among 200 columns.
        - "rare": about 5% of rows are treated.
        - "heavy_tailed": "smooth" with Student's t noise on 3 degrees of freedom.
        - "binary": "smooth" on the log-odds of a 0/1 outcome.
    n_samples : int, default=1000
        The number of rows.
    n_features : int, default=None
        The number of columns, at least 6. None means 10, or 200 for "wide".
    random_state : int, RandomState or None, default=None
        The seed.

    Returns
    -------
    data : Bunch
        The observed `X`, `t` and `y`, and the ground truth: `ite`, the expected
        outcomes `mu0` and `mu1`, and `propensity`.

    Examples
    --------
    >>> from sklearn_ite.datasets import make_simulation
    >>> data = make_simulation("zero", n_samples=50, random_state=0)
    >>> data.X.shape, float(data.ite.max())
    ((50, 10), 0.0)
    """
    if design not in _SIMULATION_CONFIGS:
        raise ValueError(f"design must be one of {SIMULATIONS}, got {design!r}.")
    config = _SIMULATION_CONFIGS[design]
    n_features = config.n_features if n_features is None else n_features
    check_scalar(n_samples, "n_samples", Integral, min_val=1)
    check_scalar(n_features, "n_features", Integral, min_val=6)
    rng = check_random_state(random_state)

    X = draw_correlated_normal(n_samples, n_features, 0.3, rng)
    x = X.T
    confounding_log_odds = config.confounding_strength * (
        0.7 * x[0] + 0.5 * np.tanh(2 * x[1])
    )
    propensity = expit(config.treatment_log_odds + confounding_log_odds)
    t = rng.binomial(1, propensity)
    mu0 = config.baseline(x)
    mu1 = mu0 + config.effect(x)
    if config.has_binary_outcome:
        mu0, mu1 = expit(mu0 - 1), expit(mu1 - 1)
    y = _draw_outcome(config, np.where(t == 1, mu1, mu0), rng)
    return Bunch(X=X, t=t, y=y, ite=mu1 - mu0, mu0=mu0, mu1=mu1, propensity=propensity)


def draw_correlated_normal(
    n_samples: int, n_features: int, correlation: float, rng: np.random.RandomState
) -> Array:
    """Draw standard normal columns with correlation ``correlation ** |j - k|``."""
    x = rng.standard_normal((n_features, n_samples))
    for j in range(1, n_features):
        x[j] = correlation * x[j - 1] + np.sqrt(1 - correlation**2) * x[j]
    return np.ascontiguousarray(x.T)


def _draw_outcome(
    config: _SimulationConfig, mean: Array, rng: np.random.RandomState
) -> Array:
    if config.has_binary_outcome:
        return rng.binomial(1, mean).astype(np.float64)
    if config.has_heavy_tails:
        return mean + config.noise_scale * rng.standard_t(3, len(mean))
    return mean + config.noise_scale * rng.standard_normal(len(mean))
