"""The interface of the strategy for a kind of treatment."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

import pandas as pd

from ..._data.target import Target
from ..._typing import Array
from ...inference import HeldOut
from .._config import ReportConfig
from .._decision import Decision, Policy, PolicyKind
from .._formatting import (
    INCONCLUSIVE_VERDICT,
    ReportFormatter,
    format_sentence,
    quote_label,
)
from .._results import AnalysisResults, RelativeEffect
from .._view_model import Block
from .outcomes import OutcomeStrategy


class TreatmentStrategy[EffectT](ABC):
    """The analyses and text for the treatment of `target`, which is called `name`.

    `EffectT` is the type of its average effect. The defaults suit a treatment with a
    single effect. An instrument gets a second instance, in which it is the treatment.
    """

    # The noun for one value of the treatment.
    value_noun: ClassVar[str]
    # The noun phrase for the policy of kind OBSERVED.
    observed_policy_description: ClassVar[str]

    def __init__(self, target: Target, name: str | None = None) -> None:
        self.target, self.name = target, name

    # Analysis

    @abstractmethod
    def validate_config(self, config: ReportConfig) -> None:
        """Raise ValueError if this treatment does not support `cost` or `budget`."""

    def tabulate_effect(self, effect: Any, greater_is_better: bool) -> pd.DataFrame:
        """Return `AnalysisResults.effect_table`, also for a `ComplierEffect`."""
        return effect.to_frame()[:1].set_axis(pd.Index([None], dtype=object))

    def estimate_arm_means(self, effect: EffectT) -> pd.DataFrame | None:
        return None

    def estimate_relative_effects(
        self, effect: EffectT, effect_table: pd.DataFrame
    ) -> dict[Any, RelativeEffect]:
        """Return the relative effects to state, keyed like `effect_table`."""
        return {}

    @abstractmethod
    def estimate_curves(
        self, config: ReportConfig, outcome: OutcomeStrategy
    ) -> pd.DataFrame | None:
        """Return the dose-response or survival curves, if the outcome has any."""

    def compute_balance(
        self, config: ReportConfig, effect: EffectT
    ) -> pd.DataFrame | None:
        return None

    @abstractmethod
    def choose_policy(
        self, config: ReportConfig, effect: EffectT, held_out: HeldOut | None
    ) -> Decision | None:
        """Compare the policies; return None if that requires a missing `held_out`."""

    # Text about effects

    @property
    @abstractmethod
    def subject(self) -> str:
        """The noun phrase for the cause of the effect, such as "the treatment"."""

    @property
    def title_subject(self) -> str:
        """The noun phrase for the treatment in the default title."""
        return self.subject

    @property
    def control_suffix(self) -> str:
        """The clause that names the control arm, if its label is informative."""
        return ""

    def describe_arm(self, arm: Any) -> str:
        """Return the noun phrase for a key of `split_by_arm`."""
        return self.subject if arm is None else quote_label(arm)

    def list_arm_names(self) -> list[str]:
        """Return the row labels of `arm_means`."""
        return [*map(quote_label, self.target.arms)]

    def select_plotted_arms(
        self, table: pd.DataFrame, results: AnalysisResults
    ) -> pd.DataFrame:
        """Return the rows of `table` for the arms that fit in one figure."""
        return table

    @abstractmethod
    def describe_significant_effect(
        self, beneficial_count: int, harmful_count: int, results: AnalysisResults
    ) -> str:
        """Return the verdict, given the numbers of significant effects by sign."""

    def describe_insignificant_effect(
        self, config: ReportConfig, decision: Decision | None
    ) -> str:
        """Return the verdict if neither the average nor targeting is significant."""
        return INCONCLUSIVE_VERDICT

    def describe_curve_range(
        self, curves: pd.DataFrame, outcome: OutcomeStrategy, formatter: ReportFormatter
    ) -> str:
        """Return a sentence if a dose-response curve is significantly non-constant."""
        return ""

    @abstractmethod
    def build_comparability_blocks(
        self, config: ReportConfig, results: AnalysisResults
    ) -> Iterator[Block]:
        """Yield the section on overlap and balance."""

    # Text about policies

    @abstractmethod
    def describe_action(self, action: Array, is_gerund: bool = False) -> str:
        """Return a verb phrase for a dose, or for probabilities of shape (n_arms,)."""

    @abstractmethod
    def recommend_model_policy(self, policy: Policy) -> Iterator[str]:
        """Yield the sentences that recommend a `policy` of kind MODEL."""

    def describe_policy(self, policy: Policy) -> str:
        """Return a noun phrase, such as "treating a random 30%"."""
        match policy.kind:
            case PolicyKind.MODEL:
                return "the model's choice"
            case PolicyKind.RULE:
                return "the short rule"
            case PolicyKind.OBSERVED:
                return self.observed_policy_description
        return self.describe_action(policy.actions, is_gerund=True)

    def recommend_policy(self, decision: Decision) -> Iterator[str]:
        """Yield the verdict on `decision.recommendation`, then any detail."""
        match policy := decision.recommendation:
            case None:
                yield INCONCLUSIVE_VERDICT
            case Policy(kind=PolicyKind.UNIFORM):
                yield format_sentence(self.describe_action(policy.actions))
            case Policy(kind=PolicyKind.OBSERVED):
                yield f"Keep to {self.observed_policy_description}."
            case Policy(kind=PolicyKind.RULE):
                yield "Follow the short rule below."
            case _:
                yield from self.recommend_model_policy(policy)

    def list_decision_caveats(self, decision: Decision) -> list[str]:
        return []

    def list_segment_keys(self, segment: str, action: Array) -> list[Any]:
        """Return the keys of `Decision.segment_effects` that `action` involves."""
        return [segment]
