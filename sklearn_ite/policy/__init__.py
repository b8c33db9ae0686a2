"""Treatment policies: learning, application and evaluation."""

from ._budget_rule import BudgetRule
from ._decisions import whom_to_treat
from ._doses import DoseValue, best_dose
from ._segments import find_segments
from ._tree import PolicyTree
from ._value import PolicyValue, policy_curve, policy_value

__all__ = [
    "BudgetRule",
    "DoseValue",
    "PolicyTree",
    "PolicyValue",
    "best_dose",
    "find_segments",
    "policy_curve",
    "policy_value",
    "whom_to_treat",
]
