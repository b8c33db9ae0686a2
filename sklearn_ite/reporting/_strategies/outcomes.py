"""The strategies for fully observed, partly missing and censored outcomes."""

import numpy as np
import pandas as pd

from ..._data.outcomes import CensoredOutcome, Outcome
from ..._typing import Array
from ...inference import dose_response, survival_curves
from ...inspection import DoseResponseDisplay, SurvivalDisplay
from .._config import ReportConfig
from .._figures import render_display
from .._formatting import quote_label
from .._view_model import Image


class OutcomeStrategy:
    """The strategy for a fully observed outcome, and the base class of the others.

    `description` is the noun phrase for the outcome. If `is_probability`, effects are
    shown in percentage points.
    """

    assumptions: tuple[str, ...] = ()
    # Appended to the row count in the page's summary.
    row_count_suffix = ""

    def __init__(self, outcome: Outcome, name: str | None) -> None:
        self.is_probability = outcome.bounds == (0, 1)
        label = quote_label(name) if name else "the outcome"
        self.description = f"the chance of {label}" if self.is_probability else label

    def estimate_arm_curves(self, config: ReportConfig) -> pd.DataFrame | None:
        """Return the curves to plot if the assigned variable has arms."""
        return None

    def estimate_dose_curves(self, config: ReportConfig) -> pd.DataFrame | None:
        """Return the curves to plot if the assigned variable is an amount."""
        return dose_response(
            config.X, config.assigned_target, **config.inference_options
        )

    def render_curves(self, curves: pd.DataFrame, value_noun: str) -> Image:
        """Plot `curves`. `value_noun` names one value of the assigned variable."""
        caption = f"The mean outcome if every row got each {value_noun}."
        return render_display(DoseResponseDisplay(curves), caption)


class MissingOutcomeStrategy(OutcomeStrategy):
    """The strategy for an outcome that is missing where `observed` is False."""

    assumptions = (
        "Who lacks an outcome must be explained by the columns and the treatment.",
    )

    def __init__(self, outcome: Outcome, name: str | None, observed: Array) -> None:
        super().__init__(outcome, name)
        self.row_count_suffix = f", of which {np.sum(~observed):,} lack an outcome"


class CensoredOutcomeStrategy(OutcomeStrategy):
    """The strategy for a right-censored time to an event."""

    assumptions = (
        "Who left early must be explained by the columns and the treatment.",
    )

    def __init__(self, outcome: CensoredOutcome, name: str | None) -> None:
        self.is_probability = outcome.measure == "probability"
        horizon = f"{outcome.horizon:g}"
        unit = f"{quote_label(name)}, " if name else ""
        self.description = (
            f"the chance of no event by time {horizon}"
            if self.is_probability
            else f"the time without the event ({unit}up to {horizon})"
        )

    def estimate_arm_curves(self, config: ReportConfig) -> pd.DataFrame:
        return survival_curves(
            config.X,
            config.assigned_target,
            confidence=config.confidence,
            random_state=config.seed,
        )

    def estimate_dose_curves(self, config: ReportConfig) -> None:
        return None

    def render_curves(self, curves: pd.DataFrame, value_noun: str) -> Image:
        caption = f"The share without the event, if every row got each {value_noun}."
        return render_display(SurvivalDisplay(curves), caption)
