"""Metrics of arrays, and scorers of fitted estimators."""

from ._observed import (
    autoc_score,
    corrected_pehe_nn,
    doubly_robust_loss,
    factual_error,
    pehe_nn,
    policy_risk,
    qini_score,
    r_loss,
)
from ._oracle import ate_error, att_error, pehe, root_pehe
from ._scorers import (
    EffectScorer,
    autoc_scorer,
    corrected_pehe_nn_scorer,
    doubly_robust_scorer,
    factual_error_scorer,
    pehe_nn_scorer,
    policy_risk_scorer,
    qini_scorer,
    r_loss_scorer,
)

__all__ = [
    "EffectScorer",
    "ate_error",
    "att_error",
    "autoc_score",
    "autoc_scorer",
    "corrected_pehe_nn",
    "corrected_pehe_nn_scorer",
    "doubly_robust_loss",
    "doubly_robust_scorer",
    "factual_error",
    "factual_error_scorer",
    "pehe",
    "pehe_nn",
    "pehe_nn_scorer",
    "policy_risk",
    "policy_risk_scorer",
    "qini_score",
    "qini_scorer",
    "r_loss",
    "r_loss_scorer",
    "root_pehe",
]
