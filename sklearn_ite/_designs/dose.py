"""The design of a dose: linear and spline outcome models, and the dose's moments."""

from collections.abc import Callable, Collection
from typing import ClassVar

import numpy as np
from sklearn.base import is_classifier

from .._data.assignment import Assignment
from .._data.dose_basis import DoseBasis
from .._data.doses import get_dose, read_doses
from .._data.outcomes import CONTINUOUS_OUTCOME
from .._data.study import Study
from .._learners.effect_models import has_final_method
from .._learners.unwrap import get_final_estimator_name
from .._nuisance.cross_fitter import BoostedComponents, CrossFitter
from .._nuisance.dose_predictions import DosePredictions
from .._nuisance.dose_variance import (
    compute_relative_variance,
    fit_variance,
    is_heteroscedastic,
)
from .._nuisance.tasks import (
    BoostingTask,
    build_curve_task,
    build_effect_model_task,
    build_regression_task,
)
from .._tables.columns import check_same_index, get_pandas_index
from .._typing import Array, Data, Estimator
from .base import Design
from .dose_positivity import check_dose_positivity
from .dose_score import SLOPE_ESTIMANDS, DoseScore
from .leakage import find_equal_columns
lazy from .._nuisance.dose_distribution import DoseModel, fit_dose_model

_MAX_REWEIGHTING_COUNT = 2

# At this relative variance, the weighted and unweighted fits have equal weight.
_BLEND_VARIANCE_RATIO = 4


