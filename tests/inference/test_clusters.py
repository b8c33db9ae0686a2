"""Clusters determine the sample size, and blocks the standard error."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from sklearn_ite import DRLearner
from sklearn_ite._learners.lasso import _compute_design_effects
from sklearn_ite.inference import average_effect


def compute_difference_in_means(t, y):
    return y[t == 1].mean() - y[t == 0].mean()


@pytest.mark.filterwarnings("ignore::sklearn_ite.exceptions.OverlapWarning")
@pytest.mark.parametrize(("cluster_count", "is_binary"), [(10, True), (30, False)])
def test_adjustment_does_not_increase_the_error_of_a_cluster_trial(
    cluster_count, is_binary
):
    errors, clusters = [], np.arange(20 * cluster_count) % cluster_count
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(cluster_count, 4))[clusters]
        t = rng.permutation(cluster_count)[clusters] % 2
        y = 0.4 * rng.normal(size=cluster_count)[clusters] + rng.normal(size=len(t))
        y = 1.0 * (y > 0) if is_binary else y
        effect = average_effect(X, t, y, groups=clusters, n_repeats=1)
        errors.append([effect.estimate, compute_difference_in_means(t, y)])
    adjusted, unadjusted = np.linalg.norm(errors, axis=0)
    assert adjusted < 1.1 * unadjusted


@pytest.mark.filterwarnings("ignore::sklearn_ite.exceptions.OverlapWarning")
def test_a_strong_confounder_of_clusters_is_still_adjusted_for():
    estimates, clusters = [], np.arange(1200) % 60
    for seed in range(5):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=60)
        t = (rng.random(60) < expit(1.5 * x))[clusters]
        y = (2 * x + 0.2 * rng.normal(size=60))[clusters] + rng.normal(size=1200)
        effect = average_effect(x[clusters, None], t, y, groups=clusters, n_repeats=1)
        estimates.append([effect.estimate, compute_difference_in_means(t, y)])
    adjusted, unadjusted = np.mean(estimates, axis=0)
    assert abs(adjusted) < 0.15 < 1.5 < unadjusted


@pytest.mark.parametrize("propensity", [None, 0.5])
@pytest.mark.parametrize("dtype", ["category", "int64"])
def test_pairs_of_clusters_get_the_paired_standard_error(propensity, dtype):
    rng, clusters = np.random.default_rng(0), np.arange(1200) % 60
    pairs = clusters // 2
    t = (clusters + rng.integers(2, size=30)[pairs]) % 2
    y = rng.normal(size=30)[pairs] + rng.normal(0, 0.2, 60)[clusters]
    y += rng.normal(size=1200)
    X = pd.DataFrame({"pair": pairs}, dtype=dtype).assign(x=rng.normal(size=1200))
    effect = average_effect(X, t, y, groups=clusters, propensity=propensity)
    differences = pd.Series(y).groupby([pairs, t]).mean().unstack().diff(axis=1)[1]
    assert effect.estimate == pytest.approx(differences.mean(), abs=0.02)
    assert effect.std_error == pytest.approx(differences.sem(), rel=0.15)


def test_design_effects_are_those_of_an_exchangeable_covariance():
    rng, groups = np.random.default_rng(0), np.arange(4000) % 400
    cluster_effects = rng.normal(size=(400, 3))[groups]
    columns = cluster_effects * [1, 0.5, 1] + rng.normal(size=(4000, 3)) * [0, 1, 1]
    columns /= np.linalg.norm(columns, axis=0)
    covariance = 0.5 * (groups[:, None] == groups) + 0.5 * np.eye(4000)
    expected = np.diag(columns.T @ covariance @ columns)[:2]
    assert_allclose(_compute_design_effects(columns, groups), expected, rtol=0.1)


def simulate_panel():
    rng = np.random.default_rng(0)
    unit, year = np.divmod(rng.permutation(600), 6)
    t = year >= rng.integers(1, 9, size=100)[unit]
    return pd.DataFrame({"year": year}), t, t + rng.normal(size=600), unit


@pytest.mark.parametrize("analyze", [average_effect, DRLearner().fit])
def test_a_panel_passed_as_groups_is_rejected(analyze):
    X, t, y, unit = simulate_panel()
    with pytest.raises(ValueError, match=r"column 'year' .* difference in differences"):
        analyze(X, t, y, groups=unit)


@pytest.mark.parametrize("kind", ["arms", "dose", "instrument", "partly randomized"])
def test_a_panel_is_rejected_for_every_kind_of_treatment(kind):
    X, t, y, unit = simulate_panel()
    keywords = {
        "arms": {"t": t * (1 + unit % 2), "control": 0},
        "dose": {"t": t * (1 + unit / 100), "dose": True},
        "instrument": {"t": t & (unit % 4 > 0), "instrument": t},
        "partly randomized": {"t": t, "randomized": unit < 10},
    }[kind]
    with pytest.raises(ValueError, match="difference in differences"):
        average_effect(X, y=y, groups=unit, **keywords)


@pytest.mark.filterwarnings("ignore::sklearn_ite.exceptions.OverlapWarning")
def test_a_randomized_rollout_is_accepted():
    X, t, y, unit = simulate_panel()
    effect = average_effect(X, t, y, groups=unit, randomized=True, estimand="overlap")
    assert effect.estimate == pytest.approx(1, abs=0.3)
