"""The kernels against brute force, and the chain against exact posteriors."""

from collections import Counter, defaultdict
from itertools import product
from typing import NamedTuple

import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import gammaln

from sklearn_ite._trees.routing import (
    NO_THRESHOLD,
    NODE_DTYPE,
    NOT_A_LEAF,
    TreeEnsemble,
)
from sklearn_ite.forest.bayesian._chain import MarkovChain, restart_high_loss_chains
from sklearn_ite.forest.bayesian._leaves import fit_leaves
from sklearn_ite.forest.bayesian._model import ForestTerm, SumOfForestsModel
from sklearn_ite.forest.bayesian._sampler import (
    draw_truncated_normal,
    update_tree,
)
from sklearn_ite.forest.bayesian._schedule import SamplingSchedule, sample_posterior
from sklearn_ite.forest.bayesian._soft_trees import (
    CATEGORICAL_SPLIT_WIDTH,
    sum_trees_by_draw,
)
from sklearn_ite.forest.bayesian._split_rules import update_concentration
from sklearn_ite.forest.bayesian._vectors import compute_dot_product


def wrap_in_njit(kernel):
    """Return a compiled caller, as a kernel called from Python is interpreted."""
    return njit(lambda *arguments: kernel(*arguments))


(
    update_tree,
    update_concentration,
    draw_truncated_normal,
    fit_leaves,
    compute_dot_product,
) = map(
    wrap_in_njit,
    (
        update_tree,
        update_concentration,
        draw_truncated_normal,
        fit_leaves,
        compute_dot_product,
    ),
)

SPLIT_PROBABILITY, DEPTH_PENALTY = 0.8, 0.5
NOISE_VARIANCE, LEAF_VARIANCE, CONCENTRATION = 1.5, 0.7, 1.3


class Rule(NamedTuple):
    feature: int
    threshold: int
    mask: int
    softness: int
    width: int


def make_model(X, y, n_categories=None, weights=None, n_trees=1, **options):
    n_rows, n_columns = X.shape
    term = ForestTerm(
        n_trees,
        np.arange(1.0, n_columns + 1),
        split_probability=SPLIT_PROBABILITY,
        depth_penalty=DEPTH_PENALTY,
    )
    return SumOfForestsModel(
        X,
        np.zeros(n_columns, int) if n_categories is None else np.array(n_categories),
        np.zeros(n_rows, int),
        y,
        np.ones(n_rows) if weights is None else weights,
        [term],
        **{"probit": False, "smooth": True, "sparse": True, **options},
    )


def start_chain(model):
    chain = MarkovChain(model, np.random.default_rng(0))
    chain.load_rows(np.arange(len(model.y)))
    return chain


def compute_right_membership(rule, binned):
    bins = binned[:, rule.feature].astype(int)
    in_mask = np.array([rule.mask >> bin_ & 1 for bin_ in bins.tolist()])
    if rule.width == CATEGORICAL_SPLIT_WIDTH:
        return in_mask
    ramp = np.clip(0.5 + (bins - rule.threshold - 0.5) / rule.width, 0, 1)
    return np.where(bins == 0, in_mask, 3 * ramp**2 - 2 * ramp**3)


def to_nested_tree(nodes, node_index=0):
    """A leaf is None, and a split is (rule, left, right)."""
    node = nodes[node_index]
    if node["leaf"] != NOT_A_LEAF:
        return None
    rule = Rule(*(int(node[name]) for name in Rule._fields))
    return (
        rule,
        to_nested_tree(nodes, node["left"]),
        to_nested_tree(nodes, node["left"] + 1),
    )


def compute_leaf_memberships(tree, binned):
    if tree is None:
        return np.ones((1, len(binned)))
    rule, left, right = tree
    membership = compute_right_membership(rule, binned)
    return np.vstack(
        [
            (1 - membership) * compute_leaf_memberships(left, binned),
            membership * compute_leaf_memberships(right, binned),
        ]
    )


def list_leaf_indices(nodes, node_index=0):
    """In the order of `compute_leaf_memberships`."""
    left, leaf = nodes[node_index]["left"], nodes[node_index]["leaf"]
    if leaf != NOT_A_LEAF:
        return [leaf]
    return list_leaf_indices(nodes, left) + list_leaf_indices(nodes, left + 1)


