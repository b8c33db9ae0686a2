"""The strategies for the designs that identify an effect."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import pandas as pd

from ...inference import ComplierEffect, HeldOut
from .._config import ReportConfig
from .._formatting import ReportFormatter, convert_to_row, format_percent
from .._heterogeneity import hold_out_model
from .._results import AnalysisResults, Effect, RelativeEffect
from .outcomes import OutcomeStrategy
from .treatments import TreatmentStrategy


class DesignStrategy:
    """The strategy for a t that is unconfounded given X, and the base of the others.

    `treatment` is the strategy for t, and `assigned` that for the variable that a
    policy sets. To report on a new design, subclass this and select it in `context`.
    """

    assigned_noun = "treatment"
    # The clause that names the population of the average effect.
    population_suffix = ""
    # Assumptions other than the unconfoundedness of the assigned variable.
    assumptions: tuple[str, ...] = ()
    # Shown if `AnalysisResults.decision` is None.
    no_decision_reason = "There are too few rows, or clusters, to judge other doses."

    def __init__(
        self, treatment: TreatmentStrategy, assigned: TreatmentStrategy
    ) -> None:
        self.treatment, self.assigned_variable = treatment, assigned

    # Analysis

    def get_assigned_effect(self, effect: Any) -> Effect:
        """Return the average effect of the assigned variable, given that of t."""
        return effect

    def estimate_arm_means(self, effect: Effect) -> pd.DataFrame | None:
        return self.treatment.estimate_arm_means(effect)

    def hold_out_policy_model(
        self, config: ReportConfig, held_out: HeldOut | None
    ) -> HeldOut | None:
        """Return the model of the assigned variable's effect, given that of t's."""
        return held_out

    # Text

    @property
    def value_noun(self) -> str:
        """The noun for one value of the assigned variable."""
        return self.assigned_variable.value_noun

    def describe_curve_range(
        self,
        results: AnalysisResults,
        outcome: OutcomeStrategy,
        formatter: ReportFormatter,
    ) -> str:
        """Return a sentence on the range of the dose-response curve of t, or ""."""
        if results.curves is None:
            return ""
        return self.treatment.describe_curve_range(results.curves, outcome, formatter)

    def describe_relative_effect(
        self, arm: Any, results: AnalysisResults, formatter: ReportFormatter
    ) -> Iterator[str]:
        """Yield a sentence on the relative effect of `arm` of t, if it has one."""
        relative_effect = results.relative_effects.get(arm)
        is_best_arm = arm == results.effect_table.index[0]
        if relative_effect is not None and (relative_effect.is_defined or is_best_arm):
            yield _describe_lift(relative_effect, "of the control", formatter)

    def describe_assigned_effect(
        self, results: AnalysisResults, formatter: ReportFormatter
    ) -> Iterator[str]:
        """Yield sentences on the assigned variable's effect, if it is not t."""
        yield from ()

    def describe_other_gain_source(self, config: ReportConfig) -> str:
        """Return why targeting could gain even if the effect is constant, or ""."""
        return "their costs differ" if np.ptp(config.costs, axis=0).any() else ""

    def list_decision_caveats(self, results: AnalysisResults) -> list[str]:
        return []


class InstrumentStrategy(DesignStrategy):
    """The analyses and text that binary and continuous instruments share."""

    assigned_noun = "instrument"
    value_noun = "value of the instrument"
    population_suffix = " among those whom the instrument moves"
    assumptions = (
        "The instrument must also change the outcome only through the treatment, and "
        "push everybody the same way.",
    )
    no_decision_reason = (
        "An instrument shows the effect of a small change among those whom it moves, "
        "and not what setting the treatment for everybody would do. Weigh the effect "
        "above against its cost."
    )
    # The subject of the sentence on the instrument's effect on y.
    instrument_subject: str

    def get_assigned_effect(self, effect: ComplierEffect) -> Effect:
        return effect.effect_of_assignment

    def estimate_arm_means(self, effect: Effect) -> None:
        return None

    def describe_curve_range(
        self,
        results: AnalysisResults,
        outcome: OutcomeStrategy,
        formatter: ReportFormatter,
    ) -> str:
        return ""  # The curves are over the instrument, not over t.

    def describe_relative_effect(
        self, arm: Any, results: AnalysisResults, formatter: ReportFormatter
    ) -> Iterator[str]:
        yield from ()

    def describe_assigned_effect(
        self, results: AnalysisResults, formatter: ReportFormatter
    ) -> Iterator[str]:
        effect = cast(ComplierEffect, results.effect)
        if effect.complier_share is not None:
            percent = format_percent(effect.complier_share)
            yield f"The instrument moves {percent} of the rows."
        change = formatter.format_effect(convert_to_row(effect.effect_of_assignment))
        yield f"{self.instrument_subject} itself brings {change}."
        for relative_effect in results.relative_effects.values():
            yield _describe_lift(relative_effect, "of those without it", formatter)

    def describe_other_gain_source(self, config: ReportConfig) -> str:
        return "the instrument may move some more than others"

    def list_decision_caveats(self, results: AnalysisResults) -> list[str]:
        is_negative = cast(ComplierEffect, results.effect).first_stage.estimate < 0
        direction = ", which lowers the treatment" if is_negative else ""
        return [
            "This is a choice of the instrument, as that is what can be assigned. To "
            f"encourage is to set it to its higher value{direction}."
        ]


class BinaryInstrumentStrategy(InstrumentStrategy):
    """The strategy for a binary instrument, whose policies choose whom to encourage."""

    instrument_subject = "The instrument"

    def hold_out_policy_model(
        self, config: ReportConfig, held_out: HeldOut | None
    ) -> HeldOut | None:
        return hold_out_model(config, config.assigned_target)


class ContinuousInstrumentStrategy(InstrumentStrategy):
    """The strategy for a continuous instrument, for which no policy is evaluated."""

    instrument_subject = "One more unit of the instrument"

    def hold_out_policy_model(
        self, config: ReportConfig, held_out: HeldOut | None
    ) -> None:
        return None


def _describe_lift(
    effect: RelativeEffect, control_phrase: str, formatter: ReportFormatter
) -> str:
    control_mean = formatter.format_mean(effect.control_mean)
    if not effect.is_defined:
        return (
            f"The mean {control_phrase}, {control_mean}, is no base for a percentage."
        )
    estimate, low, high = (
        format_percent(value, "+")
        for value in (effect.lift.estimate, *effect.lift.interval)
    )
    return (
        f"That is {estimate} ({low} to {high}) on the {control_mean} {control_phrase}."
    )
