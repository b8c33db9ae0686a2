"""Doubly robust values of policies over discrete arms, on held-out rows."""

from functools import cached_property

import numpy as np
import pandas as pd

from .._data.treatments import Treatment
from .._data.validation import check_no_dose_or_instrument
from .._designs.categorical_score import CategoricalScore
from .._estimation.prediction import encode_covariates
from .._learners.unwrap import get_final_estimator, unwrap
from .._statistics.cluster_covariance import ClusterCovariance
from .._statistics.estimate import Estimate
from .._tables.columns import read_labels, read_mask
from .._tables.encoding import convert_to_table
from .._typing import Array, Data
from ..inference import HeldOut
from ..inference._held_out import (
    get_evaluation_data,
    get_held_out_score,
    select_held_out_rows,
)
from ._decisions import (
    check_budget,
    get_benefit_sign,
    read_cost,
    select_best_arms,
    split_cost_by_arm,
)
from ._knapsack import MultipleChoiceKnapsack
from ._tree import PolicyTree

_UNSUPPORTED_TREATMENT_REMEDY = (
    "For a dose, call policy_value with budget=None. To choose whom to encourage, pass "
    "the instrument as t."
)


class PolicyEvaluator:
    """Evaluates policies, each given as (n_samples, n_arms) arm probabilities."""

    def __init__(
        self, held_out: HeldOut, cost: Data, greater_is_better: bool | None
    ) -> None:
        self.scores, self.held_out = get_held_out_score(held_out), held_out
        check_no_dose_or_instrument(
            held_out.target, "A choice among arms", _UNSUPPORTED_TREATMENT_REMEDY
        )
        self.arms = self.scores.target.treatment
        if get_evaluation_data(held_out).treatment.n_arms != self.arms.n_arms:
            raise ValueError(
                f"held_out is restricted to {self.arms.n_arms} arms, but a policy "
                "chooses among all arms. Pass the whole HeldOut."
            )
        final_estimator = get_final_estimator(held_out.estimator)
        self.tree = final_estimator if isinstance(final_estimator, PolicyTree) else None
        if greater_is_better is None:
            greater_is_better = self.tree is None or self.tree.greater_is_better
        self.sign = get_benefit_sign(greater_is_better)
        if cost is None and self.tree is not None:
            self.costs = self._read_tree_costs(self.tree)
        else:
            arm_costs = split_cost_by_arm(0.0 if cost is None else cost, self.arms)
            cost_columns = (
                select_held_out_rows(self.held_out, arm_cost, "cost")
                for arm_cost in arm_costs
            )
            self.costs = np.column_stack(
                [read_cost(column, len(column)) for column in cost_columns]
            )
        self.benefits = self.sign * held_out.ite.reshape(self.costs.shape)
        self.net_benefits = self.sign * self.scores.predictions.scores - self.costs
        self._cluster_covariance = ClusterCovariance(
            self.scores, self.scores.predictions.scores
        )

    def choose_arms(self, budget: float | None = None) -> Array:
        """Return the model's policy: each row's probability of each arm."""
        if budget is not None:
            check_budget(budget)
            knapsack = MultipleChoiceKnapsack(self.benefits, self.costs)
            fractions = knapsack.rank_steps(self.scores.weights).select_top_fraction(
                budget
            )
            return knapsack.compute_arm_probabilities(
                knapsack.has_net_benefit * fractions
            )
        if self.tree is None:
            codes = select_best_arms(self.benefits, self.costs)
        else:
            codes = self.tree.get_leaf_arms()[
                self.tree._find_leaf_indices(self._encode_features(self.tree))
            ]
        return 1.0 * self.arms.compute_indicators(codes)

    def read_policy(self, treat: Data) -> Array:
        """Return the policy `treat`: each held-out row's probability of each arm."""
        if isinstance(treat, str):
            treat = [treat] * len(get_evaluation_data(self.held_out).input_target)
        column = select_held_out_rows(self.held_out, treat, "treat").infer_objects()
        return 1.0 * self.arms.compute_indicators(_read_arm_codes(column, self.arms))

    def estimate_value(self, probabilities: Array) -> Estimate:
        control_values = self.scores.predictions.arm_values[:, 0]
        row_values = control_values + self.sign * self._compute_net_benefits(
            probabilities
        )
        return self.scores.build_estimate(
            *_decompose_mean(self.scores, row_values, probabilities)
        )

    def estimate_gain(
        self, probability_change: Array, net_benefits: Array | None = None
    ) -> Estimate:
        """Return the gain from `probability_change`, which the control arm offsets."""
        probability_change = np.broadcast_to(
            probability_change, (len(self.costs), self.arms.n_arms)
        )
        arm_coefficients = probability_change[:, 1:] @ self.arms.contrasts
        return self._cluster_covariance.estimate_sum(
            *_decompose_mean(
                self.scores,
                self._compute_net_benefits(probability_change, net_benefits),
                arm_coefficients,
            )
        )

    def estimate_gain_over_random(
        self, probabilities: Array, matches_spending: bool
    ) -> Estimate:
        weights = self.scores.weights
        relative_costs = (
            self._relative_costs if matches_spending else np.ones(self.costs.shape)
        )
        probability_change = probabilities.copy()
        probability_change[:, 1:] -= weights @ (relative_costs * probabilities[:, 1:])
        probability_change *= np.ptp(probabilities, axis=0) > 0
        # Centered, because the fraction that the random policy treats is estimated.
        return self.estimate_gain(
            probability_change,
            self.net_benefits - relative_costs * (weights @ self.net_benefits),
        )

    def estimate_random_gain(self, probabilities: Array) -> float:
        """Return the gain over the control from the same spending, at random."""
        weights = self.scores.weights
        fractions = weights @ (self._relative_costs * probabilities[:, 1:])
        return float(fractions @ (weights @ self.net_benefits))

    @cached_property
    def _relative_costs(self) -> Array:
        """Each row's cost divided by the mean cost of the arm."""
        relative_costs = np.ones(self.costs.shape)
        is_variable = np.ptp(self.costs, 0) > 0
        costs = self.costs[:, is_variable]
        relative_costs[:, is_variable] = costs / (self.scores.weights @ costs)
        return relative_costs

    def _compute_net_benefits(
        self, probabilities: Array, net_benefits: Array | None = None
    ) -> Array:
        return np.sum(
            probabilities[:, 1:]
            * (self.net_benefits if net_benefits is None else net_benefits),
            axis=1,
        )

    def _encode_features(self, tree: PolicyTree) -> Array:
        return encode_covariates(
            tree, unwrap(self.held_out.estimator, self.held_out.X)[1]
        )

    def _read_tree_costs(self, tree: PolicyTree) -> Array:
        costs = tree._read_costs(self._encode_features(tree))
        raw_X = pd.DataFrame(convert_to_table(self.held_out.X))
        for name, tree_costs in zip(
            tree._read_cost_specifications(), costs.T, strict=True
        ):
            raw_costs = (
                raw_X.get(name, tree_costs) if isinstance(name, str) else tree_costs
            )
            if not np.allclose(
                tree_costs, read_cost(raw_costs, len(tree_costs)), atol=0
            ):
                raise ValueError(
                    f"The pipeline changes the column {name!r}, so the tree was fitted "
                    "to transformed costs. Pass that column through unchanged."
                )
        return costs


