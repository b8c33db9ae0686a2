"""Simulated studies of each kind of treatment and outcome.

Each function returns X, the keyword arguments of `Target`, and the true effects.
"""

import numpy as np
from scipy.special import expit, softmax

ARMS = ["none", "call", "letter"]


def _assign_arms(X, n_arms, rng):
    probabilities = softmax(np.outer(X[:, 0], [0, 0.7, -0.7][:n_arms]), axis=1)
    return np.sum(rng.random((len(X), 1)) > probabilities.cumsum(axis=1), axis=1)


def simulate_multi_arm_study(row_count, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 3))
    t = _assign_arms(X, 3, rng)
    effects = np.column_stack([0 * t, 1 + X[:, 1], np.where(X[:, 2] > 0, 1.5, -0.5)])
    y = (
        2 * X[:, 0]
        + effects[np.arange(row_count), t]
        + 0.5 * rng.normal(size=row_count)
    )
    return X, {"t": np.array(ARMS)[t], "y": y, "control": "none"}, effects[:, 1:]


def simulate_censored_study(row_count, n_arms, seed=0):
    """Simulate exponential times, censored sooner at low X[:, 1] and in arm "call"."""
    rng, horizon = np.random.default_rng(seed), 2.0
    X = rng.normal(size=(row_count, 3))
    t = _assign_arms(X, n_arms, rng)
    mean_times = np.exp(0.5 * X[:, [0]] + 0.5 * X[:, [1]] + [0.3, 1.2, 0.0][:n_arms])
    event_times = rng.exponential(mean_times[np.arange(row_count), t])
    censoring_times = rng.exponential(
        np.exp(0.4 * X[:, 1] + np.where(t == 1, 0.3, 1.5))
    )
    restricted_means = mean_times * -np.expm1(-horizon / mean_times)
    keywords = {
        "t": np.array(ARMS)[t],
        "y": np.minimum(event_times, censoring_times),
        "control": "none",
    }
    keywords |= {"event": event_times <= censoring_times, "horizon": horizon}
    return X, keywords, restricted_means[:, 1:] - restricted_means[:, :1]


def simulate_dose_study(row_count, seed=0):
    """Simulate a dose confounded by X[:, 0]. The naive slope's bias is about 1."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 3))
    dose, slope = 5 + X[:, 0] + rng.normal(size=row_count), 1 + np.tanh(X[:, 1])
    y = 2 * X[:, 0] + slope * (dose - 5) + 0.5 * rng.normal(size=row_count)
    return X, {"t": dose, "y": y, "dose": True}, slope


def simulate_instrument_study(row_count, strength=3.0, seed=0):
    """Simulate an unobserved confounder that biases the naive effect by over 1.

    The instrument is random only conditional on X[:, 0].
    """
    rng = np.random.default_rng(seed)
    X, confounder = rng.normal(size=(row_count, 3)), rng.normal(size=row_count)
    instrument = rng.random(row_count) < expit(0.7 * X[:, 0])
    effect = 1 + np.tanh(X[:, 1])
    t = 2 * confounder + strength * (instrument - 0.5) > 0
    y = 2 * X[:, 0] + t * effect + confounder
    return X, {"t": t, "y": y, "instrument": instrument}, effect
