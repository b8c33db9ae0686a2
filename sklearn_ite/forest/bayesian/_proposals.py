"""Metropolis-Hastings proposals on one tree: grow, prune, change and perturb."""

import numpy as np
from numpy.random import Generator

from ..._trees.routing import NOT_A_LEAF
from ..._typing import Array
from ._split_rules import (
    RulePrior,
    compute_prior_proposal_ratio,
    draw_integer,
    perturb_rule,
    propose_rule,
    update_rule_count,
)
from ._vectors import kernel

# Move probabilities for a tree with a split. The remainder is that of perturbing.
_GROW_PROBABILITY = _PRUNE_PROBABILITY = 0.25
_CHANGE_PROBABILITY = 0.2

# Kinds of node. A prunable node's children are both leaves.
_LEAF_NODE, _SPLIT_NODE, _PRUNABLE_NODE = np.arange(3)


@kernel
def propose_tree(
    nodes: Array, n_nodes: int, split_odds: Array, prior: RulePrior, rng: Generator
) -> tuple[int, float]:
    """Modify the tree ``nodes[:n_nodes]`` in place. `prior` must count its rules.

    `split_odds` holds, by depth, the prior odds of two leaves against one. Returns the
    new node count, and the acceptance ratio without the likelihood term. A ratio of 0
    means no proposal.
    """
    uniform = rng.random()
    if n_nodes == 1 or uniform < _GROW_PROBABILITY:
        if n_nodes == len(nodes):
            return n_nodes, 0.0
        return n_nodes + 2, _split_random_leaf(
            nodes[: n_nodes + 2], split_odds, prior, rng
        )
    tree, is_prune = nodes[:n_nodes], uniform < _GROW_PROBABILITY + _PRUNE_PROBABILITY
    node_index = _draw_node_index(
        tree, _PRUNABLE_NODE if is_prune else _SPLIT_NODE, rng
    )
    # The old and the new rule are both conditioned on all the others.
    node = tree[node_index]
    feature, softness = node["feature"], node["softness"]
    update_rule_count(feature, softness, -1, prior)
    if is_prune:
        ratio = 1 / _compute_grow_ratio(tree, node_index, split_odds, prior)
        _prune_node(tree, node_index)
        n_nodes -= 2
    elif uniform < _GROW_PROBABILITY + _PRUNE_PROBABILITY + _CHANGE_PROBABILITY:
        ratio = 1 / compute_prior_proposal_ratio(node, prior)
        propose_rule(node, prior, rng)
        ratio *= compute_prior_proposal_ratio(node, prior)
    else:
        ratio = perturb_rule(node, prior, rng)
    update_rule_count(feature, softness, +1, prior)
    return n_nodes, ratio


@kernel
def _split_random_leaf(
    tree: Array, split_odds: Array, prior: RulePrior, rng: Generator
) -> float:
    """Split a leaf into the last two nodes of `tree`."""
    left = len(tree) - 2
    node_index = _draw_node_index(tree[:left], _LEAF_NODE, rng)
    node = tree[node_index]
    node["left"], node["leaf"] = left, NOT_A_LEAF
    for child in (left, left + 1):
        tree[child]["leaf"], tree[child]["depth"] = 0, node["depth"] + 1
    _assign_leaf_indices(tree)
    propose_rule(node, prior, rng)
    return _compute_grow_ratio(tree, node_index, split_odds, prior)


@kernel
def _prune_node(tree: Array, node_index: int) -> None:
    """Remove a node's two leaves, and shift the later nodes down."""
    left = tree[node_index]["left"]
    tree[node_index]["leaf"] = 0
    for source_index in range(left, len(tree) - 2):
        tree[source_index] = tree[source_index + 2]
    for other_index in range(len(tree) - 2):
        if tree[other_index]["left"] > left:
            tree[other_index]["left"] -= 2
    _assign_leaf_indices(tree[:-2])


@kernel
def _compute_grow_ratio(
    tree: Array, node_index: int, split_odds: Array, prior: RulePrior
) -> float:
    """Return the prior ratio times the Hastings ratio of growing `tree` at a node."""
    n_leaves_before = len(tree) // 2
    forward_probability = (
        1.0 if n_leaves_before == 1 else _GROW_PROBABILITY / n_leaves_before
    )
    reverse_probability = _PRUNE_PROBABILITY / _count_nodes(tree, _PRUNABLE_NODE)
    node = tree[node_index]
    return (
        split_odds[node["depth"]]
        * compute_prior_proposal_ratio(node, prior)
        * reverse_probability
        / forward_probability
    )


@kernel
def _is_node_kind(tree: Array, node_index: int, kind: int) -> bool:
    if tree[node_index]["leaf"] != NOT_A_LEAF:
        return kind == _LEAF_NODE
    if kind != _PRUNABLE_NODE:
        return kind == _SPLIT_NODE
    left = tree[node_index]["left"]
    return tree[left]["leaf"] != NOT_A_LEAF and tree[left + 1]["leaf"] != NOT_A_LEAF


@kernel
def _count_nodes(tree: Array, kind: int) -> int:
    n_matches = 0
    for node_index in range(len(tree)):
        n_matches += _is_node_kind(tree, node_index, kind)
    return n_matches


@kernel
def _draw_node_index(tree: Array, kind: int, rng: Generator) -> int:
    """Draw the index of a node of this `kind`, uniformly."""
    node_index, n_to_skip = -1, draw_integer(_count_nodes(tree, kind), rng)
    while n_to_skip >= 0:
        node_index += 1
        n_to_skip -= _is_node_kind(tree, node_index, kind)
    return node_index


@kernel
def _assign_leaf_indices(tree: Array) -> None:
    n_leaves = 0
    for node_index in range(len(tree)):
        if tree[node_index]["leaf"] != NOT_A_LEAF:
            tree[node_index]["leaf"] = n_leaves
            n_leaves += 1
