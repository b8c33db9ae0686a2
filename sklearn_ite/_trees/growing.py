"""Draw rows and grow trees on them."""

from numbers import Integral
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .binning import to_writable_array
from .compiling import entry_kernel, inlined_kernel, kernel
from .histogram import N_SLOTS, N_STATISTICS, BinnedTable, gather_rows
from .routing import MAX_LEAVES, NODE_DTYPE, NOT_A_LEAF, TreeEnsemble, partition_rows
from .splitting import NO_SPLIT, find_split


class SplitConstraints(NamedTuple):
    """Conditions for splitting a node. All are floats, so numba compiles only once."""

    min_samples_split: float = 2.0
    min_samples_leaf: float = 1.0
    min_weight_leaf: float = 0.0
    min_child_fraction: float = 0.0
    max_depth: float = np.inf


def grow_trees(
    table: BinnedTable,
    statistics: NDArray[np.float32],
    rows: NDArray[np.uint32],
    groups: NDArray[np.int64],
    fraction: float,
    feature_rates: NDArray,
    constraints: SplitConstraints,
    seeds: NDArray[np.int64],
) -> tuple[TreeEnsemble, NDArray]:
    """Grow a tree for each seed, on ``draw_rows(rows, groups, fraction, seed)``.

    Also return the total gain of each feature's splits.
    """
    gains = np.zeros(len(feature_rates))
    trees = _grow_tree_per_seed(
        table=table.to_read_only(),
        statistics=to_writable_array(statistics),
        rows=to_writable_array(rows),
        groups=to_writable_array(groups),
        fraction=float(fraction),
        feature_rates=to_writable_array(feature_rates),
        constraints=SplitConstraints(*map(float, constraints)),
        seeds=to_writable_array(seeds),
        gains=gains,
    )
    return TreeEnsemble.from_trees(trees), gains


def compute_uniform_feature_rates(
    max_features: float | str, n_features: int
) -> NDArray:
    """Return equal probabilities that sample `max_features` per node on average.

    An integer is a count and a float a fraction. "auto" is grf's ``sqrt(p) + 20``.
    """
    if isinstance(max_features, str):
        rate = (np.sqrt(n_features) + 20) / n_features
    elif isinstance(max_features, Integral):
        rate = max_features / n_features
    else:
        rate = max_features
    return np.full(n_features, np.clip(rate, 1 / n_features, 1), dtype=np.float64)


@entry_kernel()
def _grow_tree_per_seed(
    table: BinnedTable,
    statistics: NDArray[np.float32],
    rows: NDArray[np.uint32],
    groups: NDArray[np.int64],
    fraction: float,
    feature_rates: NDArray,
    constraints: SplitConstraints,
    seeds: NDArray[np.int64],
    gains: NDArray,
) -> list[NDArray]:
    trees, buffer = [], allocate_bag_buffer(rows)
    for seed in seeds:
        in_bag_rows, _ = draw_rows_into_buffer(rows, groups, fraction, seed, buffer)
        trees.append(
            grow_tree(
                table, statistics, in_bag_rows, feature_rates, constraints, seed, gains
            )
        )
    return trees


@kernel()
def generate_random_bits(seed: int, index: int) -> int:
    """Return 53 random bits, the ``index``-th output of SplitMix64 from ``seed``.

    A draw depends on nothing but its two arguments, so no state is shared between
    threads, and rows with one group code get one draw.
    """
    bits = np.uint64(np.int64(seed))
    bits += np.uint64(index + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return int(np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)))


@inlined_kernel
def allocate_bag_buffer(rows: NDArray[np.uint32]) -> NDArray[np.uint32]:
    return np.empty(2 * len(rows), np.uint32)


