"""Compute the `AnalysisResults` of a report."""

from collections.abc import Callable
from typing import cast

from ..inference import average_effect, sensitivity, sensitivity_curve
from ..inference._average_results import ArmEffects, AverageEffect
from ..inference._slope_results import AverageSlope, ComplierEffect
from ._heterogeneity import (
    assess_heterogeneity,
    estimate_effects_by_quantile,
    hold_out_model,
)
from ._results import AnalysisResults, split_by_arm
from ._strategies.context import ReportContext

# The labels of the progress bar.
ANALYSIS_STEPS = "average effect", "balance", "for whom", "decision"


def run_analysis(
    context: ReportContext, start_step: Callable[[str], None]
) -> AnalysisResults:
    """Run the `ANALYSIS_STEPS`, calling `start_step` with each label first."""
    config, design, assigned = context.config, context.design, context.assigned_variable

    start_step("average effect")
    # `report` refuses a Dask frame.
    effect = cast(
        AverageEffect | ArmEffects | AverageSlope | ComplierEffect,
        average_effect(config.X, config.target, **config.inference_options),
    )
    effect_table = context.treatment.tabulate_effect(effect, config.greater_is_better)
    assigned_effect = design.get_assigned_effect(effect)
    assigned_effects = split_by_arm(assigned_effect)
    curves = assigned.estimate_curves(config, context.outcome)

    start_step("balance")
    balance = assigned.compute_balance(config, assigned_effect)

    start_step("for whom")
    held_out = hold_out_model(config, config.target)
    heterogeneity, quantile_effects = {}, None
    if held_out is not None:
        heterogeneity = assess_heterogeneity(config, held_out)
        quantile_effects = estimate_effects_by_quantile(held_out)

    start_step("decision")
    policy_held_out = design.hold_out_policy_model(config, held_out)
    decision = assigned.choose_policy(config, assigned_effect, policy_held_out)
    best_arm_sensitivity = confounding_curve = None
    if not config.is_randomized:
        confounding_curve = sensitivity_curve(assigned_effect)
        best_arm_sensitivity = sensitivity(assigned_effects[effect_table.index[0]])
    return AnalysisResults(
        effect=effect,
        effect_table=effect_table,
        arm_means=design.estimate_arm_means(effect),
        assigned_effects=assigned_effects,
        relative_effects=assigned.estimate_relative_effects(
            assigned_effect, effect_table
        ),
        curves=curves,
        balance=balance,
        held_out=held_out,
        heterogeneity=heterogeneity,
        quantile_effects=quantile_effects,
        policy_held_out=policy_held_out,
        decision=decision,
        sensitivity=best_arm_sensitivity,
        sensitivity_curve=confounding_curve,
    )
