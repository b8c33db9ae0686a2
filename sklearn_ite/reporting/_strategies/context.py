"""The only module that maps the kinds of a target to their strategies."""

from dataclasses import dataclass

from ..._data.outcomes import CensoredOutcome
from ..._data.target import Target
from .._config import ReportConfig
from .._formatting import ReportFormatter
from .arms import (
    BinaryStrategy,
    EncouragementStrategy,
    LabelledArmsStrategy,
    MultiArmStrategy,
)
from .designs import (
    BinaryInstrumentStrategy,
    ContinuousInstrumentStrategy,
    DesignStrategy,
)
from .doses import DoseStrategy
from .outcomes import CensoredOutcomeStrategy, MissingOutcomeStrategy, OutcomeStrategy
from .treatments import TreatmentStrategy


@dataclass(frozen=True, eq=False)
class ReportContext:
    """A report's `config`, with the strategies and the formatter selected for it."""

    config: ReportConfig
    design: DesignStrategy
    outcome: OutcomeStrategy
    formatter: ReportFormatter

    @property
    def treatment(self) -> TreatmentStrategy:
        """The strategy for t."""
        return self.design.treatment

    @property
    def assigned_variable(self) -> TreatmentStrategy:
        """The strategy for the variable that a policy sets: the instrument, or t."""
        return self.design.assigned_variable


def build_context(config: ReportConfig) -> ReportContext:
    """Validate `config` and select its strategies."""
    config.validate()
    design = _select_design_strategy(config)
    design.assigned_variable.validate_config(config)
    outcome = _select_outcome_strategy(config.target, config.outcome_name)
    formatter = ReportFormatter(config.confidence, outcome.is_probability)
    return ReportContext(config, design, outcome, formatter)


def _select_design_strategy(config: ReportConfig) -> DesignStrategy:
    treatment = _select_treatment_strategy(config.target, config.treatment_name)
    assigned_target = config.assigned_target
    if config.target.instrument is None:
        return DesignStrategy(treatment, treatment)
    if assigned_target.dose:
        return ContinuousInstrumentStrategy(treatment, DoseStrategy(assigned_target))
    return BinaryInstrumentStrategy(treatment, EncouragementStrategy(assigned_target))


def _select_treatment_strategy(target: Target, name: str | None) -> TreatmentStrategy:
    if target.dose:
        return DoseStrategy(target, name)
    if not target.treatment.has_single_effect:
        return MultiArmStrategy(target, name)
    # The order matters: with control=1, "the treatment" would mean t=0.
    if target.treatment.labels == ("0", "1"):
        return BinaryStrategy(target, name)
    return LabelledArmsStrategy(target, name)


def _select_outcome_strategy(target: Target, name: str | None) -> OutcomeStrategy:
    if isinstance(target.outcome, CensoredOutcome):
        return CensoredOutcomeStrategy(target.outcome, name)
    if target.observed is not None:
        return MissingOutcomeStrategy(target.outcome, name, target.observed)
    return OutcomeStrategy(target.outcome, name)
