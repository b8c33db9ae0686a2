"""Forest estimators on binned trees, and standalone covariate balancing functions."""

from ._balance_report import BalanceReport, covariate_balance
from ._causal_forest import CausalForest
from ._forest_balance import ForestBalance
from ._kernel import ProximityKernel
from ._weights import balanced_effect, balancing_weights

__all__ = [
    "BalanceReport",
    "CausalForest",
    "ForestBalance",
    "ProximityKernel",
    "balanced_effect",
    "balancing_weights",
    "covariate_balance",
]
