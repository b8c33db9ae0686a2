"""Policy risk charges costs, respects a budget, and reports ties."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV

from sklearn_ite import KNeighborsITE, Target, TLearner, compare
from sklearn_ite.inference import HeldOut
from sklearn_ite.metrics import EffectScorer, policy_risk, policy_risk_scorer
from sklearn_ite.model_selection import TreatmentKFold
from sklearn_ite.policy import policy_value

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.uniform(size=(4000, 2)), columns=["modifier", "price"])
T, ITE = RNG.integers(2, size=4000), 1 + 3 * X.modifier.to_numpy()
Y = T * ITE + 0.3 * RNG.normal(size=4000)
TARGET = Target(T, Y, propensity=0.5)


@pytest.mark.parametrize("design", [{}, {"propensity": 0.5}, {"randomized": True}])
@pytest.mark.parametrize(
    ("ite", "options", "expected_value"),
    [
        (ITE, {"cost": 2.5}, 0.375),
        (ITE, {"threshold": 2.5}, 1.625),
        (ITE, {"cost": "price"}, 2.0),
        (ITE, {"budget": 0.2}, 0.74),
        (ITE, {"budget": 0.2, "cost": 1}, 0.54),
        (ITE, {"budget": 0.9, "cost": 2.5}, 0.375),
        (np.ones(4000), {"budget": 0.2}, 0.5),
    ],
)
def test_risk_is_one_minus_the_net_value(ite, options, expected_value, design):
    risk = policy_risk(X, T, Y, ite, **options, **design)
    assert 1 - risk == pytest.approx(expected_value, abs=0.05)


def test_budget_is_spent_on_the_weighted_trial_rows():
    columns = {"randomized": X.modifier < 0.5, "sample_weight": 1 + (X.modifier < 0.25)}
    risk = policy_risk(X, T, Y, ITE, budget=1 / 3, **columns)
    assert 1 - risk == pytest.approx((1 + 3 * 0.375) / 3, abs=0.04)


def test_arms_with_costs_match_policy_value():
    rng = np.random.default_rng(1)
    arm = rng.integers(3, size=1000)
    rows, ite = X[:1000], np.c_[ITE[:1000], 5 - ITE[:1000]]
    t = np.array(["none", "call", "mail"])[arm]
    y = np.pad(ite, [(0, 0), (1, 0)])[np.arange(1000), arm] + rng.normal(size=1000)
    options = {"cost": {"mail": 0.5, "call": 2}, "budget": 0.3}
    held_out = HeldOut.from_predictions(rows, t, y, ite, control="none")
    risk = policy_risk(rows, t, y, ite, control="none", **options)
    assert 1 - risk == pytest.approx(policy_value(held_out, **options).estimate)


def search_neighbor_count(scoring):
    grid = {"n_neighbors": [190, 10]}
    search = GridSearchCV(KNeighborsITE(), grid, scoring=scoring, cv=TreatmentKFold(3))
    return search.fit(X[:660], TARGET[:660])


def test_ties_raise_a_warning():
    with pytest.warns(UserWarning, match="every scored row to the treated arm"):
        search_neighbor_count(policy_risk_scorer)
    with pytest.warns(UserWarning, match="same decisions as a constant effect"):
        compare([TLearner(Ridge())], X, TARGET, scoring="policy_risk")


@pytest.mark.parametrize(
    ("options", "best_value"),
    [({"cost": 2.5}, 0.375), ({"budget": 0.2}, 0.74)],
    ids=str,
)
def test_cost_or_budget_separates_the_candidates(options, best_value):
    with warnings.catch_warnings(action="error"):
        search = search_neighbor_count(EffectScorer("policy_risk", **options))
    assert np.ptp(search.cv_results_["mean_test_score"]) > 0
    assert 1 + search.best_score_ == pytest.approx(best_value, abs=0.06)


def test_invalid_options_are_rejected():
    with pytest.raises(ValueError, match="r_loss has no budget"):
        EffectScorer("r_loss", budget=0.1)
    with pytest.raises(ValueError, match="budget"):
        policy_risk(X, T, Y, ITE, budget=100, randomized=True)
    with pytest.raises(ValueError, match="cost='fee' is not a column"):
        policy_risk(X, T, Y, ITE, cost="fee", randomized=True)
