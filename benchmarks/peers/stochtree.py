"""stochtree's BART and BCF.

Both take 10 grow-from-root sweeps and 500 MCMC draws on one thread, with a probit link
for a binary outcome. The seconds of a `Prediction` are CPU time.
"""

import numpy as np
from scipy.special import ndtr

from ..runner import Timer
from . import Prediction, get_package_version, import_peer

_ITERATION_COUNTS = {"num_gfr": 10, "num_mcmc": 500}


def get_version():
    return get_package_version("stochtree")


def sample_posterior(method, X, t, y):
    """Fit "BART" or "BCF", and return a function from rows to their effect draws."""
    stochtree = import_peer("stochtree")
    is_binary, t = np.isin(y, (0, 1)).all(), t.astype(float)
    settings = {"random_seed": 0, "num_threads": 1}
    if is_binary:
        settings["outcome_model"] = stochtree.OutcomeModel("binary", "probit")

    def get_inputs(X, t):
        return (np.column_stack([X, t]),) if method == "BART" else (X, t)

    model = stochtree.BARTModel() if method == "BART" else stochtree.BCFModel()
    model.sample(*get_inputs(X, t), y, general_params=settings, **_ITERATION_COUNTS)

    def draw_effects(X):
        control, treated = (
            model.predict(*get_inputs(X, np.full(len(X), arm)), terms="y_hat")
            for arm in (0.0, 1.0)
        )
        return ndtr(treated) - ndtr(control) if is_binary else treated - control

    return draw_effects


def _fit_and_predict_effects(method, problem):
    import_peer("stochtree")  # The import is not timed.
    with Timer() as timer:
        draw_effects = sample_posterior(method, problem.X, problem.t, problem.y)
    draws = draw_effects(problem.X_test)
    interval = np.quantile(draws, [0.025, 0.975], axis=1).T
    return Prediction(draws.mean(axis=1), timer.cpu_seconds, interval)


def predict_bart(problem):
    return _fit_and_predict_effects("BART", problem)


def predict_bcf(problem):
    return _fit_and_predict_effects("BCF", problem)


def fit_bart(X, t, y):
    """Fit, and return the effect function."""
    draw_effects = sample_posterior("BART", X, t, y)
    return lambda X: draw_effects(X).mean(axis=1)
