"""Standard error corrections for rare, large outcomes that an arm may not sample."""

import numpy as np

from .._nuisance.categorical_predictions import CategoricalPredictions
from .._statistics.variance import compute_influence_error
from .._tables.weights import compute_effective_sample_size
from .._typing import Array

_MIN_EVENT_COUNT = 5
# Minimum z-score of the mean residual sign for skewness to be significant.
_MIN_SKEW_Z_SCORE = 3.0
# Maximum weight of the pooled variance, and the skewness at which it is reached.
_MAX_POOLING_WEIGHT, _SATURATION_SKEWNESS = 0.85, 1 / 3
# With this many degrees of freedom, pooling can at most halve the variance.
_OUTLIER_DEGREES_OF_FREEDOM = 6.0


def compute_pseudo_event_influence(
    predictions: CategoricalPredictions, abs_coefficients: Array
) -> list[float]:
    """Return the influence of one pseudo-event in each arm that has few events.

    An event is an outcome other than the median, such as a purchase among zero spends.
    An arm without events would otherwise have zero variance. `abs_coefficients` has
    shape (n_samples, n_arms).
    """
    target, influences = predictions.target, []
    for row_weights in (
        abs_coefficients * predictions.riesz_weights * predictions.factual_mask
    ).T:
        y = target.response[row_weights > 0]
        if not len(y):
            continue
        median = np.quantile(y, 0.5, method="lower")
        if np.sum(y != median) < _MIN_EVENT_COUNT:
            events = target.response[target.response != median] - median
            event_size = np.sqrt(events @ events / max(len(events), 1))
            influences.append(
                (event_size or target.binary)
                * row_weights
                @ row_weights
                / row_weights.sum()
            )
    return influences


def pool_variance(
    predictions: CategoricalPredictions,
    multipliers: Array,
    std_error: float,
    degrees_of_freedom: float,
) -> tuple[float, float]:
    """Shrink `std_error` towards its value if all arms had the same skewed noise.

    A small arm with no tail observations underestimates both its mean and its variance,
    so residuals are pooled across arms, as in a permutation test. `multipliers`, of
    shape (n_samples, n_arms), weight each row's residual in each arm. Return the
    standard error and its degrees of freedom.
    """
    if not 0 < std_error < np.inf:
        return std_error, degrees_of_freedom
    target, propensity = predictions.target, predictions.propensity
    weights = target.weights * multipliers.any(axis=1)
    weights *= np.any(multipliers != 0, axis=0).take(target.t)
    totals = np.bincount(target.t, weights * predictions.factual_residuals)
    means = totals / np.bincount(target.t, weights).clip(min=1e-300)
    residuals = predictions.factual_residuals - means[target.t]
    signs = weights * np.sign(residuals)
    if abs(signs.sum()) <= _MIN_SKEW_Z_SCORE * compute_influence_error(
        signs, target.groups
    ):
        return std_error, degrees_of_freedom

    terms = multipliers * residuals[:, None]
    factual_variance, pooled_variance = (
        np.sum(terms[predictions.factual_mask] ** 2),
        np.sum(propensity * terms**2),
    )
    skewness = abs(np.sum(propensity * terms**3)) / (pooled_variance**1.5 or np.inf)
    weight = _MAX_POOLING_WEIGHT * min(skewness / _SATURATION_SKEWNESS, 1)
    variance = std_error**2 + weight * (
        pooled_variance - min(factual_variance, std_error**2)
    )
    min_variance = (
        std_error**2
        * degrees_of_freedom
        / (degrees_of_freedom + _OUTLIER_DEGREES_OF_FREEDOM)
    )
    # A single large outcome must not reduce the degrees of freedom.
    if target.groups is None:
        degrees_of_freedom = max(
            degrees_of_freedom,
            compute_effective_sample_size(multipliers[predictions.factual_mask] ** 2),
        )
    return float(np.sqrt(max(variance, min_variance))), degrees_of_freedom
