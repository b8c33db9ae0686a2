"""Nearest-neighbour outcome means that do not depend on row order."""

from typing import Self

import numpy as np
from sklearn.neighbors import NearestNeighbors

from .._data.regression_target import RegressionTarget
from .._persistence.serialization import saved_as
from .._tables.encoding import CovariateEncoder
from .._tables.features import DenseFeatures
from .._typing import Array

_TIE_TOLERANCE = 1e-9
_MAX_ELEMENTS_PER_QUERY = 2_000_000
_MIN_KD_TREE_QUERY_COUNT = 500
# In more dimensions a k-d tree visits most rows, and is slower than brute force.
MAX_KD_TREE_DIMENSIONS = 8
MAX_MATCHED_ROWS = 20_000


def build_matching_features(encoder: CovariateEncoder) -> DenseFeatures:
    """Return features for distances, with long tails replaced by ranks."""
    return DenseFeatures(encoder.n_categories_, tails="ranks")


@saved_as("arm_neighbors")
class ArmNeighbors:
    """The outcomes of one arm, indexed by Euclidean distance.

    All rows tied with the k-th nearest are included. Duplicate rows are stored once,
    so discrete covariates cost no more than continuous ones.
    """

    def fit(self, X: Array, target: RegressionTarget, arm: int) -> Self:
        weights = target.weights
        rows = (target.t == arm) & (weights > 0)
        self.points_, point_indices, self.counts_ = np.unique(
            X[rows], axis=0, return_inverse=True, return_counts=True
        )
        self.weights_ = np.bincount(point_indices.ravel(), weights[rows])
        self.outcome_sums_ = np.bincount(
            point_indices.ravel(), (weights * target.response)[rows]
        )
        return self

    def predict_mean_outcome(
        self, X: Array, k: int, n_jobs: int | None = None
    ) -> Array:
        """Return the weighted mean outcome of each row's `k` nearest neighbours."""
        use_tree = (
            len(X) > _MIN_KD_TREE_QUERY_COUNT and X.shape[1] <= MAX_KD_TREE_DIMENSIONS
        )
        algorithm = "auto" if use_tree else "brute"
        index = NearestNeighbors(algorithm=algorithm, n_jobs=n_jobs).fit(self.points_)
        means = np.empty(len(X))
        pending, query_size = np.arange(len(X)), k + 1
        while len(pending):
            query_size = min(query_size, len(self.points_))
            n_chunks = 1 + len(pending) * query_size // _MAX_ELEMENTS_PER_QUERY
            unfinished = []
            for rows in np.array_split(pending, min(n_chunks, len(pending))):
                means[rows], has_more_ties = self._average_neighbor_outcomes(
                    index, X[rows], k, query_size
                )
                unfinished.append(rows[has_more_ties])
            pending, query_size = np.concatenate(unfinished), 4 * query_size
        return means

    def _average_neighbor_outcomes(
        self, index: NearestNeighbors, X: Array, k: int, query_size: int
    ) -> tuple[Array, Array]:
        """Return the means, and which rows may have ties beyond `query_size` points."""
        distances, points = index.kneighbors(X, query_size)
        squared = distances**2
        kth = np.argmax(self.counts_[points].cumsum(axis=1) >= k, axis=1)
        radius = np.take_along_axis(squared, kth[:, None], axis=1)
        is_neighbor = squared <= radius + _TIE_TOLERANCE * (1 + radius)
        totals = np.sum(self.outcome_sums_[points], axis=1, where=is_neighbor)
        weights = np.sum(self.weights_[points], axis=1, where=is_neighbor)
        return totals / weights, is_neighbor[:, -1] & (query_size < len(self.points_))


def compute_matched_outcomes(X: Array, target: RegressionTarget) -> Array:
    """Return each row's outcome per arm: factual, or its nearest neighbour's.

    Above `MAX_MATCHED_ROWS` rows, only a seeded sample of that size is matched, against
    all rows. Unsampled rows and rows with zero weight get NaN.
    """
    rows = np.flatnonzero(target.weights > 0)
    if len(rows) > MAX_MATCHED_ROWS:
        rows = np.random.default_rng(0).choice(rows, MAX_MATCHED_ROWS, replace=False)
    matched = np.full((len(X), target.treatment.n_arms), np.nan)
    matched[rows] = target.response[rows, None]
    for arm in range(target.treatment.n_arms):
        other_rows = rows[target.t[rows] != arm]
        if len(other_rows):
            neighbors = ArmNeighbors().fit(X, target, arm)
            matched[other_rows, arm] = neighbors.predict_mean_outcome(X[other_rows], 1)
    return matched
