"""Readable segments of held-out rows, found without their outcomes."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_scalar

from .._estimation.prediction import encode_covariates, get_modifier_names
from .._learners.unwrap import get_final_estimator, unwrap
from .._tables.encoding import CovariateEncoder
from .._typing import Array
from ..inference import HeldOut
from ..inference._held_out import get_evaluation_data, get_held_out_score
from ._rules import MIN_CATEGORY_ROW_COUNT, BinnedColumn, find_splittable_columns
from ._search import Node, sum_by_bin
from ._tree import MAX_DEPTH, PolicyTree

_MIN_SEGMENT_FRACTION = 0.05
# The minimum fraction of the predictions' variance that a split must explain.
_MIN_RELATIVE_GAIN = 0.05


def find_segments(held_out: HeldOut, max_depth: int = 2) -> pd.Series:
    """Partition the held-out rows into a few segments whose predicted effects differ.

    A regression tree summarises the model's predictions in the columns of X, or in the
    model's `modifiers`. It uses no held-out outcome, so those outcomes can estimate the
    segments' effects without bias: pass the result to
    :func:`~sklearn_ite.inference.subgroup_effects`. A held-out :class:`PolicyTree`
    gives its own leaves.

    Parameters
    ----------
    held_out : HeldOut
        The result of :func:`~sklearn_ite.inference.hold_out`.
    max_depth : int, default=2
        The maximum number of conditions per segment. Each segment contains at least 5%
        of the rows.

    Returns
    -------
    segments : Series of shape (n_held_out,)
        Each held-out row's conditions as an ordered category, such as "age <= 40 and
        city is 'Oslo'"; "everybody" if the predictions hardly differ.

    Examples
    --------
    >>> from sklearn_ite import DRLearner
    >>> from sklearn_ite.datasets import make_simulation
    >>> from sklearn_ite.inference import hold_out, subgroup_effects
    >>> from sklearn_ite.policy import find_segments
    >>> data = make_simulation("stepwise", n_samples=2000, random_state=0)
    >>> held_out = hold_out(DRLearner(), data.X, data.t, data.y)
    >>> subgroup_effects(held_out, find_segments(held_out, 1)).index.tolist()
    ['x2 <= 0...', 'x2 > 0...']
    """
    weights = get_held_out_score(held_out).target.weights
    check_scalar(max_depth, "max_depth", Integral, min_val=1, max_val=MAX_DEPTH)
    final_estimator = get_final_estimator(held_out.estimator)
    if isinstance(final_estimator, PolicyTree):
        encoder, root = final_estimator.encoder_, final_estimator.root_
        X = encode_covariates(
            final_estimator, unwrap(held_out.estimator, held_out.X)[1]
        )
    else:
        study = get_evaluation_data(held_out).study
        encoder, X = study.encoder, study.X[get_evaluation_data(held_out).indices]
        names = get_modifier_names(final_estimator) or encoder.names_
        is_allowed = np.isin(
            encoder.source_indices,
            [j for j, name in enumerate(encoder.names_) if name in names],
        )
        columns = [
            BinnedColumn(j, X[:, j], n_categories, MIN_CATEGORY_ROW_COUNT)
            for j, n_categories in find_splittable_columns(encoder, is_allowed).items()
        ]
        builder = _SurrogateTreeBuilder(
            columns, held_out.ite.reshape(len(X), -1), weights
        )
        root = builder.grow_tree(np.arange(len(X)), max_depth)
    leaves = dict(_iterate_leaf_conditions(root, X, encoder, np.ones(len(X), bool), {}))
    codes = np.argmax([*leaves.values()], axis=0)
    segments = pd.Categorical.from_codes(codes, [*leaves], ordered=True)
    return pd.Series(segments, held_out.to_frame().index, name="segment")


def _join_conditions(conditions: list[str]) -> str:
    if len(conditions) > 1:
        conditions = [
            f"({condition})" if " or " in condition else condition
            for condition in conditions
        ]
    return " and ".join(conditions) or "everybody"


class _SurrogateTreeBuilder:
    """Grow a greedy least-squares tree on the predicted effects."""

    def __init__(self, columns: list[BinnedColumn], ite: Array, weights: Array) -> None:
        self.columns, self.weights = columns, weights
        deviations = (ite - np.average(ite, 0, weights)) * (np.ptp(ite, axis=0) > 0)
        self.weighted_deviations = (weights[:, None] * deviations).T
        self.min_gain = _MIN_RELATIVE_GAIN * np.sum(
            self.weighted_deviations.T * deviations
        )
        self.min_samples_leaf = max(
            _MIN_SEGMENT_FRACTION * len(ite), MIN_CATEGORY_ROW_COUNT
        )

    def grow_tree(self, rows: Array, depth: int) -> Node:
        best_gain, split = self.min_gain, None
        for column in self.columns if depth else []:
            gain, bin_mask = self._find_best_split(column, rows)
            if gain > best_gain:
                best_gain, split = gain, (column, bin_mask)
        if split is None:
            return Node(0)
        column, bin_mask = split
        is_match = bin_mask[column.bins[rows]]
        children = tuple(
            self.grow_tree(rows[child_mask], depth - 1)
            for child_mask in (is_match, ~is_match)
        )
        return Node(0, column.build_rule(bin_mask), children)

    def _find_best_split(
        self, column: BinnedColumn, rows: Array
    ) -> tuple[float, Array]:
        row_terms = np.vstack([self.weighted_deviations[:, rows], self.weights[rows]])
        bin_sums = sum_by_bin(column.bins[rows], row_terms, column.n_bins)
        bin_masks = column.build_candidate_masks(bin_sums[:-2], bin_sums[-1])
        left_sums = bin_sums @ bin_masks.T
        node_sums = bin_sums.sum(axis=1, keepdims=True)
        gains = (
            _compute_explained_squares(left_sums)
            + _compute_explained_squares(node_sums - left_sums)
            - _compute_explained_squares(node_sums)
        )
        gains *= (
            np.minimum(left_sums[-1], node_sums[-1] - left_sums[-1])
            >= self.min_samples_leaf
        )
        # Of a subset and its complement, the first has the shorter label.
        return gains.max(), bin_masks[np.isclose(gains, gains.max(), atol=0).argmax()]


def _compute_explained_squares(sums: Array) -> Array:
    """Return the sum of squares of a node's mean, from its totals and its weight."""
    return np.sum(sums[:-2] ** 2, axis=0) / sums[-2].clip(min=1e-12)


def _iterate_leaf_conditions(
    node: Node,
    X: Array,
    encoder: CovariateEncoder,
    node_mask: Array,
    conditions: dict[Any, str],
) -> Iterator[tuple[str, Array]]:
    """Yield each leaf's conditions, with a mask of the rows that meet them."""
    if (rule := node.rule) is None:
        yield _join_conditions([*conditions.values()]), node_mask
        return
    is_match = rule.match_rows(X)
    has_missing = bool(np.isnan(X[node_mask, rule.column]).any())
    texts = (
        rule.format_condition(encoder),
        rule.format_negated_condition(encoder, has_missing),
    )
    for child_index, child in enumerate(node.children):
        # A tighter threshold on the same side makes the earlier one redundant.
        key = (
            (rule.column, child_index)
            if np.isfinite(rule.threshold)
            else texts[child_index]
        )
        child_mask = node_mask & (is_match != child_index)
        yield from _iterate_leaf_conditions(
            child, X, encoder, child_mask, conditions | {key: texts[child_index]}
        )
