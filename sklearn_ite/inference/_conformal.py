"""Prediction intervals for individual effects, by weighted conformal prediction."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.callback import CallbackSupportMixin
from sklearn.utils import check_random_state

from .._data.assignment import Assignment
from .._data.folds import check_min_unit_count
from .._data.outcomes import BINARY_OUTCOME, CONTINUOUS_OUTCOME
from .._data.study import Study
from .._data.target import Target
from .._data.validation import (
    build_target,
    check_target_compatibility,
    check_two_arm_uncensored_target,
)
from .._estimation.arguments import (
    allow_target_argument,
    check_confidence,
    roll_back_on_error,
)
from .._estimation.callbacks import run_fit_task
from .._estimation.fitted import BaseFitted
from .._learners.default import BoostedLinear
from .._learners.effect_models import (
    check_effect_estimator,
    fit_seeded_clone,
    predict_rows,
)
from .._learners.unwrap import get_final_estimator
from .._learners.user_models import (
    build_model_pipeline,
    check_models,
    fit_model,
    predict_expected_value,
)
from .._preprocessing.fixed_effects import add_cross_fitted_level_means
from .._statistics.estimands import ESTIMANDS
from .._tables.weights import compute_effective_sample_size
from .._typing import Array, Data, Estimator, Seed
from ._held_out import sample_held_out_mask
from ._study import group_duplicate_rows, read_raw_study

# The population whose outcome in arm 0, and in arm 1, is counterfactual.
_COUNTERFACTUAL_POPULATIONS = ("att", "atc")


@dataclass(eq=False, repr=False)
class ConformalITE(BaseFitted, CallbackSupportMixin):
    """Prediction intervals for an individual's ``y(1) - y(0)``, including its noise.

    An estimator's `predict_interval` is for the mean effect among similar rows, and
    narrows as data grow. These are for one row's effect, and stay about as wide as the
    noise in y.

    Each arm's outcome gets a margin from the errors on calibration rows, weighted by
    inverse propensities to adjust for confounding by X. Coverage is at least the level
    on average over rows, for any model and any dependence between the two outcomes, if
    X holds every confounder and the propensity is known, for the new rows too. With an
    estimated one, or with `groups`, that is approximate. Where an arm has too few rows
    similar to the new row, the interval is infinite.

    Parameters
    ----------
    estimator : estimator, default=None
        An effect estimator, pipeline or search, of which a clone is fitted. If it does
        not predict outcomes, a baseline is also fitted. None is a lasso plus
        boosted trees.
    propensity_model : estimator, default=None
        A classifier. A known `propensity` replaces it, if one is passed.
    calibration_size : float, default=0.5
        The fraction of the rows that set the margins, and are not used for fitting.
    random_state : int, RandomState or None, default=None
        The seed of the split, and of every model without a `random_state`.

    Attributes
    ----------
    estimator_ : estimator or None
        The fitted clone.
    n_features_in_, feature_names_in_, binary_outcome_
        As in every estimator.

    References
    ----------
    Lei and Candès (2021), "Conformal inference of counterfactuals and individual
    treatment effects", Journal of the Royal Statistical Society B. This is their
    unnested method, with absolute errors as the scores.

    Examples
    --------
    >>> from sklearn_ite.datasets import make_simulation
    >>> from sklearn_ite.inference import ConformalITE
    >>> data = make_simulation(random_state=0)
    >>> model = ConformalITE(random_state=0).fit(data.X, data.t, data.y)
    >>> model.predict_individual_interval(data.X[:3], confidence=0.8).shape
    (3, 2)
    """

    estimator: Estimator | None = None
    _: KW_ONLY
    propensity_model: Estimator | None = None
    calibration_size: float = 0.5
    random_state: Seed = None

    @allow_target_argument
    def fit(self, X: Data, t: Data, y: Data, **columns: Data) -> Self:
        """Fit the models on part of the rows, and measure their errors on the rest.

        The arguments are those of an estimator's `fit`.
        """
        check_models(self)
        if self.estimator is not None:
            check_effect_estimator(self.estimator)
        target = build_target(t, y, **columns)
        check_two_arm_uncensored_target(target, "ConformalITE")
        run_fit_task(
            self, partial(self._fit_and_calibrate_models, X, target), X, target
        )
        return self

    def _fit_and_calibrate_models(self, X: Data, target: Target) -> None:
        rng = check_random_state(self.random_state)
        study = group_duplicate_rows(read_raw_study(X, target))
        is_calibration = sample_held_out_mask(
            study.target, self.calibration_size, "calibration_size", rng
        )
        training, calibration = (
            study.take(np.flatnonzero(mask))
            for mask in (~is_calibration, is_calibration)
        )
        check_min_unit_count(training.target, 2, "The training part")
        check_min_unit_count(calibration.target, 1, "The calibration part")
        # Like new rows, calibration rows are excluded from level means and not clipped.
        training = add_cross_fitted_level_means(training)
        calibration = replace(
            calibration,
            X=training.encoder.transform(calibration.raw_X),
            target=calibration.target.with_response(calibration.target.recorded),
        )
        with roll_back_on_error(self):
            self._store_study_metadata(training)
            self._fit_models(training, rng)
            self._compute_calibration_errors(calibration)

    def predict_individual_interval(
        self,
        X: Data,
        t: Data = None,
        y: Data = None,
        *,
        control: Any = None,
        propensity: Data = None,
        confidence: float = 0.95,
    ) -> Array:
        """Return an interval for each row's individual effect.

        Parameters
        ----------
        X : array-like or frame of shape (n_samples, n_features)
            Covariates, with the columns seen in `fit`.
        t, y : array-like of shape (n_samples,), default=None
            The rows' arms and outcomes, or a `Target`, if they were observed. Only
            the other outcome is then unknown, which about halves the width.
        control : label, default=None
            As in :class:`~sklearn_ite.Target`.
        propensity : float or array-like of shape (n_samples,), default=None
            The rows' known probability of treatment. If `fit` received one, this
            defaults to the model's estimate of it, within the range that it had there.
        confidence : float, default=0.95
            The minimum fraction of rows whose interval contains their effect.

        Returns
        -------
        interval : ndarray of shape (n_samples, 2)
            Lower and upper limits; within [-1, 1] for a binary outcome.
        """
        check_confidence(confidence)
        if isinstance(t, float):
            raise TypeError(
                f"t must hold arms, but got t={t}. Pass the level by keyword, as "
                f"confidence={t}."
            )
        table = self._check_columns(X)
        X_encoded, row_count = self.encoder_.transform(table), table.shape[0]
        target = (
            None if t is None and y is None else build_target(t, y, control=control)
        )
        if target is None:  # Bonferroni correction for the two outcomes.
            populations, level = ("ate", "ate"), (1 + confidence) / 2
        else:
            target.check_rows(X, row_count, "X")
            check_target_compatibility(self, target)
            populations, level = _COUNTERFACTUAL_POPULATIONS, confidence
        outcomes = self._predict_outcomes(X, X_encoded)
        # Without t, a placeholder assignment validates the propensity.
        assignment = Assignment(np.zeros(row_count)) if target is None else target
        propensity = self._predict_propensity(
            X_encoded, assignment.with_columns(propensity=propensity)
        )
        margins = np.column_stack(
            [
                self._compute_margin(arm, populations[arm], propensity, level)
                for arm in (0, 1)
            ]
        )
        low, high = np.clip(
            [outcomes - margins, outcomes + margins], *self.outcome_.bounds
        )
        if target is not None:
            low[np.arange(row_count), target.t] = high[
                np.arange(row_count), target.t
            ] = target.y
        return np.column_stack([low[:, 1] - high[:, 0], high[:, 1] - low[:, 0]])

    def _fit_models(self, study: Study, rng: np.random.RandomState) -> None:
        X, target = study.X, study.target
        n_categories = self.encoder_.n_categories_

        def fit_to_response(model: Estimator, X: Array, response: Array) -> Estimator:
            return fit_model(model, X, response, target, random_state=rng)

        self.estimator_ = self.outcome_model_ = None
        if self.estimator is None:
            model = BoostedLinear(n_categories, outcome=target.outcome, with_t=True)
            self.outcome_model_ = fit_to_response(
                model, np.column_stack([X, target.t]), target.response
            )
        else:
            self.estimator_ = fit_seeded_clone(self.estimator, study, rng)
            if not hasattr(get_final_estimator(self.estimator_), "predict_outcomes"):
                control_outcomes = target.response - target.t * self.estimator_.predict(
                    study.raw_X
                )
                self.outcome_model_ = fit_to_response(
                    BoostedLinear(n_categories), X, control_outcomes
                )

        # New rows may lack a propensity, so a known one is modelled too.
        known_propensity = target.propensity
        model = BoostedLinear(
            n_categories,
            outcome=BINARY_OUTCOME if known_propensity is None else CONTINUOUS_OUTCOME,
        )
        if known_propensity is None and self.propensity_model is not None:
            model = build_model_pipeline(self.propensity_model, self.encoder_)
        self.propensity_model_ = fit_to_response(
            model, X, target.t if known_propensity is None else known_propensity
        )
        self.propensity_range_ = (
            (0.0, 1.0)
            if known_propensity is None
            else (known_propensity.min(), known_propensity.max())
        )

    def _compute_calibration_errors(self, study: Study) -> None:
        """Store each arm's errors in ascending order, with propensities and weights."""
        target = study.target
        outcomes = self._predict_outcomes(study.raw_X, study.X)
        propensity = self._predict_propensity(study.X, target)
        errors = np.abs(target.response - outcomes[np.arange(len(target)), target.t])
        order = np.argsort(errors)
        indices_by_arm = [order[target.t[order] == arm] for arm in (0, 1)]
        self.errors_ = [errors[indices] for indices in indices_by_arm]
        self.propensities_ = [propensity[indices] for indices in indices_by_arm]
        # Relative to the weight of a new row, which is sampled in proportion to it.
        weights = (
            target.weights * compute_effective_sample_size(target.weights) / len(target)
        )
        self.weights_ = [weights[indices] for indices in indices_by_arm]

    def _predict_propensity(self, X_encoded: Array, assignment: Assignment) -> Array:
        if assignment.propensity is not None:
            return assignment.propensity
        estimate = predict_expected_value(self.propensity_model_, X_encoded)
        return estimate.clip(*self.propensity_range_)

    def _predict_outcomes(self, X: Data, X_encoded: Array) -> Array:
        if self.outcome_model_ is None:
            return predict_rows(self.estimator_, X, outcomes=True)
        if self.estimator_ is None:
            inputs_by_arm = (
                np.pad(X_encoded, [(0, 0), (0, 1)], constant_values=arm)
                for arm in (0, 1)
            )
            outcomes = [self.outcome_model_.predict(inputs) for inputs in inputs_by_arm]
            return np.column_stack(outcomes)
        control_outcomes = self.outcome_model_.predict(X_encoded)
        treated_outcomes = control_outcomes + self.estimator_.predict(X)
        return np.column_stack([control_outcomes, treated_outcomes])

    def _compute_margin(
        self, arm: int, population: str, propensity: Array, level: float
    ) -> Array:
        """Return the errors' weighted quantile; a new row's error is infinite."""
        calibration_weights, new_row_weights = (
            ESTIMANDS[population].compute_balancing_weights(
                self.treatment_.expand_propensity(probabilities)
            )[:, arm]
            for probabilities in (self.propensities_[arm], propensity)
        )
        cumulative_weights = np.cumsum(self.weights_[arm] * calibration_weights)
        total_weights = cumulative_weights[-1] + new_row_weights
        indices = np.searchsorted(cumulative_weights, level * total_weights)
        return np.append(self.errors_[arm], np.inf)[indices]
