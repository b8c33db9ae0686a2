"""The Bayesian linear regression of the residual on one tree's leaves.

With the leaf memberships as the basis B, a tree's `sums` hold the lower triangle of
``B'B`` and, in their last column, ``B'r`` for the residual r.
"""

import numpy as np
from numpy.random import Generator

from ..._trees.routing import NOT_A_LEAF
from ..._typing import Array
from ._vectors import compute_dot_product, kernel

# Exceeds the rounding error of `compute_dot_product`, so that the Cholesky
# factorization succeeds for nearly collinear leaves.
_JITTER = 1e-5


@kernel
def _find_matching_leaf(slot: int, cached_tree: Array) -> int:
    """Return the leaf index of the node of `cached_tree` in `slot`, or NOT_A_LEAF."""
    return cached_tree[slot]["leaf"] if slot < len(cached_tree) else NOT_A_LEAF


@kernel
def initialize_leaf_sums(
    tree: Array, slots: Array, cached_tree: Array, cached_sums: Array, sums: Array
) -> None:
    """Copy the products of leaves that are also in `cached_tree`; zero the rest."""
    for node_index in range(len(tree)):
        leaf = tree[node_index]["leaf"]
        cached_leaf = _find_matching_leaf(slots[node_index], cached_tree)
        if leaf == NOT_A_LEAF:
            continue
        sums[leaf, -1] = 0
        for other_node_index in range(node_index + 1):
            other_leaf = tree[other_node_index]["leaf"]
            other_cached_leaf = _find_matching_leaf(
                slots[other_node_index], cached_tree
            )
            if other_leaf != NOT_A_LEAF:
                is_cached = (
                    cached_leaf != NOT_A_LEAF and other_cached_leaf != NOT_A_LEAF
                )
                sums[leaf, other_leaf] = (
                    cached_sums[cached_leaf, other_cached_leaf] if is_cached else 0
                )


@kernel
def accumulate_leaf_sums(
    tree: Array,
    slots: Array,
    cached_tree: Array,
    memberships: Array,
    residual: Array,
    sums: Array,
) -> None:
    """Add a block's terms to the sums that `initialize_leaf_sums` set to zero."""
    for node_index in range(len(tree)):
        leaf = tree[node_index]["leaf"]
        membership = memberships[slots[node_index]][: len(residual)]
        if leaf == NOT_A_LEAF:
            continue
        sums[leaf, -1] += compute_dot_product(membership, residual)
        is_new = _find_matching_leaf(slots[node_index], cached_tree) == NOT_A_LEAF
        for other_node_index in range(node_index + 1):
            other_leaf, slot = tree[other_node_index]["leaf"], slots[other_node_index]
            if other_leaf != NOT_A_LEAF and (
                is_new or _find_matching_leaf(slot, cached_tree) == NOT_A_LEAF
            ):
                sums[leaf, other_leaf] += compute_dot_product(
                    membership, memberships[slot]
                )


@kernel
def fit_leaves(
    sums: Array,
    n_leaves: int,
    noise_variance: float,
    leaf_variance: float,
    cholesky: Array,
) -> tuple[float, float]:
    """Return a tree's marginal log likelihood, and its smallest leaf weight.

    `cholesky` receives the factor L of ``B'B / noise + I / leaf_variance`` and,
    in its last column, ``L⁻¹ B'r / noise``.
    """
    log_likelihood, min_weight = 0.0, np.inf
    for leaf in range(n_leaves):
        row, weight = cholesky[leaf], sums[leaf, leaf]
        min_weight = min(min_weight, weight)
        pivot = weight * (1 + _JITTER) / noise_variance
        mean = sums[leaf, -1] / noise_variance
        for other_leaf in range(leaf):
            entry = sums[leaf, other_leaf] / noise_variance
            for column in range(other_leaf):
                entry -= row[column] * cholesky[other_leaf, column]
            row[other_leaf] = entry / cholesky[other_leaf, other_leaf]
            pivot -= row[other_leaf] ** 2
            mean -= row[other_leaf] * cholesky[other_leaf, -1]
        precision = max(pivot, weight * _JITTER / noise_variance) + 1 / leaf_variance
        row[leaf] = np.sqrt(precision)
        row[-1] = mean / row[leaf]
        log_likelihood += (row[-1] ** 2 - np.log(precision * leaf_variance)) / 2
    return log_likelihood, min_weight


@kernel
def draw_leaf_values(tree: Array, cholesky: Array, rng: Generator) -> float:
    """Draw the leaf values by back-substitution; return their sum of squares."""
    sum_of_squares = 0.0
    for node_index in range(len(tree) - 1, -1, -1):
        leaf = tree[node_index]["leaf"]
        if leaf == NOT_A_LEAF:
            continue
        value = (cholesky[leaf, -1] + rng.standard_normal()) / cholesky[leaf, leaf]
        for other_leaf in range(leaf):
            cholesky[other_leaf, -1] -= cholesky[leaf, other_leaf] * value
        tree[node_index]["value"] = value
        sum_of_squares += value**2
    return sum_of_squares
