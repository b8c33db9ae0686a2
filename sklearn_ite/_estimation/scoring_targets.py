"""Surrogates for the unobserved effect on evaluation rows, computed once per fold.

They depend on the rows alone, never on a candidate model, so a search reuses them.
"""

from collections.abc import Callable, Hashable
from threading import Lock

import numpy as np
from cachetools import LRUCache, cached

from .._data.fields import DESIGN_KEYWORDS, OUTCOME_COLUMNS
from .._data.folds import check_min_unit_count
from .._data.regression_target import RegressionTarget
from .._data.study import Study
from .._data.target import Target
from .._data.validation import check_arm_sizes
from .._designs.nuisance_config import NuisanceConfig
from .._nuisance.cache import compute_content_key
from .._nuisance.categorical_predictions import (
    CategoricalPredictions,
    apply_estimand_weights,
    warn_if_overlap_is_poor,
)
from .._nuisance.predictions import NuisancePredictions
from .._preprocessing.censoring import impute_censored_outcomes
from .._preprocessing.pipeline import build_study, preprocess_study
from .._typing import Array, Data
from .matching import build_matching_features, compute_matched_outcomes

_CACHE_BYTES = 256 * 2**20
_BYTES_PER_OUTCOME = 64  # Including the target, and the cached properties.


def _estimate_byte_count(result: Array | NuisancePredictions) -> int:
    if isinstance(result, NuisancePredictions):
        return _BYTES_PER_OUTCOME * result.outcomes.size + 1024
    return result.nbytes + 1024


def _compute_cache_key(compute: Callable[..., object], study: Study) -> Hashable:
    target, rows = study.target, (study.X, study.encoder.n_categories_)
    columns = [
        getattr(target, name)
        for name in ("t", "response", *OUTCOME_COLUMNS, *DESIGN_KEYWORDS)
    ]
    return compute_content_key(compute, *rows, *columns, target.outcome, target.dose)


# The cache is per process, because each task gets a copy of the scorer.
@cached(
    LRUCache(_CACHE_BYTES, _estimate_byte_count), key=_compute_cache_key, lock=Lock()
)
def _compute_cached[Result: (Array, NuisancePredictions)](
    compute: Callable[[Study], Result], study: Study
) -> Result:
    return compute(study)


def _compute_matched_contrasts(study: Study) -> Array:
    target = study.target
    features = build_matching_features(study.encoder).fit_transform(study.X)
    return target.treatment.compute_effects(compute_matched_outcomes(features, target))


def _match_outcomes(study: Study) -> Array:
    return _compute_matched_contrasts(preprocess_study(study))


def _match_residuals(study: Study) -> Array:
    """Correct each match by the difference in the two rows' predicted outcomes."""
    predictions = _compute_cached(_cross_fit_nuisances, study)
    residuals = study.target.with_response(predictions.factual_residuals)
    contrasts = _compute_matched_contrasts(study.with_target(residuals))
    return study.target.treatment.compute_effects(predictions.outcomes) + contrasts


def _cross_fit_nuisances(study: Study) -> NuisancePredictions:
    target = study.target
    predictions = NuisanceConfig().cross_fit_nuisances(preprocess_study(study))
    if not isinstance(predictions, CategoricalPredictions):
        return predictions
    if target.propensity is None:
        warn_if_overlap_is_poor(predictions.propensity, target, target.weights)
    return apply_estimand_weights(predictions, "ate")


def compute_matched_effects(X: Data, target: Target, corrected: bool = False) -> Array:
    """Return each row's effects, with the outcomes of its nearest rows in other arms.

    They are NaN for the rows that `compute_matched_outcomes` does not match.
    """
    if corrected:
        return _compute_cached(_match_residuals, _read_scoring_study(X, target))
    check_arm_sizes(target, 1, where="the scored rows")
    return _compute_cached(_match_outcomes, build_study(X, target, leaks="hide"))


def compute_matching_losses(
    X: Data, target: Target, ite: Array, corrected: bool = False
) -> Array:
    """Return each row's mean squared difference between `ite` and its matched effects.

    Where only a sample is matched, the losses are scaled so that their weighted mean
    is the sample's, and their variance gives the sample's standard error.
    """
    losses = np.mean((compute_matched_effects(X, target, corrected) - ite) ** 2, axis=1)
    is_matched = ~np.isnan(losses)
    if is_matched.all():
        return losses
    mean = np.average(losses[is_matched], weights=target.weights[is_matched])
    matched_fraction = np.average(is_matched, weights=target.weights)
    return np.where(is_matched, mean + (losses - mean) / matched_fraction, mean)


def get_scoring_predictions(X: Data, target: Target) -> NuisancePredictions:
    """Return the predictions that `average_effect` computes on one set of folds."""
    return _compute_cached(_cross_fit_nuisances, _read_scoring_study(X, target))


def compute_doubly_robust_gain(X: Data, target: Target, ite: Array) -> float:
    """Return the doubly robust loss of the best constant minus that of `ite`."""
    scores, weights = get_scoring_predictions(X, target).scores, target.weights
    constant = np.average(scores, axis=0, weights=weights)
    gains = (scores - constant) ** 2 - (scores - ite.reshape(scores.shape)) ** 2
    return float(np.average(gains.mean(axis=1), weights=weights))


def impute_scoring_outcomes(X: Data, target: Target) -> RegressionTarget:
    """Return the target, with pseudo-outcomes in place of censored or missing ones."""
    rows = RegressionTarget.from_target(target)
    if not target.is_censored:
        return rows
    study = build_study(
        np.zeros((len(target), 1)) if X is None else X, target, leaks="hide"
    )
    return rows.with_response(_compute_cached(_compute_pseudo_outcomes, study))


def _compute_pseudo_outcomes(study: Study) -> Array:
    return impute_censored_outcomes(study).target.response


def _read_scoring_study(X: Data, target: Target) -> Study:
    check_arm_sizes(target, 2, where="the scored rows")
    check_min_unit_count(target.remeasured(), 2, "This score, in every test fold,")
    return build_study(X, target, leaks="hide")
