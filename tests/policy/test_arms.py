import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.optimize import linprog

from sklearn_ite.inference import HeldOut, hold_out
from sklearn_ite.policy import PolicyTree, policy_curve, policy_value, whom_to_treat
from sklearn_ite.policy._knapsack import MultipleChoiceKnapsack
from tests.kinds import ARMS, simulate_multi_arm_study

X, STUDY, ITE = simulate_multi_arm_study(3000)
COST = {"call": 1.0, "letter": 0.2}


@pytest.fixture(scope="module")
def held_out():
    return HeldOut.from_predictions(X, ite=ITE, **STUDY)


def select_arm_values(values, arms):
    return np.c_[np.zeros(len(arms)), values][np.arange(len(arms)), arms]


@pytest.mark.parametrize("budget", [0, 0.1, 0.4, 1])
@pytest.mark.parametrize("seed", range(4))
def test_budget_allocation_matches_a_linear_program(seed, budget):
    rng = np.random.default_rng(seed)
    benefits, costs = rng.normal(1, 2, (30, 4)), rng.integers(4, size=(30, 4)) / 2
    max_cost, net_benefits = budget * costs.max(axis=1).sum(), benefits - costs
    constraints = np.vstack([np.kron(np.eye(30), np.ones(4)), costs.ravel()])
    expected = -linprog(
        -net_benefits.ravel(), constraints, np.r_[np.ones(30), max_cost]
    ).fun
    knapsack = MultipleChoiceKnapsack(benefits, costs)
    probabilities = knapsack.compute_arm_probabilities(
        knapsack.has_net_benefit
        * knapsack.rank_steps(np.ones(30)).select_top_fraction(budget)
    )
    assert np.sum(probabilities[:, 1:] * net_benefits) == pytest.approx(expected)
    arms = whom_to_treat(benefits, cost=costs, budget=budget)
    assert select_arm_values(costs, arms).sum() <= max_cost + 1e-9
    assert (
        expected - net_benefits.max()
        <= select_arm_values(net_benefits, arms).sum()
        <= expected + 1e-9
    )


def test_every_form_of_a_cost_agrees():
    expected = np.array(ARMS)[np.c_[np.zeros(len(X)), ITE - [1, 0.2]].argmax(axis=1)]
    per_row = pd.DataFrame([COST] * len(X))
    for cost in (
        [1, 0.2],
        COST,
        COST | {"none": 0},
        per_row[["letter", "call"]],
        per_row.values,
        pl.DataFrame(
            {"letter": per_row["letter"].values, "call": per_row["call"].values}
        ),
    ):
        assert np.array_equal(whom_to_treat(ITE, arms=ARMS, cost=cost), expected)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"cost": COST, "arms": None}, "Pass arms="),
        ({"cost": {"call": 1}}, "lacks the arm 'letter'"),
        ({"cost": COST | {"none": 1}}, "control's cost must be 0"),
        ({"cost": [0, 1, 2]}, "each of the 2 arms"),
        ({"arms": ARMS[1:]}, "must name the control"),
    ],
)
def test_errors_name_the_cause(keywords, message):
    with pytest.raises(ValueError, match=message):
        whom_to_treat(ITE, **{"arms": ARMS} | keywords)


@pytest.mark.parametrize("budget", [None, 0.15])
def test_gains_agree_with_the_true_ones(held_out, budget):
    value = policy_value(held_out, cost=COST, budget=budget)
    arms, net_benefits = (
        whom_to_treat(ITE, cost=[1, 0.2], budget=budget),
        ITE - [1, 0.2],
    )
    gain, fractions = (
        select_arm_values(net_benefits, arms).mean(),
        np.bincount(arms) / len(arms),
    )
    assert value.shares.to_numpy() == pytest.approx(fractions, abs=0.002)
    assert value.best_arm == "letter"
    for actual, baseline in [
        (value.gain_over_nobody, 0),
        (value.gain_over_best_arm, net_benefits[:, 1].mean()),
        (value.gain_over_random, fractions[1:] @ net_benefits.mean(axis=0)),
    ]:
        assert actual.estimate == pytest.approx(gain - baseline, abs=0.05)
    assert "best single arm, letter" in repr(value)


def test_a_custom_policy_is_read_as_labels(held_out):
    custom_value = policy_value(held_out, treat=whom_to_treat(ITE, arms=ARMS))
    assert custom_value.estimate == pytest.approx(policy_value(held_out).estimate)
    with pytest.raises(ValueError, match="not among the arms"):
        policy_value(held_out, treat=ITE[:, 0] > 0)


def test_a_cost_column_with_a_mismatched_index_raises():
    frame = pd.DataFrame(X)
    held_out = HeldOut.from_predictions(frame, ite=ITE, **STUDY)
    with pytest.raises(ValueError, match="index of cost disagrees"):
        policy_value(held_out, cost={"call": frame[0].abs()[::-1], "letter": 0})


def test_the_curve_peaks_at_the_policy_without_a_budget(held_out):
    gains = policy_curve(held_out, cost=COST)["gain"]
    expected = policy_value(held_out, cost=COST).gain_over_nobody.estimate
    assert gains.max() == pytest.approx(expected, abs=0.02)
    assert (gains[0], gains[1]) == pytest.approx((0, ITE[:, 0].mean() - 1), abs=0.06)


def test_a_tree_assigns_an_arm_to_each_leaf():
    tree = PolicyTree(cost=COST, random_state=0).fit(X, **STUDY)
    expected = whom_to_treat(ITE, arms=ARMS, cost=COST)
    assert np.mean(tree.predict_treatment(X) == expected) > 0.93
    assert all(f"give '{arm}'" in tree.export_text() for arm in ARMS)
    assert policy_value(hold_out(tree, X, **STUDY)).gain_over_best_arm.interval[0] > 0.3
