"""The terms of Shalit, Johansson and Sontag's bound on PEHE."""

from dataclasses import asdict, dataclass
from numbers import Real

import numpy as np
import pandas as pd
from sklearn.utils import _safe_indexing, check_scalar, indexable

from .._data.validation import (
    build_target,
    check_arm_sizes,
    check_target_compatibility,
    check_two_arm_uncensored_target,
)
from .._learners.unwrap import unwrap_network
from .._statistics.tabular import TabularResult
from .._typing import Data, Estimator, Seed
from ._inputs import sample_rows_by_arm
lazy from ..neural._distances import compute_arm_distances

_MAX_ROWS_PER_ARM = 2000


@dataclass(frozen=True)
class BoundTerms(TabularResult):
    """The terms of the bound that held-out rows can estimate.

    Attributes
    ----------
    control_loss, treated_loss : float
        Each arm's factual mean squared error.
    distance : float
        The distance between the arms' representations, as the bound takes it.
    scale_free_distance : float
        The same after scaling the representation to a total variance of one. Use
        it to compare networks, since rescaling a representation changes `distance`.
    """

    control_loss: float
    treated_loss: float
    distance: float
    scale_free_distance: float

    def to_frame(self) -> pd.DataFrame:
        """Return the terms as one row."""
        return pd.DataFrame(asdict(self), index=["bound"])

    def pehe_bound(self, constant: float, noise_variance: float = 0.0) -> float:
        """Return ``2 * (both losses + constant * distance - 2 * noise_variance)``.

        Parameters
        ----------
        constant : float
            The paper's B. It depends on how smooth the true outcomes are in the
            representation, which the data do not identify.
        noise_variance : float, default=0.0
            A lower bound on the outcomes' noise variance; zero is always safe.
        """
        check_scalar(constant, "constant", Real, min_val=0)
        check_scalar(noise_variance, "noise_variance", Real, min_val=0)
        factual_loss = self.control_loss + self.treated_loss
        return 2 * (factual_loss + constant * self.distance - 2 * noise_variance)


def generalization_bound(
    estimator: Estimator,
    X: Data,
    t: Data,
    y: Data = None,
    *,
    distance: str = "wasserstein",
    random_state: Seed = 0,
    **columns: Data,
) -> BoundTerms:
    """Measure the terms that bound a fitted network's PEHE.

    Parameters
    ----------
    estimator : estimator
        A fitted network, or a pipeline or search that ends in one.
    X, t, y : array-like
        Rows that the network was not fitted on. A `Target` may replace `t` and `y`.
    distance : {"wasserstein", "linear_mmd", "rbf_mmd"}, default="wasserstein"
        The distance. Sinkhorn's estimate of the first is biased upwards.
    random_state : int, RandomState or None, default=0
        The seed for choosing the 2000 rows of each arm that the distance uses.
    **columns
        The keywords of :class:`~sklearn_ite.Target`, such as `sample_weight`.

    Returns
    -------
    terms : BoundTerms

    References
    ----------
    Shalit, Johansson and Sontag (2017), Theorem 1.

    Examples
    --------
    >>> from sklearn_ite import CFRWass
    >>> from sklearn_ite.datasets import make_simulation
    >>> from sklearn_ite.inspection import generalization_bound
    >>> train, test = (make_simulation(random_state=seed) for seed in (0, 1))
    >>> model = CFRWass(max_iter=50).fit(train.X, train.t, train.y)
    >>> terms = generalization_bound(model, test.X, test.t, test.y)
    >>> terms.pehe_bound(constant=1.0) > terms.pehe_bound(constant=0.0)
    True
    """
    target = build_target(t, y, **columns)
    check_two_arm_uncensored_target(target, "generalization_bound")
    check_arm_sizes(target, 1)
    network, features = unwrap_network(estimator, X)
    check_target_compatibility(network, target)
    outcomes = network.predict_outcomes(features)
    target.check_rows(X, len(outcomes), "X")
    weights, losses = target.weights, []
    for arm in (0, 1):
        rows = np.flatnonzero((target.t == arm) & (weights > 0))
        squared_errors = (target.y[rows] - outcomes[rows, arm]) ** 2
        losses.append(float(np.average(squared_errors, weights=weights[rows])))
    samples = sample_rows_by_arm(target, _MAX_ROWS_PER_ARM, random_state)
    rows = np.concatenate(samples)
    representation = network.represent(_safe_indexing(*indexable(features), rows))
    distances = compute_arm_distances(
        representation, weights[rows], len(samples[0]), distance
    )
    return BoundTerms(losses[0], losses[1], *distances)