def estimate_gain_over_observed(
    scores: CategoricalScore, probabilities: Array, costs: Array, sign: int
) -> Estimate:
    """Return the net gain of a policy over the arms that the rows received."""
    predictions = scores.predictions
    outcomes = np.sum(probabilities * predictions.arm_values, axis=1)
    extra_costs = np.sum(
        (probabilities - predictions.factual_mask)[:, 1:] * costs, axis=1
    )
    row_gains = sign * (outcomes - scores.target.response) - extra_costs
    arm_coefficients = probabilities - predictions.propensity
    return scores.build_estimate(*_decompose_mean(scores, row_gains, arm_coefficients))


def _decompose_mean(
    scores: CategoricalScore, row_values: Array, arm_coefficients: Array
) -> tuple[float, Array, Array]:
    """Return the mean of `row_values` as the arguments of `build_estimate`."""
    weights = scores.weights
    mean = float(weights @ row_values)
    return mean, weights[:, None] * arm_coefficients, weights * (row_values - mean)


def _read_arm_codes(treat: pd.Series, arms: Treatment) -> Array:
    """Return arm indices. Booleans are a mask, as are numbers that are not labels."""
    is_boolean = treat.dtype.kind == "b"
    if not arms.has_single_effect:
        if is_boolean:
            raise ValueError(
                "treat contains booleans, which are not among the arms, "
                f"{[*arms.raw_labels]}. Pass each row's label."
            )
        return arms.encode_labels(treat, "treat")
    if is_boolean and arms.raw_labels[0] is True:
        raise ValueError(
            "With control=True, booleans in treat could be labels or a mask. Pass "
            "the labels as integers: 0 to treat a row and 1 for the control."
        )
    if not is_boolean and (treat.dtype.kind not in "iuf" or _are_labels(treat, arms)):
        return arms.encode_labels(treat, "treat")
    return 1 * read_mask(treat, "treat")


def _are_labels(treat: pd.Series, arms: Treatment) -> bool:
    return {*read_labels(treat)[1]} <= {*arms.labels}
