"""The strategy for a treatment that is an amount."""

from collections.abc import Iterator
from typing import cast

import numpy as np
import pandas as pd

from ..._data.doses import get_dose
from ..._typing import Array
from ...inference import AverageSlope, HeldOut
from .._config import ReportConfig
from .._decision import Decision, Policy
from .._dose_decision import choose_doses
from .._formatting import (
    INCONCLUSIVE_VERDICT,
    ReportFormatter,
    format_percent,
    quote_label,
    replace_minus_sign,
)
from .._results import AnalysisResults
from .._view_model import Block
from .outcomes import OutcomeStrategy
from .treatments import TreatmentStrategy


class DoseStrategy(TreatmentStrategy[AverageSlope]):
    """The strategy for a dose, or for a continuous instrument."""

    value_noun = "dose"
    observed_policy_description = "the doses that were given"

    def validate_config(self, config: ReportConfig) -> None:
        if config.budget is not None:
            raise ValueError(
                "budget must be None for a dose or a continuous instrument; got "
                f"budget={config.budget!r}. Pass the cost of one unit as cost."
            )

    def estimate_curves(
        self, config: ReportConfig, outcome: OutcomeStrategy
    ) -> pd.DataFrame | None:
        return outcome.estimate_dose_curves(config)

    def choose_policy(
        self, config: ReportConfig, effect: AverageSlope, held_out: HeldOut | None
    ) -> Decision | None:
        return None if held_out is None else choose_doses(config, held_out)

    @property
    def subject(self) -> str:
        return f"one more unit of {quote_label(self.name) if self.name else 'the dose'}"

    def describe_significant_effect(
        self, beneficial_count: int, harmful_count: int, results: AnalysisResults
    ) -> str:
        return "The amount matters."

    def describe_insignificant_effect(
        self, config: ReportConfig, decision: Decision | None
    ) -> str:
        if decision is None or decision.best_policy is None or config.costs.any():
            return INCONCLUSIVE_VERDICT
        # At zero cost, two dose policies can differ only if the dose has an effect.
        return "The amount may matter."

    def describe_curve_range(
        self, curves: pd.DataFrame, outcome: OutcomeStrategy, formatter: ReportFormatter
    ) -> str:
        lower, upper = curves["simultaneous_low"], curves["simultaneous_high"]
        if lower.max() <= upper.min():
            return ""
        minimum, maximum = (
            f"{formatter.format_mean(row)} at a dose of {self._format_dose(dose)}"
            for dose, row in curves.iloc[[upper.argmin(), lower.argmax()]].iterrows()
        )
        return (
            f"If everybody got the same, {outcome.description} would run from "
            f"{minimum} to {maximum}."
        )

    def build_comparability_blocks(
        self, config: ReportConfig, results: AnalysisResults
    ) -> Iterator[Block]:
        slope = cast(AverageSlope, results.assigned_effects[None])
        yield (
            "Among rows that are otherwise alike, the amount varies by about "
            f"{slope.dose_spread:,.3g}. The slope speaks for changes of that size. For "
            f"{format_percent(slope.extrapolated_share)} of the rows it is all but "
            "fixed."
        )

    def describe_action(self, action: Array, is_gerund: bool = False) -> str:
        verb = "giving" if is_gerund else "give"
        return f"{verb} everybody about {self._format_dose(action)}"

    def recommend_model_policy(self, policy: Policy) -> Iterator[str]:
        yield "Fit the dose to each row."

    def recommend_policy(self, decision: Decision) -> Iterator[str]:
        if decision.uniform_comparison.is_better and not decision.targeted_policies:
            dose = self._format_dose(decision.uniform_comparison.policy.actions)
            yield f"If all get one dose, make it {dose}."
        else:
            yield from super().recommend_policy(decision)

    def list_decision_caveats(self, decision: Decision) -> list[str]:
        if decision.targeted_policies:
            return []
        return [
            "A dose for each row was not tried, as this model predicts only slopes."
        ]

    def _format_dose(self, dose: float | Array) -> str:
        """Round `dose` to at most 1% of the doses' scale, whatever their mean."""
        scale = get_dose(self.target.treatment).scale
        rounded = round(float(dose), max(0, 2 - int(np.floor(np.log10(scale)))))
        return replace_minus_sign(f"{rounded:z,.15g}")
