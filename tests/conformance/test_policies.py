"""Every reported gain is the true gain of its policy, under every pair of features."""

import numpy as np
import pytest

from sklearn_ite import DRLearner, SLearner, report
from sklearn_ite.inference import subgroup_effects
from sklearn_ite.policy import (
    BudgetRule,
    PolicyTree,
    best_dose,
    find_segments,
    policy_curve,
    policy_value,
    whom_to_treat,
)

from .harness import (
    assert_within_error,
    convert_covariates,
    convert_inputs,
    expect_refusal,
    fit_wrapped,
    get_std_errors,
    list_cases,
    refuse_dask,
    reload_model,
    run_hold_out,
    wrap_estimator,
)
from .simulator import ARMS, simulate_sample

WITH_ARMS = {"treatment": ("binary", "arms")}
HELD_OUT_WRAPPERS = {"wrapper": ("none", "pipeline", "search", "frozen")}


def get_cost(sample):
    """Return a cost at which the first arm has a net gain only where x1 > 0."""
    return float(sample.effects[sample.is_responsive, 0].mean() / 4)


def compute_gains(sample, decisions, cost, rows=slice(None)):
    """Return each row's true gain over the control from booleans or labels."""
    codes = (
        decisions if decisions.dtype == bool else (decisions[:, None] == ARMS).argmax(1)
    )
    gains = np.pad(sample.effects[rows] - cost, [(0, 0), (1, 0)])
    return gains[np.arange(len(gains)), 1 * codes]


def assert_near_optimal(sample, decisions, cost):
    """Assert that `decisions` achieve over half of the optimal policy's gain."""
    optimal_gains = (sample.effects - cost).max(axis=1).clip(min=0)
    gain = sample.compute_average(compute_gains(sample, decisions, cost))
    assert gain > sample.compute_average(optimal_gains) / 2


def get_value_refusal(case):
    if case.design.treatment == "instrument":
        return "instrument"
    if case.container == "dask" and case.wrapper != "none":
        return "Dask"
    return None


@pytest.mark.parametrize(
    ("name", "case"),
    list_cases(
        "policy_value",
        get_value_refusal,
        treatment=("binary", "arms", "instrument"),
        **HELD_OUT_WRAPPERS,
    ),
)
def test_policy_values_match_the_truth(name, case):
    sample = simulate_sample(case.design)
    cost, estimator = get_cost(sample), DRLearner(modifiers=case.modifiers)
    with expect_refusal(get_value_refusal(case)):
        held_out = run_hold_out(estimator, case, sample)
        value = policy_value(held_out, cost=cost)
    if get_value_refusal(case):
        return
    rows = getattr(held_out, "rows", slice(None))
    effects = held_out.estimator.predict(convert_covariates(sample.X, case.container))
    arms = ARMS[[0, 1, 2]] if case.design.treatment == "arms" else None
    decisions = whom_to_treat(np.asarray(effects)[rows], cost=cost, arms=arms)
    truth = np.average(
        compute_gains(sample, decisions, cost, rows), weights=sample.weights[rows]
    )
    gain = value.gain_over_nobody
    assert_within_error(gain.estimate, truth, gain.std_error + 1e-12)
    if case.container == "dask":
        return
    segments = find_segments(held_out, max_depth=1)
    table = subgroup_effects(held_out, segments)
    for label in np.unique(segments):
        expected = sample.compute_average(sample.effects, rows[segments == label])
        row = table.loc[[label]] if arms is None else table.xs(label, level=1)
        assert_within_error(row["estimate"], expected, row["std_error"])
    if arms is None:
        treat_all = policy_curve(held_out, cost=cost).loc[1.0]
        std_error = (treat_all["gain_high"] - treat_all["gain_low"]) / 4
        expected = sample.compute_average(sample.effects, rows) - cost
        assert_within_error(treat_all["gain"], expected, std_error)


@pytest.mark.parametrize(
    ("name", "case"),
    list_cases(
        "dose_value",
        lambda case: None,
        treatment=("dose",),
        has_modifiers=(False,),
        container=("pandas", "numpy", "polars"),
        **HELD_OUT_WRAPPERS,
    ),
)
def test_dose_values_match_the_truth(name, case):
    sample = simulate_sample(case.design)
    held_out, cost = run_hold_out(SLearner(), case, sample), get_cost(sample)
    doses = best_dose(held_out.estimator, held_out.X, cost=cost)
    test_sample = sample.take(held_out.rows)
    dose_pairs = np.column_stack([doses, test_sample.keywords["t"]])
    recommended_value, observed_value = test_sample.compute_average(
        test_sample.compute_mean_outcomes(dose_pairs) - cost * dose_pairs
    )
    gain = policy_value(held_out, cost=cost).gain_over_given
    assert_within_error(
        gain.estimate, recommended_value - observed_value, gain.std_error
    )


def get_tree_refusal(case):
    is_slope = case.design.treatment in ("dose", "instrument")
    return refuse_dask(case) or ("does not take" if is_slope else None)


@pytest.mark.parametrize(
    ("name", "case"),
    list_cases("tree", get_tree_refusal, wrapper=("none", "search", "frozen", "saved")),
)
def test_policy_trees_are_near_optimal(name, case):
    sample = simulate_sample(case.design, effect_size=2.0)
    tree = PolicyTree(
        1, cost=get_cost(sample), modifiers=case.modifiers, random_state=0
    )
    with expect_refusal(get_tree_refusal(case)):
        model = fit_wrapped(tree, case, sample)
        model = getattr(model, "best_estimator_", model)
        decisions = model.predict_treatment(
            convert_covariates(sample.X, case.container)
        )
        assert_near_optimal(sample, decisions, tree.cost)


@pytest.mark.parametrize(
    ("name", "case"), list_cases("budget_rule", refuse_dask, **WITH_ARMS)
)
def test_budget_rules_spend_their_budget_on_the_largest_effects(name, case):
    sample = simulate_sample(case.design, effect_size=2.0)
    X = convert_covariates(sample.X, case.container)
    with expect_refusal(refuse_dask(case)):
        model = fit_wrapped(
            DRLearner(modifiers=case.modifiers, random_state=0), case, sample
        )
        rule = BudgetRule(model, X, budget=0.25)
        rule = reload_model(rule) if case.wrapper == "saved" else rule
        decisions = rule.predict_treatment(X)
        is_treated = decisions if decisions.dtype == bool else decisions != ARMS[0]
        assert is_treated.mean() == pytest.approx(0.25, abs=0.01)
        gains = compute_gains(sample, decisions, 0.0)[is_treated]
        assert gains.mean() > 1.2 * sample.effects.mean(axis=0).max()


@pytest.mark.parametrize(
    ("name", "case"),
    list_cases("report", refuse_dask, wrapper=("none", "pipeline", "search")),
)
def test_reports_state_the_true_average_and_a_true_gain(name, case):
    sample = simulate_sample(case.design)
    X, keywords = convert_inputs(sample, case.container)
    estimator = wrap_estimator(DRLearner(modifiers=case.modifiers), case.wrapper)
    with expect_refusal(refuse_dask(case)):
        study_report = report(X, **keywords, estimator=estimator, progress=False)
    if refuse_dask(case):
        return
    truth = sample.compute_average(sample.effects)
    assert_within_error(
        study_report.effect.estimate, truth, get_std_errors(case.design)
    )
    assert (
        "assigned at random"
        not in study_report.to_frame().loc["How far can this be trusted?", "detail"]
    )
    assert "nan" not in repr(study_report).split()
