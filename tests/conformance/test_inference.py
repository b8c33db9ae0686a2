"""Inference matches the truth, or refuses, under every pair of features."""

import numpy as np
import pytest

from sklearn_ite import DRLearner, TLearner, inference

from .harness import (
    MAX_Z_SCORE,
    assert_within_error,
    convert_covariates,
    convert_inputs,
    expect_refusal,
    list_cases,
    refuse_dask,
    reload_model,
    run_hold_out,
    wrap_estimator,
)
from .simulator import HORIZON, simulate_sample

WITHOUT_ESTIMATOR = {"has_modifiers": (False,), "wrapper": ("none",)}


def compute_subgroup_effects(sample):
    """Return the true averages where x1 <= 0 and x1 > 0, of shape (n_effects, 2)."""
    masks = ~sample.is_responsive, sample.is_responsive
    return np.column_stack([sample.compute_average(sample.effects, m) for m in masks])


def assert_table_matches(table, expected):
    assert_within_error(table["estimate"], expected, table["std_error"])


@pytest.mark.parametrize(
    ("name", "case"),
    list_cases("average", lambda case: None, quick_count=6, **WITHOUT_ESTIMATOR),
)
def test_averages_match_the_truth(name, case):
    sample = simulate_sample(case.design)
    X, keywords = convert_inputs(sample, case.container)
    by = X["x1"] > 0 if case.container == "dask" else sample.is_responsive
    with expect_refusal(None):
        effect = inference.average_effect(X, **keywords)
        subgroups = inference.subgroup_effects(effect, by)
    truth = sample.compute_average(sample.effects)
    assert_within_error(effect.estimate, truth, effect.std_error)
    # The interval is informative: a wide one would contain any true value.
    assert np.all(effect.std_error < 0.45 * np.abs(sample.effects[:, 0]).max())
    by_subgroup = compute_subgroup_effects(sample)
    assert_table_matches(subgroups, by_subgroup)
    if case.container == "dask":
        with expect_refusal("Dask"):
            inference.best_linear_projection(effect, "x1")
        return
    contrasts = np.diff(by_subgroup)
    assert_table_matches(inference.subgroup_contrasts(effect, by), contrasts)
    projection = inference.best_linear_projection(effect, 1.0 * by)
    assert_table_matches(projection, np.column_stack([by_subgroup[:, 0], contrasts]))
    if case.design.outcome == "continuous":
        assert np.all(inference.subgroup_test(effect, by).p_value < 0.05)
    check_sensitivity(effect, case)


def check_sensitivity(effect, case):
    """The bounds equal the estimate without confounding, and widen with it."""
    if case.design.treatment == "instrument":
        with expect_refusal("effect_of_assignment"):
            inference.sensitivity(effect)
        effect = effect.effect_of_assignment
    effect = effect["call"] if case.design.treatment == "arms" else effect
    curve = inference.sensitivity_curve(effect)
    assert tuple(curve.iloc[0][["low", "high"]]) == pytest.approx(effect.interval)
    lower, upper = inference.sensitivity(effect).bounds
    assert lower < effect.estimate < upper


@pytest.mark.parametrize(
    ("name", "case"),
    list_cases(
        "held_out", refuse_dask, wrapper=("none", "pipeline", "search", "frozen")
    ),
)
def test_held_out_statistics_match_the_truth(name, case):
    sample = simulate_sample(case.design)
    with expect_refusal(refuse_dask(case)):
        held_out = run_hold_out(DRLearner(modifiers=case.modifiers), case, sample)
        first_contrast = (
            held_out["call"] if case.design.treatment == "arms" else held_out
        )
        calibration = inference.calibration_test(first_contrast)
    if refuse_dask(case):
        return
    truth, weights = (
        sample.effects[first_contrast.rows, 0],
        sample.weights[first_contrast.rows],
    )
    bias = np.average(first_contrast.ite - truth, weights=weights)
    assert_within_error(calibration.bias.estimate, bias, calibration.bias.std_error)
    if np.ptp(first_contrast.ite) == 0:
        return
    slope = np.polyfit(first_contrast.ite, truth, 1, w=np.sqrt(weights))[0]
    assert_within_error(calibration.estimate, slope, calibration.std_error)
    order = np.argsort(-first_contrast.ite)
    fractions = weights[order] / weights.sum()
    ranks = np.cumsum(fractions) - fractions / 2
    centered = truth[order] - fractions @ truth[order]
    for estimate_area, rank_weights in (
        (inference.rate, -np.log(ranks)),
        (inference.qini, -ranks),
    ):
        area = estimate_area(first_contrast)
        assert_within_error(
            area.estimate, fractions @ (rank_weights * centered), area.std_error
        )
    quantile_effects = inference.effects_by_quantile(first_contrast, 2)
    expected = [2 * fractions @ (truth[order] * m) for m in (ranks > 0.5, ranks <= 0.5)]
    assert_table_matches(quantile_effects, expected)


