"""A doubly robust pseudo-outcome for missing y, treated as single-period censoring.

Let m be the expected outcome and p the probability that it is observed, both given X
and t. ``m + observed * (y - m) / p`` has the mean of y if either is correct.
"""

import numpy as np

from .._data.outcomes import BINARY_OUTCOME, CONTINUOUS_OUTCOME, Outcome
from .._data.study import Study
from .._designs.registry import select_design
from .._statistics.estimands import calibrate_probabilities
from .._typing import Array
from .fixed_effects import add_fixed_effects
from .follow_up_covariates import add_follow_up_covariates
lazy from .._learners.default import BoostedLinear

_MIN_OUTCOME_COUNT = 5
# Floor of a row's observation probability, relative to its arm's rate.
MIN_RELATIVE_PROBABILITY = 0.1


def impute_outcomes(study: Study) -> tuple[Array, Array]:
    """Return the pseudo-outcomes and their extrapolated fractions, (n_samples,)."""
    target = study.target
    observed = np.asarray(target.observed)
    observed_counts = np.bincount(
        target.arm, observed * (target.weights > 0), len(target.arm_sizes)
    )
    if np.all(observed | (target.weights == 0)):
        return target.response, np.zeros(len(target))
    if observed_counts.min() < _MIN_OUTCOME_COUNT:
        arm_name = target.treatment.display_names[observed_counts.argmin()]
        raise ValueError(
            f"Only {observed_counts.min():.0f} {arm_name} rows have observed=True; "
            f"at least {_MIN_OUTCOME_COUNT} are required."
        )
    outcome_type = (
        BINARY_OUTCOME
        if target.outcome.bounds == BINARY_OUTCOME.bounds
        else CONTINUOUS_OUTCOME
    )
    complete_weights, indicator = target.weights * observed, 1.0 * observed
    responses = target.response, observed, indicator
    outcome_study = missingness_study = add_follow_up_covariates(study, *responses)
    # Least-squares intercepts, unlike shrunken ones, remove all level bias.
    complete_cases = study.with_target(
        target.reweighted(complete_weights).without_known_assignment()
    )
    if (with_intercepts := add_fixed_effects(complete_cases)) is not complete_cases:
        outcome_study = add_follow_up_covariates(
            with_intercepts.with_target(target), *responses
        )
    expected = _cross_fit_response(
        outcome_study, target.response, outcome_type, complete_weights
    )
    probabilities = _cross_fit_response(
        missingness_study, indicator, BINARY_OUTCOME, target.weights
    )
    floor = MIN_RELATIVE_PROBABILITY * (observed_counts / target.arm_sizes)[target.arm]
    corrections = (
        observed * (target.response - expected) / np.maximum(probabilities, floor)
    )
    # A regularized model overestimates probabilities near zero, so calibrate it.
    calibrator = calibrate_probabilities(probabilities, observed, target.weights)
    min_probabilities = np.minimum(probabilities, calibrator.predict(probabilities))
    return expected + corrections, 1.0 * (min_probabilities < floor)


def _cross_fit_response(
    study: Study, response: Array, outcome: Outcome, weights: Array
) -> Array:
    """Return out-of-fold predictions of `response` at the factual t, (n_samples,)."""
    target = study.target
    # Any instrument is a column of X here, and the model is of t itself.
    design = select_design(target.treatment, has_instrument=False)
    model = BoostedLinear(
        study.encoder.n_categories_,
        outcome=outcome,
        with_t=True,
        basis=design.build_dose_basis(target),
        random_state=0,
    )
    X = np.column_stack([study.X, target.t])
    outcomes = model.fit_predict(X, response, weights, target.groups)
    return target.treatment.select_factual_outcomes(outcomes, target.t)
