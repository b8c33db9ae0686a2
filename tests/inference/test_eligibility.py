"""A propensity of zero restricts an arm's effect to the eligible rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sklearn_ite import CausalForest, DRLearner, RLearner, Target
from sklearn_ite.exceptions import OverlapWarning
from sklearn_ite.inference import average_effect
from sklearn_ite.metrics import policy_risk

RNG = np.random.default_rng(0)
X = pd.DataFrame({"age": RNG.normal(size=3000)})
IS_OLD = X["age"].to_numpy() > 0
T = np.where(RNG.random(3000) < 0.3, "none", np.where(IS_OLD, "call", "letter"))
Y = 5 + 2 * IS_OLD + 2.0 * (T == "call") + (T == "letter") + RNG.normal(0, 0.5, 3000)
PROPENSITY = {"none": 0.3, "call": 0.7 * IS_OLD, "letter": 0.7 * ~IS_OLD}
TARGET = Target(T, Y, control="none", propensity=PROPENSITY)


@pytest.mark.parametrize("estimand", ["ate", "att", "atc"])
def test_each_arm_is_averaged_over_its_eligible_rows(estimand):
    effects = average_effect(X, TARGET, estimand=estimand)
    assert_allclose(effects.estimate, [2, 1], atol=0.08)
    assert effects.std_error.max() < 0.04
    assert "where eligible" in repr(effects["call"])
    assert_allclose(effects.relative_lift().estimate, [2 / 7, 1 / 5], atol=0.02)
    assert_allclose(effects.retarget("ate").estimate, [2, 1], atol=0.08)


def test_two_arms_leave_out_the_rows_that_were_never_or_always_treated():
    propensity = np.select([X["age"] < -1, X["age"] > 1], [0, 1], 0.5)
    t = RNG.random(3000) < propensity
    effect = average_effect(
        X, t, t * (1 + 5 * (propensity == 1)) + Y - Y.round(), propensity=propensity
    )
    assert effect.estimate == pytest.approx(1, abs=0.05)
    assert sum(effect.n_samples) == np.sum(propensity == 0.5)


@pytest.mark.parametrize("estimator", [DRLearner(), CausalForest(100)])
def test_estimators_find_the_effects_of_eligible_rows(estimator):
    with pytest.warns(OverlapWarning):
        effects = estimator.set_params(random_state=0).fit(X, TARGET).predict(X)
    assert_allclose(
        [effects[IS_OLD, 0].mean(), effects[~IS_OLD, 1].mean()], [2, 1], atol=0.15
    )


@pytest.mark.filterwarnings("ignore::sklearn_ite.exceptions.OverlapWarning")
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Target([0, 1], [1, 2], propensity=[0.5, 0]), "arm that 1 rows got"),
        (lambda: Target([0, 1], [1, 2], propensity=[0, 1]), "cannot be compared"),
        (lambda: average_effect(X, TARGET, estimand="overlap"), "Use 'ate'"),
        (
            lambda: average_effect(X, TARGET).contrast([0, 1, -1]),
            "No row is eligible for all arms",
        ),
        (lambda: RLearner().fit(X, TARGET), "Use DRLearner"),
        (
            lambda: policy_risk(
                X, T, Y, np.ones((3000, 2)), control="none", propensity=PROPENSITY
            ),
            "not identified",
        ),
    ],
)
def test_unidentified_effects_are_rejected(call, message):
    with pytest.raises(ValueError, match=message):
        call()
