"""A forest fitted jointly to treatment and outcome, which splits on confounders."""

import numpy as np

from .._data.regression_target import RegressionTarget
from .._learners.binned_dataset import BinnedDataset, draw_seeds
from .._parallel import SharedArgumentCall
from .._tables.weights import compute_mean_and_std
from .._trees.growing import SplitConstraints, compute_uniform_feature_rates, grow_trees
from .._trees.histogram import BinnedTable, compute_split_statistics
from .._trees.routing import TreeEnsemble
from .._typing import Array
from ._kernel import ProximityKernel
from ._solver import SolverConfig, solve_weights

_TREES_PER_TASK = 50
_DEFAULT_SUBSAMPLE_FRACTION = 0.25
# Trees with a few dozen leaves do not improve with more rows than this.
_MAX_TREE_ROW_COUNT = 25_000


def compute_subsample_fraction(n_rows: int) -> float:
    """Return the fraction of `n_rows` that each tree is grown on."""
    return min(_DEFAULT_SUBSAMPLE_FRACTION, _MAX_TREE_ROW_COUNT / n_rows)


def compute_adaptive_node_size(
    n_rows: int, n_features: int, fraction: float = _DEFAULT_SUBSAMPLE_FRACTION
) -> int:
    """Return De and Huling's `min_samples_split`, which increases with `n_features`.

    It scales with `fraction`, so that smaller subsamples give as many leaves.
    """
    node_size = min(n_rows // 200 + n_features, n_rows // 50)
    return max(20, round(node_size * fraction / _DEFAULT_SUBSAMPLE_FRACTION))


def grow_joint_forest(
    dataset: BinnedDataset,
    target: RegressionTarget,
    rows: Array,
    *,
    n_estimators: int,
    min_samples_split: int,
    max_features: float | str,
    max_samples: float,
    scale_responses: bool,
) -> TreeEnsemble:
    """Grow regression trees for the pair (t, y) on subsamples of `rows`."""
    feature_rates = compute_uniform_feature_rates(max_features, dataset.X.shape[1])
    constraints = SplitConstraints(min_samples_split, min_child_fraction=0.05)
    grow_arguments = rows, dataset.groups, max_samples, feature_rates, constraints
    columns = target.t, target.response, dataset.weights
    seeds = draw_seeds(dataset.rng, n_estimators)
    batches = dataset.run_on_backend(
        "joint trees",
        SharedArgumentCall(
            _grow_batch, dataset.table, columns, scale_responses, grow_arguments
        ),
        np.split(seeds, range(_TREES_PER_TASK, n_estimators, _TREES_PER_TASK)),
    )
    return TreeEnsemble.from_ensembles(batches)


def _grow_batch(
    table: BinnedTable,
    columns: tuple[Array, Array, Array],
    scale_responses: bool,
    grow_arguments: tuple[Array, Array, float, Array, SplitConstraints],
    seeds: Array,
) -> TreeEnsemble:
    """Grow a tree per seed. Several arms are encoded by random scores per batch."""
    t, y, weights = columns
    if t.max() > 1:
        t = np.random.default_rng(seeds[0]).normal(size=t.max() + 1)[t]
    responses = np.array([t, y])
    center, scale = np.transpose(
        [compute_mean_and_std(response, weights) for response in responses]
    )
    scale = np.where(scale > 0, scale, 1) if scale_responses else scale.max()
    statistics = compute_split_statistics((responses.T - center) / scale, weights)
    return grow_trees(table, statistics, *grow_arguments, seeds)[0]


def solve_fold_weights(
    trees: TreeEnsemble,
    binned: Array,
    t: Array,
    initial_weights: Array,
    estimands: list[str],
    solver_config: SolverConfig,
) -> tuple[Array, int, Array]:
    """Solve one fold's balancing weights for each of `estimands`.

    Returns their ratios to `initial_weights`, of shape (n_estimands, n_rows); the
    maximum iteration count; and the kernel's propensity, of shape (n_rows, n_arms).
    """
    kernel = ProximityKernel._from_trees(trees, binned)
    solutions = [
        solve_weights(kernel, t, initial_weights, estimand, solver_config)
        for estimand in estimands
    ]
    weights, n_iters = zip(*solutions, strict=True)
    arm_totals = np.column_stack(
        [kernel @ ((t == arm) * initial_weights) for arm in np.unique(t)]
    )
    return (
        np.array(weights) / initial_weights,
        max(n_iters),
        arm_totals / arm_totals.sum(axis=1)[:, None],
    )
