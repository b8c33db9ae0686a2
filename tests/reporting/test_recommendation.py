"""The recommended policy, on simulations where a naive choice would be wrong."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression

from sklearn_ite import CausalForest, SLearner, TLearner, report
from sklearn_ite.reporting._formatting import ReportFormatter

from .page_parser import (
    apply_printed_rule,
    get_answer,
    read_summary_gains,
    read_table_gains,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn_ite.exceptions.OverlapWarning")

ARMS = np.array(["none", "call", "letter"])


def run_report(X, t, y, estimator=None, **options):
    estimator = TLearner(DummyRegressor()) if estimator is None else estimator
    return report(X, t, y, estimator=estimator, progress=False, **options)


def run_three_arm_trial(means, row_count=600, **options):
    """Each arm's sample mean is exactly its entry of `means`."""
    rng, codes = np.random.default_rng(0), np.arange(row_count) % 3
    noise = pd.Series(rng.normal(size=row_count))
    y = np.array(means)[codes] + noise - noise.groupby(codes).transform("mean")
    options |= {"control": "none", "propensity": 1 / 3, "randomized": True}
    return run_report(rng.normal(size=(row_count, 1)), ARMS[codes], y, **options)


def test_a_budget_rule_starts_with_the_best_return_on_cost():
    rng = np.random.default_rng(0)
    X, codes = pd.DataFrame({"segment": ["a", "b"] * 750}), rng.integers(3, size=1500)
    effects = np.where(X.values == "a", [0, 2, 0], [0, 0.5, 1.7])
    y, costs = rng.normal(effects[np.arange(1500), codes], 0.5), np.array([0, 1, 0.4])
    result = run_report(
        X, ARMS[codes], y, CausalForest(50), control="none", cost=costs[1:], budget=0.3
    )
    actions = apply_printed_rule(result, X, ARMS)
    true_gain = np.vecdot(actions, effects - costs).mean()
    assert true_gain == pytest.approx(0.75, abs=0.02)
    assert np.mean(actions @ costs) == pytest.approx(0.3, abs=0.02)
    gain = read_table_gains(result)[-1]
    assert gain[:2] == ("the short rule", "giving “none” to everybody")
    assert gain.low < true_gain < gain.high


@pytest.mark.parametrize("offset", [0, -100])
def test_a_significant_arm_is_preferred_to_an_insignificant_one(offset):
    """The letter's estimate is larger but insignificant, whatever the mean of y."""
    means = offset + np.array([0, 1, 0.13])
    result = run_three_arm_trial(means, cost=[0.3, 0.03], budget=0.1)
    answer = get_answer(result, "What should")
    assert answer.startswith("Give “call” to a random 10%.")
    assert read_summary_gains(result)[0].estimate == pytest.approx(0.07, abs=0.005)
    assert "“letter” might do as well" in answer


def test_a_budget_is_split_between_arms_if_that_gains_more():
    result = run_three_arm_trial([0, 4, 2], cost=[1, 0.2], budget=0.6)
    verdict = "Give “call” to a random 50% and “letter” to another 50%."
    assert get_answer(result, "What should").startswith(verdict)
    assert read_summary_gains(result)[0].estimate == pytest.approx(2.4, abs=0.05)


@pytest.mark.parametrize(
    ("cost", "expected"),
    [
        ([1, 1], "Give “none” to everybody. The budget is zero."),
        ([1, 0], "Give “letter” to everybody."),
    ],
)
def test_a_budget_of_zero_allows_only_a_free_arm(cost, expected):
    result = run_three_arm_trial([0, 4, 2], 60, cost=cost, budget=0)
    assert get_answer(result, "What should").startswith(expected)


def test_a_dose_with_a_binary_instrument_is_a_choice_of_whom_to_encourage():
    rng = np.random.default_rng(0)
    X, instrument = rng.normal(size=(800, 1)), rng.random(800) < 0.8
    dose = rng.normal(12 + 2 * instrument)
    result = run_report(
        X,
        dose,
        rng.normal(dose / 2),
        CausalForest(20),
        instrument=instrument,
        dose=True,
    )
    assert get_answer(result, "What should").startswith("Encourage everybody.")
    gains = {gain.baseline: gain for gain in read_summary_gains(result)}
    for baseline, expected in [
        ("encouraging nobody", 1),
        ("the assignment in these data", 0.2),
    ]:
        assert gains[baseline].estimate == pytest.approx(expected, rel=0.3)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"propensity": 0.5}, "did not state that it was at random"),
        ({"propensity": 0.5, "randomized": np.arange(56) < 28}, "in 50% of the rows"),
        ({"randomized": False}, "Data cannot confirm"),
        ({"randomized": np.ones(56, bool)}, "The treatment was assigned at random."),
    ],
)
def test_a_trial_is_reported_only_if_all_rows_are_randomized(options, expected):
    rng, t = np.random.default_rng(0), np.arange(56) % 2
    result = run_report(rng.normal(size=(56, 1)), t, rng.normal(t), **options)
    assert expected in get_answer(result, "How far")
    is_trial = np.all(options.get("randomized"))
    assert ("do not bias" in result.html) == is_trial
    assert ("no hidden factor can have" in result.html) == is_trial


def test_a_rule_is_recommended_despite_an_insignificant_calibration_test():
    """The estimator predicts one effect for all, but the tree finds the segments."""
    rng = np.random.default_rng(0)
    X, t = pd.DataFrame({"need": rng.normal(size=600)}), rng.integers(2, size=600)
    y = rng.normal(t * np.where(X.need > 0, 3, -1))
    result = run_report(X, t, y, randomized=True)
    assert not result.varies
    assert get_answer(result, "For whom").startswith("The effect may vary.")
    assert get_answer(result, "What should").startswith("Follow the short rule")
    assert read_table_gains(result)[0] == read_summary_gains(result)[0]
    assert "The model does not choose among the rows" in result.html
    assert "+0 to +0" not in result.html


def test_a_significantly_better_observed_assignment_is_recommended():
    """`need` determines both t and its effect, but `modifiers` excludes it."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"need": rng.choice([-1, 1], 600), "age": rng.normal(size=600)})
    t = rng.random(600) < expit(1.5 * X.need)
    y = rng.normal(t * (1 + 4 * X.need))
    result = run_report(X, t, y, CausalForest(20), modifiers="age")
    assert get_answer(result, "What should").startswith("Keep to the assignment")
    gain = read_summary_gains(result)[0]
    assert gain.low < np.mean(~t * (1 + 4 * X.need)) < gain.high < 0


def test_a_dose_is_rounded_according_to_its_scale():
    rng = np.random.default_rng(0)
    X, dose = rng.normal(size=(500, 1)), rng.choice([1000.25, 1000.5, 1000.75], 500)
    result = run_report(
        X, dose, rng.normal(8 * dose), SLearner(LinearRegression()), dose=True
    )
    assert get_answer(result, "What should").startswith(
        "Give everybody about 1,000.75."
    )
    assert "The model does not choose among the rows" in result.html


def test_a_limit_near_zero_keeps_its_sign():
    formatter = ReportFormatter(0.95, is_probability=False)
    interval = formatter.format_interval(-0.002, 0.4, 0.1)
    assert interval == "\N{MINUS SIGN}0.002 to +0.400"
