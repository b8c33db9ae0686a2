"""Score the candidates and their combination, for the leaderboard."""

import numpy as np

from .._data.folds import assign_folds, split_by_fold
from .._learners.candidates import BASELINE_NAME
from .._statistics.variance import compute_standard_error
from .._typing import Array
from ._stacking import StackingInputs, fit_stacking_weights

COMBINATION_NAME = "combination"


def compute_cross_validated_scores(
    stacking_inputs: StackingInputs, prior: Array, fold_indices: Array, names: list[str]
) -> dict[str, dict[str, float]]:
    """Score each fold with stacking weights fitted on the other folds."""
    target = stacking_inputs.target
    if np.ptp(fold_indices) == 0:  # Only one fold was evaluated, so split it in two.
        fold_indices = assign_folds(target, 2, 0)
    squared_residuals = np.empty((len(fold_indices), len(names) + 1))
    for train, test in split_by_fold(fold_indices):
        outcome_weights, weights = fit_stacking_weights(
            stacking_inputs.select_rows(train), prior
        )
        residuals = stacking_inputs.select_rows(test).compute_r_residuals(
            outcome_weights
        )
        squared_residuals[test] = np.column_stack([residuals, residuals @ weights]) ** 2
    losses = dict(zip([*names, COMBINATION_NAME], squared_residuals.T, strict=True))
    return {
        name: {
            "gain": float(np.mean(target.weights * (losses[BASELINE_NAME] - loss))),
            "gain_se": compute_standard_error(losses[BASELINE_NAME] - loss, target),
            "r_loss": float(np.mean(target.weights * loss)),
        }
        for name, loss in losses.items()
    }
