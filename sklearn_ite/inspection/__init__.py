"""Diagnostics of data and of fitted estimators, and their plots."""

from .._learners.unwrap import unwrap
from ._arm_displays import BalanceDisplay, OverlapDisplay
from ._bound import BoundTerms, generalization_bound
from ._common_support import common_support
from ._dose_display import DoseResponseDisplay
from ._effect_displays import SensitivityDisplay, SubgroupDisplay
from ._held_out_displays import (
    EffectCalibrationDisplay,
    QiniDisplay,
    TOCDisplay,
)
from ._model_displays import ComparisonDisplay, EffectDisplay, TrainingCurveDisplay
from ._policy_displays import PolicyCurveDisplay, PolicyRiskDisplay
from ._representation_display import RepresentationDisplay
from ._survival_display import SurvivalDisplay

__all__ = [
    "BalanceDisplay",
    "BoundTerms",
    "ComparisonDisplay",
    "DoseResponseDisplay",
    "EffectCalibrationDisplay",
    "EffectDisplay",
    "OverlapDisplay",
    "PolicyCurveDisplay",
    "PolicyRiskDisplay",
    "QiniDisplay",
    "RepresentationDisplay",
    "SensitivityDisplay",
    "SubgroupDisplay",
    "SurvivalDisplay",
    "TOCDisplay",
    "TrainingCurveDisplay",
    "common_support",
    "generalization_bound",
    "unwrap",
]