def predict_tree(nodes, binned, node_index=0):
    node = nodes[node_index]
    if node["leaf"] != NOT_A_LEAF:
        return np.full(len(binned), node["value"], float)
    membership = compute_right_membership(to_nested_tree(nodes, node_index)[0], binned)
    left, right = (predict_tree(nodes, binned, node["left"] + side) for side in (0, 1))
    return (1 - membership) * left + membership * right


def list_rules(tree):
    return [] if tree is None else [tree[0], *list_rules(tree[1]), *list_rules(tree[2])]


def enumerate_rules(prior):
    """Map every rule to its probability given its column and softness."""
    rules = {}
    for feature, column in enumerate(prior.columns):
        n_bins = int(column["n_bins"])
        if column["is_categorical"]:
            probability = (2 * n_bins) ** -0.5
            split_probabilities = {
                (NO_THRESHOLD, mask): probability ** mask.bit_count()
                * (1 - probability) ** (n_bins - mask.bit_count())
                for mask in range(2**n_bins)
            }
        else:
            pairs = list(product(range(column["lowest_threshold"], n_bins - 1), (0, 1)))
            split_probabilities = dict.fromkeys(pairs, 1 / len(pairs))
        for split, (softness, width) in product(
            split_probabilities, enumerate(prior.relative_widths)
        ):
            bin_width = (
                CATEGORICAL_SPLIT_WIDTH
                if column["is_categorical"]
                else 1 + width * (n_bins - 3)
            )
            rule = Rule(feature, *split, softness, int(bin_width))
            rules[rule] = split_probabilities[split]
    return rules


def enumerate_trees(rules, n_leaves, depth=0):
    """Yield trees with their prior probability, excluding the Dirichlet terms."""
    split_probability = SPLIT_PROBABILITY / (1 + depth) ** DEPTH_PENALTY
    if n_leaves == 1:
        yield None, 1 - split_probability
    for n_left in range(1, n_leaves):
        subtrees = (
            enumerate_trees(rules, n, depth + 1) for n in (n_left, n_leaves - n_left)
        )
        for rule, (left, p_left), (right, p_right) in product(rules, *subtrees):
            yield (
                (rule, left, right),
                split_probability * rules[rule] * p_left * p_right,
            )


def compute_dirichlet_probability(tree, prior):
    probability, counts = 1.0, Counter()
    for n_drawn, rule in enumerate(list_rules(tree)):
        column, pair = rule.feature, (rule.feature, rule.softness)
        pseudo_count = CONCENTRATION * prior.columns["weight"][column]
        probability *= (counts[column] + pseudo_count) / (n_drawn + CONCENTRATION)
        probability *= counts[pair] + prior.softness_prior[rule.softness]
        probability /= counts[column] + prior.softness_prior.sum()
        counts.update([column, pair])
    return probability


def iterate_summaries(tree):
    rules = list_rules(tree)
    yield "splits", len(rules)
    yield "columns", len({rule.feature for rule in rules})
    yield "softnesses", len({rule.softness for rule in rules})
    if tree is not None:
        yield "split children", tree[1] is not None, tree[2] is not None
        yield "root threshold", tree[0].feature, tree[0].threshold
        yield "root mask", tree[0].feature, tree[0].mask
        yield "root softness", tree[0].softness


def compute_exact_posterior(model, prior, max_leaves, min_weight):
    """Return the probability of every summary, and the mean and variance of the fit."""
    binned, y, weights = model.binned, model.y, model.weights
    probabilities, moments, evidence = defaultdict(float), 0.0, 0.0
    for n_leaves in range(1, max_leaves + 1):
        for tree, mass in enumerate_trees(enumerate_rules(prior), n_leaves):
            memberships = compute_leaf_memberships(tree, binned)
            if np.min(memberships**2 @ weights) < min_weight:
                continue
            signal = LEAF_VARIANCE * memberships.T @ memberships
            precision = np.linalg.inv(signal + np.diag(NOISE_VARIANCE / weights))
            mass *= np.sqrt(np.linalg.det(precision) * np.exp(-y @ precision @ y))
            mass *= compute_dirichlet_probability(tree, prior)
            mean = signal @ precision @ y
            variance = np.diag(signal - signal @ precision @ signal)
            moments = moments + mass * np.array([mean, variance + mean**2])
            evidence += mass
            for summary in iterate_summaries(tree):
                probabilities[summary] += mass
    mean, second_moment = moments / evidence
    return (
        {k: v / evidence for k, v in probabilities.items()},
        mean,
        second_moment - mean**2,
    )


