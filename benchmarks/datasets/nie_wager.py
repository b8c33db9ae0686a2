"""Four simulations that were designed independently of this library.

They are setups A to D of Nie and Wager (2021), "Quasi-oracle estimation of
heterogeneous treatment effects", with 12 columns and noise of variance 1.
"""

import numpy as np
from scipy.special import expit
from sklearn.utils import Bunch


def _evaluate_hard_nuisance(x):
    sine_term = np.sin(np.pi * x[0] * x[1])
    baseline = sine_term + 2 * (x[2] - 0.5) ** 2 + x[3] + 0.5 * x[4]
    return np.clip(sine_term, 0.1, 0.9), baseline, (x[0] + x[1]) / 2


def _evaluate_trial(x):
    baseline = np.maximum(x[0] + x[1], x[2]).clip(0) + (x[3] + x[4]).clip(0)
    return np.full(x.shape[1], 0.5), baseline, x[0] + np.logaddexp(0, x[1])


def _evaluate_constant_effect(x):
    baseline = 2 * np.logaddexp(0, x[0] + x[1] + x[2])
    return expit(-x[1] - x[2]), baseline, np.ones(x.shape[1])


def _evaluate_unrelated_arms(x):
    treated, control = (x[0] + x[1] + x[2]).clip(0), (x[3] + x[4]).clip(0)
    propensity = 1 / (1 + np.exp(-x[0]) + np.exp(-x[1]))
    return propensity, (treated + control) / 2, treated - control


# Each maps the columns of X to the propensity, the baseline and the effect.
SETUPS = {
    "nie_wager_a": _evaluate_hard_nuisance,
    "nie_wager_b": _evaluate_trial,
    "nie_wager_c": _evaluate_constant_effect,
    "nie_wager_d": _evaluate_unrelated_arms,
}


def simulate_setup(setup, row_count, seed):
    rng = np.random.default_rng(seed)
    draw = rng.random if setup == "nie_wager_a" else rng.standard_normal
    X = draw((row_count, 12))
    propensity, baseline, ite = SETUPS[setup](X.T)
    t = rng.binomial(1, propensity)
    y = baseline + (t - 0.5) * ite + rng.standard_normal(row_count)
    return Bunch(X=X, t=t, y=y, ite=ite)
