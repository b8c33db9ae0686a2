"""Training rows, binned for trees and densified for linear models."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from .._data.folds import Folds
from .._parallel import SharedArgumentCall, is_in_process, run_tasks
from .._tables.features import DenseFeatures
from .._trees.binning import Binner
from .._trees.histogram import build_binned_table
from .._typing import Array


class BinnedDataset:
    """The training data that all stages of one fit share. It is never saved.

    `X` is encoded, of shape (n_samples, n_features). It may hold NaN, and category
    codes in the columns where `n_categories` is positive. `weights` and `groups` have
    shape (n_samples,).
    """

    def __init__(
        self,
        X: Array,
        n_categories: Array | None,
        *,
        weights: Array,
        groups: Array | None,
        folds: Folds,
        rng: np.random.RandomState,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.X, self.folds, self.rng = X, folds, rng
        self.n_jobs, self.verbose = n_jobs, verbose
        if n_categories is None:
            n_categories = np.zeros(X.shape[1], int)
        self.n_categories = n_categories
        self.binner = Binner(n_categories).fit(X)
        self.table = build_binned_table(self.binner, X)
        self.densifier = DenseFeatures(n_categories).fit(X)
        self.features = self.densifier.transform(X)
        self.row_indices = np.arange(len(X), dtype=np.uint32)
        self.weights = np.array(weights, dtype=np.float64)
        self.groups = np.array(
            self.row_indices if groups is None else groups, dtype=np.int64
        )
        self.unit_count = len(X) if groups is None else len(np.unique(groups))

    def select_columns(self, mask: Array) -> BinnedDataset:
        """Return the same rows and folds with the columns selected by `mask`."""
        return BinnedDataset(
            np.ascontiguousarray(self.X[:, mask]),
            self.n_categories[mask],
            weights=self.weights,
            groups=self.groups,
            folds=self.folds,
            rng=self.rng,
            n_jobs=self.n_jobs,
            verbose=self.verbose,
        )

    def run_on_threads(self, label: str, tasks: Iterable[Any]) -> list[Any]:
        """Run delayed calls on threads; the kernels release the GIL."""
        return run_tasks([*tasks], label, self.n_jobs, self.verbose, local=True)

    def run_on_backend(
        self, label: str, call: SharedArgumentCall, seeds: Iterable[Array]
    ) -> list[Any]:
        """Run `call` for each of `seeds`, on threads or the active joblib backend."""
        tasks = [*map(call.build_task, seeds)]
        local = is_in_process(self.n_jobs)
        return run_tasks(
            tasks, label, self.n_jobs, self.verbose, prefer="threads", local=local
        )


def draw_seeds(rng: np.random.RandomState, *shape: int) -> Array:
    """Draw seeds before dispatching tasks, so that `n_jobs` cannot affect results."""
    return rng.randint(2**62, size=shape, dtype=np.int64)