@pytest.mark.parametrize(
    ("name", "case"),
    list_cases("dose_response", refuse_dask, treatment=("dose",), **WITHOUT_ESTIMATOR),
)
def test_dose_response_matches_the_truth(name, case):
    sample = simulate_sample(case.design)
    X, keywords = convert_inputs(sample, case.container)
    doses = np.quantile(sample.keywords["t"], [0.2, 0.5, 0.8])
    with expect_refusal(refuse_dask(case)):
        curve = inference.dose_response(X, **keywords, doses=doses)
        assert_table_matches(
            curve, sample.compute_average(sample.compute_mean_outcomes(doses))
        )


def get_survival_refusal(case):
    is_instrumented = case.design.treatment == "instrument"
    return refuse_dask(case) or ("instrument" if is_instrumented else None)


@pytest.mark.parametrize(
    ("name", "case"),
    list_cases(
        "survival", get_survival_refusal, outcome=("censored",), **WITHOUT_ESTIMATOR
    ),
)
def test_survival_curves_match_the_truth(name, case):
    sample = simulate_sample(case.design)
    X, keywords = convert_inputs(sample, case.container)
    with expect_refusal(get_survival_refusal(case)):
        curves = inference.survival_curves(X, **keywords)
        expected = sample.compute_average(sample.compute_survival(HORIZON))
        assert_table_matches(curves.xs(HORIZON, level="time"), expected)


def get_conformal_refusal(case):
    design = case.design
    if design.treatment != "binary":
        return "does not take|compares two arms"
    if design.outcome == "censored" or design.has_missing:
        return "each row's own outcome"
    return refuse_dask(case)


@pytest.mark.parametrize(
    ("name", "case"),
    list_cases(
        "conformal",
        get_conformal_refusal,
        wrapper=("none", "pipeline", "search", "saved"),
    ),
)
def test_conformal_intervals_reach_their_level(name, case):
    sample = simulate_sample(case.design, row_count=1800)
    train, test = sample.take(slice(1200)), sample.take(slice(1200, None))
    estimator = (
        DRLearner(modifiers=case.modifiers) if case.has_modifiers else TLearner()
    )
    model = inference.ConformalITE(
        wrap_estimator(estimator, case.wrapper), random_state=0
    )
    with expect_refusal(get_conformal_refusal(case)):
        X, keywords = convert_inputs(train, case.container)
        model.fit(X, keywords.pop("t"), keywords.pop("y"), **keywords)
    if get_conformal_refusal(case):
        return
    model = reload_model(model) if case.wrapper == "saved" else model
    lower, upper = model.predict_individual_interval(
        convert_covariates(test.X, case.container),
        test.keywords["t"],
        test.keywords["y"],
        propensity=test.keywords.get("propensity"),
        confidence=0.8,
    ).T
    truth = test.individual_effects
    coverage = test.compute_average((lower - 1e-9 <= truth) & (truth <= upper + 1e-9))
    # There are 600 calibration rows and 600 test rows, possibly clustered.
    assert coverage > 0.8 - MAX_Z_SCORE * np.sqrt(0.16 * 2 / 450)
    assert np.isfinite(upper - lower).mean() > 0.9
