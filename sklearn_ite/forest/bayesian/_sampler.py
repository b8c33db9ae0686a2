"""Gibbs sweeps over sums of forests, by Bayesian backfitting.

Scaling every row by the square root of its weight gives an unweighted regression.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba.typed import List
from numpy.random import Generator

from ..._trees.compiling import entry_kernel, inlined_kernel
from ..._typing import Array
from ._leaves import (
    accumulate_leaf_sums,
    draw_leaf_values,
    fit_leaves,
    initialize_leaf_sums,
)
from ._proposals import propose_tree
from ._random_intercepts import (
    RandomIntercepts,
    add_intercepts,
    draw_intercept_offset,
    draw_intercepts,
)
from ._soft_trees import (
    IDENTITY_SLOTS,
    MAX_NODES,
    add_tree_prediction,
    assign_slots,
    propagate_memberships,
)
from ._split_rules import RulePrior, update_concentration, update_tree_rule_counts
from ._vectors import (
    BLOCK_ROW_COUNT,
    add_scaled_vector,
    allocating_kernel,
    compute_dot_product,
    copy_array,
    kernel,
)

# The scaled inverse chi-square prior on the noise variance.
_NOISE_DEGREES_OF_FREEDOM, _NOISE_PRIOR_SCALE = 2.0, 0.01
# A tree's leaf variance is a scaled inverse chi-square, so that a few trees can be
# large. Its scale is a scaled chi-square for the whole forest, which can approach 0.
_TREE_DEGREES_OF_FREEDOM, _SCALE_DEGREES_OF_FREEDOM = 2.0, 0.5
# The tree that never splits, and whose variance is fixed.
_INTERCEPT_TREE_INDEX = 0
# With less noise, as with duplicate rows, the random intercepts would prevent mixing.
_MIN_NOISE_TO_GROUP_VARIANCE = 0.25


class ForestState(NamedTuple):
    """One chain's state of one forest."""

    first_row: int  # The forest applies to a contiguous range of rows.
    columns: Array  # Their bins, as (n_columns, n_rows).
    regressor: Array  # The forest's multiplier in each row, times its sqrt weight.
    trees: Array  # (n_trees, MAX_NODES) of SOFT_NODE_DTYPE.
    node_counts: Array  # The nodes in use in each tree.
    leaf_sums: Array  # Each tree's, then the proposal's: see the `_leaves` module.
    leaf_variances: Array  # One for each tree.
    expected_scale: float  # The prior mean of their common scale.
    split_odds: Array  # By depth, the prior odds of two leaves against one.
    min_leaf_weight: float  # A tree with a lower leaf weight has prior probability 0.
    rule_prior: RulePrior
    sparse: bool  # Whether the concentration of the rules is learned.
    # Scratch buffers.
    proposal: Array
    slots: Array  # The proposal's.
    memberships: Array  # (2 * MAX_NODES, BLOCK_ROW_COUNT)
    cholesky_factors: Array  # The tree's and the proposal's.


class ResponseState(NamedTuple):
    """One chain's state of the response and its residual."""

    y: Array  # Standardised, or 0/1 under a probit link.
    probit: bool
    offset: float  # Added to the forests under a probit link.
    sqrt_weights: Array
    total_weight: float
    latent: Array  # The probit's latent normal variables.
    residual: Array
    random_intercepts: RandomIntercepts


def to_typed_list(forests: Sequence[ForestState]) -> List:
    """Return a typed list, so that `run_sweeps` compiles once for any forest count."""
    typed_list = _create_typed_list(forests[0])
    for forest in forests[1:]:
        _append_forest(typed_list, forest)
    return typed_list


# From Python, a typed list would compile its own methods in every process.
@entry_kernel()
def _create_typed_list(forest: ForestState) -> List:
    typed_list = List()
    typed_list.append(forest)
    return typed_list


@entry_kernel()
def _append_forest(typed_list: List, forest: ForestState) -> None:
    typed_list.append(forest)


@entry_kernel()
def run_sweeps(
    forests: List, response: ResponseState, n_sweeps: int, rng: Generator
) -> None:
    """Update every parameter once per sweep, for `n_sweeps` sweeps."""
    for _ in range(n_sweeps):
        noise_variance = 1.0
        if response.probit:
            _draw_latent_variables(response, rng)
        else:
            noise_variance = _draw_noise_variance(response, rng)
        if len(response.random_intercepts.intercepts):
            if not response.probit:
                min_variance = (
                    _MIN_NOISE_TO_GROUP_VARIANCE
                    * response.random_intercepts.variance[0]
                )
                noise_variance = max(noise_variance, min_variance)
            _update_random_intercepts(forests, response, noise_variance, rng)
        for forest in forests:
            rows = slice(forest.first_row, forest.first_row + forest.columns.shape[1])
            _update_forest(forest, response.residual[rows], noise_variance, rng)


