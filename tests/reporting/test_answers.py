"""The verdicts of a report on simulations with known effects."""

import numpy as np
import pandas as pd
import pytest

from sklearn_ite import CausalForest, SLearner, Target, report

from .. import kinds

pytestmark = pytest.mark.filterwarnings("ignore::sklearn_ite.exceptions.OverlapWarning")


def run_report(X, *args, **options):
    options = {"estimator": CausalForest(50), "progress": False} | options
    return report(X, *args, **options)


def get_verdicts(result):
    return result.to_frame()["verdict"].tolist()


def simulate_trial(compute_effect, row_count=600):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(row_count, 2)), columns=["need", "age"])
    t = rng.random(row_count) < 0.5
    y = 10 + X.age + t * compute_effect(X) + rng.normal(size=row_count)
    return X, Target(t, y, propensity=0.5, randomized=True)


@pytest.mark.parametrize(
    ("effect_size", "options", "expected_sign_verdict", "expected_action"),
    [
        (1, {}, "Yes.", "Treat everybody."),
        (1, {"budget": 0.3}, "Yes.", "Treat a random 30%."),
        (1, {"cost": 2}, "Yes.", "Treat nobody."),
        (1, {"cost": 1}, "Yes.", "These data cannot say."),
        (1, {"greater_is_better": False}, "No: it does harm.", "Treat nobody."),
        (-1, {"greater_is_better": False}, "Yes.", "Treat everybody."),
        (0, {}, "These data cannot say.", "These data cannot say."),
    ],
)
def test_verdicts_for_a_constant_effect(
    effect_size, options, expected_sign_verdict, expected_action
):
    result = run_report(*simulate_trial(lambda X: effect_size), **options)
    verdicts = get_verdicts(result)
    assert (verdicts[0], verdicts[3]) == (expected_sign_verdict, expected_action)
    assert verdicts[2] == "We found no sign that the effect varies."
    assert verdicts[4] == "The treatment was assigned at random."
    assert "Segments that differ" not in result.html


@pytest.mark.parametrize(("budget", "expected_arm"), [(None, "call"), (0.1, "letter")])
def test_a_small_budget_selects_the_low_cost_arm(budget, expected_arm):
    rng = np.random.default_rng(0)
    X, codes = rng.normal(size=(600, 1)), rng.integers(3, size=600)
    t, y = np.array(kinds.ARMS)[codes], rng.normal(np.array([0, 5, 1])[codes])
    result = run_report(
        X, t, y, control="none", cost={"call": 2, "letter": 0.2}, budget=budget
    )
    assert get_verdicts(result)[3].startswith(f"Give “{expected_arm}” to")


def test_the_size_is_also_relative_to_the_control():
    detail = (
        run_report(*simulate_trial(lambda X: 5))
        .to_frame()
        .loc["By how much?", "detail"]
    )
    assert float(detail.split("That is ")[1].split("%")[0]) == pytest.approx(50, abs=3)


def test_row_specific_costs_lead_to_a_targeted_policy():
    X, target = simulate_trial(lambda X: 1)
    verdicts = get_verdicts(run_report(X, target, cost=3 * (X.need > 0)))
    assert "no sign" in verdicts[2]
    assert verdicts[3].startswith("Treat the ")


def test_rules_use_only_the_modifiers():
    X, target = simulate_trial(lambda X: 2 * X.need + 2 * X.age, 1000)
    result = run_report(X, target, modifiers="need")
    assert result.varies
    assert "need &gt;" in result.html
    assert "age &gt;" not in result.html


def test_too_few_rows_give_an_inconclusive_verdict():
    result = run_report(*simulate_trial(lambda X: 3, 40), estimator=None)
    assert get_verdicts(result)[2] == "These data cannot say."
    assert result.held_out is None


@pytest.mark.parametrize(
    ("dataset", "options", "expected_action"),
    [
        (
            kinds.simulate_multi_arm_study(900),
            {"cost": {"call": 1, "letter": 0}},
            "Choose an arm",
        ),
        (kinds.simulate_censored_study(900, 3), {}, "Give “call” to everybody"),
        (
            kinds.simulate_dose_study(1000),
            {"estimator": SLearner(), "cost": 1},
            "Fit the dose",
        ),
        (kinds.simulate_dose_study(600), {}, "If all get one dose"),
        (kinds.simulate_instrument_study(1500), {}, "Encourage everybody"),
    ],
    ids=["arms", "survival", "curves", "slopes", "instrument"],
)
def test_every_kind_gets_a_decision(dataset, options, expected_action):
    X, keywords, _ = dataset
    result = run_report(X, **keywords, **options)
    assert get_verdicts(result)[3].startswith(expected_action)
    assert "nan" not in repr(result).split()


def test_a_peak_is_an_effect_though_the_mean_slope_is_zero():
    X, _ = simulate_trial(lambda X: 0)
    rng = np.random.default_rng(1)
    price = rng.uniform(8, 12, 600)
    result = run_report(
        X, price, rng.normal(-((price - 10) ** 2)), dose=True, randomized=True
    )
    assert result.effect.p_value > 0.05
    assert get_verdicts(result)[0] == "The amount matters."
    assert get_verdicts(result)[4] == "The treatment was assigned at random."


def test_a_continuous_instrument_gets_no_recommendation():
    X, _ = simulate_trial(lambda X: 0)
    fuel, demand = np.random.default_rng(1).normal(size=(2, 600))
    price = 10 + fuel + demand
    result = run_report(X, price, 2 * demand - price, dose=True, instrument=fuel)
    assert get_verdicts(result)[3] == "These data cannot say."
    assert "best single dose" not in result.html


def test_a_weak_instrument_is_reported():
    X, keywords, _ = kinds.simulate_instrument_study(500, strength=0)
    with pytest.warns(UserWarning, match="hardly moves"):
        result = run_report(X, **keywords)
    assert get_verdicts(result)[1] == "These data cannot say."
    assert "WeakInstrumentWarning" in result.html


def test_report_shows_progress_and_is_deterministic(capsys):
    first, second = (
        run_report(*simulate_trial(lambda X: 1, 100), progress=progress)
        for progress in (False, True)
    )
    assert "5/5" in capsys.readouterr().err
    assert first.html == second.html


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 30}, "budget is a share"),
        ({"cost": "postage"}, "not a column"),
        ({"cost": -1}, "must not be negative"),
        ({"cost": [1, 2, 3]}, "cost has 3 rows"),
        ({"modifiers": "sex"}, "no column 'sex'"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(ValueError, match=message):
        run_report(*simulate_trial(lambda X: 1, 100), **options)


def test_a_budget_with_a_dose_raises():
    X, dose, y = np.random.default_rng(0).normal(size=(3, 100))
    with pytest.raises(ValueError, match=r"None for a dose.*budget=0\.3"):
        run_report(X[:, None], dose, y, dose=True, budget=0.3)
