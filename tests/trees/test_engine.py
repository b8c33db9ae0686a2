"""Binning, splitting, growing and routing, against brute force."""

from itertools import combinations

import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_ite._trees.binning import MISSING_BIN, Binner
from sklearn_ite._trees.growing import SplitConstraints, draw_rows, grow_trees
from sklearn_ite._trees.histogram import (
    add_row,
    build_binned_table,
    compute_split_statistics,
)
from sklearn_ite._trees.routing import NOT_A_LEAF, route_rows_in_small_tree


def fit_trees(
    X, responses, n_categories, constraints, weights=None, regressor=1.0, n_trees=1
):
    n_rows, n_features = X.shape
    binner = Binner(np.array(n_categories)).fit(X)
    table = build_binned_table(binner, X)
    weights = np.ones(n_rows) if weights is None else weights
    trees, gains = grow_trees(
        table,
        compute_split_statistics(responses, weights, regressor),
        np.arange(n_rows, dtype=np.uint32),
        np.arange(n_rows),
        1.0,
        np.ones(n_features),
        constraints,
        np.arange(n_trees),
    )
    return trees, gains, binner


def compute_gain(left, responses, weights, regressor):
    def compute_explained_squares(rows):
        cross_product = (weights * regressor)[rows] @ responses[rows]
        return np.sum(cross_product**2) / (weights * regressor**2)[rows].sum()

    if left.all() or not left.any():
        return 0.0
    return (
        compute_explained_squares(left)
        + compute_explained_squares(~left)
        - compute_explained_squares(slice(None))
    )


def find_leaf(tree, bins):
    node = tree[0]
    while node["leaf"] == NOT_A_LEAF:
        bin_ = int(bins[node["feature"]])
        right = bin_ > node["threshold"] or int(node["mask"]) >> bin_ & 1
        node = tree[node["left"] + right]
    return node["leaf"]


def make_mixed_columns(rng, n_rows):
    X = np.column_stack(
        [rng.normal(size=n_rows), *rng.integers([3, 90, 7], size=(n_rows, 3)).T]
    )
    X[rng.random(X.shape) < 0.1] = np.nan
    return X, [0, 0, 90, 7]


def test_few_values_get_a_bin_each_and_missing_values_their_own():
    X = np.array([[3.0], [np.nan], [-1.0], [1e300], [3.0]])
    assert_array_equal(Binner(np.array([0])).fit_transform(X).T, [[2, 0, 1, 3, 2]])


def test_quantile_bins_are_invariant_to_monotone_transforms():
    x = np.random.default_rng(0).normal(size=20_000)
    X = np.column_stack([x, np.exp(4 * x)])
    binned = Binner(np.zeros(2, int)).fit_transform(X)
    assert_array_equal(binned[:, 0], binned[:, 1])
    assert (np.diff(binned[np.argsort(x), 0].astype(int)) >= 0).all()
    assert (binned[:, 0] == binned.max()).sum() <= 5  # The tail is resolved.


def test_a_heavily_tied_value_does_not_consume_most_bins():
    rng = np.random.default_rng(0)
    spend = rng.lognormal(size=(50_000, 1)) * (rng.random((50_000, 1)) < 0.03)
    assert len(np.unique(Binner(np.array([0])).fit_transform(spend))) > 200


def test_rare_categories_share_the_last_bin():
    X = np.array([[0.0], [61], [62], [500], [np.nan]])
    binned = Binner(np.array([501])).fit_transform(X)
    assert_array_equal(binned.T, [[1, 62, 63, 63, MISSING_BIN]])


def test_add_row_in_python_is_the_reference_for_the_vector_addition():
    sums, values = np.ones((2, 8), np.float32), np.arange(8, dtype=np.float32)
    add_row(sums, 2, values, 1)
    assert_array_equal(sums, [[1] * 8, [5, 6, 7, 8, 1, 1, 1, 1]])


