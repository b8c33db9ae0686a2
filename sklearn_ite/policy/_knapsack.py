"""Allocate one budget over several arms, in steps along each row's convex hull.

A row moves from the control to the arm with the highest benefit-cost ratio, then to
more expensive arms. Selecting all rows' steps by decreasing ratio solves the knapsack
problem, up to one row (Sverdrup, Wu, Athey and Wager 2025).
"""

import numpy as np

from .._statistics.ranking import Ranking, merge_near_ties
from .._typing import Array


class MultipleChoiceKnapsack:
    """Each row's steps to its most expensive arm, from (n, k) benefits and costs.

    Attributes
    ----------
    row_indices, source_arms, destination_arms : ndarray of shape (n_steps,)
        Each step's row, and the arms that it leads from and to.
    benefit_cost_ratios, incremental_costs : ndarray of shape (n_steps,)
        Each step's benefit per unit of cost, and its charge to the budget. If all costs
        are equal or zero, the charge for treating a row is 1.
    has_net_benefit : ndarray of bool of shape (n_steps,)
        Whether the step's benefit exceeds its cost.
    """

    def __init__(
        self, benefits: Array, costs: Array, has_unequal_costs: bool | None = None
    ) -> None:
        """Pass `has_unequal_costs` if these rows are a subset; None infers it."""
        self.n_rows, self.n_arms = len(benefits), benefits.shape[1] + 1
        self.has_unequal_costs = (
            bool(np.ptp(costs)) if has_unequal_costs is None else has_unequal_costs
        )
        prices = costs if self.has_unequal_costs else np.ones(costs.shape)
        benefits, costs, prices = (
            np.pad(values, [(0, 0), (1, 0)]) for values in (benefits, costs, prices)
        )
        rows, arm, steps = np.arange(self.n_rows), np.zeros(self.n_rows, np.intp), []
        while len(rows):
            gains, price_increments = (
                values[rows] - values[rows, arm][:, None]
                for values in (benefits, prices)
            )
            is_candidate = (price_increments > 0) | (arm == 0)[:, None]
            is_candidate[:, 0] = False
            zero_cost_ratios = np.where(gains > 0, np.inf, -np.inf)
            ratios = np.divide(
                gains,
                price_increments,
                out=zero_cost_ratios,
                where=price_increments > 0,
            )
            max_ratios = ratios.max(axis=1, where=is_candidate, initial=-np.inf)
            destinations = np.where(
                is_candidate & (ratios == max_ratios[:, None]), gains, -np.inf
            ).argmax(axis=1)
            steps.append(
                [
                    values[is_candidate.any(axis=1)]
                    for values in (rows, arm, destinations, max_ratios)
                ]
            )
            rows, _, arm, _ = steps[-1]
        self.row_indices, self.source_arms, self.destination_arms, ratios = map(
            np.concatenate, zip(*steps, strict=True)
        )
        gains, cost_increments, self.incremental_costs = (
            values[self.row_indices, self.destination_arms]
            - values[self.row_indices, self.source_arms]
            for values in (benefits, costs, prices)
        )
        self.benefit_cost_ratios = merge_near_ties(ratios)
        self.has_net_benefit = gains > cost_increments

    def choose_arms(self, budget: float, rng: np.random.RandomState) -> Array:
        """Return each row's arm. Ties at the budget limit are broken at random."""
        is_within_budget = np.ones(len(self.row_indices), bool)
        is_within_budget[
            self.find_steps_over_budget(budget, rng.permutation(self.n_rows))
        ] = False
        return self.assign_arms(is_within_budget)

    def find_steps_over_budget(self, budget: float, tie_break_keys: Array) -> Array:
        """Return the ranked indices of the steps over `budget`. Low keys rank first."""
        order = np.lexsort(
            [tie_break_keys[self.row_indices], -self.benefit_cost_ratios]
        )
        cumulative_costs = np.cumsum(
            self.incremental_costs[order] / self.incremental_costs.sum()
        )
        return order[cumulative_costs > budget + 1e-10]

    def assign_arms(self, is_within_budget: Array) -> Array:
        """Return each row's arm, given a mask of the steps that the budget allows."""
        return self.compute_arm_probabilities(
            1.0 * (is_within_budget & self.has_net_benefit)
        ).argmax(axis=1)

    def rank_steps(self, weights: Array) -> Ranking:
        return Ranking(
            self.benefit_cost_ratios, weights[self.row_indices] * self.incremental_costs
        )

    def compute_arm_probabilities(self, step_fractions: Array) -> Array:
        """Map (n_steps,) selected fractions to (n_rows, n_arms) probabilities."""
        probabilities = np.zeros((self.n_rows, self.n_arms))
        probabilities[:, 0] = 1
        np.add.at(
            probabilities, (self.row_indices, self.destination_arms), step_fractions
        )
        np.add.at(probabilities, (self.row_indices, self.source_arms), -step_fractions)
        return probabilities