@njit
def update_repeatedly(forest, residual, rng):
    for _ in range(50):
        update_tree(forest, 1, residual, NOISE_VARIANCE, rng)


@pytest.mark.parametrize(
    ("columns", "n_categories", "smooth", "max_leaves", "min_weight"),
    [
        ([[0, 0, 1, 1, 0, 0, 1, 1], [0, 1, 0, 1, 0, 1, 0, 1]], [0, 0], False, 4, 0.0),
        ([[0, 1, 2, 3, np.nan, 0, 2, np.nan]], [0], True, 3, 0.5),
        (
            [[0, 1, 2, 0, 1, 2, 0, np.nan], [0, 1, 2, 2, 0, 0, 1, 1]],
            [3, 0],
            False,
            3,
            0.0,
        ),
    ],
    ids=["shapes", "soft and missing", "categories"],
)
def test_chain_matches_the_enumerated_posterior(
    columns, n_categories, smooth, max_leaves, min_weight
):
    y = np.array([-2.0, 0.3, 1.0, 3.0, -1.0, 0.0, 0.5, 2.5])
    weights = np.array([1.0, 2, 1, 3, 1, 1, 2, 1])
    model = make_model(
        np.array(columns, float).T, y, n_categories, weights, smooth=smooth
    )
    chain = start_chain(model)
    (forest,), response = chain.forests, chain.response
    prior = forest.rule_prior
    if smooth:  # Two widths keep the list of trees short.
        prior = prior._replace(
            relative_widths=np.array([0.0, 2.0]), softness_prior=np.array([0.3, 0.9])
        )
    forest = forest._replace(
        rule_prior=prior,
        min_leaf_weight=min_weight,
        proposal=forest.proposal[: 2 * max_leaves - 1],
    )
    forest.leaf_variances[1], prior.concentration[0] = LEAF_VARIANCE, CONCENTRATION

    rng, n_draws = np.random.default_rng(0), 12_000
    summary_counts, residuals = Counter(), []
    for _ in range(n_draws):
        update_repeatedly(forest, response.residual, rng)
        summary_counts.update(iterate_summaries(to_nested_tree(forest.trees[1])))
        residuals.append(response.residual[: len(y)].copy())
    fits = model.y - np.array(residuals) / np.sqrt(model.weights)

    probabilities, mean, variance = compute_exact_posterior(
        model, prior, max_leaves, min_weight
    )
    assert set(summary_counts) <= set(probabilities)
    frequencies = [summary_counts[summary] / n_draws for summary in probabilities]
    assert_allclose(frequencies, list(probabilities.values()), atol=0.015)
    assert_allclose(fits.mean(axis=0), mean, atol=0.025)
    assert_allclose(fits.var(axis=0), variance, rtol=0.06)


def test_concentration_follows_its_posterior():
    model = make_model(np.eye(6), np.arange(6.0))
    prior = start_chain(model).forests[0].rule_prior
    counts = np.array([9, 0, 0, 4, 0, 1])
    prior.column_counts[:] = [*counts, counts.sum()]
    rng, draws = np.random.default_rng(0), []
    for _ in range(20_000):
        update_concentration(prior, rng)
        draws.append(prior.concentration[0] / (prior.concentration[0] + 6))

    grid = np.linspace(0, 1, 2001)[1:-1]
    concentration = 6 * grid / (1 - grid)
    pseudo_counts = concentration[:, None] * prior.columns["weight"]
    log_likelihood = (gammaln(pseudo_counts + counts) - gammaln(pseudo_counts)).sum(
        axis=1
    )
    log_likelihood += gammaln(concentration) - gammaln(concentration + counts.sum())
    density = np.exp(log_likelihood) * stats.beta(0.5, 1).pdf(grid)
    assert np.mean(draws) == pytest.approx(np.average(grid, weights=density), abs=0.01)


