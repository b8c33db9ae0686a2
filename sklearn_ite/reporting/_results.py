"""The typed results of a report's analysis. They contain no text."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..inference import (
    ArmEffects,
    AverageEffect,
    AverageSlope,
    Calibration,
    ComplierEffect,
    HeldOut,
    RelativeLift,
    Sensitivity,
)
from ._decision import Decision

type Effect = AverageEffect | ArmEffects | AverageSlope | ComplierEffect

# The number of arms, by descending benefit, that the answers describe one by one.
MAX_DESCRIBED_ARM_COUNT = 3


class RelativeEffect(NamedTuple):
    """The `lift` over `control_mean`, which is a row of `arm_means`."""

    control_mean: pd.Series
    lift: RelativeLift

    @property
    def is_defined(self) -> bool:
        """Whether the control mean is significantly positive and `lift` is bounded."""
        is_bounded = np.isfinite(self.lift.interval).all()
        return bool(self.control_mean["low"] > 0 and is_bounded)


class Heterogeneity(NamedTuple):
    """The held-out tests of whether one arm's effect varies between rows."""

    calibration: Calibration
    # One-sided, with Holm's adjustment for the number of arms.
    p_value: float
    is_significant: bool
    # Sorted by descending benefit, with a "share" column. Empty unless significant.
    segment_effects: pd.DataFrame
    has_segment_differences: bool


@dataclass(frozen=True, kw_only=True, eq=False)
class AnalysisResults:
    """Every estimate that a report shows. Dicts have the keys of `split_by_arm`.

    Attributes
    ----------
    effect : Effect
        The average effect of t.
    effect_table : DataFrame
        `effect` with a row for each key, sorted by descending benefit. Its "low" and
        "high" are simultaneous limits.
    arm_means : DataFrame or None
        The mean outcome under each arm of t. None for a dose or an instrument.
    assigned_effects, relative_effects : dict
        The absolute and relative average effects of the assigned variable: the
        instrument if there is one, or else t. A dose has no relative effect.
    curves, balance : DataFrame or None
        The dose-response or survival curves, and the covariate balance, of the
        assigned variable.
    held_out, heterogeneity, quantile_effects : HeldOut, dict and DataFrame
        The effect model and its evaluation. None or empty if there are too few rows.
    policy_held_out, decision : HeldOut and Decision, or None
        The model of the assigned variable's effect, and the comparison of policies.
    sensitivity, sensitivity_curve : Sensitivity and DataFrame, or None
        The robustness to confounding of the best arm, and of all. None for a trial.
    """

    effect: Effect
    effect_table: pd.DataFrame
    arm_means: pd.DataFrame | None
    assigned_effects: dict[Any, AverageEffect | AverageSlope]
    relative_effects: dict[Any, RelativeEffect]
    curves: pd.DataFrame | None
    balance: pd.DataFrame | None
    held_out: HeldOut | None
    heterogeneity: dict[Any, Heterogeneity]
    quantile_effects: pd.DataFrame | None
    policy_held_out: HeldOut | None
    decision: Decision | None
    sensitivity: Sensitivity | None
    sensitivity_curve: pd.DataFrame | None

    @property
    def has_heterogeneity(self) -> bool:
        return any(result.is_significant for result in self.heterogeneity.values())

    @property
    def has_targeting_gain(self) -> bool:
        return self.decision is not None and bool(self.decision.improvements)

    @property
    def heterogeneous_arms(self) -> dict[Any, Heterogeneity]:
        """The significant items of `heterogeneity`, in the order of `effect_table`."""
        return {
            arm: self.heterogeneity[arm]
            for arm in self.effect_table.index
            if arm in self.heterogeneity and self.heterogeneity[arm].is_significant
        }


def split_by_arm(result: Any) -> dict[Any, Any]:
    """Return a `ByArm` as a dict by label, and a single result under the key None."""
    return dict(result) if isinstance(result, Mapping) else {None: result}


def get_first_effect(result: Any) -> AverageEffect:
    """Return the average effect of the first treated arm."""
    return next(iter(split_by_arm(result).values()))
