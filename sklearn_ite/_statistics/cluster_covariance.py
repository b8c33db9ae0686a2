"""Standard errors of weighted sums of scores that may involve few of the clusters."""

from dataclasses import replace

import numpy as np

from .._typing import Array
from .estimate import Estimate
from .linear_score import LinearScore
from .ratio import Ratio
from .variance import compute_satterthwaite_error, sum_by_group


class ClusterCovariance:
    """The covariance of two rows' `effects`, of shape (n, k), within one cluster.

    A small budget may select rows from one or two clusters. Their sandwich variance
    has about one degree of freedom, so this covariance is pooled over all clusters.
    The variance of a sum is the larger of the sandwich variance and the one that this
    covariance implies under a random-intercept model.
    """

    def __init__(self, score: LinearScore, effects: Array) -> None:
        self.score, self.groups = score, score.target.groups
        if self.groups is None:
            return
        weights = score.weights[:, None]
        residuals = weights * (effects - score.weights @ effects)
        has_pairs = np.bincount(self.groups).max() > 1
        pair_weight = self._sum_pair_products(weights) if has_pairs else np.inf
        self.covariance = self._sum_pair_products(residuals) / pair_weight
        self.degrees_of_freedom = min(
            compute_satterthwaite_error(column, score.weights, self.groups)[1]
            for column in residuals.T
        )

    def estimate_sum(
        self, value: float, coefficients: Array, influence: Array
    ) -> Estimate:
        """Return `LinearScore.build_estimate`, with the pooled covariance."""
        score = self.score
        estimate = score.build_estimate(value, coefficients, influence)
        # A ratio's interval comes from the errors of its numerator and denominator.
        if self.groups is None or isinstance(estimate, Ratio):
            return estimate
        effect_coefficients = (
            coefficients[:, 1:] if coefficients.ndim == 2 else coefficients[:, None]
        )
        if np.allclose(
            effect_coefficients,
            np.outer(score.weights, effect_coefficients.sum(0)),
            atol=0,
        ):
            return estimate  # An average over all rows involves every cluster.
        unclustered = score.without_clusters().build_estimate(
            value, coefficients, influence
        )
        pair_variance = np.sum(
            self.covariance * self._sum_pair_products(effect_coefficients)
        )
        pooled_variance = unclustered.sampling_error**2 + pair_variance
        sandwich_error, _ = compute_satterthwaite_error(
            score._apply_hc2_correction(influence), score.weights, self.groups
        )
        return replace(
            estimate,
            sampling_error=float(np.sqrt(max(sandwich_error**2, pooled_variance))),
            degrees_of_freedom=min(
                self.degrees_of_freedom, unclustered.degrees_of_freedom
            ),
        )

    def _sum_pair_products(self, values: Array) -> Array:
        """Sum the outer products of `values` over distinct rows of the same cluster."""
        totals = np.column_stack(
            [sum_by_group(column, self.groups) for column in values.T]
        )
        return totals.T @ totals - values.T @ values