@pytest.mark.parametrize("seed", range(12))
def test_numeric_split_is_the_best_of_all_thresholds_and_missing_directions(seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(30, size=(200, 3)).astype(float)
    X[rng.random(X.shape) < 0.1] = np.nan
    responses = rng.normal(size=(200, 1 + seed % 2)) + seed % 3 * np.isnan(X[:, :1])
    weights_and_regressor = rng.uniform(0.5, 2, 200), rng.normal(size=200)
    trees, gains, binner = fit_trees(
        X, responses, [0] * 3, SplitConstraints(max_depth=1), *weights_and_regressor
    )
    expected_gain = max(
        compute_gain(
            np.where(np.isnan(x), missing_left, x <= threshold),
            responses,
            *weights_and_regressor,
        )
        for x in X.T
        for threshold in range(-1, 30)
        for missing_left in (False, True)
    )
    left = trees.find_leaves(binner.transform(X))[0] == 0
    assert_allclose(
        [gains.sum(), compute_gain(left, responses, *weights_and_regressor)],
        expected_gain,
        rtol=1e-3,
    )


@pytest.mark.parametrize("seed", range(6))
def test_categorical_split_is_the_best_of_all_subsets(seed):
    rng = np.random.default_rng(seed)
    codes = rng.integers(7, size=400)
    y = rng.normal(size=7)[codes] + 0.1 * rng.normal(size=400)
    X = np.where(codes == 6, np.nan, codes)[:, None]
    weights_and_regressor = rng.uniform(0.5, 2, 400), 1.0
    trees, _, binner = fit_trees(
        X, y, [6], SplitConstraints(max_depth=1), *weights_and_regressor
    )
    expected_gain = max(
        compute_gain(np.isin(codes, subset), y, *weights_and_regressor)
        for size in (1, 2, 3)
        for subset in combinations(range(7), size)
    )
    left = trees.find_leaves(binner.transform(X))[0] == 0
    assert_allclose(
        compute_gain(left, y, *weights_and_regressor), expected_gain, rtol=1e-3
    )


@pytest.mark.parametrize("step", [-2.3, -0.41, 0.07, 1.9])
def test_a_threshold_has_bin_resolution(step):
    X = np.random.default_rng(0).normal(size=(20_000, 1))
    trees, _, binner = fit_trees(
        X, 1.0 * (step < X), [0], SplitConstraints(max_depth=1)
    )
    assert (
        np.mean(trees.find_leaves(binner.transform(X))[0] != (X[:, 0] > step)) < 0.004
    )


def test_a_high_cardinality_noise_column_is_not_selected():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(60, size=1000), rng.integers(2, size=1000)])
    y = 0.35 * X[:, 1] + rng.normal(size=1000)
    trees, *_ = fit_trees(X.astype(float), y, [60, 0], SplitConstraints(max_depth=1))
    assert trees.nodes[0]["feature"] == 1


@pytest.mark.parametrize("n_new", [1, 20, 500])
def test_routing_matches_per_row_traversal(n_new):
    rng = np.random.default_rng(n_new)
    X, n_categories = make_mixed_columns(rng, 1500)
    y = np.nan_to_num(np.sin(X), nan=1).sum(axis=1)
    trees, _, binner = fit_trees(
        X, y, n_categories, SplitConstraints(min_samples_leaf=5), n_trees=2
    )
    binned = binner.transform(make_mixed_columns(rng, n_new)[0])
    expected = np.array(
        [
            [find_leaf(trees.nodes[k:], row) for row in binned]
            for k in trees.node_offsets[:2]
        ]
    )
    assert_array_equal(trees.find_leaves(binned), expected)
    values = rng.normal(size=trees.leaf_offsets[-1])
    sums = values[expected + trees.leaf_offsets[:2, None]].sum(axis=0)
    assert_allclose(trees.sum_leaf_values(binned, values), sums)


@pytest.mark.parametrize("seed", range(5))
def test_leaves_satisfy_the_split_constraints(seed):
    rng = np.random.default_rng(seed)
    X, n_categories = make_mixed_columns(rng, 800)
    weights = rng.exponential(size=800)
    constraints = SplitConstraints(min_samples_leaf=7, min_weight_leaf=9, max_depth=5)
    trees, _, binner = fit_trees(
        X, rng.normal(size=800), n_categories, constraints, weights
    )
    leaves = trees.find_leaves(binner.transform(X))[0]
    assert 4 < leaves.max() + 1 == trees.leaf_offsets[1] <= 2**5
    assert np.bincount(leaves).min() >= 7
    assert np.bincount(leaves, weights).min() >= 9 - 1e-3


def test_rows_are_drawn_by_group():
    rows, groups = np.arange(30_000, dtype=np.uint32), np.arange(30_000) % 10_000
    in_bag_rows, out_of_bag_rows = draw_rows(rows, groups, 0.25, 7)
    assert_array_equal(np.sort(np.r_[in_bag_rows, out_of_bag_rows]), rows)
    assert not np.intersect1d(groups[in_bag_rows], groups[out_of_bag_rows]).size
    assert len(in_bag_rows) / len(rows) == pytest.approx(0.25, abs=0.015)
    overlap = np.intersect1d(in_bag_rows, draw_rows(rows, groups, 0.25, 8)[0])
    assert len(overlap) / len(rows) == pytest.approx(0.25**2, abs=0.01)


def test_a_small_tree_routes_by_column_as_it_does_by_row():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(500, 2)), rng.integers(9, size=500)])
    y = np.sin(3 * X).sum(axis=1)
    X[rng.random(X.shape) < 0.1] = np.nan
    trees, _, binner = fit_trees(X, y, [0, 0, 9], SplitConstraints(max_depth=5))
    assert {0, 1} < set(trees.nodes["mask"])
    binned, nodes = binner.transform(X), np.empty(500, np.uint8)
    njit(route_rows_in_small_tree)(trees.nodes, binned.T.copy(), nodes)
    assert_array_equal(
        trees.nodes["leaf"][nodes], [find_leaf(trees.nodes, bins) for bins in binned]
    )


def test_uniform_bins_are_linear_in_values_or_long_tail_normal_scores():
    z = np.random.default_rng(0).normal(size=5000)
    is_sentinel = np.arange(5000) % 50 == 0
    X = np.column_stack([z, np.exp(z), np.where(is_sentinel, 9999, z)])
    binned = Binner(np.zeros(3, int), 1023).fit(X, uniform=True).transform(X)
    assert np.corrcoef(np.c_[z, binned][~is_sentinel].T)[0].min() > 0.999
    assert binned[is_sentinel, 2].min() > binned[~is_sentinel, 2].max() > 1000
