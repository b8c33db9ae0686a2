"""The constant effects, of shape (n_arms - 1,), that minimize each metric."""

from collections.abc import Callable
from functools import partial

import numpy as np

from .._data.target import Target
from .._estimation.scoring_targets import (
    compute_matched_effects,
    get_scoring_predictions,
)
from .._typing import Array, Data
from ._policy_risk import fit_constant_policy_effects


def fit_constant_effects(metric: str, X: Data, target: Target) -> Array:
    """Return the doubly robust average if `metric` ranks all constants equally."""
    return _CONSTANT_EFFECT_FITTERS.get(metric, _average_pseudo_outcomes)(X, target)


def _average_pseudo_outcomes(X: Data, target: Target) -> Array:
    return np.average(get_scoring_predictions(X, target).scores, 0, target.weights)


def _average_matches(X: Data, target: Target, corrected: bool = False) -> Array:
    effects = compute_matched_effects(X, target, corrected)
    is_matched = ~np.isnan(effects).any(axis=1)
    return np.average(effects[is_matched], 0, target.weights[is_matched])


def _regress_residuals(X: Data, target: Target) -> Array:
    predictions = get_scoring_predictions(X, target)
    return predictions.fit_constant_effects(predictions.outcome_residuals)


_CONSTANT_EFFECT_FITTERS: dict[str, Callable[[Data, Target], Array]] = {
    "pehe_nn": _average_matches,
    "corrected_pehe_nn": partial(_average_matches, corrected=True),
    "r_loss": _regress_residuals,
    "policy_risk": fit_constant_policy_effects,
}