def test_without_data_the_leaf_variances_follow_their_prior():
    model = make_model(np.eye(2), np.arange(2.0), n_trees=2)
    model.weights[:] = 0
    chain, draws = start_chain(model), []
    forests = chain.forests
    for _ in range(4000):
        chain.run_gibbs_sweeps(100)
        draws.append(forests[0].leaf_variances[1])
    prior = stats.f(0.5, 2, scale=forests[0].expected_scale)
    assert stats.kstest(draws, prior.cdf).statistic < 0.05


def test_noise_variance_sets_the_posterior_std_of_the_mean():
    y = np.random.default_rng(0).normal(size=200)
    model = make_model(np.zeros((200, 1)), y)
    posterior, _ = sample_posterior(
        model, SamplingSchedule(1, 9, 4000, 1), np.random.RandomState(0)
    )
    draws = posterior.predict_draws(np.zeros((1, 1)))
    assert draws.mean() == pytest.approx(y.mean(), abs=0.005)
    assert draws.std() == pytest.approx(stats.sem(y), rel=0.05)


def test_probit_intercept_matches_quadrature():
    y = np.repeat([1.0, 0.0], [3, 17])
    model = make_model(np.zeros((20, 1)), y, probit=True)
    posterior, _ = sample_posterior(
        model, SamplingSchedule(1, 50, 4000, 5), np.random.RandomState(0)
    )
    draws = posterior.predict_draws(np.zeros((1, 1)))

    grid = np.linspace(-5, 5, 2001)
    risk = stats.norm.cdf(model.offset + grid)
    density = stats.norm.pdf(grid) * risk**3 * (1 - risk) ** 17
    mean = np.average(risk, weights=density)
    variance = np.average((risk - mean) ** 2, weights=density)
    assert draws.mean() == pytest.approx(mean, abs=0.005)
    assert draws.var() == pytest.approx(variance, rel=0.1)


@pytest.mark.parametrize("lower_bound", [-3.0, -0.2, 0.0, 1.0, 12.0])
def test_truncated_normal(lower_bound):
    rng = np.random.default_rng(0)
    draws = [draw_truncated_normal(lower_bound, rng) for _ in range(3000)]
    assert stats.kstest(draws, stats.truncnorm(lower_bound, np.inf).cdf).pvalue > 0.01


def test_jitter_bounds_the_precision_of_collinear_leaves():
    weight = 4000.0
    sums = np.zeros((2, 3))
    sums[0, 0], sums[1, 0], sums[1, 1] = weight, weight * (1 + 1e-4), weight
    factor = np.zeros((2, 3))
    fit_leaves(sums, 2, 0.01, 1e9, factor)
    assert (
        factor[1, 1] > 1
    )  # With only the prior precision, a draw would be near 30,000.


def test_chain_predicts_its_holdout_fold_out_of_sample():
    X, fold = np.arange(400.0)[:, None], np.arange(400) // 100
    y = 5.0 * (fold == 1) + np.random.default_rng(0).normal(0, 0.1, 400)
    model, rng = make_model(X, y, n_trees=10), np.random.RandomState(0)
    posterior, chain_posteriors = sample_posterior(
        model, SamplingSchedule(4, 1000, 20, 5), rng, fold
    )
    means = [
        draws.predict_draws(X[fold == 1]).mean()
        for draws in (posterior, *chain_posteriors)
    ]
    assert_allclose(means, [5, 5, 0, 5, 5], atol=0.7)


def test_dot_product_is_accurate_on_long_vectors():
    vector = np.full(1_000_003, 0.1, np.float32)
    assert compute_dot_product(vector, vector) == pytest.approx(
        len(vector) * 0.01, rel=1e-6
    )


@pytest.fixture
def mixed_data():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(1100, 2)), rng.integers(5, size=1100)])
    y = np.sin(2 * X[:, 0]) * X[:, 1] + (X[:, 2] == 3) + rng.normal(0, 0.3, 1100)
    X[rng.random(X.shape) < 0.1] = np.nan
    return X, y, [0, 0, 5]


