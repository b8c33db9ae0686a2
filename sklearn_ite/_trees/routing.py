"""Store trees as plain arrays and route binned rows to their leaves.

A tree is an array of ``NODE_DTYPE`` records with the root first and every child after
its parent. One rule covers every kind of split: a row goes right if its bin is above
``threshold`` or is a set bit of ``mask``.

- A numeric split sets ``threshold``, and bit 0 of ``mask`` if missing values go right.
- A categorical split sets ``mask`` and leaves ``threshold`` at ``NO_THRESHOLD``.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .._persistence.serialization import saved_as
from .binning import MAX_BINS, to_read_only_array
from .compiling import entry_kernel, inlined_kernel, kernel

NODE_DTYPE = np.dtype(
    [
        ("mask", np.uint64),
        ("feature", np.int32),
        ("threshold", np.int32),
        ("left", np.int32),  # Index in the tree; the right child comes next.
        ("leaf", np.int32),  # Index among the tree's leaves, or NOT_A_LEAF.
    ]
)
NOT_A_LEAF = -1
NO_THRESHOLD = MAX_BINS
MAX_LEAVES = 2**16 - 1
# Below this row count, per-row traversal is faster than partitioning at each node.
_MIN_PARTITION_ROW_COUNT = 64


@saved_as("trees")
class TreeEnsemble:
    """Many trees in one array.

    Parameters
    ----------
    nodes : ndarray of NODE_DTYPE
        The concatenated trees.
    node_offsets : ndarray of shape (n_trees + 1,)
        Where each tree starts in ``nodes``, and where the last one ends.

    Attributes
    ----------
    leaf_offsets : ndarray of shape (n_trees + 1,)
        Leaf ``j`` of tree ``k`` is row ``leaf_offsets[k] + j`` of an array that holds
        a value for every leaf.
    """

    def __init__(self, nodes: NDArray, node_offsets: NDArray) -> None:
        self.nodes = nodes
        self.node_offsets = np.asarray(node_offsets, dtype=np.int64)
        n_leaves = (np.diff(self.node_offsets) + 1) // 2
        self.leaf_offsets = np.concatenate([[0], n_leaves.cumsum()])

    @classmethod
    def from_trees(cls, trees: Sequence[NDArray]) -> TreeEnsemble:
        """Concatenate single trees."""
        offsets = np.cumsum([0, *map(len, trees)])
        return cls(np.concatenate([np.empty(0, NODE_DTYPE), *trees]), offsets)

    @classmethod
    def from_ensembles(cls, ensembles: Sequence[TreeEnsemble]) -> TreeEnsemble:
        """Concatenate ensembles."""
        sizes = np.concatenate(
            [[0], *(np.diff(ensemble.node_offsets) for ensemble in ensembles)]
        )
        return cls(
            np.concatenate([ensemble.nodes for ensemble in ensembles]), sizes.cumsum()
        )

    def __len__(self) -> int:
        return len(self.node_offsets) - 1

    def find_leaves(self, binned: NDArray[np.uint8]) -> NDArray[np.uint16]:
        """Return each row's leaf in each tree, with shape (n_trees, n_rows)."""
        return _find_leaves(
            to_read_only_array(self.nodes),
            to_read_only_array(self.node_offsets),
            to_read_only_array(binned),
        )

    def sum_leaf_values(self, binned: NDArray[np.uint8], values: NDArray) -> NDArray:
        """Return, for each row, the sum over the trees of its leaf's value."""
        total = np.zeros(len(binned))
        values, offsets = (
            to_read_only_array(values, np.float64),
            to_read_only_array(self.leaf_offsets),
        )
        for rows in self.get_row_chunks(len(binned)):
            add_leaf_values(
                self.find_leaves(binned[rows]), offsets, values, total[rows]
            )
        return total

    def get_row_chunks(self, n_rows: int) -> list[slice]:
        """Return row slices whose leaf indices take a few megabytes each."""
        size = int(np.clip(2**22 // max(len(self), 1), 256, 2**12))
        return [slice(start, start + size) for start in range(0, n_rows, size)]


@inlined_kernel
def is_routed_right(bin_: int, threshold: int, mask: int | np.uint64) -> bool:
    """Return whether a split routes this bin to its right child."""
    in_mask = (np.uint64(mask) >> np.uint64(min(bin_, 63))) & np.uint64(1)
    return (bin_ > threshold) | (in_mask != 0)


@kernel()
def partition_rows(
    binned: NDArray[np.uint8],
    rows: NDArray[np.uint32],
    split: tuple[int, int, np.uint64],
    scratch: NDArray[np.uint32],
) -> int:
    """Move the rows that go left to the front, keeping their order, and count them."""
    feature, threshold, mask = split
    n_left, column = np.uint64(0), binned[:, feature]
    # The same rule in half the time: subtracting 1 wraps the missing bin to the top.
    is_numeric, shift = mask <= 1, np.int64(mask)
    for index in range(len(rows)):
        row = rows[index]
        # Writing to both sides avoids an unpredictable branch.
        rows[n_left] = scratch[np.uint64(index) - n_left] = row
        if is_numeric:
            n_left += np.uint64(np.uint8(column[row] - shift) <= threshold - shift)
        else:
            n_left += np.uint64(not is_routed_right(column[row], threshold, mask))
    right_rows = rows[n_left:]
    for index in range(len(right_rows)):
        right_rows[index] = scratch[index]
    return int(np.int64(n_left))


@kernel()
def route_rows(
    tree: NDArray,
    binned: NDArray[np.uint8],
    rows: NDArray[np.uint32],
    leaves: NDArray[np.uint16],
) -> None:
    """Write the leaf of each of ``rows`` to ``leaves[row]``; ``rows`` is reordered."""
    scratch = np.empty(len(rows), np.uint32)
    stack = [(0, 0, len(rows))]
    while stack:
        node_index, start, stop = stack.pop()
        node = tree[node_index]
        if node["leaf"] != NOT_A_LEAF:
            for row in rows[start:stop]:
                leaves[row] = node["leaf"]
            continue
        split = node["feature"], node["threshold"], node["mask"]
        middle = start + partition_rows(binned, rows[start:stop], split, scratch)
        if middle < stop:
            stack.append((node["left"] + 1, middle, stop))
        if start < middle:
            stack.append((node["left"] + 0, start, middle))


@kernel()
def route_rows_in_small_tree(
    tree: NDArray, columns: NDArray[np.uint8], nodes: NDArray[np.uint8]
) -> None:
    """Write each row's leaf node index to `nodes`, for a tree of at most 256 nodes.

    Every split tests every row, but `columns`, the transposed bins, allow SIMD tests.
    """
    nodes[:] = 0
    for node_index in range(len(tree)):
        node = tree[node_index]
        if node["leaf"] != NOT_A_LEAF:
            continue
        column, parent, left = (
            columns[node["feature"]],
            np.uint8(node_index),
            node["left"],
        )
        threshold, mask = node["threshold"], node["mask"]
        if mask <= 1:  # As in `partition_rows`.
            shift, last_left_bin = np.uint8(mask), np.uint8(threshold - np.int64(mask))
            for row in range(len(nodes)):
                child = np.uint8(left + (np.uint8(column[row] - shift) > last_left_bin))
                nodes[row] = child if nodes[row] == parent else nodes[row]
        else:
            for row in range(len(nodes)):
                child = np.uint8(left + is_routed_right(column[row], threshold, mask))
                nodes[row] = child if nodes[row] == parent else nodes[row]


@entry_kernel()
def _find_leaves(
    nodes: NDArray, node_offsets: NDArray, binned: NDArray[np.uint8]
) -> NDArray[np.uint16]:
    leaves = np.empty((len(node_offsets) - 1, len(binned)), np.uint16)
    rows = np.empty(len(binned), np.uint32)
    for tree_index in range(len(leaves)):
        tree = nodes[node_offsets[tree_index] :]
        if len(rows) < _MIN_PARTITION_ROW_COUNT:
            for row in range(len(rows)):
                node = tree[0]
                while node["leaf"] == NOT_A_LEAF:
                    bin_ = binned[row, node["feature"]]
                    is_right = is_routed_right(bin_, node["threshold"], node["mask"])
                    node = tree[node["left"] + is_right]
                leaves[tree_index, row] = node["leaf"]
        else:
            for row in range(len(rows)):
                rows[row] = row
            route_rows(tree, binned, rows, leaves[tree_index])
    return leaves


@entry_kernel()
def add_leaf_values(
    leaves: NDArray[np.uint16], leaf_offsets: NDArray, values: NDArray, total: NDArray
) -> None:
    """Add to each row's total the values of the leaves that it falls in."""
    for tree in range(len(leaves)):
        tree_leaves, tree_values = leaves[tree], values[leaf_offsets[tree] :]
        for row in range(len(total)):
            total[row] += tree_values[tree_leaves[row]]
