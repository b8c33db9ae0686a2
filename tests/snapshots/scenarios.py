"""The calls whose results are pinned, over the conformance designs and large samples.

Each scenario returns its results by name: numbers, arrays, frames or text.
"""

from functools import partial

import numpy as np

from sklearn_ite import DRLearner, SLearner, Target, compare, inference, metrics, report
from sklearn_ite.policy import (
    BudgetRule,
    PolicyTree,
    find_segments,
    policy_curve,
    policy_value,
)

from ..conformance import test_estimators, test_scorers
from ..conformance.covering import build_covering_array
from ..conformance.harness import (
    Case,
    convert_covariates,
    convert_inputs,
    expect_refusal,
    fit_wrapped,
)
from ..conformance.simulator import FEATURES, Design, is_valid_design, simulate_sample

DESIGNS = [
    Design(**features)
    for features in build_covering_array(
        FEATURES, lambda features: is_valid_design(Design(**features))
    )
]
TREATMENTS = FEATURES["treatment"]
# Each row count is past the thresholds at which its call subsamples or drops folds.
LARGE_FITS = [
    ("AutoITE", Design(outcome="skewed"), 35_000),
    ("BCF", Design(), 105_000),
    ("CausalForest", Design(), 105_000),
    ("DRLearner", Design("dose"), 35_000),
    ("TLearner", Design(outcome="binary"), 170_000),
]


def fit_estimator(name, case, row_count=1200):
    sample = simulate_sample(case.design, row_count=row_count)
    with expect_refusal(None):
        model = fit_wrapped(test_estimators.build_estimator(name, case), case, sample)
        X = convert_covariates(sample.X[:300], case.container)
        results = {"effects": np.asarray(model.predict(X))}
    if case.container == "dask":
        return results
    if hasattr(model, "predict_interval"):
        results["interval"] = model.predict_interval(X)
    if hasattr(model, "predict_outcomes"):
        doses = [-1, 0, 1] if case.design.treatment == "dose" else None
        results["outcomes"] = model.predict_outcomes(X, doses)
    if hasattr(model, "ate_"):
        results["average"] = model.ate_interval()
    return results


def estimate_averages(design, row_count=1200):
    sample = simulate_sample(design, row_count=row_count)
    effect = inference.average_effect(sample.X, **sample.keywords)
    results = {
        "effect": effect.to_frame(),
        "summary": repr(effect),
        "subset": effect.retarget(subset=sample.is_responsive).to_frame(),
        "subgroups": inference.subgroup_effects(effect, sample.is_responsive),
        "test": inference.subgroup_test(effect, sample.is_responsive).p_value,
        "projection": inference.best_linear_projection(effect, "x1"),
    }
    if design.treatment in ("binary", "arms"):
        results["means"] = effect.arm_means()
        results["lift"] = effect.relative_lift().to_frame()
        results["treated"] = effect.retarget("att").to_frame()
    if design.treatment != "instrument" and design.groups == "none":
        results["sensitivity"] = repr(inference.sensitivity(effect))
    if design.treatment == "dose":
        results["curve"] = inference.dose_response(sample.X, **sample.keywords)
    elif design.outcome == "censored" and design.treatment != "instrument":
        results["curve"] = inference.survival_curves(sample.X, **sample.keywords)
    return results


def evaluate_held_out(design):
    sample = simulate_sample(design)
    estimator = SLearner() if design.treatment == "dose" else DRLearner()
    held_out = inference.hold_out(estimator, sample.X, **sample.keywords)
    results = {
        "rows": held_out.to_frame(),
        "calibration": inference.calibration_test(held_out).to_frame(),
        "quantiles": inference.effects_by_quantile(held_out),
        "rate": inference.rate(held_out).to_frame(),
    }
    if design.treatment != "instrument":
        results["value"] = repr(policy_value(held_out, cost=0.05))
    if design.treatment in ("binary", "arms"):
        results["budget"] = policy_value(held_out, budget=0.3).to_frame()
        results["segments"] = " ".join(np.unique(find_segments(held_out, max_depth=1)))
        rule = BudgetRule(held_out.estimator, sample.X, budget=0.25)
        results["rule"] = " ".join(map(str, rule.predict_treatment(sample.X[:20])))
    if design.treatment == "binary":
        results["curve"] = policy_curve(held_out)
    return results


def estimate_on_dask(design):
    X, keywords = convert_inputs(simulate_sample(design), "dask")
    with expect_refusal(None):
        effect = inference.average_effect(X, **keywords, n_repeats=1)
        results = {
            "effect": effect.to_frame(),
            "subgroups": inference.subgroup_effects(effect, X["x1"] > 0),
        }
        if design.treatment in ("binary", "arms"):
            held_out = inference.hold_out(DRLearner(), X, **keywords)
            results["value"] = policy_value(held_out).to_frame()
    return results


def compute_scores(design):
    train, test = simulate_sample(design), simulate_sample(design, seed=1)
    case, target, results = Case(design), Target(**test.keywords), {}
    estimator = DRLearner if design.treatment == "instrument" else SLearner
    model = fit_wrapped(estimator(random_state=0), case, train)
    for name in test_scorers.SCORERS:
        if test_scorers.get_refusal(name, case) is None:
            results[name] = getattr(metrics, name)(model, test.X, target)
    return results | {"score": model.score(test.X, target)}


def fit_other_models(design):
    sample = simulate_sample(design)
    X, target = sample.X, Target(**sample.keywords)
    conformal = inference.ConformalITE(random_state=0).fit(X, target)
    tree = PolicyTree(2, cost=0.1, random_state=0).fit(X, target)
    table = compare([DRLearner(), SLearner()], X, target, random_state=0)
    return {
        "conformal": conformal.predict_individual_interval(X),
        "tree": 1.0 * tree.predict_treatment(X),
        "compare": table.filter(regex="^(?!.*time)"),
    }


def write_report(design, **options):
    sample = simulate_sample(design)
    page = report(
        sample.X, **sample.keywords, estimator=DRLearner(), progress=False, **options
    )
    return {"text": repr(page), "details": "\n".join(page.to_frame()["detail"])}


def list_scenarios():
    """Return the scenarios of each snapshot file, as calls by name."""
    quick_fits = [
        parameters.values
        for parameters in test_estimators.CASES
        if not parameters.marks and not test_estimators.get_refusal(*parameters.values)
    ]
    by_kind = [next(d for d in DESIGNS if d.treatment == kind) for kind in TREATMENTS]
    plain = [Design(kind) for kind in TREATMENTS]
    calls = {
        "averages": (estimate_averages, DESIGNS + plain),
        "held_out": (evaluate_held_out, DESIGNS[::2] + plain),
        "dask": (estimate_on_dask, [Design(groups="many"), *plain[1:]]),
        "scores": (compute_scores, [*by_kind, Design(outcome="censored")]),
        "other_models": (fit_other_models, [Design(has_ids=True, has_weights=True)]),
        "reports": (write_report, DESIGNS[1::3] + plain),
    }
    scenarios = {
        group: {str(design): partial(function, design) for design in designs}
        for group, (function, designs) in calls.items()
    }
    for design in plain[:2]:
        scenarios["reports"][f"{design}-budget"] = partial(
            write_report, design, cost=0.1, budget=0.3
        )
    scenarios["fits"] = {
        f"{name}-{case}": partial(fit_estimator, name, case)
        for name, case in quick_fits
    }
    scenarios["large"] = {
        name: partial(fit_estimator, name, Case(design), row_count)
        for name, design, row_count in LARGE_FITS
    } | {"average": partial(estimate_averages, Design(), 85_000)}
    return scenarios
