"""The strategies for treatments of two or more arms."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from ..._typing import Array
from ...forest import covariate_balance
from ...inference import ArmEffects, AverageEffect, HeldOut
from ...inspection import BalanceDisplay, OverlapDisplay
from ...policy._decisions import read_cost
from .._arm_decision import choose_arms
from .._config import ReportConfig
from .._decision import Decision, Policy
from .._figures import FIGURE_HEIGHT, MAX_PLOTTED_ARM_COUNT, render_display
from .._formatting import format_list, format_percent, format_sentence, quote_label
from .._results import (
    MAX_DESCRIBED_ARM_COUNT,
    AnalysisResults,
    RelativeEffect,
    get_first_effect,
    split_by_arm,
)
from .._view_model import Block
from .outcomes import OutcomeStrategy
from .treatments import TreatmentStrategy

_MAX_PLOTTED_COLUMN_COUNT = 12


class ArmsStrategy(TreatmentStrategy[AverageEffect | ArmEffects]):
    """The analyses and text that all categorical treatments share."""

    value_noun = "arm"
    observed_policy_description = "the assignment in these data"

    def validate_config(self, config: ReportConfig) -> None:
        for arm_costs in config.costs.T:
            read_cost(arm_costs, len(arm_costs))  # Raises if a cost is negative.

    def estimate_arm_means(self, effect: AverageEffect | ArmEffects) -> pd.DataFrame:
        return effect.arm_means()

    def estimate_relative_effects(
        self, effect: AverageEffect | ArmEffects, effect_table: pd.DataFrame
    ) -> dict[Any, RelativeEffect]:
        effects = split_by_arm(effect)
        # Among several arms, the insignificant ones are omitted: a lift's marginal
        # interval may exclude 0 where the simultaneous interval does not.
        return {
            arm: _estimate_relative_effect(effects[arm])
            for arm, row in effect_table[:MAX_DESCRIBED_ARM_COUNT].iterrows()
            if len(effects) == 1 or row["low"] > 0 or row["high"] < 0
        }

    def estimate_curves(
        self, config: ReportConfig, outcome: OutcomeStrategy
    ) -> pd.DataFrame | None:
        return outcome.estimate_arm_curves(config)

    def compute_balance(
        self, config: ReportConfig, effect: AverageEffect | ArmEffects
    ) -> pd.DataFrame:
        """Return each column's maximum absolute SMD, which hides category labels."""
        weights, frame = get_first_effect(effect).weights, config.covariate_frame
        balance_reports = (
            covariate_balance(
                frame.iloc[:, [index]], self.target, weights, max_energy_rows=0
            )
            for index in range(frame.shape[1])
        )
        return pd.DataFrame(
            [report.smd.abs().max() for report in balance_reports], frame.columns
        )

    def choose_policy(
        self,
        config: ReportConfig,
        effect: AverageEffect | ArmEffects,
        held_out: HeldOut | None,
    ) -> Decision:
        return choose_arms(config, effect, held_out)

    def describe_significant_effect(
        self, beneficial_count: int, harmful_count: int, results: AnalysisResults
    ) -> str:
        arm_count = len(results.effect_table)
        if beneficial_count:
            return "Yes." if beneficial_count == arm_count else "Some arms do."
        if results.has_targeting_gain:
            return "Not on average."
        if harmful_count == arm_count:
            return "No: it does harm."
        return "Some arms do harm."

    def build_comparability_blocks(
        self, config: ReportConfig, results: AnalysisResults
    ) -> Iterator[Block]:
        effect, balance = get_first_effect(results.assigned_effects), results.balance
        assert balance is not None
        yield (
            "An effect is measured by comparing similar rows in different arms. "
            f"{format_percent(effect.extrapolated_share)} of the rows have none to "
            "compare with."
        )
        may_lack_overlap = (
            not config.is_randomized and np.ptp(effect.propensity, axis=0).any()
        )
        if may_lack_overlap and len(self.target.arms) <= MAX_PLOTTED_ARM_COUNT + 1:
            # `from_predictions` also plots, so it receives temporary axes.
            overlap_display = OverlapDisplay.from_predictions(
                config.target, effect.propensity, ax=Figure().subplots()
            )
            yield render_display(
                overlap_display,
                "Overlap: the chance of being assigned. Where it is near 0 or 1, "
                "effects are extrapolated.",
            )
        column_count = min(len(balance), _MAX_PLOTTED_COLUMN_COUNT)
        yield render_display(
            BalanceDisplay(balance, max_columns=column_count),
            "Balance: how far the arms differ in each column, before and after "
            "weighting. Left of the dotted line is close.",
            max(FIGURE_HEIGHT, 0.9 + 0.2 * column_count),
        )