@allocating_kernel
def _update_random_intercepts(
    forests: List,
    response: ResponseState,
    noise_variance: float,
    rng: Generator,
) -> None:
    residual = response.residual
    sqrt_weights = response.sqrt_weights
    groups = response.random_intercepts
    add_intercepts(residual, 1.0, sqrt_weights, groups)
    for forest in forests:
        leaf = forest.trees[_INTERCEPT_TREE_INDEX, 0]
        regressor = forest.regressor
        first_row = forest.first_row
        shift = draw_intercept_offset(
            regressor,
            first_row,
            leaf["value"],
            residual,
            sqrt_weights,
            noise_variance,
            groups,
            rng,
        )
        leaf["value"] += shift
        add_scaled_vector(
            residual[first_row : first_row + len(regressor)], -shift, regressor
        )
    draw_intercepts(residual, sqrt_weights, noise_variance, groups, rng)
    add_intercepts(residual, -1.0, sqrt_weights, groups)


@inlined_kernel
def _update_forest(
    forest: ForestState, residual: Array, noise_variance: float, rng: Generator
) -> None:
    variances = forest.leaf_variances
    scale = _draw_common_scale(variances[1:], forest.expected_scale, rng)
    for tree_index in range(len(forest.trees)):
        sum_of_squares = update_tree(forest, tree_index, residual, noise_variance, rng)
        if tree_index != _INTERCEPT_TREE_INDEX:
            n_leaves = (forest.node_counts[tree_index] + 1) // 2
            sum_of_squares += _TREE_DEGREES_OF_FREEDOM * scale
            variances[tree_index] = sum_of_squares / rng.chisquare(
                _TREE_DEGREES_OF_FREEDOM + n_leaves
            )
    if forest.sparse:
        update_concentration(forest.rule_prior, rng)


@kernel
def update_tree(
    forest: ForestState,
    tree_index: int,
    residual: Array,
    noise_variance: float,
    rng: Generator,
) -> float:
    """Take a Metropolis-within-Gibbs step; return the leaves' sum of squares."""
    nodes, leaf_variance = forest.trees[tree_index], forest.leaf_variances[tree_index]
    tree = nodes[: forest.node_counts[tree_index]]
    cholesky_factors = forest.cholesky_factors
    n_proposed_nodes, ratio = 0, 0.0
    if tree_index != _INTERCEPT_TREE_INDEX:
        copy_array(tree, forest.proposal)
        n_proposed_nodes, ratio = propose_tree(
            forest.proposal, len(tree), forest.split_odds, forest.rule_prior, rng
        )
    proposal = forest.proposal[: n_proposed_nodes if ratio > 0 else 0]
    sums, proposed_sums = forest.leaf_sums[tree_index], forest.leaf_sums[-1]
    _remove_tree_from_fit(forest, tree, sums, proposal, residual)
    log_likelihood, _ = fit_leaves(
        sums, (len(tree) + 1) // 2, noise_variance, leaf_variance, cholesky_factors[0]
    )
    proposed_log_likelihood, min_weight = fit_leaves(
        proposed_sums,
        (len(proposal) + 1) // 2,
        noise_variance,
        leaf_variance,
        cholesky_factors[1],
    )
    is_allowed = n_proposed_nodes == 1 or min_weight >= forest.min_leaf_weight
    if not (
        is_allowed
        and rng.random() < ratio * np.exp(proposed_log_likelihood - log_likelihood)
    ):
        sum_of_squares = draw_leaf_values(tree, cholesky_factors[0], rng)
        _restore_tree_to_fit(forest, tree, IDENTITY_SLOTS, residual)
        return sum_of_squares

    sum_of_squares = draw_leaf_values(proposal, cholesky_factors[1], rng)
    _restore_tree_to_fit(forest, proposal, forest.slots, residual)
    update_tree_rule_counts(tree, -1, forest.rule_prior)
    update_tree_rule_counts(proposal, +1, forest.rule_prior)
    initialize_leaf_sums(proposal, IDENTITY_SLOTS, proposal, proposed_sums, sums)
    copy_array(proposal, nodes)
    forest.node_counts[tree_index] = n_proposed_nodes
    return sum_of_squares


