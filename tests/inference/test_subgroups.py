import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from sklearn_ite.inference import (
    average_effect,
    best_linear_projection,
    subgroup_contrasts,
    subgroup_effects,
    subgroup_test,
)

from .. import kinds


def estimate_trial_effect(seed, west_effect=0.0, cluster_count=None, row_count=600):
    """Clusters have random effects, which all of their subgroups share."""
    rng = np.random.default_rng(seed)
    region = rng.choice(["east", "north", "west"], row_count, p=[0.1, 0.3, 0.6])
    X = pd.DataFrame({"x": rng.normal(size=row_count)})
    t, effect, groups = (
        rng.random(row_count) < 0.5,
        1 + west_effect * (region == "west"),
        None,
    )
    if cluster_count:
        groups = rng.integers(cluster_count, size=row_count)
        effect = effect + 2 * rng.normal(size=cluster_count)[groups]
    y = X.x + t * effect + rng.normal(size=row_count) * (1 + (region == "east"))
    options = {"propensity": 0.5, "outcome_model": LinearRegression(), "n_folds": 2}
    return average_effect(X, t, y, groups=groups, **options), region, groups, effect


def test_a_contrast_is_the_difference_with_both_errors():
    effect, region, *_ = estimate_trial_effect(0, west_effect=1)
    table, contrasts = (
        subgroup_effects(effect, region),
        subgroup_contrasts(effect, region, " NORTH"),
    )
    assert contrasts.index.tolist() == ["east", "west"]
    west, north = table.loc["west"], table.loc["north"]
    assert contrasts.loc["west", "estimate"] == pytest.approx(
        west.estimate - north.estimate
    )
    assert contrasts.loc["west", "std_error"] == pytest.approx(
        np.hypot(west.std_error, north.std_error)
    )
    assert contrasts.loc["west", "adjusted_p_value"] == pytest.approx(
        2 * contrasts.loc["west", "p_value"]
    )
    assert subgroup_test(effect, region).p_value < 0.001
    with pytest.raises(ValueError, match="reference='south'"):
        subgroup_contrasts(effect, region, "south")


@pytest.mark.parametrize("cluster_count", [None, 15])
@pytest.mark.exhaustive
def test_equal_effects_give_uniform_p_values(cluster_count):
    p_values = [
        subgroup_test(*estimate_trial_effect(seed, 0, cluster_count)[:2]).p_value
        for seed in range(100)
    ]
    assert np.mean(np.less(p_values, 0.05)) <= 0.1
    # Ignoring what subgroups share through their clusters would put it near 0.8.
    assert np.mean(p_values) == pytest.approx(0.5, abs=0.1)


def test_single_cluster_gets_its_conditional_effect():
    effect, _, groups, truth = estimate_trial_effect(
        0, cluster_count=20, row_count=4000
    )
    table, cluster_effects = (
        subgroup_effects(effect, groups),
        pd.Series(truth).groupby(groups).first(),
    )
    assert (
        np.mean((table["low"] < cluster_effects) & (cluster_effects < table["high"]))
        >= 0.85
    )
    assert table["std_error"].max() < 0.6
    assert table["note"].str.contains("single cluster").all()
    assert subgroup_test(effect, groups).p_value < 1e-6


def test_error_of_two_similar_clusters_is_at_least_the_unclustered_one():
    effect, _, groups, _ = estimate_trial_effect(0, cluster_count=20, row_count=4000)
    table = subgroup_effects(effect, groups).sort_values("estimate")
    closest = table["estimate"].diff().argmin()
    pair = table.iloc[closest - 1 : closest + 1]
    error = subgroup_effects(effect, np.isin(groups, pair.index)).loc[True, "std_error"]
    assert error == pytest.approx(np.hypot(*pair["std_error"]) / 2, rel=0.1)


def test_projection_on_cluster_indicators_has_nonzero_errors():
    effect, region, groups, _ = estimate_trial_effect(
        0, cluster_count=20, row_count=4000
    )
    columns = pd.DataFrame({"site": pd.Categorical(groups), "west": region == "west"})
    table = best_linear_projection(effect, columns)
    contrasts = subgroup_contrasts(
        effect, groups, reference=np.bincount(groups).argmax()
    )
    assert table["std_error"][1:-1].mean() == pytest.approx(
        contrasts["std_error"].mean(), rel=0.05
    )
    assert (table["note"] != "").tolist() == [True] * 20 + [False]


def test_cluster_with_one_arm_gets_a_note():
    rng = np.random.default_rng(0)
    groups = np.arange(400) % 10
    X, y = rng.normal(size=(400, 1)), rng.normal(size=400)
    effect = average_effect(X, groups % 2, y, groups=groups, propensity=0.5)
    table = subgroup_effects(effect, groups)
    assert table["estimate"].isna().all()
    assert (table["note"] == "too few rows in an arm").all()
    with pytest.raises(ValueError, match="a comparison needs at least 2"):
        subgroup_test(effect, groups)


@pytest.mark.parametrize(
    "simulate", [kinds.simulate_dose_study, kinds.simulate_instrument_study]
)
def test_slopes_differ_along_their_modifier(simulate):
    X, keywords, _ = simulate(2000)
    effect = average_effect(X, **keywords, n_repeats=1)
    assert subgroup_contrasts(effect, X[:, 1] > 0).loc[
        True, "estimate"
    ] == pytest.approx(1.1, abs=0.35)
    assert subgroup_test(effect, X[:, 1] > 0).p_value < 0.001