@kernel()
def draw_rows_into_buffer(
    rows: NDArray[np.uint32],
    groups: NDArray[np.int64],
    fraction: float,
    seed: int,
    buffer: NDArray[np.uint32],
) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    """Like `draw_rows`, but write to a reusable `buffer` from `allocate_bag_buffer`."""
    in_bag_rows, out_of_bag_rows = buffer[: len(rows)], buffer[len(rows) :]
    n_drawn, draw_threshold = 0, int(fraction * 2**53)
    for index in range(len(rows)):
        row = rows[index]
        in_bag_rows[np.uint64(n_drawn)] = out_of_bag_rows[
            np.uint64(index - n_drawn)
        ] = row
        n_drawn += generate_random_bits(seed, groups[row]) < draw_threshold
    return in_bag_rows[:n_drawn], out_of_bag_rows[: len(rows) - n_drawn]


@entry_kernel()
def draw_rows(
    rows: NDArray[np.uint32], groups: NDArray[np.int64], fraction: float, seed: int
) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    """Sample groups with probability `fraction`; return in- and out-of-bag rows."""
    return draw_rows_into_buffer(
        rows, groups, fraction, seed, allocate_bag_buffer(rows)
    )


@kernel()
def grow_tree(
    table: BinnedTable,
    statistics: NDArray[np.float32],
    rows: NDArray[np.uint32],
    feature_rates: NDArray,
    constraints: SplitConstraints,
    seed: int,
    gains: NDArray,
) -> NDArray:
    """Return a tree grown on ``rows``.

    Feature ``j`` is a candidate at a node with probability ``feature_rates[j]``, and
    the gains of its splits are added to ``gains[j]``.
    """
    table, statistics, rows = gather_rows(table, statistics, rows)
    min_leaf = max(constraints.min_samples_leaf, np.ceil(len(rows) / MAX_LEAVES))
    min_split = max(constraints.min_samples_split, 2 * min_leaf)
    tree = np.empty(2 * int(len(rows) / min_leaf) + 1, NODE_DTYPE)
    histograms = np.empty((len(feature_rates) * N_SLOTS, N_STATISTICS), np.float32)
    features = np.empty(len(feature_rates), np.uint32)
    scratch = np.empty(len(rows), np.uint32)

    n_nodes, n_leaves = 1, 0
    stack = [(0, 0, len(rows), 0)]
    while stack:
        node_index, start, stop, depth = stack.pop()
        feature, threshold, mask, gain = NO_SPLIT, 0, np.uint64(0), 0.0
        n_rows, has_capacity = stop - start, n_nodes + 2 <= len(tree)
        if has_capacity and n_rows >= min_split and depth < constraints.max_depth:
            n_drawn = _draw_features(
                feature_rates, generate_random_bits(~seed, node_index), features
            )
            feature, threshold, mask, gain = find_split(
                table,
                statistics,
                rows=rows[start:stop],
                features=features[:n_drawn],
                min_child_count=max(min_leaf, constraints.min_child_fraction * n_rows),
                min_child_weight=constraints.min_weight_leaf,
                histograms=histograms,
            )
        node = tree[node_index]
        node["feature"], node["threshold"], node["mask"] = feature, threshold, mask
        if feature == NO_SPLIT:
            node["left"], node["leaf"] = 0, n_leaves
            n_leaves += 1
            continue
        node["left"], node["leaf"] = n_nodes, NOT_A_LEAF
        gains[feature] += gain
        split = node["feature"], node["threshold"], mask
        middle = start + partition_rows(table.binned, rows[start:stop], split, scratch)
        stack.append((n_nodes + 1, middle, stop, depth + 1))
        stack.append((n_nodes, start, middle, depth + 1))
        n_nodes += 2
    return tree[:n_nodes].copy()


@kernel()
def _draw_features(rates: NDArray, seed: int, features: NDArray[np.uint32]) -> int:
    """Write at least one candidate to the front of ``features``, and count them."""
    n_drawn = offset = 0
    while n_drawn == 0:
        for feature in range(len(rates)):
            features[n_drawn] = feature
            n_drawn += (
                generate_random_bits(seed, offset + feature) < rates[feature] * 2**53
            )
        offset += 2**32  # Appending columns then leaves these draws unchanged.
    return n_drawn