@pytest.mark.parametrize("n_copies", [1, 9], ids=["one block", "three blocks"])
def test_residual_and_sums_are_consistent_with_the_trees(mixed_data, n_copies):
    X, y, n_categories = mixed_data
    model = make_model(
        np.tile(X, (n_copies, 1)), np.tile(y, n_copies), n_categories, n_trees=10
    )
    chain = MarkovChain(model, np.random.default_rng(0))
    for rows in np.arange(300), np.arange(len(model.y)):
        chain.load_rows(rows)
        chain.run_gibbs_sweeps(150)
    (forest,) = chain.forests
    response = chain.response
    binned = model.binned[chain.rows]
    fit = sum(predict_tree(nodes, binned) for nodes in forest.trees)
    assert_allclose(
        response.residual, response.sqrt_weights * (response.y - fit), atol=1e-4
    )
    for nodes, sums in zip(forest.trees, forest.leaf_sums, strict=False):
        memberships = (
            compute_leaf_memberships(to_nested_tree(nodes), binned)
            * response.sqrt_weights
        )
        leaves = list_leaf_indices(nodes)
        stored = np.tril(sums[: len(leaves), : len(leaves)])
        stored += np.tril(stored, -1).T
        assert_allclose(
            stored[np.ix_(leaves, leaves)], memberships @ memberships.T, 1e-4, 1e-3
        )
    expected = np.zeros_like(forest.rule_prior.softness_counts)
    for nodes in forest.trees:
        for rule in list_rules(to_nested_tree(nodes)):
            expected[rule.feature, rule.softness] += 1
    assert_allclose(forest.rule_prior.softness_counts, expected)
    assert_allclose(
        forest.rule_prior.column_counts, [*expected.sum(axis=1), expected.sum()]
    )


def draw_trees(data, smooth):
    model = make_model(*data, n_trees=5, smooth=smooth)
    posterior, _ = sample_posterior(
        model, SamplingSchedule(2, 50, 2, 3), np.random.RandomState(0)
    )
    return posterior.forests[0], model.binned


def test_prediction_matches_recursion(mixed_data):
    trees, binned = draw_trees(mixed_data, smooth=True)
    tree_predictions = [
        predict_tree(trees.nodes[start:], binned) for start in trees.node_offsets[:-1]
    ]
    expected = np.reshape(tree_predictions, (4, -1, len(binned))).sum(axis=1)
    assert_allclose(sum_trees_by_draw(trees, 4, binned), expected, atol=1e-5)


def test_hard_trees_agree_with_the_forest_engine(mixed_data):
    X, y, n_categories = mixed_data
    trees, binned = draw_trees((X.round(), y, n_categories), smooth=False)
    hard_trees = TreeEnsemble(
        trees.nodes[list(NODE_DTYPE.names)].astype(NODE_DTYPE), trees.node_offsets
    )
    values = trees.nodes["value"][trees.nodes["leaf"] != NOT_A_LEAF]
    expected = hard_trees.sum_leaf_values(binned.astype(np.uint8), values)
    assert_allclose(sum_trees_by_draw(trees, 1, binned)[0], expected, atol=1e-5)


def test_high_loss_chain_restarts_from_the_best_chain():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 3))
    y, ones = np.sign(X[:, 0]) + 0.5 * rng.normal(size=4000), np.ones(4000)
    options = {"probit": False, "smooth": True, "sparse": True}
    model = SumOfForestsModel(
        X,
        np.zeros(3, int),
        np.zeros(4000, int),
        y,
        ones,
        [ForestTerm(5, ones[:3])],
        **options,
    )
    chains = [MarkovChain(model, generator) for generator in rng.spawn(3)]
    rows = np.arange(4000)
    chains[0].load_rows(rows)
    chains[0].run_gibbs_sweeps(300)
    chains[1].copy_state_from(chains[0])
    chains[1].load_rows(rows)
    chains[1].run_gibbs_sweeps(2)
    initial_losses = [chain.compute_losses(rows).mean() for chain in chains]
    restart_high_loss_chains(chains)
    chains[2].load_rows(rows)
    assert [chain.compute_losses(rows).mean() for chain in chains] == [
        *initial_losses[:2],
        min(initial_losses),
    ]
    chains[2].run_gibbs_sweeps(5)
    assert [
        chain.compute_losses(rows).mean() for chain in chains[:2]
    ] == initial_losses[:2]
    assert min(initial_losses) < initial_losses[2] / 3
