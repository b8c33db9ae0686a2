"""Common input errors must raise or warn, instead of producing spurious results."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from sklearn_ite import Target, TLearner
from sklearn_ite.datasets import make_simulation
from sklearn_ite.exceptions import CovariateWarning
from sklearn_ite.inference import (
    HeldOut,
    average_effect,
    hold_out,
    sensitivity,
    subgroup_effects,
)
from sklearn_ite.inspection import PolicyRiskDisplay
from sklearn_ite.policy import PolicyTree, policy_curve, policy_value

DATA = make_simulation(n_samples=600, n_features=6, random_state=0)
X, t, y = pd.DataFrame(DATA.X).add_prefix("x"), DATA.t, DATA.y
POSTAGE = np.where(X.x4 > 0, 2.0, 0.5)


@pytest.fixture(scope="module")
def effect():
    return average_effect(X, t, y)


@pytest.fixture(scope="module")
def held_out():
    return hold_out(TLearner(Ridge()), X, t, y)


def test_training_rows_are_refused_as_held_out_rows():
    model = make_pipeline(MinMaxScaler(), TLearner(Ridge())).fit(X, Target(t, y))
    with pytest.raises(ValueError, match="was fitted on"):
        HeldOut.from_estimator(model, X, t == 1, y)


def test_a_column_that_leaks_the_outcome_warns():
    with pytest.warns(CovariateWarning, match="almost perfectly"):
        average_effect(X.assign(after=X.x0 + y), t, y)


def test_a_subgroup_with_all_zero_outcomes_has_no_significant_effect():
    rng = np.random.default_rng(0)
    spend = (rng.random(600) < 0.2) * rng.exponential(100, 600)
    # The subgroup is mostly control rows, so it depends on the outcome model's bias.
    subgroup_rows = np.flatnonzero((spend == 0) & (t == 0))[:25]
    subgroup_rows = np.r_[subgroup_rows, np.flatnonzero((spend == 0) & (t == 1))[:3]]
    table = subgroup_effects(
        average_effect(X, t, spend), np.isin(range(600), subgroup_rows)
    )
    assert table.loc[True, "p_value"] > 0.05


def test_a_propensity_that_contradicts_the_arms_is_refused():
    with pytest.raises(ValueError, match=r"propensity averages 33\.3%"):
        average_effect(X, t, y, propensity=1 / 3)
    # Six treated clusters of eight are consistent with propensity=0.5.
    groups = np.arange(600) // 75
    assert average_effect(X, groups < 6, y, propensity=0.5, groups=groups).std_error > 0


def test_retargeting_keeps_the_subset(effect):
    subset_effect = effect.retarget(subset=X.x0 > 0)
    subset_att = effect.retarget("att", subset=X.x0 > 0)
    assert subset_effect.retarget("att").estimate == subset_att.estimate
    assert "in the subset" in repr(subset_effect)
    assert "subset" not in repr(effect.retarget("att"))


def test_a_constant_sensitivity_benchmark_warns():
    effect = average_effect(X.assign(same=1), t, y)
    with pytest.warns(CovariateWarning, match="adds nothing"):
        sensitivity(effect, benchmark="same")


def test_a_column_that_is_empty_only_at_prediction_warns():
    frame = X.assign(city=np.where(X.x5 > 0, "oslo", "lima"))
    tree = PolicyTree(1, random_state=0).fit(frame, t, y)
    with pytest.warns(CovariateWarning, match="'city' of X was filled"):
        tree.predict_treatment(frame.assign(city="OSL"))
    with pytest.warns(CovariateWarning, match="'x1' of X was filled"):
        TLearner(Ridge()).fit(frame, t, y).predict(frame.assign(x1=np.nan))


def test_a_rescaled_cost_column_is_refused():
    scaler = MinMaxScaler().set_output(transform="pandas")
    pipeline = make_pipeline(scaler, PolicyTree(1, cost="postage"))
    with pytest.raises(ValueError, match="changes the column 'postage'"):
        policy_value(hold_out(pipeline, X.assign(postage=POSTAGE), t, y))


def test_the_random_policy_respects_the_budget(held_out):
    value = policy_value(held_out, cost=POSTAGE, budget=0.1)
    treat_all_gain = (
        value.gain_over_nobody.estimate - value.gain_over_everybody.estimate
    )
    random_gain = value.gain_over_nobody.estimate - value.gain_over_random.estimate
    assert value.share_treated > 0.2
    assert random_gain == pytest.approx(0.1 * treat_all_gain)


def test_the_risk_plot_uses_the_cost_and_direction_of_a_tree():
    held_out = hold_out(PolicyTree(1, cost=0.3, greater_is_better=False), X, t, y)
    ax = PolicyRiskDisplay.from_held_out(held_out, ax=Figure().subplots()).ax_
    assert_allclose(ax.lines[0].get_ydata(), policy_curve(held_out)["estimate"])


def test_errors_name_the_invalid_input(effect, held_out):
    arms = np.array(["none", "letter", "call"])[np.arange(600) % 3]
    invalid_calls = {
        "name the untreated one": lambda: Target(arms, y > 0),
        "groups takes a column's values": lambda: Target(t, y, groups="x1"),
        "'cv'. The keywords of": lambda: average_effect(X, t, y, cv=3),
        "result of average_effect": lambda: sensitivity(held_out),
        "join the columns": lambda: subgroup_effects(effect, ["x1", "x2"]),
        "held out or not": lambda: policy_value(held_out, treat=held_out.ite > 0),
    }
    for message, invalid_call in invalid_calls.items():
        with pytest.raises((ValueError, TypeError), match=message):
            invalid_call()
