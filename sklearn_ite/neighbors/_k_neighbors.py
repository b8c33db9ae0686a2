"""The k-nearest-neighbour effect estimator."""

from dataclasses import KW_ONLY, dataclass
from numbers import Integral

import numpy as np
from sklearn.utils import check_scalar

from .._data.regression_target import RegressionTarget
from .._data.study import Study
from .._data.treatments import MULTI_ARM
from .._data.validation import check_arm_sizes
from .._estimation.arguments import check_max_rows
from .._estimation.matching import (
    MAX_KD_TREE_DIMENSIONS,
    ArmNeighbors,
    build_matching_features,
)
from .._typing import Array
from ..base import BaseOutcomeITE


@dataclass(eq=False, repr=False)
class KNeighborsITE(BaseOutcomeITE):
    """The mean outcome of the nearest treated rows minus that of the nearest controls.

    It estimates ``E[y(1) - y(0) | x]`` if `X` holds every confounder and both arms
    have rows near x. Distances are Euclidean on standardised covariates, and every
    row that ties with the k-th nearest counts. The model keeps its training rows.

    Parameters
    ----------
    n_neighbors : int, default=None
        The number of neighbours in each arm. None takes half the square root of
        that arm's size, rounded up.
    max_rows : int or None, default=100_000
        Raise an error above this number of rows, if they have over eight one-hot coded
        columns. None disables the limit.
    n_jobs : int, default=None
        The number of cores for the neighbour search.

    Attributes
    ----------
    n_neighbors_ : list of int
        The number of neighbours in each arm.

    References
    ----------
    The k-NN baseline of Shalit, Johansson and Sontag (2017), "Estimating individual
    treatment effect: generalization bounds and algorithms", ICML.

    Examples
    --------
    >>> from sklearn_ite import KNeighborsITE
    >>> X, t, y = [[0], [0], [9], [9]], [0, 1, 0, 1], [1, 3, 5, 4]
    >>> KNeighborsITE(n_neighbors=1).fit(X, t, y).predict_ite([[1], [8]])
    array([ 2., -1.])
    """

    _kinds = (MULTI_ARM,)

    n_neighbors: int | None = None
    _: KW_ONLY
    max_rows: int | None = 100000
    n_jobs: int | None = None

    def _check_parameters(self) -> None:
        if self.n_neighbors is not None:
            check_scalar(self.n_neighbors, "n_neighbors", Integral, min_val=1)

    def _check_size(self, study: Study) -> None:
        X = study.X[study.target.weights > 0]
        n_features = len(build_matching_features(study.encoder).fit(X).columns_)
        reason = "in this many dimensions, every prediction must scan them all"
        check_max_rows(
            self, len(X) if n_features > MAX_KD_TREE_DIMENSIONS else 0, reason
        )

    def _fit(self, X: Array, target: RegressionTarget) -> None:
        check_arm_sizes(target, self.n_neighbors or 1)
        self.features_ = build_matching_features(self.encoder_)
        features = self.features_.fit(X[target.weights > 0]).transform(X)
        self.neighbors_ = [
            ArmNeighbors().fit(features, target, arm)
            for arm in range(target.treatment.n_arms)
        ]
        self.n_neighbors_ = [
            self.n_neighbors or int(np.ceil(np.sqrt(arm.counts_.sum()) / 2))
            for arm in self.neighbors_
        ]

    def _predict_outcomes(self, X: Array) -> Array:
        features = self.features_.transform(X)
        return np.column_stack(
            [
                arm.predict_mean_outcome(features, k, self.n_jobs)
                for arm, k in zip(self.neighbors_, self.n_neighbors_, strict=True)
            ]
        )
