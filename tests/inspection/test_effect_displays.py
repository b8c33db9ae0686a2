import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklearn_ite.datasets import make_simulation
from sklearn_ite.inference import HeldOut, average_effect, sensitivity
from sklearn_ite.inspection import (
    BalanceDisplay,
    PolicyCurveDisplay,
    PolicyRiskDisplay,
    SensitivityDisplay,
    SubgroupDisplay,
)

from .. import kinds


@pytest.fixture(scope="module")
def data():
    return make_simulation(random_state=0)


@pytest.fixture(scope="module")
def effects():
    X, keywords, _ = kinds.simulate_multi_arm_study(500)
    return X, average_effect(X, **keywords, n_repeats=1)


def test_subgroups_get_a_marker_for_each_arm(effects):
    X, effect = effects
    by = np.where(X[:, 1] > 0, "$high$", "low").astype(object)
    by[0] = None
    display = SubgroupDisplay.from_effect(effect, by)
    labels = [label.get_text() for label in display.ax_.get_yticklabels()]
    assert labels == [r"\$high\$", "low", "(missing)"]
    for line, arm in zip(display.ax_.lines, effect, strict=False):
        assert_allclose(line.get_xdata(), display.table.loc[arm, "estimate"][:2])


def test_the_bounds_cross_zero_at_the_robustness_value(effects):
    effect = effects[1]["call"]
    strengths, lower = SensitivityDisplay.from_effect(effect).ax_.lines[0].get_data()
    crossing = np.interp(0, -lower, strengths)
    assert crossing == pytest.approx(sensitivity(effect).robustness_value, rel=0.01)


def test_policy_curves_are_in_the_units_of_the_outcome(data):
    held_out = HeldOut.from_predictions(data.X, data.t, 100 + data.y, data.ite)
    value = PolicyRiskDisplay.from_held_out(held_out, cost=0.5).ax_.lines[0].get_ydata()
    gain = PolicyCurveDisplay.from_held_out(held_out, cost=0.5).ax_.lines[0].get_ydata()
    assert value[0] == pytest.approx(100 + data.y.mean(), abs=1)
    assert_allclose(gain, value - value[0], atol=1e-9)


def test_balance_follows_the_estimand():
    """The last stratum has no treated rows, so only the treated can be matched."""
    X = np.repeat([0.0, 1, 2], 40)[:, None]
    propensity = np.repeat([0.5, 0.25, 0], 40)
    t = np.arange(120) % 4 < 4 * propensity
    weighted_smd = {
        name: BalanceDisplay.from_predictions(X, t, propensity, estimand=name)
        .smd["weighted"]
        .abs()
        .item()
        for name in ("ate", "att", "overlap")
    }
    assert weighted_smd == pytest.approx(
        {"ate": weighted_smd["ate"], "att": 0, "overlap": 0}, abs=1e-6
    )
    assert weighted_smd["ate"] > 0.5


def test_balance_from_an_effect_uses_its_weights(data):
    effect = average_effect(data.X, data.t, data.y, estimand="att", n_repeats=1)
    smd = BalanceDisplay.from_effect(effect).smd
    assert smd.equals(BalanceDisplay.from_weights(data.X, data.t, effect.weights).smd)
    assert smd["weighted"].abs().max() < smd["unweighted"].abs().max() / 2
