"""Each gain is that of the named policy over the named baseline."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

from sklearn_ite import SLearner
from sklearn_ite.inference import HeldOut, hold_out
from sklearn_ite.inspection import PolicyCurveDisplay, PolicyRiskDisplay
from sklearn_ite.policy import policy_curve, policy_value, whom_to_treat


def make_held_out(labels, control):
    """The effect of each other label against `control` is a column of X."""
    rng, row_count = np.random.default_rng(0), 2000
    arms = np.array([control, *labels])
    X, codes = rng.normal(size=(row_count, 2)), rng.integers(len(arms), size=row_count)
    effects = X[:, : len(labels)]
    y = np.c_[0 * codes, effects][np.arange(row_count), codes]
    return HeldOut.from_predictions(
        X,
        arms[codes],
        y + rng.normal(size=row_count),
        effects.squeeze(),
        control=control,
        propensity=1 / len(arms),
        outcome_model=LinearRegression(),
    )


@pytest.mark.parametrize(
    ("label", "control"), [(0, 1), (1, 0), (1, 2), (2.5, 1.0), ("drug", "placebo")]
)
def test_labels_and_masks_give_the_same_gain(label, control):
    held_out = make_held_out([label], control)
    mask = whom_to_treat(held_out.ite)
    labels = whom_to_treat(held_out.ite, arms=[control, label])
    expected = held_out.ite.clip(min=0).mean()
    for treat in mask, mask.astype(object), labels:
        gain = policy_value(held_out, treat=treat).gain_over_nobody
        assert abs(gain.estimate - expected) < 3 * gain.std_error < 0.15
    assert policy_value(held_out, treat=control).share_treated == 0
    assert policy_value(held_out, treat=label).share_treated == 1


def test_zeros_and_ones_that_are_not_labels_are_a_mask():
    held_out = make_held_out([2], 1)
    mask = held_out.ite > 0
    value = policy_value(held_out, treat=mask.astype(int))
    assert value.share_treated == pytest.approx(mask.mean())


@pytest.mark.parametrize(
    ("labels", "control", "message"),
    [([False], True, "control=True"), ([0, 2], 1, "not among the arms")],
)
def test_ambiguous_booleans_raise(labels, control, message):
    held_out = make_held_out(labels, control)
    with pytest.raises(ValueError, match=message):
        policy_value(held_out, treat=held_out.X[:, 0] > 0)


def test_a_policy_equal_to_its_baseline_prints_no_interval():
    value = policy_value(make_held_out([1], 0), treat=True)
    assert "Gain over everybody: 0 (the same policy)" in repr(value)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_random_line_of_several_arms_has_no_targeting_gain(sign):
    """Both arms have a mean effect of 0, but each row's better arm gains 0.56."""
    held_out = make_held_out(["call", "letter"], "none")
    table = policy_curve(held_out, greater_is_better=sign > 0)
    for display_class in PolicyCurveDisplay, PolicyRiskDisplay:
        ax = display_class(table).plot(Figure().subplots()).ax_
        model, at_random = (line.get_ydata() for line in ax.lines)
        assert abs(model[-1] - model[0]) == pytest.approx(0.56, abs=0.15)
        assert_allclose(at_random, model[0], atol=0.1)
        assert ("reductions" in ax.get_xlabel()) == (sign < 0)


@pytest.fixture(scope="module")
def linear_dose_held_out():
    rng = np.random.default_rng(0)
    X, dose = rng.normal(size=(1000, 1)), rng.uniform(0, 4, 1000)
    y, model = rng.normal(2 * dose + X[:, 0]), LinearRegression()
    return hold_out(SLearner(model), X, dose, y, dose=True, outcome_model=model)


def test_targeting_gains_nothing_if_the_largest_dose_is_best(linear_dose_held_out):
    value = policy_value(linear_dose_held_out)
    assert value.best_single_dose == pytest.approx(value.mean_dose)
    assert value.gain_over_best_single_dose.interval == (0, 0)


def test_two_doses_above_the_last_level_differ_with_a_sampling_error(
    linear_dose_held_out,
):
    treat = np.where(np.arange(1000) % 2, 3.99, 3.95)
    gain = policy_value(linear_dose_held_out, treat=treat).gain_over_best_single_dose
    assert gain.std_error > 0.005
    assert gain.interval[0] < -0.04 < gain.interval[1]
