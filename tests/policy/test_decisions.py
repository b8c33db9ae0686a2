from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.dummy import DummyRegressor

from sklearn_ite.datasets import make_simulation
from sklearn_ite.inference import HeldOut, average_effect, qini
from sklearn_ite.policy import policy_curve, policy_value, whom_to_treat


def test_budget_is_an_upper_bound_and_the_outcome_can_be_minimized():
    ite = [3, -1, 2, -4, 0]
    assert whom_to_treat(ite, budget=0.9).tolist() == [1, 0, 1, 0, 0]
    assert whom_to_treat(ite, budget=0.39).tolist() == [1, 0, 0, 0, 0]
    assert whom_to_treat(ite, cost=2, greater_is_better=False).tolist() == [
        0,
        0,
        0,
        1,
        0,
    ]
    assert whom_to_treat(ite, cost=[0, 0, 1, 0, 0], budget=0).tolist() == [
        1,
        0,
        0,
        0,
        0,
    ]


def test_ties_are_broken_at_random_not_by_row_order():
    treat = whom_to_treat(np.ones(1000), budget=0.3)
    assert treat.sum() == 300
    assert 120 < treat[:500].sum() < 180


@pytest.mark.parametrize("seed", range(5))
def test_no_subset_of_equal_cost_has_a_higher_net_benefit(seed):
    rng = np.random.default_rng(seed)
    ite, cost = rng.normal(1.5, 1, 9), rng.uniform(0.1, 2, 9)
    treat = whom_to_treat(ite, cost=cost, budget=0.4)
    assert 0 < cost[treat].sum() <= 0.4 * cost.sum()
    subsets = (
        list(subset) for size in range(10) for subset in combinations(range(9), size)
    )
    expected = max(
        (ite - cost)[subset].sum()
        for subset in subsets
        if cost[subset].sum() <= cost[treat].sum()
    )
    assert (ite - cost)[treat].sum() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 500}, "budget is a share"),
        ({"budget": np.nan}, "budget is a share"),
        ({"cost": -1}, "greater_is_better"),
        ({"cost": [1, 2]}, "2 values, for 3 rows"),
        ({"cost": [1, None, 2]}, "cost is missing"),
        ({"cost": pd.Series([1, 2, 3], [2, 1, 0])}, "index of cost"),
        ({"greater_is_better": "no"}, "greater_is_better"),
    ],
)
def test_invalid_options_name_their_cause(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        whom_to_treat(pd.Series([1, 2, 3]), **options)


@pytest.fixture(scope="module")
def data():
    return make_simulation(n_samples=3000, random_state=4)


@pytest.fixture(scope="module")
def held_out(data):
    return HeldOut.from_predictions(data.X, data.t, data.y, data.ite)


@pytest.mark.parametrize("budget", [None, 0.2])
@pytest.mark.parametrize(
    "cost", [1.0, np.linspace(0, 2, 3000)], ids=["scalar", "per_row"]
)
def test_values_and_gains_match_the_truth(data, held_out, cost, budget):
    treat, net_benefit = (
        whom_to_treat(data.ite, cost=cost, budget=budget),
        data.ite - cost,
    )
    value = policy_value(held_out, cost=cost, budget=budget)
    assert value.share_treated == pytest.approx(treat.mean(), abs=1e-3)
    for estimate, truth in [
        (value, data.mu0 + treat * net_benefit),
        (value.gain_over_nobody, treat * net_benefit),
        (value.gain_over_everybody, (treat - 1) * net_benefit),
        (value.gain_over_random, (treat - treat.mean()) * net_benefit),
    ]:
        assert abs(estimate.estimate - truth.mean()) < 3 * estimate.std_error < 0.2


def test_treating_all_rows_gains_the_average_effect(data, held_out):
    value = policy_value(held_out, treat=np.ones(3000, bool))
    effect = average_effect(data.X, data.t, data.y, n_repeats=1)
    assert_allclose(value.gain_over_nobody.interval, effect.interval)
    assert (
        value.gain_over_everybody.interval == value.gain_over_random.interval == (0, 0)
    )
    assert "Value of treating 100%" in repr(value)


def test_minimizing_the_negated_outcome_gives_the_same_gain(data):
    def estimate_value(sign):
        held_out = HeldOut.from_predictions(
            data.X,
            data.t,
            sign * data.y,
            sign * data.ite,
            outcome_model=DummyRegressor(),
        )
        return policy_value(held_out, cost=1, greater_is_better=sign > 0)

    assert estimate_value(-1).estimate == pytest.approx(-estimate_value(1).estimate)
    assert_allclose(
        estimate_value(-1).gain_over_nobody.interval,
        estimate_value(1).gain_over_nobody.interval,
    )


def test_the_curve_agrees_with_single_values_and_with_qini(held_out):
    curve, value = policy_curve(held_out), policy_value(held_out, budget=0.2)
    assert_allclose(curve.loc[0.2, ["low", "high"]], value.interval)
    assert_allclose(
        curve.loc[0.2, ["gain_low", "gain_high"]], value.gain_over_nobody.interval
    )
    assert_allclose(
        qini(held_out).curve.loc[0.2, ["low", "high"]], value.gain_over_random.interval
    )
    assert curve.loc[0.0, "gain"] == 0


def test_fixed_decisions_must_be_a_mask_and_take_no_budget(held_out):
    with pytest.raises(ValueError, match="mask of booleans"):
        policy_value(held_out, treat=held_out.ite)
    with pytest.raises(ValueError, match="budget cannot apply"):
        policy_value(held_out, treat=held_out.ite > 0, budget=0.5)
