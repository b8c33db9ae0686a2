"""Every scorer ranks the correct model first, or raises, for all feature pairs."""

from dataclasses import replace
from functools import partial

import pytest

from sklearn_ite import DRLearner, SLearner, Target, compare, metrics

from .harness import (
    MAX_Z_SCORE,
    convert_inputs,
    expect_refusal,
    fit_wrapped,
    list_cases,
    refuse_dask,
    wrap_estimator,
)
from .simulator import simulate_sample

SCORERS = [name for name in metrics.__all__ if name.endswith("_scorer")]
ARM_ONLY_SCORERS = {"pehe_nn_scorer", "corrected_pehe_nn_scorer", "policy_risk_scorer"}


def get_refusal(name, case):
    treatment = case.design.treatment
    if case.container == "dask":
        return "Dask"
    if treatment in ("dose", "instrument") and name in ARM_ONLY_SCORERS:
        return "does not take"
    if treatment == "instrument" and name == "factual_error_scorer":
        return "does not take"
    return None


def build_estimator(name, case):
    if name == "factual_error_scorer":
        return SLearner(random_state=0)
    return DRLearner(modifiers=case.modifiers, random_state=0)


CASES = [
    parameters
    for name in [*SCORERS, "score"]
    for parameters in list_cases(
        name,
        partial(get_refusal, name),
        has_modifiers=(False,) if name == "factual_error_scorer" else (False, True),
    )
]


@pytest.mark.parametrize(("name", "case"), CASES)
def test_the_true_modifier_scores_higher_than_its_negation(name, case):
    train = simulate_sample(case.design, effect_size=2.0)
    test = simulate_sample(case.design, seed=1, effect_size=2.0)
    negated = replace(train, X=train.X.assign(x1=-train.X["x1"]))
    with expect_refusal(get_refusal(name, case)):
        X, keywords = convert_inputs(test, case.container)
        scores = []
        for sample in train, negated:
            model = fit_wrapped(build_estimator(name, case), case, sample)
            scorer = getattr(metrics, name, lambda model, *data: model.score(*data))
            scores.append(scorer(model, X, Target(**keywords)))
        assert scores[0] > scores[1]


@pytest.mark.parametrize(
    ("name", "case"),
    list_cases(
        "compare",
        refuse_dask,
        has_modifiers=(True,),
        wrapper=("none", "pipeline", "search"),
    ),
)
def test_compare_finds_a_gain_only_along_the_true_modifier(name, case):
    X, keywords = convert_inputs(
        simulate_sample(case.design, effect_size=2.0), case.container
    )
    columns = [1, 3] if case.container == "numpy" else ["x1", "x3"]
    estimators = {
        name: wrap_estimator(DRLearner(modifiers=[column]), case.wrapper)
        for name, column in zip(["right", "wrong"], columns, strict=True)
    }
    with expect_refusal(refuse_dask(case)):
        table = compare(estimators, X, **keywords, cv=2, progress=False)
        gains, margins = table["gain"], MAX_Z_SCORE * table["gain_se"]
        assert gains["wrong"] <= margins["wrong"]
        # A fold of a cluster trial has too few clusters for a significant gain.
        margin = margins["right"] if case.design.is_cluster_trial else 0
        assert gains["right"] + margin > max(gains["wrong"], 0)
