import pickle

import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_array_equal
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge

from sklearn_ite import DRLearner, TLearner
from sklearn_ite.policy import BudgetRule, whom_to_treat

from .. import kinds


@pytest.fixture(scope="module")
def multi_arm_data():
    X, keywords, _ = kinds.simulate_multi_arm_study(600)
    X = pd.DataFrame(X, columns=[*"abc"]).assign(fee=np.abs(X[:, 0]))
    return X, keywords


@pytest.mark.parametrize("budget", [0, 0.1, 0.4, 1])
@pytest.mark.parametrize("fee", [0.2, "fee"])
def test_single_row_decisions_match_batch_decisions(multi_arm_data, budget, fee):
    X, keywords = multi_arm_data
    model, X = TLearner(Ridge()).fit(X, **keywords), X[:80]
    rule = BudgetRule(model, X, budget=budget, cost={"call": fee, "letter": 0.2})
    cost = {"call": X.get(fee, fee), "letter": 0.2}
    batch_decisions = whom_to_treat(
        model.predict(X), arms=model.arms_, cost=cost, budget=budget
    )
    single_row_decisions = [
        rule.predict_treatment(X.iloc[[row]]).item() for row in range(80)
    ]
    assert_array_equal(single_row_decisions, batch_decisions)
    assert rule.predict_treatment(X.iloc[0].to_dict()) == batch_decisions[:1]
    assert rule.share_spent_ <= budget


def test_tie_breaking_is_deterministic_and_generalizes_to_new_rows():
    X, keywords, _ = kinds.simulate_multi_arm_study(600)
    t = keywords["t"] != "none"
    model = DRLearner(effect_model=DummyRegressor()).fit(X, t, keywords["y"])
    rule, X_new = (
        BudgetRule(model, X, budget=0.3),
        kinds.simulate_multi_arm_study(5000, seed=1)[0],
    )
    assert rule.predict_treatment(X).sum() == 180
    decisions = rule.predict_treatment(X_new)
    assert decisions.mean() == pytest.approx(0.3, abs=0.06)
    assert np.abs(np.corrcoef(decisions, X_new.T)[0, 1:]).max() < 0.05
    assert_array_equal(rule.predict_treatment(X_new[::-1]), decisions[::-1])


def test_the_rule_is_saved_with_its_estimator(multi_arm_data):
    X, keywords = multi_arm_data
    model = TLearner(random_state=0).fit(X, **keywords)
    rule = BudgetRule(model, X, budget=0.2, cost="fee", greater_is_better=False)
    skops_copy = skops.io.loads(skops.io.dumps(rule), trusted=[BudgetRule])
    for loaded in skops_copy, pickle.loads(pickle.dumps(rule)):
        assert_array_equal(loaded.predict_treatment(X), rule.predict_treatment(X))


def test_a_single_row_budget_error_names_budget_rule():
    with pytest.raises(ValueError, match="BudgetRule"):
        whom_to_treat([5.0], budget=0.3)


def test_a_dose_estimator_raises():
    X, keywords, _ = kinds.simulate_dose_study(200)
    with pytest.raises(ValueError, match="best_dose"):
        BudgetRule(DRLearner().fit(X, **keywords), X, budget=0.3)
