"""Each metric's loss per row. Their weighted mean is the metric.

Per-row losses give the standard error of a paired difference. Effects have shape
(n_samples, n_arms - 1), and losses (n_samples,).
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from .._data.target import Target
from .._estimation.scoring_targets import (
    compute_matching_losses,
    get_scoring_predictions,
    impute_scoring_outcomes,
)
from .._statistics.ranking import Ranking
from .._typing import Array, Data
from ._policy_risk import compute_policy_risks


def compute_doubly_robust_losses(X: Data, target: Target, ite: Array) -> Array:
    return np.mean((get_scoring_predictions(X, target).scores - ite) ** 2, axis=1)


def compute_r_losses(X: Data, target: Target, ite: Array) -> Array:
    return get_scoring_predictions(X, target).compute_r_residuals(ite) ** 2


def compute_negative_area_losses(
    X: Data, target: Target, ite: Array, curve: str
) -> Array:
    """Return minus the sum of the area and each row's scaled influence on it."""
    weights, scores = target.weights, get_scoring_predictions(X, target).scores
    losses = np.zeros(len(ite))
    for arm_effects, arm_scores in zip(ite.T, scores.T, strict=True):
        area, _, influence = Ranking(arm_effects, weights).compute_curve_area(
            arm_scores, curve
        )
        losses -= area + len(ite) * influence / np.where(weights > 0, weights, np.inf)
    return losses / ite.shape[1]


def compute_factual_errors(X: Data, target: Target, outcomes: Array) -> Array:
    factual_outcomes = target.treatment.select_factual_outcomes(outcomes, target.t)
    return (impute_scoring_outcomes(X, target).response - factual_outcomes) ** 2


LOSS_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "pehe_nn": compute_matching_losses,
    "corrected_pehe_nn": partial(compute_matching_losses, corrected=True),
    "policy_risk": compute_policy_risks,
    "r_loss": compute_r_losses,
    "doubly_robust_loss": compute_doubly_robust_losses,
    "factual_error": compute_factual_errors,
    "neg_autoc": partial(compute_negative_area_losses, curve="autoc"),
    "neg_qini": partial(compute_negative_area_losses, curve="qini"),
}
