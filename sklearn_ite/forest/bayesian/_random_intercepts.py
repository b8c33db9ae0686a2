"""Random intercepts for groups of rows: ``u ~ N(0, variance)``, one per group."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ..._typing import Array
from ._vectors import compute_dot_product, kernel

# The scaled inverse chi-square prior on their variance.
_GROUP_DEGREES_OF_FREEDOM, _GROUP_PRIOR_SCALE = 1.0, 0.003


class RandomIntercepts(NamedTuple):
    """One chain's state of the intercepts. Without groups, every array is empty."""

    group_codes: Array  # Each row's group.
    intercepts: Array
    variance: Array  # Of shape (1,).
    sum_buffer: Array  # Scratch buffer, of shape (3, n_groups).


@kernel
def add_intercepts(
    residual: Array, sign: float, sqrt_weights: Array, groups: RandomIntercepts
) -> None:
    for row in range(len(residual)):
        residual[row] += (
            sign * sqrt_weights[row] * groups.intercepts[groups.group_codes[row]]
        )


@kernel
def _sum_by_group(
    values: Array, sqrt_weights: Array, codes: Array, sums: Array
) -> None:
    for group in range(len(sums)):
        sums[group] = 0
    for row in range(len(values)):
        sums[codes[row]] += sqrt_weights[row] * values[row]


@kernel
def draw_intercept_offset(
    regressor: Array,
    first_row: int,
    forest_intercept: float,
    residual: Array,
    sqrt_weights: Array,
    noise_variance: float,
    groups: RandomIntercepts,
    rng: Generator,
) -> float:
    """Draw a change in a forest's intercept, with the random intercepts marginalized.

    Alternating updates would mix slowly if treatment is assigned by group.
    """
    weights = groups.sum_buffer[0]
    totals = groups.sum_buffer[1]
    loadings = groups.sum_buffer[2]
    _sum_by_group(sqrt_weights, sqrt_weights, groups.group_codes, weights)
    _sum_by_group(residual, sqrt_weights, groups.group_codes, totals)
    _sum_by_group(
        regressor, sqrt_weights[first_row:], groups.group_codes[first_row:], loadings
    )
    information = compute_dot_product(regressor, regressor)
    score = compute_dot_product(regressor, residual[first_row:])
    for group in range(len(weights)):
        shrunk_loading = loadings[group] / (
            weights[group] + noise_variance / groups.variance[0]
        )
        information -= shrunk_loading * loadings[group]
        score -= shrunk_loading * totals[group]
    precision = max(information, 0.0) / noise_variance + 1
    mean = (score / noise_variance - forest_intercept) / precision
    return mean + rng.standard_normal() / np.sqrt(precision)


@kernel
def draw_intercepts(
    residual: Array,
    sqrt_weights: Array,
    noise_variance: float,
    groups: RandomIntercepts,
    rng: Generator,
) -> None:
    """Draw the intercepts from a residual that includes them, then their variance."""
    weights, totals = groups.sum_buffer[0], groups.sum_buffer[1]
    _sum_by_group(sqrt_weights, sqrt_weights, groups.group_codes, weights)
    _sum_by_group(residual, sqrt_weights, groups.group_codes, totals)
    sum_of_squares = _GROUP_DEGREES_OF_FREEDOM * _GROUP_PRIOR_SCALE
    for group in range(len(weights)):
        precision = weights[group] / noise_variance + 1 / groups.variance[0]
        mean = totals[group] / noise_variance / precision
        groups.intercepts[group] = mean + rng.standard_normal() / np.sqrt(precision)
        sum_of_squares += groups.intercepts[group] ** 2
    groups.variance[0] = sum_of_squares / rng.chisquare(
        _GROUP_DEGREES_OF_FREEDOM + len(weights)
    )
