"""Average effects, tests of heterogeneity, individual intervals and sensitivity."""

from .._statistics.estimate import Estimate
from ._average import average_effect
from ._average_results import ArmEffects, AverageEffect
from ._by_arm import ByArm
from ._conformal import ConformalITE
from ._dose_response import dose_response
from ._held_out import HeldOut, hold_out
from ._held_out_shards import HeldOutShards
from ._heterogeneity import (
    Calibration,
    RankingArea,
    calibration_test,
    effects_by_quantile,
    qini,
    rate,
)
from ._pooled_effects import PooledEffect
from ._projection import best_linear_projection
from ._relative_effects import RelativeLift, RiskRatio
from ._sensitivity import Sensitivity, sensitivity, sensitivity_curve
from ._slope_results import AverageSlope, ComplierEffect
from ._subgroups import (
    SubgroupTest,
    subgroup_contrasts,
    subgroup_effects,
    subgroup_test,
)
from ._survival import survival_curves

__all__ = [
    "ArmEffects",
    "AverageEffect",
    "AverageSlope",
    "ByArm",
    "Calibration",
    "ComplierEffect",
    "ConformalITE",
    "Estimate",
    "HeldOut",
    "HeldOutShards",
    "PooledEffect",
    "RankingArea",
    "RelativeLift",
    "RiskRatio",
    "Sensitivity",
    "SubgroupTest",
    "average_effect",
    "best_linear_projection",
    "calibration_test",
    "dose_response",
    "effects_by_quantile",
    "hold_out",
    "qini",
    "rate",
    "sensitivity",
    "sensitivity_curve",
    "subgroup_contrasts",
    "subgroup_effects",
    "subgroup_test",
    "survival_curves",
]