class DoseDesign(Design[DosePredictions]):
    """A continuous treatment, with a linear outcome model and a mean and variance."""

    estimands: ClassVar[Collection[str]] = SLOPE_ESTIMANDS
    fits_slopes = True

    def validate_study(self, study: Study) -> None:
        self.check_positivity(study, "dose")

    def check_positivity(self, study: Study, name: str) -> None:
        check_dose_positivity(study, name)

    def find_leaking_columns(self, X: Array, target: Assignment) -> list[int]:
        return find_equal_columns(X, target.t)

    def fit_outcomes(
        self, fitter: CrossFitter, model: Estimator | None = None
    ) -> Array:
        """Return each row's linear fit at the reference doses, (n_samples, 2).

        For a `model`, it is the secant between the conditional mean dose plus and minus
        one standard deviation.
        """
        target, dose = fitter.target, get_dose(fitter.target.treatment)
        if model is None:
            task = BoostingTask(
                target.response, CONTINUOUS_OUTCOME, dose.compute_basis(target.t)
            )
            doses = np.broadcast_to(dose.reference_doses, (len(target), 2))
            components = fitter.fit_components(task)._replace(
                bounds=CONTINUOUS_OUTCOME.bounds
            )
            return _evaluate_at_doses(components, dose.compute_basis, doses)
        mean, variance = self.fit_propensity(fitter).T
        endpoints = mean[:, None] + np.outer(np.sqrt(variance), (-1, 1))
        low, high = self.fit_curves(
            fitter, model, dose.center + dose.scale * endpoints
        ).T
        slopes = (high - low) / np.diff(endpoints)[:, 0].clip(min=1e-12)
        return low[:, None] + slopes[:, None] * ((0, 1) - endpoints[:, :1])

    def fit_curves(
        self, fitter: CrossFitter, model: Estimator | None, doses: Array
    ) -> Array:
        """Return out-of-fold outcomes at `doses`, of shape (n_samples, n_doses)."""
        study, target = fitter.study, fitter.target
        if model is None:
            compute_basis = self.build_dose_basis(target).transform
            task = BoostingTask(
                target.response, target.outcome, compute_basis(target.t)
            )
            return _evaluate_at_doses(fitter.fit_components(task), compute_basis, doses)
        if has_final_method(model, "predict_ite"):
            return fitter.predict_out_of_fold(
                build_effect_model_task(model, study, doses)
            )
        return fitter.predict_out_of_fold(build_curve_task(model, study, doses))

    def fit_propensity(
        self, fitter: CrossFitter, model: Estimator | None = None
    ) -> Array:
        """Return the standardized dose's mean and variance, (n_samples, 2).

        `model` predicts only the mean.
        """
        target, dose = fitter.target, get_dose(fitter.target.treatment)
        if target.propensity is not None:
            return target.propensity
        t = dose.standardize_doses(target.t)
        if model is None:
            mean = _fit_mean(fitter, t)
        elif is_classifier(model):
            raise ValueError(
                f"propensity_model predicts the mean dose, so it must be a regressor, "
                f"not {get_final_estimator_name(model)}."
            )
        else:
            task = build_regression_task(model, fitter.study, target.t)
            mean = dose.standardize_doses(fitter.predict_out_of_fold(task)[:, 0])
        abs_residuals = _fit_mean(fitter, np.abs(t - mean))
        variance = fit_variance(t - mean, mean, abs_residuals, target.weights)
        # Refit with precision weights, because unweighted model error can exceed the
        # residuals of low-variance rows.
        for _ in range(_MAX_REWEIGHTING_COUNT):
            if not is_heteroscedastic(variance, target.weights):
                break
            if model is None:
                mean = _refit_low_variance_rows(fitter, mean, t, variance)
            abs_residuals = _refit_low_variance_rows(
                fitter, abs_residuals, np.abs(t - mean), variance
            )
            variance = fit_variance(t - mean, mean, abs_residuals, target.weights)
        return np.column_stack([mean, variance])

    def build_predictions(
        self, study: Study, outcomes: Array, propensity: Array
    ) -> DosePredictions:
        return DosePredictions(study.target, outcomes, propensity, study.fixed_effects)

    def build_score(
        self,
        predictions: DosePredictions,
        estimand: str = "ate",
        confidence: float = 0.95,
    ) -> DoseScore:
        return DoseScore(predictions, estimand, confidence)

    def build_dose_basis(self, target: Assignment) -> DoseBasis:
        return DoseBasis.from_doses(
            get_dose(target.treatment), target.list_independent_doses()
        )

    def fit_dose_distribution(self, study: Study) -> DoseModel | None:
        return fit_dose_model(study)[0]

    def can_predict_outcomes(self, for_arms: bool, for_doses: bool) -> bool:
        return for_doses

    def read_doses(self, doses: Data, X: Data, row_count: int) -> Array:
        if doses is None:
            raise ValueError(
                "doses is required because the estimator was fitted with dose=True; "
                "got doses=None. Call predict_outcomes(X, doses=[0, 1, 2])."
            )
        index = get_pandas_index(doses) if np.ndim(doses) == 2 else None
        check_same_index(index, get_pandas_index(X), "doses")
        return read_doses(doses, row_count)


def _evaluate_at_doses(
    components: BoostedComponents, compute_basis: Callable[[Array], Array], doses: Array
) -> Array:
    link, values, _, bounds = components
    return np.hstack(
        [
            link.predict_at_doses(values, compute_basis(column)[:, None], bounds)
            for column in doses.T
        ]
    )


def _fit_mean(
    fitter: CrossFitter, response: Array, weights: Array | None = None
) -> Array:
    return fitter.predict_out_of_fold(
        BoostingTask(response, CONTINUOUS_OUTCOME, weights=weights)
    )[:, 0]


def _refit_low_variance_rows(
    fitter: CrossFitter, fitted: Array, response: Array, variance: Array
) -> Array:
    """Blend `fitted` with a precision-weighted fit, mostly in low-variance rows."""
    relative_variance = compute_relative_variance(variance, fitter.target.weights)
    weights = fitter.target.weights / relative_variance
    refitted = _fit_mean(fitter, response, weights / weights.mean())
    return fitted + (refitted - fitted) / (
        1 + (relative_variance / _BLEND_VARIANCE_RATIO) ** 2
    )
