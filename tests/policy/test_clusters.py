"""Intervals for policies that select whole clusters."""

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.linear_model import LinearRegression

from sklearn_ite.inference import HeldOut, qini
from sklearn_ite.policy import policy_curve, policy_value


def make_held_out(seed, is_cluster_randomized):
    """The effect is 0.25 + 0.15 z, for a standard normal z of each of 38 clusters."""
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(38), rng.integers(20, 140, 38))
    z, intercepts, slopes = rng.normal(size=(3, 38))[:, groups]
    t = rng.integers(2, size=len(groups))
    if is_cluster_randomized:
        t = rng.permutation(38)[groups] % 2
    y = rng.normal(z + 0.3 * intercepts + t * (0.25 + 0.15 * z + 0.1 * slopes), 0.7)
    return HeldOut.from_predictions(
        z[:, None],
        t,
        y,
        10 + z,
        groups=groups,
        propensity=0.5,
        outcome_model=LinearRegression(),
    )


@pytest.mark.parametrize("seed", range(2))
def test_interval_width_decreases_with_the_budget(seed):
    held_out = make_held_out(seed, False)
    curve, qini_curve = policy_curve(held_out), qini(held_out).curve
    widths = curve["gain_high"] - curve["gain_low"]
    assert 0 < widths[0.02] < widths[0.1] < widths[0.5]
    assert widths[:0.06].max() < 0.6 * widths[0.5]
    qini_widths = qini_curve["high"] - qini_curve["low"]
    assert qini_widths[:0.06].max() < qini_widths[0.5]


@pytest.mark.exhaustive
@pytest.mark.parametrize("is_cluster_randomized", [False, True])
def test_a_small_budget_has_nominal_coverage(is_cluster_randomized):
    expected = 0.25 * 0.05 + 0.15 * norm.pdf(norm.ppf(0.05))
    low, high = np.transpose(
        [
            policy_value(
                make_held_out(seed, is_cluster_randomized), budget=0.05
            ).gain_over_nobody.interval
            for seed in range(100)
        ]
    )
    assert np.mean((low < expected) & (expected < high)) >= 0.92
    assert np.max(high - low) < 0.4
