"""Allocate arms to segments, at random within each, under a budget."""

import numpy as np

from .._typing import Array
from ._decisions import select_best_arms
from ._knapsack import MultipleChoiceKnapsack

_SIGNIFICANT_DIGITS = 3


def average_by_segment(values: Array, segment_codes: Array, weights: Array) -> Array:
    """Return the weighted mean of each column of `values` in each segment."""
    totals = [np.bincount(segment_codes, weights * column) for column in values.T]
    return np.transpose(totals / np.bincount(segment_codes, weights))


def allocate_arms(
    benefits: Array,
    segment_codes: Array,
    costs: Array,
    weights: Array,
    budget: float | None,
) -> Array:
    """Return each segment's arm probabilities, of shape (n_segments, n_arms).

    `benefits` has shape (n_segments, n_arms - 1) and `costs` (n_samples, n_arms - 1);
    `segment_codes` and `weights` have shape (n_samples,). Fractions are rounded down,
    so that they print exactly.
    """
    mean_costs = average_by_segment(costs, segment_codes, weights)
    if budget is None:
        return np.eye(costs.shape[1] + 1)[select_best_arms(benefits, mean_costs)]
    segment_weights = np.bincount(segment_codes, weights)
    has_unequal_costs = bool(np.ptp(costs))
    if has_unequal_costs:
        # `budget` refers to each row's most expensive arm, not to each segment's.
        budget *= weights @ costs.max(1) / (segment_weights @ mean_costs.max(1))
    knapsack = MultipleChoiceKnapsack(benefits, mean_costs, has_unequal_costs)
    fractions = knapsack.has_net_benefit * knapsack.rank_steps(
        segment_weights
    ).select_top_fraction(budget)
    return knapsack.compute_arm_probabilities(
        _floor_to_significant_digits(fractions)
    ).round(12)


def _floor_to_significant_digits(fractions: Array) -> Array:
    fractions = fractions.round(9)
    exponents = np.floor(np.log10(np.where(fractions > 0, fractions, 1)))
    scales = 10 ** (_SIGNIFICANT_DIGITS - 1 - exponents)
    return np.floor(fractions * scales + 1e-6) / scales