@kernel
def _remove_tree_from_fit(
    forest: ForestState, tree: Array, sums: Array, proposal: Array, residual: Array
) -> None:
    """Add `tree` back to `residual`, and accumulate its leaf sums and `proposal`'s."""
    slots = forest.slots
    memberships = forest.memberships
    proposed_sums = forest.leaf_sums[-1]
    assign_slots(proposal, tree, slots)
    initialize_leaf_sums(tree, IDENTITY_SLOTS, tree, sums, sums)
    initialize_leaf_sums(proposal, slots, tree, sums, proposed_sums)
    for start in range(0, len(residual), BLOCK_ROW_COUNT):
        rows = _propagate_block_memberships(forest, tree, IDENTITY_SLOTS, start)
        add_tree_prediction(residual[rows], 1.0, tree, IDENTITY_SLOTS, memberships)
        accumulate_leaf_sums(
            tree, IDENTITY_SLOTS, tree, memberships, residual[rows], sums
        )
        propagate_memberships(
            proposal, slots, MAX_NODES, forest.columns, rows, memberships
        )
        accumulate_leaf_sums(
            proposal, slots, tree, memberships, residual[rows], proposed_sums
        )


@kernel
def _restore_tree_to_fit(
    forest: ForestState, tree: Array, slots: Array, residual: Array
) -> None:
    """Subtract `tree` from `residual`, starting with the last block.

    `_remove_tree_from_fit` leaves the memberships of that block in the buffer.
    """
    last_block_start = (len(residual) - 1) // BLOCK_ROW_COUNT * BLOCK_ROW_COUNT
    add_tree_prediction(
        residual[last_block_start:], -1.0, tree, slots, forest.memberships
    )
    for start in range(last_block_start - BLOCK_ROW_COUNT, -1, -BLOCK_ROW_COUNT):
        rows = _propagate_block_memberships(forest, tree, slots, start)
        add_tree_prediction(residual[rows], -1.0, tree, slots, forest.memberships)


@kernel
def _propagate_block_memberships(
    forest: ForestState, tree: Array, slots: Array, start: int
) -> slice:
    rows = slice(start, start + BLOCK_ROW_COUNT)
    copy_array(forest.regressor[rows], forest.memberships[0])
    propagate_memberships(tree, slots, 1, forest.columns, rows, forest.memberships)
    return rows


@entry_kernel(_nrt=False)
def initialize_residuals_and_sums(forest: ForestState, residual: Array) -> None:
    """Subtract the trees from the residual of new rows, and set their sums."""
    for tree_index in range(len(forest.trees)):
        tree = forest.trees[tree_index][: forest.node_counts[tree_index]]
        sums = forest.leaf_sums[tree_index]
        initialize_leaf_sums(tree, IDENTITY_SLOTS, tree[:0], sums, sums)
        for start in range(0, len(residual), BLOCK_ROW_COUNT):
            block = residual[
                _propagate_block_memberships(forest, tree, IDENTITY_SLOTS, start)
            ]
            add_tree_prediction(block, -1.0, tree, IDENTITY_SLOTS, forest.memberships)
            accumulate_leaf_sums(
                tree, IDENTITY_SLOTS, tree[:0], forest.memberships, block, sums
            )


@kernel
def _draw_common_scale(
    variances: Array, expected_scale: float, rng: Generator
) -> float:
    rate = _SCALE_DEGREES_OF_FREEDOM / expected_scale
    for variance in variances:
        rate += _TREE_DEGREES_OF_FREEDOM / variance
    return (
        rng.chisquare(
            _SCALE_DEGREES_OF_FREEDOM + _TREE_DEGREES_OF_FREEDOM * len(variances)
        )
        / rate
    )


@kernel
def _draw_noise_variance(response: ResponseState, rng: Generator) -> float:
    sum_of_squares = (
        _NOISE_DEGREES_OF_FREEDOM * _NOISE_PRIOR_SCALE
        + compute_dot_product(response.residual, response.residual)
    )
    return sum_of_squares / rng.chisquare(
        _NOISE_DEGREES_OF_FREEDOM + response.total_weight
    )


@kernel
def _draw_latent_variables(response: ResponseState, rng: Generator) -> None:
    """Redraw the normal variables whose signs are y (Albert and Chib 1993)."""
    for row in range(len(response.y)):
        sqrt_weight = response.sqrt_weights[row]
        if sqrt_weight == 0:
            continue
        prediction = response.latent[row] - response.residual[row] / sqrt_weight
        sign = 2 * response.y[row] - 1
        noise = sign * draw_truncated_normal(
            -sign * (prediction + response.offset), rng
        )
        response.latent[row] = prediction + noise
        response.residual[row] = sqrt_weight * noise


@kernel
def draw_truncated_normal(lower_bound: float, rng: Generator) -> float:
    """Draw a truncated normal by rejection, in the tail as Robert (1995) does."""
    while lower_bound < 0:
        draw = rng.standard_normal()
        if draw > lower_bound:
            return draw
    rate = (lower_bound + np.sqrt(lower_bound**2 + 4)) / 2
    while True:
        draw = lower_bound + rng.standard_exponential() / rate
        # Negated so that NaN returns; a compiled infinite loop is uninterruptible.
        if not (draw - rate) ** 2 > 2 * rng.standard_exponential():
            return draw
