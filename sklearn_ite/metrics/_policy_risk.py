"""The policy that predicted effects imply, and its risk for each row."""

from typing import cast

import numpy as np

from .._data.regression_target import RegressionTarget
from .._data.target import Target
from .._data.validation import check_arm_sizes
from .._estimation.scoring_targets import (
    get_scoring_predictions,
    impute_scoring_outcomes,
)
from .._nuisance.categorical_predictions import CategoricalPredictions
from .._typing import Array, Data
lazy from ..policy._decisions import (
    check_budget,
    read_cost,
    resolve_cost_column,
    select_best_arms,
    split_cost_by_arm,
)
lazy from ..policy._knapsack import MultipleChoiceKnapsack


def compute_policy(
    X: Data,
    target: Target,
    ite: Array,
    *,
    threshold: float = 0.0,
    cost: Data = 0.0,
    budget: float | None = None,
) -> tuple[Array, Array]:
    """Return each row's probability of each arm, and its expected cost.

    The policy is that of `policy_value`: tied rows split the remaining `budget`.
    """
    costs, benefits = _read_costs(cost, X, target), ite - threshold
    if budget is None:
        policy = 1.0 * target.treatment.compute_indicators(
            select_best_arms(benefits, costs)
        )
    else:
        check_budget(budget)
        knapsack = MultipleChoiceKnapsack(benefits, costs)
        ranking = knapsack.rank_steps(get_evaluation_weights(target))
        policy = knapsack.compute_arm_probabilities(
            knapsack.has_net_benefit * ranking.select_top_fraction(budget)
        )
    return policy, np.sum(policy[:, 1:] * costs, axis=1)


def get_evaluation_weights(target: Target) -> Array:
    """Return the weights, with zero for rows that a `randomized` mask excludes."""
    if (is_randomized := target.randomized) is None:
        return target.weights
    if not is_randomized.any():
        raise ValueError(
            "randomized is False in every scored row. Omit the mask to adjust for "
            "confounding instead."
        )
    check_arm_sizes(
        target[is_randomized], 1, where="the scored rows that are randomized"
    )
    return target.weights * is_randomized


def compute_policy_risks(X: Data, target: Target, ite: Array, **options: Data) -> Array:
    """Return each row's risk. `options` are the keywords of `compute_policy`."""
    policy, costs = compute_policy(X, target, ite, **options)
    return 1 - _estimate_net_values(X, target, policy, costs)


def fit_constant_policy_effects(X: Data, target: Target) -> Array:
    """Return each arm's mean value minus the control's, as policy risk measures it."""
    shape, costs = (len(target), target.treatment.n_arms), np.zeros(len(target))
    values = [
        _estimate_net_values(X, target, np.broadcast_to(policy, shape), costs)
        for policy in np.eye(shape[1])
    ]
    means = np.average(values, axis=1, weights=target.weights)
    return means[1:] - means[0]


def _read_costs(cost: Data, X: Data, target: Target) -> Array:
    columns = []
    for arm_cost in split_cost_by_arm(cost, target.treatment):
        values = resolve_cost_column(arm_cost, X)
        columns.append(read_cost(values, len(target)))
        target.check_rows(values, len(target), "cost")
    return np.column_stack(columns)


def _estimate_net_values(X: Data, target: Target, policy: Array, costs: Array) -> Array:
    if (is_randomized := target.randomized) is not None:
        weights = get_evaluation_weights(target)
        trial_target = impute_scoring_outcomes(X, target)[is_randomized]
        values = (
            _estimate_design_values(trial_target, policy[is_randomized])
            - costs[is_randomized]
        )
        # Rescaled, so that the mean and its error over all rows are the trial's.
        mean = np.average(values, weights=weights[is_randomized])
        all_values = np.full(len(target), mean)
        all_values[is_randomized] += (values - mean) / weights.mean()
        return all_values
    if target.propensity is not None:
        return (
            _estimate_design_values(impute_scoring_outcomes(X, target), policy) - costs
        )
    if X is None:
        raise ValueError(
            "Policy risk needs X to adjust for confounding; got X=None. Pass X, a "
            "randomized mask or a known propensity."
        )
    predictions = cast(CategoricalPredictions, get_scoring_predictions(X, target))
    return np.sum(predictions.arm_values * policy, axis=1) - costs


def _estimate_design_values(target: RegressionTarget, policy: Array) -> Array:
    """Return each row's value: the mean outcome of rows that received its policy arm.

    The values of those rows include their residuals. These sum to zero, and give the
    values the variance that a standard error needs.
    """
    weights, arms = target.weights, target.treatment
    riesz_weights = np.ones((len(target), arms.n_arms))
    if target.propensity is not None:
        riesz_weights = arms.compute_riesz_representer(
            arms.expand_propensity(target.propensity)
        )
        if np.any(weights @ (policy * (riesz_weights == 0))):
            raise ValueError(
                "The policy assigns some rows to an arm whose propensity is 0 for "
                "them, so its risk is not identified. Use policy_value, which "
                "supports that."
            )
    values = np.zeros(len(target))
    for arm, probabilities in enumerate(policy.T):
        arm_weights = riesz_weights[:, arm] * (target.t == arm)
        match_weights = arm_weights * probabilities
        if (
            weights @ match_weights == 0
        ):  # No row follows the policy: use the whole arm.
            match_weights = arm_weights
        mean = np.average(target.response, weights=weights * match_weights)
        leverage = match_weights * (weights @ probabilities) / (weights @ match_weights)
        values += probabilities * mean + leverage * (target.response - mean)
    return values
