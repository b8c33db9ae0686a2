"""Search for the shallow tree that maximizes the total reward of its leaves' arms.

Two levels are searched exhaustively. A table of sums over each pair of columns' bins
scores every pair of rules at once, so the rows are read once per pair of columns.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._persistence.serialization import saved_as
from .._typing import Array
from ._rules import MIN_CATEGORY_ROW_COUNT, BinnedColumn, Rule

_MAX_DEEP_TREE_COLUMN_COUNT = 30


@saved_as("policy_node")
class Node(NamedTuple):
    """A leaf's arm, or a rule with its matching and non-matching children."""

    arm: int
    rule: Rule | None = None
    children: tuple[Node, ...] = ()


class _SplitCandidates(NamedTuple):
    """One column at one node: the rows' bins, and each rule's bin mask and sums."""

    column: BinnedColumn
    bins: Array
    bin_masks: Array
    left_sums: Array


class TreeSearch:
    """Searches rules on the columns in `n_categories`, given (n, k) `rewards`."""

    def __init__(
        self,
        X: Array,
        n_categories: dict[int, int],
        rewards: Array,
        min_samples_leaf: int,
        split_penalty: float = 0.0,
    ) -> None:
        self.rewards, self.min_samples_leaf = rewards, min_samples_leaf
        min_row_count = min(MIN_CATEGORY_ROW_COUNT, min_samples_leaf)
        self.columns = [
            BinnedColumn(j, X[:, j], n, min_row_count) for j, n in n_categories.items()
        ]
        # A split must gain more than rounding error, so ties favor the smaller tree.
        self.rounding_tolerance = 1e-9 * np.abs(rewards).sum()
        self.min_gain = self.rounding_tolerance + split_penalty

    def grow_tree(self, rows: Array, depth: int, is_deep: bool = False) -> Node:
        """Return the optimal tree to depth 2; deeper trees use two-level lookahead."""
        rewards = np.ascontiguousarray(self.rewards[rows].T)
        totals = np.r_[0, rewards.sum(axis=1)]
        node_sums = np.r_[totals[1:], len(rows)][:, None]
        leaf = Node(int(totals.argmax()))
        if depth == 0:
            return leaf
        candidates = [
            _build_split_candidates(column, rows, rewards) for column in self.columns
        ]
        is_deep |= depth > 2
        if is_deep and depth > 1:  # Limit the quadratic cost of column pairs.
            order = np.argsort(
                [
                    -_compute_max_sum_of_squares(candidate.left_sums, node_sums)
                    for candidate in candidates
                ]
            )
            candidates = [
                candidates[j] for j in np.sort(order[:_MAX_DEEP_TREE_COLUMN_COUNT])
            ]
        if depth == 1:
            scores = [
                self._score_depth_one_splits(candidate.left_sums, node_sums)
                for candidate in candidates
            ]
        else:
            scores = list(self._score_depth_two_splits(candidates, rewards, node_sums))
        max_scores = np.array([column_scores.max() for column_scores in scores])
        if max_scores.max() <= totals.max():
            return leaf
        tie_threshold = max_scores.max() - self.rounding_tolerance / 4
        j = int(np.argmax(max_scores >= tie_threshold))
        bin_mask = candidates[j].bin_masks[np.argmax(scores[j] >= tie_threshold)]
        is_match = bin_mask[candidates[j].bins]
        children = tuple(
            self.grow_tree(rows[child_mask], depth - 1, is_deep)
            for child_mask in (is_match, ~is_match)
        )
        return Node(leaf.arm, candidates[j].column.build_rule(bin_mask), children)

    def _score_depth_two_splits(
        self, candidates: list[_SplitCandidates], rewards: Array, node_sums: Array
    ) -> Iterator[Array]:
        """Yield, per column, each rule's maximum reward with one more split level."""
        all_masks = sparse.block_diag(
            [sparse.csr_array(candidate.bin_masks) for candidate in candidates],
            "csr",
            float,
        )
        all_masks.eliminate_zeros()
        all_left_sums = np.hstack([candidate.left_sums for candidate in candidates])[
            :, :, None
        ]
        for _, bins, bin_masks, left_sums in candidates:
            bin_count = bin_masks.shape[1]
            tables = [
                sum_by_bin(
                    second_candidate.bins * np.uint16(bin_count) + bins,
                    rewards,
                    second_candidate.bin_masks.shape[1] * bin_count,
                )
                for second_candidate in candidates
            ]
            bin_sums = (
                np.hstack(tables).reshape(len(node_sums), -1, bin_count) @ bin_masks.T
            )
            # The sums over rows that match both rules, by second rule and first rule.
            joint_sums = np.array([all_masks @ table for table in bin_sums])
            right_sums = node_sums - left_sums
            scores = (
                self._compute_max_subtree_reward(joint_sums, left_sums) - self.min_gain
            )
            scores += self._compute_max_subtree_reward(
                all_left_sums - joint_sums, right_sums
            )
            is_allowed = (
                np.minimum(left_sums[-1], right_sums[-1]) >= self.min_samples_leaf
            )
            yield np.where(is_allowed, scores, -np.inf)

    def _compute_max_subtree_reward(
        self, child_sums: Array, parent_sums: Array
    ) -> Array:
        split = self._score_depth_one_splits(child_sums, parent_sums[:, None]).max(
            axis=0
        )
        return np.maximum(split, _compute_max_reward(parent_sums))

    def _score_depth_one_splits(self, child_sums: Array, parent_sums: Array) -> Array:
        """Score splits from one child's rewards and row count, along the first axis."""
        sibling_sums = parent_sums - child_sums
        scores = (
            _compute_max_reward(child_sums)
            + _compute_max_reward(sibling_sums)
            - self.min_gain
        )
        is_allowed = (
            np.minimum(child_sums[-1], sibling_sums[-1]) >= self.min_samples_leaf
        )
        return np.where(is_allowed, scores, -np.inf)


def _compute_max_reward(sums: Array) -> Array:
    return sums[:-1].max(axis=0, initial=0)


def _build_split_candidates(
    column: BinnedColumn, rows: Array, rewards: Array
) -> _SplitCandidates:
    bins = column.bins[rows]
    sums = sum_by_bin(bins, rewards, column.n_bins)
    bin_masks = column.build_candidate_masks(sums[:-1], sums[-1])
    return _SplitCandidates(column, bins, bin_masks, sums @ bin_masks.T)


def _compute_max_sum_of_squares(left_sums: Array, node_sums: Array) -> float:
    """Return the largest sum of squares between the two sides of any rule."""
    left_fraction = left_sums[-1] / node_sums[-1]
    excess = left_sums[:-1] - left_fraction * node_sums[:-1]
    return float(np.max(excess**2 / (left_fraction * (1 - left_fraction) + 1e-9)))


def sum_by_bin(bins: Array, rewards: Array, n_bins: int) -> Array:
    """Return (k + 1, n_bins) sums: each arm's rewards, then the row counts."""
    bins = bins.astype(np.intp)
    return np.array(
        [np.bincount(bins, weights, n_bins) for weights in (*rewards, None)]
    )
