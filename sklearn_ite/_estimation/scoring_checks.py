"""The checks that `score` and every scorer apply before they predict."""

import inspect

from .._data.target import Target, has_fixed_confounders
from .._data.validation import check_target_compatibility
from .._learners.training_clusters import check_test_clusters
from .._typing import Estimator
from .._warnings import emit_warning
from ..exceptions import CovariateWarning

_PERMUTATION_MODULE = "sklearn.inspection._permutation_importance"


def check_scoring_target(model: Estimator, target: Target) -> None:
    """Raise unless `target` is valid test data for the fitted `model`."""
    check_target_compatibility(model, target)
    check_test_clusters(model, target)


def warn_if_confounders_are_permuted(target: Target) -> None:
    """Warn if `permutation_importance` shuffles columns that the score adjusts for.

    This inspects the call stack, because a score is stateless and the arguments of
    one call do not show that a column was shuffled.
    """
    if has_fixed_confounders(target) or _is_unconfounded(target):
        return
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__") != _PERMUTATION_MODULE:
        frame = frame.f_back
    if frame is not None:
        emit_warning(
            "permutation_importance also shuffles the columns that the score adjusts "
            "for, so a confounder appears to modify the effect. Pass "
            "Target(t, y).scored_on(X) or, for a trial, Target(t, y, randomized=True).",
            CovariateWarning,
        )


def _is_unconfounded(target: Target) -> bool:
    if target.is_censored:
        return False
    if target.propensity is not None:
        return bool((target.propensity == target.propensity[0]).all())
    return target.randomized is not None and bool(target.randomized.all())
