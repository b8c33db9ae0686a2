import pickle
import re
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV

from sklearn_ite import Target
from sklearn_ite.inference import hold_out
from sklearn_ite.metrics import policy_risk_scorer
from sklearn_ite.model_selection import TreatmentKFold
from sklearn_ite.policy import PolicyTree, policy_value
from sklearn_ite.policy._rules import _compute_thresholds
from sklearn_ite.policy._search import TreeSearch
from sklearn_ite.policy._tree import _route_rows


def iterate_splits(X, n_categories):
    for values, category_count in zip(X.T, n_categories, strict=True):
        if category_count:
            subsets = (
                subset
                for size in range(category_count)
                for subset in combinations(range(category_count), size)
            )
            masks = [np.isin(values, subset) for subset in subsets]
        else:
            masks = [
                values < threshold for threshold in np.unique(values[~np.isnan(values)])
            ]
        yield from masks
        yield from (mask | np.isnan(values) for mask in masks)


def compute_max_reward(splits, rewards, rows, depth, min_rows):
    max_reward = max(*rewards[rows].sum(axis=0), 0)
    for split in splits if depth else []:
        child_masks = rows & split, rows & ~split
        if min(child_mask.sum() for child_mask in child_masks) >= min_rows:
            child_rewards = (
                compute_max_reward(splits, rewards, child_mask, depth - 1, min_rows)
                for child_mask in child_masks
            )
            max_reward = max(max_reward, sum(child_rewards))
    return max_reward


@pytest.mark.parametrize("min_rows", [1, 9])
@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize(("seed", "k"), [(0, 1), (1, 1), (2, 1), (3, 2), (4, 4)])
def test_the_search_matches_brute_force(seed, k, depth, min_rows):
    rng = np.random.default_rng(seed)
    X = np.c_[rng.integers(0, 7, (60, 2)) * 1.37, rng.integers(0, 4, 60)]
    X[:, 1:][rng.random((60, 2)) < 0.15] = np.nan
    n_categories, rewards = np.array([0, 0, 4]), rng.normal(size=(60, k))
    root = TreeSearch(X, dict(enumerate(n_categories)), rewards, min_rows).grow_tree(
        np.arange(60), depth
    )
    leaves = list(_route_rows(root, X))
    splits = list(iterate_splits(X, n_categories))
    expected = compute_max_reward(splits, rewards, np.ones(60, bool), depth, min_rows)
    assert sum(
        rewards[rows, leaf.arm - 1].sum() for leaf, rows in leaves if leaf.arm
    ) == pytest.approx(expected)
    assert min(rows.sum() for _, rows in leaves) >= min_rows


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-9, 0), (1, 1e9), (50, -400)])
def test_thresholds_give_equal_bins_at_any_scale(scale, shift):
    values = shift + scale * np.random.default_rng(0).lognormal(size=3200)
    sizes = np.bincount(np.searchsorted(_compute_thresholds(values), values))
    assert len(sizes) == 32
    assert 30 < sizes.min() < sizes.max() < 200


def simulate_trial(X, ite):
    rng = np.random.default_rng(1)
    t = rng.binomial(1, 0.5, len(X))
    return Target(
        t, t * np.asarray(ite) + 0.2 * rng.normal(size=len(X)), propensity=0.5
    )


@pytest.fixture(scope="module")
def X():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "age_$": pd.Series(rng.integers(20, 45, 1200)).mask(rng.random(1200) < 0.2),
            "Region": rng.choice(
                ["North", "South East", "West"], 1200, p=[0.5, 0.3, 0.2]
            ),
            "member": rng.random(1200) < 0.5,
            "joined": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(0, 9, 1200), "D"),
            "shop": rng.choice([*"abcdefghij"], 1200),
            "price": rng.choice([0.5, 3.0], 1200),
        }
    )


def list_rule_lines(tree):
    return [line.split(" (effect")[0] for line in tree.export_text().splitlines()]


def test_rules_print_raw_labels(X):
    has_benefit = ~(X["age_$"] > 30) & (X["Region"] != "South East")
    tree = PolicyTree(random_state=0).fit(X, simulate_trial(X, 2 * has_benefit - 1))
    assert list_rule_lines(tree) == [
        "if age_$ <= 30 or missing:",
        "    if Region is 'South East':",
        "        do not treat",
        "    else:",
        "        treat",
        "else:",
        "    do not treat",
    ]
    assert (pickle.loads(pickle.dumps(tree)).predict_treatment(X) == has_benefit).all()
    assert np.abs(tree.predict(X) - (2 * has_benefit - 1)).max() < 0.1
    assert tree.predict_treatment(X.assign(Region=" south east")).sum() == 0
    assert (tree.predict_treatment(X.assign(Region="Mars")) == ~(X["age_$"] > 30)).all()


