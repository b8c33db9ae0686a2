"""LightGBM, as EconML's base learner and as an S-learner of dose-response curves."""

import numpy as np

from . import get_package_version, import_peer


def get_version():
    return get_package_version("lightgbm")


def build_regressor(**settings):
    return import_peer("lightgbm").LGBMRegressor(verbose=-1, **settings)


def build_classifier(**settings):
    return import_peer("lightgbm").LGBMClassifier(verbose=-1, **settings)


def estimate_curves(problem, doses):
    """Return an S-learner's outcomes at `doses`, of shape (n_test_rows, n_doses)."""
    model = build_regressor(n_jobs=1).fit(np.c_[problem.X, problem.t], problem.y)
    outcomes = [model.predict(np.c_[problem.X_test, dose]) for dose in doses.T]
    return np.transpose(outcomes)
