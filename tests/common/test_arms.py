"""Parsing of multi-arm treatments, and their handling in the shared layers."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline

from sklearn_ite import (
    CausalForest,
    DRLearner,
    ForestBalance,
    KNeighborsITE,
    RLearner,
    SLearner,
    Target,
    XLearner,
    compare,
    metrics,
)
from sklearn_ite.forest import covariate_balance
from sklearn_ite.inference import ConformalITE, average_effect
from sklearn_ite.metrics._row_losses import LOSS_FUNCTIONS
from sklearn_ite.model_selection import TreatmentKFold
from sklearn_ite.policy import whom_to_treat

from ..kinds import ARMS, simulate_multi_arm_study

X, STUDY, ITE = simulate_multi_arm_study(1500)
T, Y = ["letter", "none", "call", "none"], [1.5, 2, 3, 4]


def test_the_control_is_first_and_other_arms_are_sorted_by_value():
    target = Target([" Letter", "none", "call", "letter"], Y, control="NONE")
    assert (target.arms.tolist(), target.t.tolist()) == (
        ["none", "call", "Letter"],
        [2, 0, 1, 2],
    )
    assert Target([10, 5, 20, 5], Y, control=20).arms.tolist() == [20, 5, 10]
    assert Target(["10", "5", "20", "5"], Y, control=20).t.tolist() == [2, 1, 0, 1]
    assert Target(np.float32([0.3, 0.1, 0.2, 0.1]), Y, control=0.2).t.tolist() == [
        2,
        1,
        0,
        1,
    ]


PROPENSITY_BY_LABEL = {"letter": 0.2, "none": 0.5, "call": 0.3}


@pytest.mark.parametrize(
    "propensity",
    [
        [0.5, 0.3, 0.2],
        np.tile([0.5, 0.3, 0.2], (4, 1)),
        PROPENSITY_BY_LABEL,
        {
            label.upper(): [probability] * 4
            for label, probability in PROPENSITY_BY_LABEL.items()
        },
        pd.Series(PROPENSITY_BY_LABEL),
        pd.DataFrame([PROPENSITY_BY_LABEL] * 4),
        pl.DataFrame([PROPENSITY_BY_LABEL] * 4),
        pd.DataFrame([[0.5, 0.3, 0.2]] * 4),
    ],
)
def test_every_form_of_a_propensity_agrees(propensity):
    target = Target(T, Y, control="none", propensity=propensity)
    assert_allclose(target[1:].propensity, [[0.5, 0.3, 0.2]] * 3)


def test_two_arms_accept_a_probability_for_each():
    for propensity in [0.7, 0.3], {1: 0.3, 0: 0.7}:
        assert_allclose(Target([0, 1, 0, 1], Y, propensity=propensity).propensity, 0.3)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"control": None}, "name the untreated one"),
        ({"t": ["none", "1.1", "1.10", "none"]}, "are one number"),
        ({"control": "placebo"}, "not among the values"),
        ({"propensity": 0.5}, "sum to 1"),
        ({"propensity": [0.3] * 4}, "a chance for each of the 3 arms"),
        ({"propensity": {"none": 0.5, "call": 0.5}}, "lacks the arm 'letter'"),
        ({"propensity": PROPENSITY_BY_LABEL | {"fax": 0.1}}, "names 'fax'"),
        ({"propensity": [0.5, 0.5, 0]}, "propensity is 0 for the arm"),
        ({"t": np.arange(51), "y": np.arange(51), "control": 0}, "limit of 50 arms"),
    ],
)
def test_errors_name_the_cause(keywords, message):
    with pytest.raises(ValueError, match=message):
        Target(**{"t": T, "y": Y, "control": "none"} | keywords)


def test_a_mistyped_arm_is_named():
    t = np.r_[["lettr"], STUDY["t"][1:]]
    with pytest.raises(ValueError, match="Too few 'lettr' rows"):
        KNeighborsITE().fit(X, **STUDY | {"t": t})


def test_a_column_that_indicates_one_arm_is_refused():
    with pytest.raises(ValueError, match="determines the treatment"):
        KNeighborsITE().fit(np.c_[X, STUDY["t"] == "letter"], **STUDY)


def test_a_model_is_not_scored_on_other_arms():
    model, is_retained = KNeighborsITE().fit(X, **STUDY), STUDY["t"] != "call"
    with pytest.raises(ValueError, match="fitted to the arms"):
        model.score(
            X[is_retained],
            STUDY["t"][is_retained],
            STUDY["y"][is_retained],
            control="none",
        )
    with pytest.raises(ValueError, match="fitted to the arms"):
        model.score(X, **STUDY | {"control": "call"})
    with pytest.raises(ValueError, match="compares two arms"):
        ConformalITE().fit(X, **STUDY)


def test_folds_are_stratified_by_arm():
    t = np.repeat(np.arange(7), [5, 11, 40, 5, 23, 9, 6])
    for _, test in TreatmentKFold(5).split(None, Target(t, t + 0.5, control=0)):
        assert np.abs(np.bincount(t[test], minlength=7) - np.bincount(t) / 5).max() < 1


@pytest.mark.parametrize("metric", sorted({*LOSS_FUNCTIONS} - {"factual_error"}))
def test_every_scorer_prefers_the_truth_to_swapped_arms_and_to_a_constant(metric):
    scorer, target = metrics.EffectScorer(metric), Target(**STUDY)
    candidate_effects = ITE, ITE[:, ::-1], 0 * ITE + ITE.mean(axis=0)
    true_loss, *other_losses = (
        scorer.losses(X, target, ite).mean() for ite in candidate_effects
    )
    assert true_loss < min(other_losses) - 0.05


def test_a_frame_of_effects_is_read_by_its_labels():
    swapped = pl.DataFrame({"Letter": ITE[:, 1], "call": ITE[:, 0]})
    assert metrics.r_loss(X, ite=swapped, **STUDY) == metrics.r_loss(
        X, ite=ITE, **STUDY
    )
    assert_array_equal(whom_to_treat(swapped, arms=ARMS), whom_to_treat(ITE, arms=ARMS))


def test_pehe_nn_matches_in_every_arm():
    t, x = STUDY["t"][:60], X[:60, :1]
    neighbor_indices = [
        np.where(t == arm, np.abs(x - x.T), np.inf).argmin(axis=1) for arm in ARMS
    ]
    outcomes = STUDY["y"][np.transpose(neighbor_indices)]
    expected = np.mean((outcomes[:, 1:] - outcomes[:, :1] - ITE[:60]) ** 2)
    actual = metrics.pehe_nn(x, t, STUDY["y"][:60], ITE[:60], control="none")
    assert actual == pytest.approx(expected)


def test_policy_risk_gives_each_row_its_best_arm():
    t, y = [0, 1, 2] * 2, [0, 1, 0, 0, 0, 0.5]
    ite = [[2, 1]] * 3 + [[1, 2]] * 3
    assert metrics.policy_risk(None, t, y, ite, control=0, randomized=True) == 0.25


def test_compare_ranks_several_arms():
    models = [DRLearner(), KNeighborsITE(200)]
    table = compare(models, X, **STUDY, ite=ITE, cv=2, progress=False)
    assert table.index[0] == table["root_pehe"].idxmin() == "DRLearner"


REGRESSOR, CLASSIFIER = LinearRegression(), LogisticRegression()
PASSTHROUGH_TRANSFORMER = make_column_transformer(
    ("passthrough", [0, 1, 2]), remainder="passthrough"
)


@pytest.mark.parametrize(
    "model",
    [
        SLearner(REGRESSOR),
        SLearner(make_pipeline(PASSTHROUGH_TRANSFORMER, REGRESSOR)),
        XLearner(REGRESSOR, effect_model=REGRESSOR, propensity_model=CLASSIFIER),
        DRLearner(REGRESSOR, effect_model=REGRESSOR, propensity_model=CLASSIFIER),
        RLearner(REGRESSOR, effect_model=REGRESSOR, propensity_model=CLASSIFIER),
    ],
)
def test_users_models_take_the_arms_as_categories(model):
    effects = np.array([0, 3, -1])
    y = X[:, 0] + effects[Target(**STUDY).t]
    model.set_params(random_state=0).fit(X, **STUDY | {"y": y})
    assert_allclose(model.predict(X).mean(axis=0), effects[1:], atol=0.2)


def test_a_multi_arm_forest_recovers_shared_and_arm_specific_effects():
    rng = np.random.default_rng(0)
    X, t = rng.normal(size=(6000, 5)), rng.integers(8, size=6000)
    ite = (X[:, [1]] > 0) + np.outer(X[:, 2] > 0, 2 * np.eye(7)[4])
    y = X[:, 0] + np.c_[0 * t, ite][np.arange(6000), t] + rng.normal(size=6000)
    forest = CausalForest(200, random_state=0).fit(X, t, y, control=0)
    assert np.sqrt(np.mean((forest.oob_ite_ - ite) ** 2, axis=0)).max() < 0.3


def test_forest_balance_weights_each_arm_to_the_whole_population():
    model = ForestBalance(200, random_state=0).fit(X, **STUDY)
    for arm in ARMS:  # Unweighted, two of the means have a bias over 0.5.
        mean = np.average(X[:, 0], weights=model.weights_ * (STUDY["t"] == arm))
        assert mean == pytest.approx(X[:, 0].mean(), abs=0.12)
    smd = covariate_balance(X, STUDY["t"], model.weights_, control="none").smd.loc["x0"]
    assert smd["weighted"] < smd["unweighted"] / 4
    low, high = model.ate_interval().T
    assert_array_equal((low < ITE.mean(axis=0)) & (ITE.mean(axis=0) < high), True)
    assert "ATE of 'letter'" in model.summary(X)


def test_a_high_cardinality_confounder_is_adjusted_for_with_several_arms():
    rng = np.random.default_rng(0)
    store, x = rng.integers(200, size=3000), rng.normal(size=3000)
    quality = rng.normal(size=200)[store]
    t = np.argmax(
        np.outer(quality, [0, 0.8, -0.8]) + rng.gumbel(size=(3000, 3)), axis=1
    )
    y = 2 * quality + x + np.array([0, 1, 2])[t] + rng.normal(size=3000)
    frame = pd.DataFrame({"x": x, "store": store.astype(str)}).astype(
        {"store": "category"}
    )
    assert_allclose(average_effect(frame, t, y, control=0).estimate, [1, 2], atol=0.17)
