"""The diagnostics and displays, on several arms and censored times."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from sklearn_ite import CausalForest, CFRWass, TARNet, inspection
from sklearn_ite.inference import HeldOut
from tests.kinds import ARMS, simulate_censored_study, simulate_multi_arm_study

X, STUDY, ITE = simulate_multi_arm_study(900)
ASSIGNMENT = {"t": STUDY["t"], "control": "none"}


def get_legend_labels(display):
    return [text.get_text() for text in display.ax_.get_legend().get_texts()]


def test_a_region_that_lacks_one_arm_is_named():
    t = np.where((X[:, 1] > 0.3) & (STUDY["t"] == "letter"), "call", STUDY["t"])
    support = inspection.common_support(X, t, [[0, -1, 0], [0, 1.3, 0]], control="none")
    assert support["reason"].tolist() == ["", "no 'letter' counterpart"]
    assert support["propensity: letter"].round(1).tolist()[1] == 0


def test_overlap_and_balance():
    classifier = LogisticRegression().fit(X, STUDY["t"])
    assert (
        get_legend_labels(inspection.OverlapDisplay.from_data(X, **ASSIGNMENT)) == ARMS
    )
    assert (
        get_legend_labels(
            inspection.OverlapDisplay.from_estimator(classifier, X, **ASSIGNMENT)
        )
        == ARMS
    )
    for display in (
        inspection.BalanceDisplay.from_data(X, **ASSIGNMENT),
        inspection.BalanceDisplay.from_estimator(classifier, X, **ASSIGNMENT),
    ):
        assert (
            display.smd.loc["x0", "weighted"]
            < 0.3
            < display.smd.loc["x0", "unweighted"]
        )


@pytest.mark.parametrize(
    "cls",
    [
        inspection.QiniDisplay,
        inspection.TOCDisplay,
        inspection.EffectCalibrationDisplay,
    ],
)
def test_held_out_displays_draw_each_arm(cls):
    held_out = HeldOut.from_predictions(X, ite=ITE, **STUDY)
    names = [
        label.split(":")[0] for label in get_legend_labels(cls.from_held_out(held_out))
    ]
    assert names[:2] == ["model, call", "model, letter"]


def test_the_policy_curve_and_the_effects_are_drawn():
    risk = inspection.PolicyRiskDisplay.from_predictions(X, ite=ITE, **STUDY)
    assert np.ptp(risk.ax_.lines[0].get_ydata()) > 1
    forest = CausalForest(20, random_state=0).fit(X, **STUDY)
    names = get_legend_labels(
        inspection.EffectDisplay.from_estimator(forest, X, name="forest")
    )
    assert names[:2] == ["forest, call", "forest, letter"]


def test_the_balance_penalty_aligns_the_representations_of_all_arms():
    def compute_between_arm_variance_ratio(network):
        network.set_params(max_iter=100, random_state=0).fit(X, **STUDY)
        display = inspection.RepresentationDisplay.from_estimator(
            network, X, **ASSIGNMENT
        )
        assert sorted(get_legend_labels(display)) == sorted(ARMS)
        representation = network.represent(X)
        means = [representation[STUDY["t"] == arm].mean(axis=0) for arm in ARMS]
        return np.var(means, axis=0).sum() / representation.var(axis=0).sum()

    assert (
        compute_between_arm_variance_ratio(CFRWass(300))
        < compute_between_arm_variance_ratio(TARNet()) / 2
    )


def test_survival_curves_start_at_one_and_are_named_as_text():
    X, study, _ = simulate_censored_study(600, n_arms=3)
    study["t"] = np.char.replace(study["t"], "call", "$5$")
    display = inspection.SurvivalDisplay.from_data(X, **study)
    assert get_legend_labels(display) == ["none", r"\$5\$", "letter"]
    assert [line.get_ydata()[0] for line in display.ax_.lines] == [1, 1, 1]
