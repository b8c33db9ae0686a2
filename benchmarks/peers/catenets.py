"""CATENets' TARNet, on JAX."""

import numpy as np

from ..runner import Timer
from . import Prediction, get_package_version, import_peer


def get_version():
    return get_package_version("catenets")


def fit_tarnet(X, t, y):
    """Fit, and return the effect function."""
    return import_peer("catenets.models.jax").TARNet().fit(X, y, t).predict


def predict_tarnet(problem):
    with Timer() as timer:
        predict = fit_tarnet(problem.X, problem.t, problem.y)
    return Prediction(np.ravel(predict(problem.X_test)), timer.seconds)
