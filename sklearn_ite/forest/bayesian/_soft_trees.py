"""Soft decision trees, whose splits may assign a row partly to both children.

A node extends the tree engine's with a bandwidth, `width`: the number of bins over
which the gate, the smoothstep ``3 u² - 2 u³``, moves a row's membership from the left
child to the right one. A width of 1 is the engine's hard split.

Rows are processed in blocks that fit the CPU cache. A node's memberships for a block
are one row of `memberships`, whose index is the node's slot. A tree's slots are its
node indices, and a proposal reuses the slots of the nodes that it does not change.
"""

import numpy as np

from ..._trees.binning import MISSING_BIN, to_read_only_array
from ..._trees.compiling import entry_kernel
from ..._trees.routing import NODE_DTYPE, NOT_A_LEAF, TreeEnsemble, is_routed_right
from ..._typing import Array
from ._vectors import add_scaled_vector, kernel, vector_kernel

SOFT_NODE_DTYPE = np.dtype(
    [
        *NODE_DTYPE.descr,
        ("value", np.float32),
        ("width", np.int16),
        ("softness", np.int8),  # The index into `RulePrior.relative_widths`.
        ("depth", np.int8),
    ]
)
MAX_LEAVES = 16
MAX_NODES = 2 * MAX_LEAVES - 1
# The width of a split between sets of categories.
CATEGORICAL_SPLIT_WIDTH = 0
IDENTITY_SLOTS = np.arange(MAX_NODES)

_PREDICTION_BLOCK_SIZE = 992


def to_column_major(binned: Array) -> Array:
    """Return bins in the one layout that the kernels are compiled for."""
    return to_read_only_array(binned.T, np.uint16)


@vector_kernel
def _split_memberships(
    node: np.void, bins: Array, parent: Array, left: Array, right: Array
) -> None:
    threshold, mask = node["threshold"], node["mask"]
    if node["width"] == CATEGORICAL_SPLIT_WIDTH:
        for row in range(len(bins)):
            right_membership = parent[row] * np.float32(
                is_routed_right(bins[row], threshold, mask)
            )
            left[row], right[row] = parent[row] - right_membership, right_membership
        return
    zero, one = np.float32(0), np.float32(1)
    slope = one / np.float32(node["width"])
    start = np.float32(threshold + (1 - node["width"]) / 2)
    missing_ramp = np.float32(is_routed_right(MISSING_BIN, threshold, mask))
    for row in range(len(bins)):
        ramp = min(max((np.float32(bins[row]) - start) * slope, zero), one)
        ramp = missing_ramp if bins[row] == MISSING_BIN else ramp
        # Saved models' predictions depend on this order of operations, by rounding.
        right_membership = ramp * ramp * parent[row] * (np.float32(3) - (ramp + ramp))
        left[row], right[row] = parent[row] - right_membership, right_membership


@kernel
def propagate_memberships(
    tree: Array,
    slots: Array,
    n_filled: int,
    columns: Array,
    rows: slice,
    memberships: Array,
) -> None:
    """Compute the memberships of `rows` for every slot from `n_filled` on."""
    for node_index in range(len(tree)):
        node = tree[node_index]
        if node["leaf"] == NOT_A_LEAF and slots[node["left"]] >= n_filled:
            left = slots[node["left"]]
            bins = columns[node["feature"]][rows]
            parent = memberships[slots[node_index]]
            _split_memberships(
                node, bins, parent, memberships[left], memberships[left + 1]
            )


@kernel
def assign_slots(proposal: Array, tree: Array, slots: Array) -> None:
    """Reuse the slot of the node of `tree` with the same ancestor rules, if any."""
    slots[0] = 0
    for node_index in range(len(proposal)):
        node, slot = proposal[node_index], slots[node_index]
        if node["leaf"] == NOT_A_LEAF:
            is_unchanged = slot < MAX_NODES and _has_same_split(node, tree[slot])
            left = tree[slot]["left"] if is_unchanged else MAX_NODES + node["left"]
            slots[node["left"]], slots[node["left"] + 1] = left, left + 1


@kernel
def _has_same_split(node: np.void, other: np.void) -> bool:
    return (
        other["leaf"] == NOT_A_LEAF
        and other["feature"] == node["feature"]
        and other["threshold"] == node["threshold"]
        and other["mask"] == node["mask"]
        and other["width"] == node["width"]
    )


@kernel
def add_tree_prediction(
    total: Array, sign: float, tree: Array, slots: Array, memberships: Array
) -> None:
    """Add `sign` times the tree's prediction, given its propagated `memberships`."""
    for node_index in range(len(tree)):
        node = tree[node_index]
        if node["leaf"] != NOT_A_LEAF:
            add_scaled_vector(
                total, sign * node["value"], memberships[slots[node_index]]
            )


def sum_trees_by_draw(trees: TreeEnsemble, n_draws: int, binned: Array) -> Array:
    """Return each draw's sum over its consecutive trees, as (n_draws, n_rows)."""
    nodes = to_read_only_array(trees.nodes)
    offsets = to_read_only_array(trees.node_offsets)
    memberships, blocks = np.ones((MAX_NODES, _PREDICTION_BLOCK_SIZE), np.float32), []
    for start in range(0, len(binned), _PREDICTION_BLOCK_SIZE):
        columns = to_column_major(binned[start : start + _PREDICTION_BLOCK_SIZE])
        blocks.append(np.zeros((n_draws, columns.shape[1]), np.float32))
        _accumulate_draw_predictions(nodes, offsets, columns, memberships, blocks[-1])
    return np.hstack(blocks, dtype=np.float64)


@entry_kernel(_nrt=False)
def _accumulate_draw_predictions(
    nodes: Array, offsets: Array, columns: Array, memberships: Array, totals: Array
) -> None:
    trees_per_draw, rows = (len(offsets) - 1) // len(totals), slice(0, totals.shape[1])
    for tree_index in range(len(offsets) - 1):
        tree = nodes[offsets[tree_index] : offsets[tree_index + 1]]
        propagate_memberships(tree, IDENTITY_SLOTS, 1, columns, rows, memberships)
        add_tree_prediction(
            totals[tree_index // trees_per_draw], 1.0, tree, IDENTITY_SLOTS, memberships
        )