class BinaryStrategy(ArmsStrategy):
    """The strategy for two arms labelled 0 (the control) and 1."""

    verb, gerund = "treat", "treating"

    @property
    def subject(self) -> str:
        return quote_label(self.name) if self.name else "the treatment"

    def list_arm_names(self) -> list[str]:
        return ["the control", self.subject]

    def describe_action(self, action: Array, is_gerund: bool = False) -> str:
        fraction = action.round(9)[1]
        recipients = _describe_fraction(fraction) if fraction else "nobody"
        return f"{self.gerund if is_gerund else self.verb} {recipients}"

    def recommend_model_policy(self, policy: Policy) -> Iterator[str]:
        yield _recommend_top_fraction(self.verb, policy)


class EncouragementStrategy(BinaryStrategy):
    """The strategy for a binary instrument as the assigned variable."""

    verb, gerund = "encourage", "encouraging"


class LabelledArmsStrategy(ArmsStrategy):
    """The strategy for two arms that the text names by their labels."""

    @property
    def subject(self) -> str:
        return quote_label(self.target.arms[1])

    @property
    def control_suffix(self) -> str:
        return f", against {quote_label(self.target.arms[0])}"

    def describe_action(self, action: Array, is_gerund: bool = False) -> str:
        action, labels = action.round(9), self.list_arm_names()
        first_arm, *other_arms = [*(1 + np.flatnonzero(action[1:]))] or [0]
        phrases = [f"{labels[first_arm]} to {_describe_fraction(action[first_arm])}"]
        phrases += [
            f"{labels[arm]} to another {100 * action[arm]:g}%" for arm in other_arms
        ]
        return f"{'giving' if is_gerund else 'give'} {format_list(phrases)}"

    def recommend_model_policy(self, policy: Policy) -> Iterator[str]:
        yield _recommend_top_fraction(f"give {self.subject} to", policy)


class MultiArmStrategy(LabelledArmsStrategy):
    """The strategy for a control and two or more treated arms."""

    def tabulate_effect(
        self, effect: ArmEffects, greater_is_better: bool
    ) -> pd.DataFrame:
        table = effect.to_frame()
        return table.assign(
            low=table["simultaneous_low"], high=table["simultaneous_high"]
        ).sort_values("estimate", ascending=not greater_is_better)

    @property
    def title_subject(self) -> str:
        return f"each arm of {quote_label(self.name)}" if self.name else "each arm"

    def select_plotted_arms(
        self, table: pd.DataFrame, results: AnalysisResults
    ) -> pd.DataFrame:
        best_arms = results.effect_table.index[:MAX_PLOTTED_ARM_COUNT]
        return table[table.index.isin([self.target.arms[0], *best_arms], level="arm")]

    def recommend_model_policy(self, policy: Policy) -> Iterator[str]:
        fractions, labels = policy.mean_action, self.list_arm_names()
        phrases = [
            f"{labels[arm]} to {format_percent(fractions[arm])}"
            for arm in np.argsort(-fractions)
            if fractions[arm] > 0
        ]
        yield "Choose an arm for each row."
        yield f"The model gives {format_list(phrases)}."

    def list_segment_keys(self, segment: str, action: Array) -> list[Any]:
        return [(arm, segment) for arm in self.target.arms[1:][action[1:] > 0]]


def _estimate_relative_effect(effect: AverageEffect) -> RelativeEffect:
    return RelativeEffect(effect.arm_means().iloc[0], effect.relative_lift())


def _describe_fraction(fraction: float) -> str:
    return "everybody" if fraction == 1 else f"a random {100 * fraction:g}%"


def _recommend_top_fraction(verb: str, policy: Policy) -> str:
    percent = format_percent(policy.mean_action[1])
    return format_sentence(f"{verb} the {percent} for whom it pays best")
