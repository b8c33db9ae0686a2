"""Predict every row from models that were not fitted on it."""

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from operator import call
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.parallel import delayed

from .._data.folds import Folds, make_folds
from .._data.study import Study
from .._parallel import is_in_process, limit_blas_threads, run_tasks
from .._typing import Array, Seed
from .cache import compute_cached
from .cluster_shrinkage import shrink_between_groups
from .tasks import BoostingTask, FoldLearner
lazy from .._learners.binned_dataset import BinnedDataset, draw_seeds
lazy from .._learners.default import Booster

# A NamedTuple evaluates its annotations, which would load a lazy import and numba.
if TYPE_CHECKING:
    from .._learners.default import Link


class BoostedComponents(NamedTuple):
    """The default learner's out-of-fold components, and the link that combines them."""

    link: Link
    values: Array  # (n_components, n_samples)
    fold_bounds: list[tuple[float, float]]  # Prediction bounds from each training fold.
    bounds: tuple[float, float]  # Prediction bounds from all rows.


class CrossFitter:
    """The folds and seeds of a study, over which any task can be cross-fitted.

    `folds` is a count, or each fold's (train, test) indices. A row in no test set is
    predicted as NaN. `inner_early_stopping` is passed to `Booster`.
    """

    def __init__(
        self,
        study: Study,
        folds: int | Folds = 5,
        *,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        inner_early_stopping: bool = True,
    ) -> None:
        self.study, self.target = study, study.target
        self.rng = check_random_state(random_state)
        if not isinstance(folds, Sequence):
            folds = make_folds(self.target, folds, self.rng)
        self.folds, self.n_jobs, self.verbose = folds, n_jobs, verbose
        self.inner_early_stopping = inner_early_stopping

    @cached_property
    def binned_dataset(self) -> BinnedDataset:
        """The binned covariates, computed once for all boosting tasks."""
        return BinnedDataset(
            self.study.X,
            self.study.encoder.n_categories_,
            weights=self.target.weights,
            groups=self.target.groups,
            folds=self.folds,
            rng=self.rng,
            n_jobs=self.n_jobs,
            verbose=self.verbose,
        )

    @cached_property
    def _is_assigned_by_group(self) -> bool:
        return self.target.is_assigned_by_group

    def predict_out_of_fold(self, task: BoostingTask | FoldLearner) -> Array:
        """Return the task's predictions, of shape (n_samples, n_columns)."""
        if not isinstance(task, BoostingTask):
            seeds = [self.rng.randint(2**31) for _ in self.folds]
            return self._run_on_folds(task, seeds, local=is_in_process(self.n_jobs))
        link, values, fold_bounds, _ = self.fit_components(task)
        predictions = np.full((len(self.target), link.contrasts.shape[1]), np.nan)
        for (_, test), bounds in zip(self.folds, fold_bounds, strict=True):
            predictions[test] = link.predict_by_arm(values[:, test], bounds)
        return predictions

    def fit_components(self, task: BoostingTask) -> BoostedComponents:
        """Cross-fit the default learner, unless the study's cache holds that fit."""
        seeds = draw_seeds(self.rng, len(self.folds))
        inputs = (
            *task,
            seeds,
            self.inner_early_stopping,
            *(test for _, test in self.folds),
        )
        return compute_cached(
            self.study, partial(self._fit_booster, task, seeds), *inputs
        )

    @limit_blas_threads()
    def _fit_booster(self, task: BoostingTask, seeds: Array) -> BoostedComponents:
        dataset = self.binned_dataset
        booster = Booster(
            dataset,
            task.response,
            task.outcome,
            t=task.t,
            weights=dataset.weights if task.weights is None else task.weights,
            inner_early_stopping=self.inner_early_stopping,
            is_assigned_by_group=self._is_assigned_by_group,
        )
        if self.study.has_covariates:
            values = self._run_on_folds(
                booster.predict_test_components, seeds, local=True
            ).T
            if self._is_assigned_by_group:
                values = shrink_between_groups(booster, values)
        else:
            values = booster.fit_without_covariates()
        return BoostedComponents(
            booster.link,
            values,
            [booster.compute_prediction_bounds(train) for train, _ in self.folds],
            booster.compute_prediction_bounds(dataset.row_indices),
        )

    def _run_on_folds(
        self, learner: FoldLearner, seeds: Iterable[int], local: bool
    ) -> Array:
        tasks = [
            delayed(call)(learner, train, test, seed)
            for (train, test), seed in zip(self.folds, seeds, strict=True)
        ]
        fold_predictions = run_tasks(
            tasks, "cross-fitting", self.n_jobs, self.verbose, local=local
        )
        predictions = np.full((len(self.target), fold_predictions[0].shape[1]), np.nan)
        for (_, test), values in zip(self.folds, fold_predictions, strict=True):
            predictions[test] = values
        return predictions


def build_auxiliary_fitter(
    study: Study, folds: int | Folds = 5, random_state: Seed = 0
) -> CrossFitter:
    """Return a faster `CrossFitter` for auxiliary fits, without inner early stopping.

    Callers with equal `folds` and `random_state` share their fits through the cache.
    """
    return CrossFitter(
        study, folds, random_state=random_state, inner_early_stopping=False
    )