@pytest.mark.parametrize(
    ("query", "rule"),
    [
        ("member", "if member is False:"),
        ("joined > '2020-01-04'", "if joined <= 2020-01-04:"),
        ("`age_$`.isna()", "if age_$ is missing:"),
        ("shop == 'c'", "if shop is 'c':"),
    ],
)
def test_one_split_is_not_padded_to_max_depth(X, query, rule):
    tree = PolicyTree(3, random_state=0).fit(
        X, simulate_trial(X, 2 * X.eval(query) - 1)
    )
    assert list_rule_lines(tree)[0] == rule
    assert len(tree.leaf_effects_) == 2


def test_string_dates_are_split_at_a_whole_day():
    days = pd.date_range("2021-01-01", periods=640)
    X = pd.DataFrame({"day": days.strftime("%Y-%m-%d")})
    tree = PolicyTree(1, random_state=0).fit(
        X, simulate_trial(X, 2 * (days.year == 2021) - 1)
    )
    assert re.fullmatch(r"if day <= (2021-12|2022-01)-\d\d:", list_rule_lines(tree)[0])


def test_an_interaction_without_main_effects_is_found(X):
    has_benefit = X["member"] ^ (X["Region"] == "North")
    tree = PolicyTree(greater_is_better=False, random_state=0)
    assert (
        tree.fit(X, simulate_trial(X, 1 - 2 * has_benefit)).predict_treatment(X)
        == has_benefit
    ).all()


def test_many_categories_are_grouped_within_each_branch(X):
    has_benefit = np.where(X["member"], X["shop"].isin([*"ab"]), X["shop"] > "b")
    tree = PolicyTree(random_state=0).fit(X, simulate_trial(X, 2 * has_benefit - 1))
    assert (tree.predict_treatment(X) == has_benefit).all()


def test_a_cost_column_applies_to_the_tree_and_its_value(X):
    target = simulate_trial(X, np.full(1200, 1.5))
    assert list_rule_lines(PolicyTree(cost=1).fit(X, target)) == ["treat"]
    held_out = hold_out(PolicyTree(cost="price"), X, target)
    assert list_rule_lines(held_out.estimator)[:2] == ["if price <= 0.5:", "    treat"]
    value = policy_value(held_out)
    assert value.share_treated == pytest.approx(np.mean(held_out.X["price"] < 1))
    assert value.gain_over_nobody.estimate == pytest.approx(
        value.share_treated, abs=0.05
    )


def test_weights_determine_the_decision_for_identical_rows():
    X, is_first_group = np.zeros((400, 1)), np.arange(400) < 100
    target = simulate_trial(X, 2 * is_first_group - 1)
    assert not PolicyTree().fit(X, target).predict_treatment(X).any()
    weighted = PolicyTree().fit(X, target, sample_weight=1 + 9 * is_first_group)
    assert weighted.predict_treatment(X).all()


def test_grid_search_selects_max_depth(X):
    target = simulate_trial(X, 2 * (X["member"] ^ (X["price"] > 1)) - 1)
    search = GridSearchCV(
        PolicyTree(),
        {"max_depth": [1, 2]},
        scoring=policy_risk_scorer,
        cv=TreatmentKFold(2),
    )
    held_out = hold_out(search, X, target)
    assert held_out.estimator.best_params_ == {"max_depth": 2}
    assert policy_value(held_out).gain_over_random.interval[0] > 0.4


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"max_depth": 0}, "max_depth"),
        ({"min_samples_leaf": 0.7}, "min_samples_leaf"),
        ({"cost": np.ones(1200)}, "name of a column"),
        ({"cost": "shop"}, "not a numeric column"),
        ({"cost": -1}, "must not be negative"),
    ],
)
def test_invalid_parameters_name_their_cause(X, parameters, message):
    with pytest.raises((ValueError, TypeError), match=message):
        PolicyTree(**parameters).fit(X, simulate_trial(X, 1))


def test_too_many_columns_raise():
    X = np.random.default_rng(0).normal(size=(20, 301))
    with pytest.raises(ValueError, match="limit of 300"):
        PolicyTree().fit(X, simulate_trial(X, 1))


def test_a_deep_tree_on_many_columns_finds_the_relevant_ones():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 100))
    expected = (X[:, 70] > 0) & (X[:, 85] > -0.5) & (X[:, 99] > -1)
    search = TreeSearch(X, dict.fromkeys(range(100), 0), expected[:, None] - 0.5, 20)
    leaves = _route_rows(search.grow_tree(np.arange(1000), 3), X)
    assert np.mean(sum(leaf.arm * rows for leaf, rows in leaves) == expected) > 0.97
