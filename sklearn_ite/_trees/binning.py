"""Discretize each column into integer bins, the only input of the trees."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from .._persistence.serialization import saved_as
from .._tables.outliers import (
    compute_normal_score_knots,
    find_sentinel_values,
    is_long_tailed,
)
from .compiling import entry_kernel

MISSING_BIN = 0
MAX_BINS = 255
# With the missing bin, a set of categories fits the 64-bit mask of a split.
MAX_CATEGORIES = 63
# Uniform bins need this many distinct values, and clip a few rows at each end.
_MIN_UNIQUE_VALUE_COUNT, _MAX_CLIPPED_FRACTION, _MAX_CLIPPED_ROW_COUNT = 60, 0.002, 10


@saved_as("binner")
class Binner:
    """Map numbers to rank-based bins and category codes to one bin each.

    Bin 0 holds missing values, and observed values take bins 1 and up.

    Parameters
    ----------
    n_categories : ndarray of shape (n_features,)
        Number of categories in each column, 0 for a numeric one. Categories are coded
        from 0, most frequent first; those past the 62nd share a bin.
    max_bins : int, default=255
        Maximum number of bins for the observed values of a numeric column. Past 255 a
        bin takes two bytes, which only the Bayesian forests read.

    Attributes
    ----------
    is_categorical_ : ndarray of shape (n_features,)
    n_bins_ : ndarray of shape (n_features,)
        Bins of each column, counting the missing bin whether or not it is used.
    edges_ : ndarray of shape (n_features, 2 ** k - 1)
        Inclusive upper edge of each observed bin, padded with infinity.
    """

    def __init__(self, n_categories: NDArray, max_bins: int = MAX_BINS) -> None:
        self.n_categories = n_categories
        self.max_bins = max_bins

    def fit(self, X: NDArray, *, uniform: bool = False) -> Self:
        """Compute the bin edges: quantiles or, if `uniform`, uniformly spaced."""
        self.is_categorical_ = np.asarray(self.n_categories) > 0
        width = 2 ** max(self.max_bins, MAX_BINS).bit_length() - 1
        self.edges_ = np.full((X.shape[1], width), np.inf)
        for column, n_categories in enumerate(self.n_categories):
            if n_categories:
                edges = np.arange(min(n_categories, MAX_CATEGORIES) - 1) + 0.5
            else:
                compute_edges = (
                    _compute_uniform_edges if uniform else _compute_quantile_edges
                )
                edges = compute_edges(X[:, column], self.max_bins)
            self.edges_[column, : len(edges)] = edges
        self.n_bins_ = np.isfinite(self.edges_).sum(axis=1) + 2
        return self

    def transform(self, X: NDArray) -> NDArray:
        """Return the bins, as a C-ordered array with the shape of X."""
        binned = np.empty(X.shape, np.min_scalar_type(self.edges_.shape[1]))
        _find_bins(
            to_read_only_array(X, np.float64), to_read_only_array(self.edges_), binned
        )
        return binned

    def fit_transform(self, X: NDArray) -> NDArray:
        """Compute the bin edges and return the bins of X."""
        return self.fit(X).transform(X)


def to_read_only_array(array: NDArray, dtype: type | None = None) -> NDArray:
    """Return a C-ordered, read-only view.

    numba compiles a kernel again for each layout and for memory maps, so arrays that
    come from a caller or from a saved model are converted to one layout.
    """
    view = np.ascontiguousarray(array, dtype=dtype).view()
    view.flags.writeable = False
    return view


def to_writable_array(array: NDArray) -> NDArray:
    """Return the array, or a copy if it reached a worker process as read-only."""
    return np.require(array, requirements=["C", "W"])


def _compute_uniform_edges(column: NDArray, max_bins: int) -> NDArray:
    """Space edges evenly along the inliers, and in the gaps to suspected sentinels."""
    observed = column[~np.isnan(column)]
    values, counts = np.unique(observed, return_counts=True)
    if len(values) < _MIN_UNIQUE_VALUE_COUNT:
        return _compute_quantile_edges(observed, max_bins)
    sentinels = find_sentinel_values(observed)
    inliers, indices = (
        observed[~np.isin(observed, sentinels)],
        np.searchsorted(values, sentinels),
    )
    edges = [np.nextafter(sentinels, -np.inf), sentinels]
    # Suspected sentinels may be real values, which soft splits cannot separate in
    # adjacent bins. Each gap gets bins in proportion to its rows, under half of all
    # bins in total.
    bins_per_row = (max_bins - 2 * len(sentinels)) / (
        len(observed) + counts[indices].sum()
    )
    for index in indices:
        neighbor = values[index - 1 if values[index] > inliers.min() else index + 1]
        edge_count = int(bins_per_row * counts[index])
        edges.append(np.linspace(neighbor, values[index], edge_count + 2)[1:-1])
    edges.append(_compute_inlier_edges(inliers, max_bins - sum(map(len, edges))))
    return np.unique(np.concatenate(edges))


def _compute_inlier_edges(observed: NDArray, max_bins: int) -> NDArray:
    """Space edges evenly along the values or, for a long tail, its normal scores."""
    clipped_fraction = min(
        _MAX_CLIPPED_FRACTION, _MAX_CLIPPED_ROW_COUNT / len(observed)
    )
    value_range, knots = (
        np.quantile(observed, [clipped_fraction, 1 - clipped_fraction]),
        compute_normal_score_knots(observed),
    )
    if knots is None and is_long_tailed(observed):  # Mostly one value.
        return _compute_quantile_edges(observed, max_bins)
    values, scores = (value_range, value_range) if knots is None else knots
    low, high = np.interp(value_range, values, scores)
    grid = np.linspace(low, high, max_bins + 1)[1:-1]
    return np.unique(np.interp(grid, scores, values))


def _compute_quantile_edges(column: NDArray, max_bins: int) -> NDArray:
    """Return edges midway between distinct values, closer together in the tails."""
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    midpoints = values[:-1] / 2 + values[1:] / 2
    if len(values) <= max_bins:
        return midpoints
    # A heavily tied value, such as zero spending, must not consume most bins.
    ranks = np.minimum(counts, np.ceil(len(values) / max_bins)).cumsum()
    # Uniform quantiles would merge the long tail of a skewed column into one bin.
    levels = np.sin(np.linspace(0, np.pi / 2, max_bins + 1)[1:-1]) ** 2
    indices = np.searchsorted(ranks, levels * ranks[-1])
    return midpoints[np.unique(np.minimum(indices, len(midpoints) - 1))]


@entry_kernel()
def _find_bins(X: NDArray, edges: NDArray, binned: NDArray) -> None:
    n_below = np.empty(X.shape[1], np.uint64)
    n_bits = round(np.log2(edges.shape[1] + 1))
    for row in range(X.shape[0]):
        # Interleave the columns' binary searches to hide memory latency.
        n_below[:] = 0
        for bit in range(n_bits - 1, -1, -1):
            for column in range(X.shape[1]):
                edge = edges[column, n_below[column] + np.uint64((1 << bit) - 1)]
                # A product would compile to a branch, and take four times as long.
                n_below[column] += np.uint64(edge < X[row, column]) << np.uint64(bit)
        for column in range(X.shape[1]):
            is_missing = np.isnan(X[row, column])
            binned[row, column] = MISSING_BIN if is_missing else n_below[column] + 1
