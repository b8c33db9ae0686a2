"""Detect discontinuities in the outcome, for models that fit only smooth functions."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._data.regression_target import RegressionTarget
from .._persistence.serialization import saved_as
from .._trees.routing import NO_THRESHOLD, NOT_A_LEAF
from .._typing import Array
from .binned_dataset import BinnedDataset, draw_seeds
from .boosting import BoostedComponent
from .default import Booster
from .smoother import CosineBasis, select_linear_features

_MAX_STEP_COUNT = 12
# Thresholds closer than this fraction of their column's bins are merged.
_THRESHOLD_MERGE_FRACTION = 0.04
_MIN_RELATIVE_GAIN = 0.06
# The thresholds are selected from many, so the test needs a large z score.
_TESTED_STEP_COUNT, _COSINE_COUNT, _MIN_Z_SCORE = 6, 3, 4.5


@saved_as("steps")
class StepFeatures(NamedTuple):
    """Indicators of whether a column exceeds a threshold."""

    columns: Array = np.zeros(0, np.intp)
    thresholds: Array = np.zeros(0)

    def append_indicators(self, X: Array) -> Array:
        return (
            np.hstack([X, X[:, self.columns] > self.thresholds])
            if len(self.thresholds)
            else X
        )


def find_step_features(
    dataset: BinnedDataset, target: RegressionTarget
) -> StepFeatures:
    """Return the highest-gain boosting splits, if the outcome jumps at any of them."""
    binner, gains = dataset.binner, defaultdict[tuple[int, int], float](float)
    booster = Booster(
        dataset,
        target.response,
        target.outcome,
        t=target.treatment.compute_basis(target.t) if target.dose else target.t,
        weights=dataset.weights,
        inner_early_stopping=False,
    )
    fit = booster.fit_split(*dataset.folds[0], *draw_seeds(dataset.rng, 1))
    for component, regressor in zip(
        fit.components, booster.problem.regressors, strict=True
    ):
        weights = dataset.weights * regressor**2
        for column, threshold, gain in _iterate_split_gains(
            component, dataset.table.binned, weights
        ):
            if threshold not in (0, NO_THRESHOLD) and binner.n_bins_[column] > 3:
                gains[column, threshold] += gain
    selected: list[tuple[int, int]] = []
    min_gain = _MIN_RELATIVE_GAIN * max(gains.values(), default=0)
    for column, threshold in sorted(gains, key=gains.__getitem__, reverse=True):
        merge_distance = _THRESHOLD_MERGE_FRACTION * binner.n_bins_[column]
        is_new = all(
            j != column or abs(k - threshold) > merge_distance for j, k in selected
        )
        if is_new and gains[column, threshold] >= min_gain:
            selected.append((column, threshold))
    columns, thresholds = np.array(selected[:_MAX_STEP_COUNT], np.intp).reshape(-1, 2).T
    steps = StepFeatures(columns, binner.edges_[columns, thresholds - 1])
    # Step features would worsen the fit of a steep but continuous function.
    return (
        steps
        if selected and _has_discontinuity(steps, dataset, target)
        else StepFeatures()
    )


def _has_discontinuity(
    steps: StepFeatures, dataset: BinnedDataset, target: RegressionTarget
) -> bool:
    """Test the first steps and their products with t, adjusting for smooth terms."""
    columns, thresholds = (field[:_TESTED_STEP_COUNT] for field in steps)
    indicators = dataset.X[:, columns] > thresholds
    bins = dataset.table.binned[:, np.unique(columns)].astype(np.float64)
    basis = CosineBasis(bins, _COSINE_COUNT)
    linear_terms = np.column_stack([np.ones(len(bins)), bins / basis.feature_range])
    curves = basis.build_design_matrix(
        linear_terms, bins, [(j, j) for j in range(bins.shape[1])]
    )
    linear_features = dataset.features[
        :, select_linear_features(dataset.features, target.response[:, None])
    ]
    is_treated, sqrt_weights = target.arm[:, None] > 0, np.sqrt(dataset.weights)
    t = is_treated - is_treated.mean()
    design = np.hstack(
        [indicators, t * indicators, curves, t * curves, linear_features]
    )
    design *= sqrt_weights[:, None]
    solver = np.linalg.pinv(design.T @ design, hermitian=True) @ design.T
    coefficients = solver @ (sqrt_weights * target.response)
    leverage = np.einsum("ij,ji->i", design, solver)
    residuals = sqrt_weights * target.response - design @ coefficients
    residuals /= (1 - leverage).clip(0.01)
    tested = slice(2 * len(columns))
    std_errors = np.linalg.norm(solver[tested] * residuals, axis=1)
    return bool(np.any(np.abs(coefficients[tested]) > _MIN_Z_SCORE * std_errors))


def _iterate_split_gains(
    component: BoostedComponent, binned: Array, weights: Array
) -> Iterator[tuple[int, int, float]]:
    """Yield each split's column, its threshold and the variance that it adds."""
    trees = component.trees
    for tree_index, leaves in enumerate(trees.find_leaves(binned)):
        nodes = trees.nodes[
            trees.node_offsets[tree_index] : trees.node_offsets[tree_index + 1]
        ]
        values = component.leaf_values[trees.leaf_offsets[tree_index] :]
        leaf_weights = np.bincount(leaves, weights, len(nodes))
        node_weights, node_means = np.zeros((2, len(nodes)))
        for node_index, (_, column, threshold, left, leaf) in reversed(
            [*enumerate(nodes.tolist())]
        ):
            if leaf != NOT_A_LEAF:
                node_weights[node_index], node_means[node_index] = (
                    leaf_weights[leaf],
                    values[leaf],
                )
                continue
            children = slice(left, left + 2)
            node_weights[node_index] = node_weights[children].sum()
            node_means[node_index] = (
                node_weights[children]
                @ node_means[children]
                / (node_weights[node_index] or 1)
            )
            yield (
                column,
                threshold,
                node_weights[children]
                @ (node_means[children] - node_means[node_index]) ** 2,
            )
