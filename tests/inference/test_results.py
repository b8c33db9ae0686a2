"""Arm means, ratios and scores, and the table that every result has."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sklearn_ite import KNeighborsITE, inference
from sklearn_ite.forest import covariate_balance
from sklearn_ite.inference import average_effect, best_linear_projection, hold_out
from sklearn_ite.policy import policy_value

from .. import kinds


@pytest.fixture(scope="module")
def risk_effect():
    """The risk is 0.2 untreated and 0.4 treated, though the treated are frailer."""
    rng = np.random.default_rng(0)
    is_frail = rng.random(8000) < 0.5
    t = rng.random(8000) < np.where(is_frail, 0.8, 0.2)
    y = rng.random(8000) < np.where(is_frail, 0.3, 0.1) * (1 + t)
    return average_effect(is_frail[:, None], t, y, n_repeats=1)


def test_arm_means_are_adjusted(risk_effect):
    means = risk_effect.arm_means()
    assert np.all((means["low"] < [0.2, 0.4]) & (means["high"] > [0.2, 0.4]))
    assert np.all(means["std_error"] < 0.012)
    assert np.diff(means["estimate"]) == pytest.approx(risk_effect.estimate)


def test_a_ratio_has_the_delta_methods_error(risk_effect):
    ratio, lift = risk_effect.risk_ratio(), risk_effect.relative_lift()
    assert ratio.interval[0] < 2 < ratio.interval[1] < 2.5
    assert_allclose(np.subtract(ratio.interval, 1), lift.interval)
    means = risk_effect.arm_means()
    expected_error = np.hypot(*means["std_error"] / means["estimate"]) * ratio.estimate
    assert ratio.std_error == pytest.approx(expected_error, rel=0.1)
    assert ratio.p_value == risk_effect.p_value


def test_control_mean_near_zero_gives_an_infinite_interval():
    X, keywords, _ = kinds.simulate_multi_arm_study(400)
    y = keywords.pop("y") - 2 * X[:, 0].mean()
    negative_baseline_lift = average_effect(
        X, y=y - 10, **keywords, n_repeats=1
    ).relative_lift()
    assert_allclose(negative_baseline_lift.estimate, [0.1, 0.05], atol=0.02)
    effects = average_effect(X, y=y, **keywords, n_repeats=1)
    assert np.isinf(effects.relative_lift().interval).all()
    with pytest.raises(ValueError, match="never negative"):
        effects.risk_ratio()
    assert_allclose(effects.scores.mean(axis=0), effects.estimate)


@pytest.mark.parametrize("estimand", ["ate", "att", "overlap"])
def test_the_scores_average_to_the_estimate(risk_effect, estimand):
    effect = risk_effect.retarget(estimand)
    assert effect.scores.mean() == pytest.approx(effect.estimate)
    if estimand == "ate":
        error = effect.scores.std() / np.sqrt(8000)
        assert error == pytest.approx(effect.sampling_error, rel=0.02)


def test_projection_accepts_external_columns():
    X, keywords, slopes = kinds.simulate_dose_study(800)
    effect = average_effect(X, **keywords, n_repeats=1)
    assert effect.scores.mean() == pytest.approx(effect.estimate)
    table = best_linear_projection(effect, pd.Series(slopes, name="truth"))
    assert table.loc["truth", "estimate"] == pytest.approx(1, abs=0.12)
    assert_allclose(
        best_linear_projection(effect, X[:, [1]]), best_linear_projection(effect, [1])
    )
    with pytest.raises(ValueError, match="Inconsistent numbers"):
        best_linear_projection(effect, pd.DataFrame(X[:5]))


def test_every_result_has_a_table_with_escaped_labels():
    X, keywords, _ = kinds.simulate_multi_arm_study(400)
    keywords["t"] = np.where(keywords["t"] == "call", "<b>", keywords["t"])
    effects = average_effect(X, **keywords, n_repeats=1)
    held_out = hold_out(KNeighborsITE(), X, **keywords)
    by_arm = [
        effects,
        effects.relative_lift(),
        inference.sensitivity(effects),
        inference.subgroup_test(effects, X[:, 1] > 0),
        inference.calibration_test(held_out),
        inference.rate(held_out),
    ]
    for result in by_arm:
        assert result.to_frame().index.tolist() == ["<b>", "letter"]
        assert "&lt;b&gt;" in result._repr_html_()
        assert "<table" in result["letter"]._repr_html_()
    assert_allclose(held_out.to_frame()["ite"], held_out.ite)
    assert "&lt;b&gt;" in held_out._repr_html_()
    value = policy_value(held_out)
    assert (
        value.to_frame().loc["gain_over_random", "low"]
        == value.gain_over_random.interval[0]
    )
    balance = covariate_balance(X, keywords["t"], np.ones(400), control="none")
    assert balance.to_frame().equals(balance.smd)
