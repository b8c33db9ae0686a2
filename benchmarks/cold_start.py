"""Timings that include imports or compilation. Call each in a new `Worker`.

They are separate from their suites, which import sklearn_ite at module level.
"""

from importlib import import_module

lazy import numpy as np
lazy from scipy.special import expit

from .runner import Timer, get_peak_memory, measure_seconds

AUTO_TEST_ROW_COUNT = 20_000


def time_import(name):
    """Return the seconds of ``from sklearn_ite import NAME``."""
    return measure_seconds(lambda: getattr(import_module("sklearn_ite"), name))


def time_forest_startup():
    """Return the seconds by which the forests' first use exceeds their second."""
    import sklearn_ite.base
    from sklearn_ite.datasets import make_simulation

    data = make_simulation(n_samples=500, random_state=0)

    def use_forests():
        for forest in sklearn_ite.CausalForest(), sklearn_ite.ForestBalance():
            forest.fit(data.X, data.t, data.y).predict_interval(data.X)

    return measure_seconds(use_forests) - measure_seconds(use_forests)


def simulate_smooth_plus_step(row_count, seed):
    """Return X, t, y and the effect, with 20 columns and noise of variance 1."""
    X = np.random.default_rng(seed).standard_normal((row_count, 20))
    x, treatment_rng = X.T, np.random.default_rng([seed, 1])
    ite = np.tanh(x[0]) + (x[1] > 0.5)
    t = treatment_rng.random(row_count) < expit(0.7 * x[0] + 0.5 * x[2])
    baseline = x[0] + np.sin(1.5 * x[2]) + 0.5 * x[3] * x[4]
    noise = np.random.default_rng([seed, 2]).standard_normal(row_count)
    return X, t, baseline + t * ite + noise, ite


def measure_first_auto_fit(row_count, seed):
    """Import and fit AutoITE, and return the root PEHE, seconds and peak memory."""
    X, t, y, _ = simulate_smooth_plus_step(row_count, seed)
    with Timer() as timer:
        from sklearn_ite import AutoITE

        model = AutoITE(n_jobs=2, random_state=seed).fit(X, t, y)
    X_test, _, _, ite = simulate_smooth_plus_step(AUTO_TEST_ROW_COUNT, 0)
    error = np.sqrt(np.mean((model.predict(X_test) - ite) ** 2))
    return {"root PEHE": error, "seconds": timer.seconds, "peak GB": get_peak_memory()}
