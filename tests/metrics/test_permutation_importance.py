"""Without `scored_on`, a prognostic column still has no importance."""

import warnings

import numpy as np
import pytest
from sklearn.inspection import permutation_importance
from sklearn.linear_model import Ridge

from sklearn_ite import Target, TLearner, metrics
from sklearn_ite.exceptions import CovariateWarning

RNG = np.random.default_rng(0)
X, T = RNG.normal(size=(3000, 2)), RNG.integers(2, size=3000)
Y = 2 * X[:, 0] + T * X[:, 1] + RNG.normal(size=3000)
MODEL = TLearner(Ridge()).fit(X[:1500], T[:1500], Y[:1500])
TARGET = Target(T, Y)[1500:]


def compute_importances(target, scoring=None):
    options = {"scoring": scoring, "n_repeats": 1, "random_state": 0}
    return permutation_importance(MODEL, X[1500:], target, **options).importances_mean


@pytest.mark.parametrize(
    ("scoring", "expected"),
    [
        (None, 2),
        (metrics.doubly_robust_scorer, 2),
        (metrics.r_loss_scorer, 0.5),
        (metrics.pehe_nn_scorer, 2),
        (metrics.corrected_pehe_nn_scorer, 2),
    ],
    ids=repr,
)
def test_only_the_modifier_is_important(scoring, expected):
    with warnings.catch_warnings(action="error"):
        importances = compute_importances(TARGET.with_columns(propensity=0.5), scoring)
    assert importances == pytest.approx([0, expected], abs=0.2 * expected)


@pytest.mark.parametrize("scoring", [None, metrics.qini_scorer], ids=repr)
def test_possible_confounders_raise_a_warning(scoring):
    with pytest.warns(CovariateWarning, match="scored_on"):
        compute_importances(TARGET, scoring)
    with warnings.catch_warnings(action="error"):
        compute_importances(TARGET.scored_on(X[1500:]), scoring)
        MODEL.score(X[1500:], TARGET)
