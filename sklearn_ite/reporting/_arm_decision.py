"""Build the `Decision` for a treatment of two or more arms."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from .._typing import Array
from .._warnings import suppress_warnings
from ..exceptions import OverlapWarning
from ..inference import ArmEffects, AverageEffect, HeldOut, hold_out, subgroup_effects
from ..inference._average_results import get_effect_score
from ..policy import PolicyTree, find_segments, policy_curve
from ..policy._allocation import allocate_arms, average_by_segment
from ..policy._policy_evaluator import PolicyEvaluator, estimate_gain_over_observed
from ..policy._tree import MAX_COLUMN_COUNT
from ._config import ReportConfig, format_column_name
from ._decision import OBSERVED_POLICY, Comparison, Decision, Policy, PolicyKind
from ._formatting import convert_to_row
from ._results import get_first_effect

# Prunes most of the splits that fit noise, and few of the others.
_SPLIT_PENALTY = 0.25


def choose_arms(
    config: ReportConfig, effect: AverageEffect | ArmEffects, held_out: HeldOut | None
) -> Decision:
    """Return the decision, given the average `effect` and the model's `held_out`."""
    decision = _choose_uniform_policy(config, effect)
    evaluators: dict[Policy, PolicyEvaluator] = {}
    if held_out is not None:
        decision, evaluators = _add_targeted_policies(decision, config, held_out)
    policy = decision.best_policy
    # The observed assignment is no baseline if it is random or may exceed the budget.
    has_randomized_rows = np.any(config.assigned_target.randomized)
    if policy is None or has_randomized_rows or config.budget is not None:
        return decision
    if policy in evaluators:
        scores, costs = evaluators[policy].scores, evaluators[policy].costs
    else:
        scores, costs = get_effect_score(get_first_effect(effect)), config.costs
    gain = estimate_gain_over_observed(
        scores, policy.row_actions, costs, config.benefit_sign
    )
    return replace(
        decision,
        observed_comparison=Comparison(policy, OBSERVED_POLICY, convert_to_row(gain)),
    )


def _choose_uniform_policy(
    config: ReportConfig, effect: AverageEffect | ArmEffects
) -> Decision:
    """Choose by the average effects, which use every row since no model is fitted."""
    costs, weights = config.costs, config.assigned_target.weights
    net_effects = _compute_net_effects(config, effect)
    estimates, is_profitable = net_effects["estimate"].values, net_effects["low"] > 0
    control = Policy(PolicyKind.UNIFORM, np.eye(len(net_effects) + 1)[0])

    def allocate_uniformly(benefits: Array) -> Comparison:
        segment_codes = np.zeros(len(costs), np.intp)
        (probabilities,) = allocate_arms(
            benefits[None], segment_codes, costs, weights, config.budget
        )
        # Simultaneous limits bound every non-negative combination of the arms.
        arms = np.flatnonzero(probabilities[1:])
        gain = probabilities[1 + arms] @ net_effects.iloc[arms]
        return Comparison(Policy(PolicyKind.UNIFORM, probabilities), control, gain)

    # A benefit above every cost allocates the whole budget to that arm.
    single_arm_comparisons = [
        *map(allocate_uniformly, (1 + 2 * costs.max()) * np.eye(len(net_effects)))
    ]
    benefits = estimates + config.mean_costs
    uniform = allocate_uniformly(np.where(is_profitable, benefits, 0))
    affordable = [
        comparison
        for comparison in single_arm_comparisons
        if comparison.policy.actions[0] < 1
    ]
    if affordable and not uniform.is_better:
        uniform = max(affordable, key=lambda comparison: comparison.gain["estimate"])
    return Decision(
        uniform_comparison=uniform,
        is_uniform_rejected=all(comparison.is_worse for comparison in affordable),
        alternative_arms=_find_alternative_arms(config, effect, uniform, affordable),
    )


def _compute_net_effects(
    config: ReportConfig, effect: AverageEffect | ArmEffects
) -> pd.DataFrame:
    """Return each arm's average benefit net of cost, with simultaneous limits."""
    costs = config.mean_costs
    limits = (
        effect.simultaneous_interval
        if isinstance(effect, ArmEffects)
        else np.array([effect.interval])
    )
    limits = np.sort(config.benefit_sign * limits, axis=1) - costs[:, None]
    return pd.DataFrame(limits, columns=["low", "high"]).assign(
        estimate=config.benefit_sign * np.atleast_1d(effect.estimate) - costs,
        std_error=effect.std_error,
    )


