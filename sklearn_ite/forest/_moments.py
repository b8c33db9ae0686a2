"""Local least squares from leaf moments, and its sampling variance.

At a point x, with each row weighted by how often it is in x's leaf, the forest solves

    response = regressor * (u @ coefficients),

where u is a 1 followed by the local covariates. The normal equations are linear in the
weights, so each leaf stores the mean of their terms and not its rows.

The trees of a bag use the same half-sample, and the two bags of a pair use
complementary halves. So every row is out of bag for exactly half of the trees.
"""

from functools import partial

import numpy as np
from scipy.special import erfcx

from .._trees.compiling import entry_kernel, inlined_kernel
from .._trees.growing import allocate_bag_buffer, draw_rows_into_buffer
from .._trees.histogram import add_row
from .._trees.routing import route_rows
from .._typing import Array
from ._residuals import ResidualRegressionData

BAG_SIZE = 5
PAIR_SIZE = 2 * BAG_SIZE
_SIMD_LANE_COUNT = 4


def compute_row_moments(covariates: Array, residuals: ResidualRegressionData) -> Array:
    """Return each row's terms of the normal equations, then padding and its weight.

    The upper triangle of the Gram matrix, which all effects use, comes first. It is
    followed by each effect's right-hand side.
    """
    n_covariates = covariates.shape[1]
    gradients = residuals.gradients.astype(np.float32)
    gram_rows, gram_columns = np.triu_indices(n_covariates)
    width = (
        -(-(len(gram_rows) + n_covariates * gradients.shape[1] + 1) // _SIMD_LANE_COUNT)
        * _SIMD_LANE_COUNT
    )
    moments = np.zeros((len(covariates), width), np.float32)
    hessians = residuals.hessians.astype(np.float32)
    for term, (j, k) in enumerate(zip(gram_rows, gram_columns, strict=True)):
        moments[:, term] = hessians * covariates[:, j] * covariates[:, k]
    for effect, gradient in enumerate(gradients.T):
        moments[:, len(gram_rows) + effect * n_covariates :][:, :n_covariates] = (
            gradient[:, None] * covariates
        )
    moments[:, -1] = residuals.weights
    return moments


class LocalFit:
    """The local regression at each query point, from moments pooled over the trees.

    `ridge` is added to the local variance of each standardized covariate.
    """

    def __init__(
        self, pooled_moments: Array, covariates: Array, ridge: float, n_effects: int
    ) -> None:
        n_covariates = covariates.shape[1]
        self.gram_indices = gram_rows, gram_columns = np.triu_indices(n_covariates)
        gram = np.empty((len(covariates), n_covariates, n_covariates))
        gram[:, gram_rows, gram_columns] = gram[:, gram_columns, gram_rows] = (
            pooled_moments[:, : len(gram_rows)]
        )
        self.is_empty = gram[:, 0, 0] <= 0
        gram[self.is_empty, 0, 0] = 1
        slope_indices = np.arange(1, n_covariates)
        gram[:, slope_indices, slope_indices] += ridge * gram[:, :1, 0]
        rhs_terms = pooled_moments[:, len(gram_rows) :][:, : n_effects * n_covariates]
        right_hand_sides = rhs_terms.reshape(len(covariates), -1, n_covariates)
        solution = np.linalg.solve(
            gram, np.dstack([right_hand_sides.swapaxes(1, 2), covariates])
        )
        self.coefficients, self.leverage = solution[..., :-1], solution[..., -1]
        self.estimate = (self.coefficients * covariates[..., None]).sum(axis=1)

    def compute_gradient(self, effect: int) -> tuple[Array, Array, int]:
        """Return the estimate's derivatives by the Gram matrix and right-hand side.

        Also return the offset of that effect's right-hand side in the moments.
        """
        gram_rows, gram_columns = self.gram_indices
        outer = self.leverage[:, :, None] * self.coefficients[:, None, :, effect]
        gram_gradient = (
            outer[:, gram_rows, gram_columns]
            + (gram_rows != gram_columns) * outer[:, gram_columns, gram_rows]
        )
        to_float32 = partial(np.ascontiguousarray, dtype=np.float32)
        rhs_offset = len(gram_rows) + effect * self.leverage.shape[1]
        return to_float32(-gram_gradient), to_float32(self.leverage), rhs_offset


def estimate_little_bags_variance(influence: Array) -> Array:
    """Return the variance of each column sum of `influence`, (n_trees, n_rows).

    The variance between half-samples, minus the Monte Carlo variance of a bag's mean,
    estimates the sampling variance (Sexton and Laake 2009). That difference can be
    negative, so this is its posterior mean under a flat prior on positive values
    (Athey, Tibshirani and Wager 2019).
    """
    n_trees = len(influence)
    bags = n_trees * influence.reshape(-1, BAG_SIZE, influence.shape[1])
    between_variance = bags.mean(axis=1).var(axis=0, dtype=np.float64)
    within_variance = bags.var(axis=1, ddof=1).mean(axis=0, dtype=np.float64)
    unbiased_variance = between_variance - within_variance / BAG_SIZE
    std_error = (
        np.maximum(between_variance, within_variance / BAG_SIZE)
        * np.sqrt(2 / len(bags))
        + 1e-300
    )
    sampling_variance = unbiased_variance + std_error * np.sqrt(2 / np.pi) / erfcx(
        -unbiased_variance / std_error / np.sqrt(2)
    )
    return sampling_variance + within_variance / n_trees


@entry_kernel()
def compute_leaf_moments(
    nodes: Array,
    node_offsets: Array,
    leaf_offsets: Array,
    binned: Array,
    bag: Array,
    groups: Array,
    split_fraction: float,
    seeds: Array,
    moments: Array,
) -> Array:
    """Return each leaf's mean moments over the rows not used to select its splits."""
    leaf_moments = np.zeros((leaf_offsets[-1], moments.shape[1]), np.float32)
    leaves, buffer = np.empty(len(binned), np.uint16), allocate_bag_buffer(bag)
    for tree, seed in enumerate(seeds):
        _, rows = draw_rows_into_buffer(bag, groups, split_fraction, seed, buffer)
        route_rows(nodes[node_offsets[tree] :], binned, rows.copy(), leaves)
        for row in rows:
            _add_moments(leaf_moments, leaf_offsets[tree] + leaves[row], moments, row)
    for leaf in range(len(leaf_moments)):
        if leaf_moments[leaf, -1] > 0:
            for term in range(leaf_moments.shape[1]):
                leaf_moments[leaf, term] /= leaf_moments[leaf, -1]
    return leaf_moments


@entry_kernel()
def sum_leaf_moments(
    leaves: Array,
    leaf_offsets: Array,
    leaf_moments: Array,
    first_tree_offsets: Array,
    n_trees: int,
) -> Array:
    """Sum each row's leaf moments over `n_trees` consecutive trees of every pair.

    They start at ``first_tree_offsets[pair, row]`` within the pair.
    """
    pooled_moments = np.zeros((leaves.shape[1], leaf_moments.shape[1]), np.float32)
    for pair in range(len(first_tree_offsets)):
        for row in range(len(pooled_moments)):
            for tree_offset in range(n_trees):
                tree = np.uint64(
                    pair * PAIR_SIZE + first_tree_offsets[pair, row] + tree_offset
                )
                _add_moments(
                    pooled_moments,
                    row,
                    leaf_moments,
                    leaf_offsets[tree] + leaves[tree, row],
                )
    return pooled_moments


@entry_kernel(fastmath=True)
def compute_tree_influence(
    leaves: Array,
    leaf_offsets: Array,
    leaf_moments: Array,
    gram_gradient: Array,
    rhs_gradient: Array,
    rhs_offset: int,
) -> Array:
    """Return each tree's influence on each estimate, of shape (n_trees, n_rows)."""
    influence = np.empty(leaves.shape, np.float32)
    for tree in range(len(leaves)):
        for row in range(len(gram_gradient)):
            leaf = np.uint64(leaf_offsets[tree] + leaves[tree, row])
            total = np.float32(0)
            for term in range(gram_gradient.shape[1]):
                total += gram_gradient[row, term] * leaf_moments[leaf, term]
            for term in range(rhs_gradient.shape[1]):
                total += (
                    rhs_gradient[row, term]
                    * leaf_moments[leaf, np.uint64(rhs_offset + term)]
                )
            influence[tree, row] = total
    return influence


@inlined_kernel
def _add_moments(sums: Array, sum_index: int, moments: Array, row: int) -> None:
    n_vectors = moments.shape[1] // _SIMD_LANE_COUNT
    for vector in range(n_vectors):
        add_row(sums, sum_index * n_vectors + vector, moments, row * n_vectors + vector)