def _find_alternative_arms(
    config: ReportConfig,
    effect: Any,
    uniform: Comparison,
    single_arm_comparisons: list[Comparison],
) -> list[Any]:
    """Return the arms that `uniform` omits and is not significantly better than."""
    costs, alternative_arms = config.mean_costs, []
    for comparison in single_arm_comparisons:
        arm = 1 + comparison.policy.actions[1:].argmax()
        if uniform.policy.actions[arm]:
            continue
        contrast = uniform.policy.actions - comparison.policy.actions
        with suppress_warnings(OverlapWarning):
            difference = effect.contrast(config.benefit_sign * contrast)
        if difference.interval[0] <= contrast[1:] @ costs:
            alternative_arms.append(config.assigned_target.arms[arm])
    return alternative_arms


def _add_targeted_policies(
    decision: Decision, config: ReportConfig, held_out: HeldOut
) -> tuple[Decision, dict[Policy, PolicyEvaluator]]:
    """Add the model and the rule to `decision`, and return their evaluators too."""
    options: dict[str, Any] = {
        "cost": dict(zip(config.assigned_target.arms[1:], config.costs.T, strict=True)),
        "greater_is_better": config.greater_is_better,
    }
    evaluator = PolicyEvaluator(held_out, **options)
    probabilities = evaluator.choose_arms(config.budget)
    evaluators = {
        Policy(PolicyKind.MODEL, probabilities, evaluator.scores.weights): evaluator
    }
    if config.budget is not None:
        evaluators[_allocate_budget_rule(evaluator, config.budget)] = evaluator
    elif (tree_held_out := _hold_out_tree(config)) is not None:
        evaluators[_read_tree_rule(tree_held_out)] = PolicyEvaluator(
            tree_held_out, **options
        )
    for policy, evaluator in evaluators.items():
        decision = decision.with_targeted_policies(
            policy, partial(_compare_policies, evaluator)
        )
        if policy.segments is not None:
            effects = subgroup_effects(evaluator.held_out, policy.segments)
            decision = replace(decision, segment_effects=effects)
    return replace(decision, curve=policy_curve(held_out, **options)), evaluators


def _compare_policies(
    evaluator: PolicyEvaluator, policy: Policy, baseline: Policy
) -> Comparison:
    gain = evaluator.estimate_gain(policy.row_actions - baseline.row_actions)
    return Comparison(policy, baseline, convert_to_row(gain))


def _allocate_budget_rule(evaluator: PolicyEvaluator, budget: float) -> Policy:
    """Allocate `budget` to the model's segments, as `PolicyTree` has no budget."""
    segments = find_segments(evaluator.held_out).cat.remove_unused_categories()
    codes, weights = segments.cat.codes.to_numpy(), evaluator.scores.weights
    benefits = average_by_segment(evaluator.benefits, codes, weights)
    probabilities = allocate_arms(benefits, codes, evaluator.costs, weights, budget)
    return Policy(PolicyKind.RULE, probabilities, weights, segments)


def _read_tree_rule(held_out: HeldOut) -> Policy:
    tree: Any = held_out.estimator
    probabilities = 1.0 * tree.treatment_.compute_indicators(tree.get_leaf_arms())
    return Policy(
        PolicyKind.RULE, probabilities, held_out.target.weights, find_segments(held_out)
    )


def _hold_out_tree(config: ReportConfig) -> HeldOut | None:
    frame = config.covariate_frame.copy()
    costs: dict[Any, float | str] = {}
    column_names = (
        frame.columns
        if config.modifiers is None
        else np.atleast_1d(np.array(config.modifiers, object))
    )
    if len(column_names) > MAX_COLUMN_COUNT:
        return None
    for index, (arm, cost) in enumerate(
        zip(config.assigned_target.arms[1:], config.costs.T, strict=True)
    ):
        costs[arm] = float(cost[0])
        if np.ptp(cost):  # PolicyTree reads row-specific costs from a column.
            costs[arm] = f"cost of arm {index + 1}"
            frame[costs[arm]] = cost
    tree = PolicyTree(
        cost=costs,
        split_penalty=_SPLIT_PENALTY,
        greater_is_better=config.greater_is_better,
        modifiers=[*map(format_column_name, column_names)],
        n_jobs=config.n_jobs,
    )
    return hold_out(tree, frame, config.assigned_target, **config.inference_options)
